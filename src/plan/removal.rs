//! Planning toward nothing.

use super::script::{Script, Terms};
use super::{Hold, Obstacles, Plan, Stage, address, secrets};
use crate::balancer::{Address, Identity, Key, Mark, Observed, Owner, Step, legacy};

/// The last wishes of the Ingresses that leave. Garbage has none.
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
    let mut script = Script::new(&obstacles);
    let first = Terms::serve(None).at(Stage::Prepare);

    // First, as only its place on the VIP port shows that an address was the Go controller's.
    for ip in observed
        .floating_ips
        .iter()
        .filter(|ip| !observed.is_elsewhere(ip))
    {
        let inherited =
            |f: ReclaimPolicy<'_>| legacy::allocated(identity, f.owner, f.address, observed, ip);
        if !identity.owns_for(key, Mark::in_description(&ip.description))
            && !reclaim.is_some_and(inherited)
        {
            continue;
        }
        let marked_kept = ip.is_kept();
        match reclaim {
            Some(f) if f.keep_address || f.address.names(ip.address) => {
                if !marked_kept {
                    address::mark(
                        ip,
                        identity.floating_ip_description(f.owner, true),
                        true,
                        &mut script,
                    );
                }
            }
            // In a group, the Ingress that asked to keep it need not be the last to leave.
            Some(f)
                if f.address == Address::Allocated
                    && f.owner.ingress().is_some()
                    && observed.is_attached(ip) =>
            {
                address::release(ip, first, &mut script);
            }
            _ if marked_kept => {}
            _ => address::release(ip, first, &mut script),
        }
    }

    script.prerequisites = script.after_all(|_| true);
    let summaries = observed
        .duplicates
        .iter()
        .chain(observed.load_balancer.as_ref().map(|lb| &lb.summary));
    for summary in summaries {
        if summary.status.is_pending() {
            return script.held(Hold::Busy(summary.id.clone()));
        }
        let says = format!("delete load balancer {} ({})", summary.name, summary.id);
        script.require(
            Terms::serve(None),
            says,
            Step::DeleteLoadBalancer {
                id: summary.id.clone(),
            },
        );
    }

    let legacy_name = reclaim.map(|reclaim| identity.load_balancer_name(reclaim.owner));
    for secret in secrets::ours(identity, key, legacy_name.as_deref(), observed) {
        secrets::delete(secret, Terms::tidy(None), &mut script);
    }
    Plan {
        steps: script.steps,
        ..Plan::default()
    }
}
