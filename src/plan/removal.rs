//! Plans the deletion of a load balancer, its floating IPs and its secrets.

use super::builder::{PlanBuilder, StepMeta};
use super::{Hold, Obstacles, Plan, Stage, address, secrets};
use crate::balancer::{Address, Identity, Key, Mark, Observed, Owner, Step, legacy};

/// What the departing sources ask to happen to the floating IP. Orphaned objects have no policy.
#[derive(Clone, Copy, Debug)]
pub struct ReclaimPolicy<'a> {
    pub owner: &'a Owner,
    pub address: Address,
    pub keep_address: bool,
}

pub fn removal(
    identity: &Identity,
    key: &Key,
    reclaim: Option<ReclaimPolicy<'_>>,
    observed: &Observed,
) -> Plan {
    let obstacles = Obstacles::default();
    let mut builder = PlanBuilder::new(&obstacles);
    let first = StepMeta::serve(None).at(Stage::Prepare);

    // Addresses come first, as only the VIP port shows that one was the Go controller's.
    let addresses = observed.floating_ips.iter();
    for ip in addresses.filter(|ip| !observed.is_elsewhere(ip)) {
        let is_legacy =
            |it: ReclaimPolicy<'_>| legacy::allocated(identity, it.owner, it.address, observed, ip);
        if !identity.owns_for(key, Mark::in_description(&ip.description))
            && !reclaim.is_some_and(is_legacy)
        {
            continue;
        }
        let marked_kept = ip.is_kept();
        match reclaim {
            Some(it) if it.keep_address || it.address.names(ip.address) => {
                if !marked_kept {
                    let description = identity.floating_ip_description(it.owner, true);
                    address::mark(ip, description, true, &mut builder);
                }
            }
            // In a group, the source that asked to keep the address need not be the last to leave.
            Some(it)
                if it.address == Address::Allocated
                    && it.owner.ingress().is_some()
                    && observed.is_attached(ip) =>
            {
                address::release(ip, first, &mut builder);
            }
            _ if marked_kept => {}
            _ => address::release(ip, first, &mut builder),
        }
    }

    builder.prerequisites = builder.after_all(|_| true);
    for summary in observed.duplicates.iter().chain(observed.summary()) {
        let id = summary.id.clone();
        if summary.status.is_pending() {
            return builder.held(Hold::Busy(id));
        }
        let text = format!("delete load balancer {} ({id})", summary.name);
        builder.require(StepMeta::serve(None), text, Step::DeleteLoadBalancer { id });
    }

    let legacy_name = reclaim.map(|reclaim| identity.load_balancer_name(reclaim.owner));
    for secret in secrets::ours(identity, key, legacy_name.as_deref(), observed) {
        secrets::delete(secret, StepMeta::tidy(None), &mut builder);
    }
    Plan {
        steps: builder.steps,
        ..Plan::default()
    }
}
