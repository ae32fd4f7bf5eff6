//! The state machine: from what is wanted and what is there to the writes in between.
//!
//! Its position is never stored. It follows from [`Observed`], so whoever is interrupted only has
//! to plan again. The order of the steps keeps one promise: after each of them, every request is
//! routed as it was before the change, or as it will be after it.
//!
//! 1. End public access that is no longer wanted.
//! 2. Store certificates; create the load balancer, or repair what would wedge it and mark it.
//! 3. Listeners: create them switched off, narrow their allow-lists, give them new certificates.
//! 4. Members of the pools that exist.
//! 5. Routes from the highest precedence down, each after its pool; the default; switch on.
//! 6. Delete routes from the bottom up; widen allow-lists; drop certificates and listeners.
//! 7. Attach the floating IP.
//! 8. Tidy: monitors, names, and whatever nothing uses any more.

mod address;
mod align;
mod choose;
mod create;
pub mod firewall;
mod listeners;
mod pairing;
mod policies;
mod pools;
mod removal;
mod secrets;
mod words;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

pub use address::Refusal;
pub use choose::{Choice, choose};
pub use removal::{Farewell, removal};

use crate::balancer::{
    Capabilities, Desired, Head, Id, Identity, LoadBalancer, Observed, Owner, Port, Site, Status,
    Step,
};
use address::AddressPlan;
use align::Alignment;
use listeners::ListenerPlan;
use pools::Pools;

/// What a plan depends on besides the wish and the cloud.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub identity: &'a Identity,
    pub owner: &'a Owner,
    pub site: &'a Site,
    pub capabilities: &'a Capabilities,
    /// The addresses in the statuses of its Ingresses.
    pub published: &'a BTreeSet<IpAddr>,
    /// Clients may depend on the load balancer that is there now.
    pub has_served: bool,
    /// VIP ports of load balancers that all their Ingresses have left for this one.
    pub abandoned_ports: &'a [Id],
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Planned>,
    /// Why the steps stop short of the wish.
    pub hold: Option<Hold>,
    /// Why the floating IP that is wanted cannot be had.
    pub refusal: Option<Refusal>,
    /// What to publish once [`Plan::is_serving`].
    pub address: Option<IpAddr>,
}

impl Plan {
    /// Whether every route answers as it should, with at most tidying left.
    pub fn is_serving(&self) -> bool {
        self.hold.is_none()
            && self
                .steps
                .iter()
                .all(|planned| planned.stage == Stage::Tidy)
    }

    /// As [`Self::is_serving`], but perhaps not at the public address yet.
    pub fn is_routed(&self) -> bool {
        self.hold.is_none()
            && self
                .steps
                .iter()
                .all(|planned| planned.stage != Stage::Serve)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Planned {
    pub step: Step,
    pub stage: Stage,
    /// The step in an operator's words.
    pub says: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// Outside Octavia, and safe at any time.
    Prepare,
    Serve,
    /// Opens the load balancer to the public.
    Expose,
    Tidy,
}

impl Stage {
    /// Whether its steps need not wait for a load balancer with this status.
    pub fn runs_during(self, status: Status) -> bool {
        match self {
            Self::Prepare => true,
            // A new load balancer starts with its allow-list. A pending update may be bringing one.
            Self::Expose => matches!(status, Status::Active | Status::Creating),
            Self::Serve | Self::Tidy => !status.is_pending(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hold {
    #[error("load balancer {0} is busy")]
    Busy(Id),
    #[error(
        "load balancer {0} is in ERROR and takes no changes. It has served, so it is left in place: \
         have the cloud's operator fail it over, or set the annotation \
         octavia.ingress.kubernetes.io/replace-on-error: \"true\" to replace it, keeping its floating IP"
    )]
    Failed(Id),
    #[error(
        "load balancer {0} has the provider ovn, which has no HTTP listeners: \
         set octavia.provider to amphora"
    )]
    Provider(Id),
    #[error(
        "load balancer {0} uses a Barbican secret that no longer exists, so any change would end \
         HTTPS or wedge it. It is left as it is until every TLS Secret holds a usable certificate"
    )]
    LostCertificate(Id),
    #[error(
        "the Go controller's load balancer is left as it is, and follows no change, because {0}"
    )]
    Unadopted(&'static str),
    #[error("no load balancer is built or changed until the Ingress is within the limits")]
    Oversized,
}

pub fn plan(context: &Context<'_>, desired: &Desired, observed: &Observed) -> Plan {
    let mut script = Script::default();
    let existing = observed.load_balancer.as_ref();
    if let Some(why) = desired.objection {
        return script.held(Hold::Unadopted(why));
    }
    let mut address = AddressPlan::new(context, desired, observed);
    address.prepare(&mut script);

    // A group's load balancer must still lose the routes of those who have left it.
    let alone = matches!(context.owner, Owner::Ingress { .. });
    if desired.oversized && (alone || existing.is_none()) {
        return script.held(Hold::Oversized);
    }
    if let Some(head) = existing.map(|lb| &lb.head)
        && let Some(verdict) = unusable(context, desired, head)
    {
        return match verdict {
            Unusable::Hold(hold) => script.held(hold),
            Unusable::Replace(why) => {
                let says = format!("delete load balancer {} to build it anew: {why}", head.id);
                script.push(
                    Stage::Serve,
                    says,
                    Step::DeleteLoadBalancer {
                        id: head.id.clone(),
                    },
                );
                script.held(Hold::Busy(head.id.clone()))
            }
        };
    }
    let lost_certificate = secrets::is_one_lost(observed);
    if let Some(lb) = existing.filter(|_| lost_certificate && desired.awaits_certificate) {
        return script.held(Hold::LostCertificate(lb.head.id.clone()));
    }

    let certificates = secrets::store(context, desired, observed, &mut script);
    let created;
    let load_balancer = match existing {
        Some(load_balancer) => load_balancer,
        None => {
            created = create::create(context, desired, &certificates, &mut script);
            &created
        }
    };
    let pools = serve(
        context,
        desired,
        observed,
        load_balancer,
        &certificates,
        &mut script,
    );
    address.expose(&load_balancer.head, &mut script);

    pools.tidy(&mut script);
    for twin in observed
        .twins
        .iter()
        .filter(|twin| !twin.status.is_pending())
    {
        let says = format!("delete load balancer {}, a duplicate", twin.id);
        script.push(
            Stage::Tidy,
            says,
            Step::DeleteLoadBalancer {
                id: twin.id.clone(),
            },
        );
    }
    secrets::tidy(context, observed, &certificates, &mut script);
    address.tidy(&mut script);

    let (address, refusal) = address.outcome();
    Plan {
        steps: script.steps,
        hold: None,
        refusal,
        address,
    }
}

/// Everything inside Octavia that changes how a request is answered.
fn serve<'a>(
    context: &'a Context<'a>,
    desired: &'a Desired,
    observed: &Observed,
    load_balancer: &'a LoadBalancer,
    certificates: &[Id],
    script: &mut Script,
) -> Pools<'a> {
    // HTTPS first, so that no redirect points at a port that cannot answer yet.
    let mut listeners = [Port::Https, Port::Http]
        .map(|port| ListenerPlan::new(port, desired, load_balancer, certificates));
    let [https, http] = &mut listeners;
    if http.drops_redirects() {
        https.keep_departing(secrets::departing(desired, observed));
    }
    if secrets::is_one_lost(observed) {
        https.replace_lost_certificates(script);
    }
    listeners
        .iter_mut()
        .for_each(|listener| listener.remove_poison(script));
    mark(context, load_balancer, script);
    listeners
        .iter_mut()
        .for_each(|listener| listener.prepare(script));

    let alignments: BTreeMap<Port, &Alignment<'_>> =
        listeners.iter().map(ListenerPlan::alignment).collect();
    let paired = pairing::pair(desired, load_balancer, &alignments);
    let mut pools = Pools::new(context, desired, load_balancer, paired, script);

    listeners
        .iter_mut()
        .for_each(|listener| listener.route(&mut pools, script));
    listeners
        .iter_mut()
        .for_each(|listener| listener.remove_routes(script));
    listeners
        .iter_mut()
        .rev()
        .for_each(|listener| listener.finish(script));
    pools
}

/// Adopts the load balancer, or follows a new `cluster-name` or `ingress.class`.
fn mark(context: &Context<'_>, load_balancer: &LoadBalancer, script: &mut Script) {
    let Context {
        identity, owner, ..
    } = context;
    let head = &load_balancer.head;
    let verb = match head.mark() {
        Some(mark) if identity.wrote(&mark) => return,
        Some(_) => "update the mark on",
        None => "adopt",
    };
    let step = Step::MarkLoadBalancer {
        id: head.id.clone(),
        name: identity.load_balancer_name(owner),
        description: identity.load_balancer_description(owner, load_balancer.origin()),
    };
    script.push(
        Stage::Serve,
        format!("{verb} load balancer {}", head.id),
        step,
    );
}

enum Unusable {
    Hold(Hold),
    Replace(&'static str),
}

fn unusable(context: &Context<'_>, desired: &Desired, head: &Head) -> Option<Unusable> {
    let id = head.id.clone();
    let other_provider = context
        .site
        .provider
        .as_ref()
        .is_some_and(|name| *name != head.provider);
    Some(match head.status {
        Status::Deleting => Unusable::Hold(Hold::Busy(id)),
        Status::Error if context.has_served && !desired.replace_on_error => {
            Unusable::Hold(Hold::Failed(id))
        }
        Status::Error => Unusable::Replace("it is in ERROR"),
        _ if head.provider != "ovn" => return None,
        _ if other_provider => Unusable::Replace("its provider cannot serve HTTP"),
        _ => Unusable::Hold(Hold::Provider(id)),
    })
}

/// The steps so far.
#[derive(Default)]
struct Script {
    steps: Vec<Planned>,
    stand_ins: usize,
}

impl Script {
    fn push(&mut self, stage: Stage, says: String, step: Step) {
        self.steps.push(Planned { step, stage, says });
    }

    /// An id for something that a step is about to create.
    fn stand_in(&mut self) -> Id {
        self.stand_ins += 1;
        format!("new-{}", self.stand_ins).into()
    }

    fn held(self, hold: Hold) -> Plan {
        Plan {
            steps: self.steps,
            hold: Some(hold),
            ..Plan::default()
        }
    }
}
