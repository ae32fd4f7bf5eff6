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
//!
//! That order matters only among steps that can affect the same request. Each step that is
//! [`Readiness::Ready`] keeps the promise if it goes next, and [`crate::schedule`] picks one.

mod address;
mod align;
mod choose;
mod create;
mod listeners;
mod pairing;
mod policies;
mod pools;
mod removal;
mod revoke;
mod scope;
mod script;
mod secrets;
pub mod security_group;
mod words;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

pub use address::Refusal;
pub use choose::{Choice, choose};
pub use removal::{ReclaimPolicy, removal};
pub use script::{Obstacles, Planned, Readiness, RefusedStep, Stage, StepKey, Urgency};

use crate::balancer::{
    Capabilities, CreateOptions, Desired, Id, Identity, LoadBalancer, Observed, Owner, Pool,
    Revocation, Status, Step, Summary,
};
use crate::model::Name;
use address::AddressPlan;
use listeners::ListenerPlan;
use pools::Pools;
use script::{Script, Terms};

/// What a plan depends on besides the desired and the observed state.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub identity: &'a Identity,
    pub owner: &'a Owner,
    pub site: &'a CreateOptions,
    pub capabilities: &'a Capabilities,
    /// The addresses in the statuses of its Ingresses.
    pub published: &'a BTreeSet<IpAddr>,
    /// Clients may depend on the load balancer that is there now.
    pub has_served: bool,
    /// VIP ports of load balancers that all their Ingresses have left for this one.
    pub abandoned_ports: &'a [Id],
    /// The floating IPs that other load balancers are about to take.
    pub reserved: &'a BTreeSet<IpAddr>,
    /// By pool.
    pub revocations: &'a BTreeMap<Id, Revocation>,
    /// The existing pools whose Service has a guard that this load balancer does not enforce.
    pub guarded_pools: &'a BTreeSet<Id>,
    pub obstacles: &'a Obstacles,
}

impl Context<'_> {
    /// Whether a pool is yet to be emptied. No more clients are let in before that.
    fn is_closing(&self) -> bool {
        self.revocations
            .values()
            .any(|it| *it == Revocation::Closed)
    }

    /// The Ingress whose pool it is.
    fn source_of(&self, pool: &Pool) -> Option<Name> {
        pool.ingress().or_else(|| self.owner.ingress())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Planned>,
    /// Why the steps stop short of the desired state.
    pub hold: Option<Hold>,
    /// Why the floating IP that is wanted cannot be had.
    pub refusal: Option<Refusal>,
    /// What to publish on each Ingress, once [`Plan::is_programmed`] holds for it.
    pub address: Option<IpAddr>,
    /// The write that Octavia has accepted and not finished. The steps take it for done.
    pub in_flight: Option<Planned>,
}

impl Plan {
    /// Whether every route answers as it should, apart from those whose steps are blocked.
    pub fn is_serving(&self) -> bool {
        let is_left = |it: &Planned| it.stage != Stage::Tidy && it.readiness != Readiness::Blocked;
        self.lacks(is_left)
    }

    /// Whether the routes of this Ingress are in place, whatever is left to do for others.
    pub fn is_programmed(&self, ingress: &Name) -> bool {
        self.lacks(|planned| match (planned.urgency, &planned.source) {
            (Urgency::Drop | Urgency::Refresh, _) | (Urgency::Remove, None) => false,
            // The route goes on answering until another Ingress's can take over.
            (Urgency::Remove, _) if planned.readiness == Readiness::Blocked => false,
            (_, source) => source.as_ref().is_none_or(|source| source == ingress),
        })
    }

    /// Whether nothing but tidying is left to do for this Ingress.
    pub fn is_done_with(&self, ingress: &Name) -> bool {
        self.lacks(|planned| match &planned.source {
            Some(source) => source == ingress && planned.stage != Stage::Tidy,
            // A redirect does not tell whose it is.
            None => planned.urgency == Urgency::Remove && planned.readiness != Readiness::Blocked,
        })
    }

    /// Whether the plan is complete, and has no such step.
    fn lacks(&self, is_such: impl Fn(&Planned) -> bool) -> bool {
        self.hold.is_none() && !self.steps.iter().chain(&self.in_flight).any(is_such)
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

impl Hold {
    /// Whether it ends by itself.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Busy(_))
    }
}

pub fn plan(context: &Context<'_>, desired: &Desired, observed: &Observed) -> Plan {
    let mut script = Script::new(context.obstacles);
    let existing = observed.load_balancer.as_ref();
    if let Some(why) = desired.objection {
        return script.held(Hold::Unadopted(why));
    }
    let mut address = AddressPlan::new(context, desired, observed);
    address.prepare(&mut script);

    // A group's load balancer must still lose the routes of those who have left it.
    let alone = matches!(context.owner, Owner::Ingress { .. });
    let lost_certificate = secrets::is_one_lost(observed);
    if desired.oversized && (alone || existing.is_none()) {
        let mut plan = script.held(Hold::Oversized);
        if takes_writes(observed) {
            let (unguarded, after) = (&HashSet::new(), Readiness::Ready);
            revoke::prepend(&mut plan, context, desired, observed, unguarded, after);
        }
        return plan;
    }
    if let Some(summary) = existing.map(|lb| &lb.summary)
        && let Some(verdict) = unusable(context, desired, summary)
    {
        return match verdict {
            Unusable::Hold(hold) => script.held(hold),
            Unusable::Replace(why) => {
                let id = summary.id.clone();
                let says = format!("delete load balancer {id} to build it anew: {why}");
                let terms = Terms::serve(None).after(script.after_all(|_| true));
                script.push(terms, says, Step::DeleteLoadBalancer { id: id.clone() });
                script.held(Hold::Busy(id))
            }
        };
    }
    if let Some(lb) = existing.filter(|_| lost_certificate && desired.awaits_certificate) {
        return script.held(Hold::LostCertificate(lb.summary.id.clone()));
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
    let mut listeners = ListenerPlan::all(context, desired, load_balancer, &certificates);
    let repairs = repair(
        context,
        observed,
        load_balancer,
        &mut listeners,
        &mut script,
    );
    listeners.retain_mut(|it| !it.vacate_port(desired, &mut script));
    let (pools, unguarded) = serve(
        context,
        desired,
        observed,
        load_balancer,
        listeners,
        &mut script,
    );
    address.expose(&load_balancer.summary, &mut script);

    pools.tidy(&mut script);
    let serving = script.after_all(|planned| planned.urgency == Urgency::Serve);
    for twin in observed
        .duplicates
        .iter()
        .filter(|it| !it.status.is_pending())
    {
        let id = twin.id.clone();
        let says = format!("delete load balancer {id}, a duplicate");
        let terms = Terms::tidy(None).after(serving);
        script.push(terms, says, Step::DeleteLoadBalancer { id });
    }
    let used: Vec<_> = certificates.values().flat_map(|it| &it.ids).collect();
    secrets::tidy(context, observed, &used, &mut script);
    address.tidy(&mut script);

    let (address, refusal) = address.outcome();
    let mut plan = Plan {
        steps: script.steps,
        refusal,
        address,
        ..Plan::default()
    };
    revoke::prepend(&mut plan, context, desired, observed, &unguarded, repairs);
    plan
}

/// Only the steps that take members away, for a load balancer whose routes are not known.
pub fn revocations(context: &Context<'_>, observed: &Observed) -> Plan {
    let mut plan = Plan::default();
    if takes_writes(observed) {
        let (desired, unguarded) = (&Desired::default(), &HashSet::new());
        revoke::prepend(
            &mut plan,
            context,
            desired,
            observed,
            unguarded,
            Readiness::Ready,
        );
    }
    plan
}

/// Whether the load balancer is ours, and can be written to without a repair first.
fn takes_writes(observed: &Observed) -> bool {
    let is_sound = |summary: &Summary| !matches!(summary.status, Status::Error | Status::Deleting);
    (observed.summary()).is_some_and(|summary| summary.mark().is_some() && is_sound(summary))
        && !secrets::is_one_lost(observed)
}

/// Repairs what would make every other write fail, and marks the load balancer. Returns the
/// readiness of the steps that take away.
fn repair(
    context: &Context<'_>,
    observed: &Observed,
    load_balancer: &LoadBalancer,
    listeners: &mut [ListenerPlan<'_>],
    script: &mut Script,
) -> Readiness {
    if secrets::is_one_lost(observed) {
        for listener in listeners.iter_mut().filter(|it| it.terminates_tls()) {
            listener.replace_certificates(script);
        }
    }
    for listener in &mut *listeners {
        listener.remove_poison(script);
    }
    // A certificate that HAProxy rejects may be why the policy cannot be removed.
    let poison = script.prerequisites;
    if poison == Readiness::Blocked {
        script.prerequisites = Readiness::Ready;
    }
    for listener in listeners {
        listener.repair(script);
    }
    script.prerequisites = script.prerequisites.max(poison);
    let repairs = script.prerequisites;
    mark(context, load_balancer, script);
    match repairs {
        _ if !takes_writes(observed) => script.prerequisites,
        // Taking away is worth a try even so.
        Readiness::Blocked => Readiness::Ready,
        repairs => repairs,
    }
}

/// Everything else inside Octavia that changes how a request is answered. Also returns the pools
/// that are to be emptied, because their routes cannot be guarded or removed.
fn serve<'a>(
    context: &'a Context<'a>,
    desired: &'a Desired,
    observed: &Observed,
    load_balancer: &'a LoadBalancer,
    mut listeners: Vec<ListenerPlan<'a>>,
    script: &mut Script,
) -> (Pools<'a>, HashSet<Id>) {
    let tls_count = listeners.partition_point(ListenerPlan::terminates_tls);
    let (tls, plain) = listeners.split_at_mut(tls_count);
    if plain.iter().any(ListenerPlan::drops_redirects) {
        tls.iter_mut().for_each(|it| it.keep_departing(observed));
    }
    listeners.iter_mut().for_each(|it| it.prepare(script));

    let alignments: BTreeMap<_, _> = listeners.iter().map(ListenerPlan::alignment).collect();
    let pairs = pairing::pair(context, desired, load_balancer, &alignments);
    let guards = alignments.values().flat_map(|it| it.unsettled());
    let awaiting_guard = guards.flat_map(|route| &route.protects).collect();
    let paired = |name: &str| pairs.get(name).map(|it| &it.pool.id);
    let outdated = alignments.values().flat_map(|it| it.outdated(paired));
    let outdated = outdated.take_while(|_| !context.guarded_pools.is_empty());
    let outdated = outdated
        .filter(|it| context.guarded_pools.contains(it))
        .collect();
    let mut pools = Pools::new(
        context,
        desired,
        load_balancer,
        pairs,
        (&awaiting_guard, &outdated),
        script,
    );

    let mut unguarded = HashSet::new();
    let (tls, plain) = listeners.split_at_mut(tls_count);
    unguarded.extend(
        tls.iter_mut()
            .flat_map(|it| it.route(&mut pools, &[], script)),
    );
    unguarded.extend(
        plain
            .iter_mut()
            .flat_map(|it| it.route(&mut pools, tls, script)),
    );
    // A route's requests go on to the pool behind it, which may have to be emptied first.
    let is_open = |it: &Pool| unguarded.contains(&it.id) && !it.members.is_empty();
    if context.is_closing() || load_balancer.pools.iter().any(is_open) {
        script.restrictions = script.restrictions.max(Readiness::Waiting);
    }
    for listener in &mut listeners {
        listener.remove_routes(&pools, script);
    }
    listeners.iter_mut().rev().for_each(|it| it.finish(script));
    if script.after_all(|_| true) == Readiness::Blocked {
        unguarded.extend(abandoned_pools(desired, observed, &pools, script));
        let blocked = (script.steps.iter()).filter(|it| it.readiness == Readiness::Blocked);
        let kept_open = blocked.filter_map(|it| pool_left_by(it, observed));
        unguarded.extend(
            kept_open
                .filter(|it| context.guarded_pools.contains(it))
                .cloned(),
        );
    }
    (pools, unguarded)
}

/// The pool whose present members the step would keep some requests from. Guards are written for
/// the desired routes only, so they do not hold for those requests.
fn pool_left_by<'a>(planned: &'a Planned, observed: &'a Observed) -> Option<&'a Id> {
    let listeners = observed.listeners().iter().filter(|it| it.config.enabled);
    let mut live = listeners
        .flat_map(|it| &it.policies)
        .filter(|it| it.is_live());
    let mut pool_of = |id: &Id| live.find(|it| it.id == *id)?.config.action.pool();
    match &planned.step {
        Step::DeletePolicy { id } | Step::UpdateRule { policy: id, .. } => pool_of(id),
        Step::UpdatePolicy { id, config, .. } => {
            pool_of(id).filter(|it| config.action.pool() != Some(it))
        }
        Step::UpdateListener { from, to, .. } if from.default_pool != to.default_pool => {
            from.default_pool.as_ref()
        }
        Step::SetMembers { pool, .. } | Step::DeleteMember { pool, .. } => {
            Some(pool).filter(|_| planned.urgency == Urgency::Serve)
        }
        _ => None,
    }
}

/// The pools in use that no one asks for any more. Their routes go only once those that take over
/// are in place, which a blocked step prevents.
fn abandoned_pools(
    desired: &Desired,
    observed: &Observed,
    pools: &Pools,
    script: &Script,
) -> Vec<Id> {
    let blocked = (script.steps.iter()).filter(|it| it.readiness == Readiness::Blocked);
    let removals = blocked.filter_map(|planned| match &planned.step {
        Step::DeletePolicy { id } => Some(id),
        _ => None,
    });
    let removals: HashSet<_> = removals.collect();
    let mut used: HashSet<_> = pools.paired().collect();
    for listener in observed.listeners() {
        let others = (listener.policies.iter()).filter(|it| !removals.contains(&it.id));
        used.extend(others.filter_map(|it| it.config.action.pool()));
        used.extend(&listener.config.default_pool);
    }
    let is_abandoned = |pool: &&Pool| {
        let is_unused = !used.contains(&pool.id)
            && !observed.is_shared(&pool.id)
            && !desired.pools.contains_key(&pool.name);
        (pool.ingress()).is_some_and(|it| is_unused || !desired.ingresses.contains(&it))
    };
    let abandoned = observed.routed_pools().filter(is_abandoned);
    abandoned.map(|pool| pool.id.clone()).collect()
}

/// Adopts the load balancer, or follows a new `cluster-name` or `ingress.class`.
fn mark(context: &Context<'_>, load_balancer: &LoadBalancer, script: &mut Script) {
    let Context {
        identity, owner, ..
    } = context;
    let summary = &load_balancer.summary;
    let verb = match summary.mark() {
        Some(mark) if identity.wrote(&mark) => return,
        Some(_) => "update the mark on",
        None => "adopt",
    };
    let step = Step::MarkLoadBalancer {
        id: summary.id.clone(),
        name: identity.load_balancer_name(owner),
        description: identity.load_balancer_description(owner, load_balancer.origin()),
    };
    // Only its place on the VIP port shows that an unmarked floating IP is the Go controller's.
    let addresses = script.after_all(|planned| planned.step.is_for_neutron());
    let says = format!("{verb} load balancer {}", summary.id);
    script.require(Terms::serve(None).after(addresses), says, step);
}

enum Unusable {
    Hold(Hold),
    Replace(&'static str),
}

fn unusable(context: &Context<'_>, desired: &Desired, summary: &Summary) -> Option<Unusable> {
    let id = summary.id.clone();
    let other_provider = context
        .site
        .provider
        .as_ref()
        .is_some_and(|name| *name != summary.provider);
    Some(match summary.status {
        Status::Deleting => Unusable::Hold(Hold::Busy(id)),
        Status::Error if context.has_served && !desired.replace_on_error => {
            Unusable::Hold(Hold::Failed(id))
        }
        Status::Error => Unusable::Replace("it is in ERROR"),
        _ if summary.provider != "ovn" => return None,
        _ if other_provider => Unusable::Replace("its provider cannot serve HTTP"),
        _ => Unusable::Hold(Hold::Provider(id)),
    })
}
