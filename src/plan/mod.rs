//! Plans the writes that take a load balancer from its observed to its desired state.
//!
//! No progress is stored: it follows from [`Observed`], so after an interruption it is enough to
//! plan again. The order of the steps keeps one promise: after each of them, every request is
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
mod builder;
mod choose;
mod create;
mod describe;
mod listeners;
mod pairing;
mod policies;
mod pools;
mod removal;
mod revoke;
mod scope;
mod secrets;
pub mod security_group;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::IpAddr;

pub use address::AddressError;
pub use builder::{Obstacles, Planned, Readiness, RefusedStep, Stage, StepKey, Urgency};
pub use choose::{Choice, choose};
pub use removal::{ReclaimPolicy, removal};

use crate::balancer::{
    Capabilities, CreateOptions, Desired, Id, Identity, LoadBalancer, Observed, Owner, Pool,
    Revocation, Status, Step, Summary,
};
use crate::model::Name;
use address::AddressPlan;
use builder::{PlanBuilder, StepMeta};
use listeners::ListenerPlan;
use pools::Pools;

/// What a plan depends on besides the desired and the observed state.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub identity: &'a Identity,
    pub owner: &'a Owner,
    pub options: &'a CreateOptions,
    pub capabilities: &'a Capabilities,
    /// The addresses that are published in the statuses of its sources.
    pub published: &'a BTreeSet<IpAddr>,
    /// True if clients may depend on the existing load balancer.
    pub has_served: bool,
    /// The VIP ports of load balancers whose sources have all moved to this one.
    pub abandoned_ports: &'a [Id],
    /// The floating IPs that other load balancers are about to take.
    pub reserved: &'a BTreeSet<IpAddr>,
    /// The members that must leave at once, by pool.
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

    /// The source that a pool is for.
    fn source_of(&self, pool: &Pool) -> Option<Name> {
        pool.source().or_else(|| self.owner.ingress())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Planned>,
    /// Why the steps stop short of the desired state.
    pub hold: Option<Hold>,
    /// Why the desired floating IP cannot be used.
    pub address_error: Option<AddressError>,
    /// The address to publish on each source, once [`Plan::is_programmed`] holds for it.
    pub address: Option<IpAddr>,
    /// The write that Octavia has accepted and not finished. The steps assume that it succeeds.
    pub in_flight: Option<Planned>,
}

impl Plan {
    /// Whether every route answers as it should, apart from those whose steps are blocked.
    pub fn is_serving(&self) -> bool {
        let is_left = |it: &Planned| it.stage != Stage::Tidy && it.readiness != Readiness::Blocked;
        self.lacks(is_left)
    }

    /// Whether the routes of this source are in place, whatever is left to do for others.
    pub fn is_programmed(&self, ingress: &Name) -> bool {
        self.lacks(|planned| match (planned.urgency, &planned.source) {
            (Urgency::Drop | Urgency::Refresh, _) | (Urgency::Remove, None) => false,
            // The route goes on answering until another source's route can take over.
            (Urgency::Remove, _) if planned.readiness == Readiness::Blocked => false,
            (_, source) => source.as_ref().is_none_or(|source| source == ingress),
        })
    }

    /// Whether nothing but tidying is left to do for this source.
    pub fn is_done_with(&self, ingress: &Name) -> bool {
        self.lacks(|planned| match &planned.source {
            Some(source) => source == ingress && planned.stage != Stage::Tidy,
            // An existing redirect does not record its source.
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
    /// Whether the hold ends by itself.
    pub fn is_passing(&self) -> bool {
        matches!(self, Self::Busy(_))
    }
}

pub fn plan(context: &Context<'_>, desired: &Desired, observed: &Observed) -> Plan {
    let mut builder = PlanBuilder::new(context.obstacles);
    let existing = observed.load_balancer.as_ref();
    if let Some(why) = desired.objection {
        return builder.held(Hold::Unadopted(why));
    }
    let mut address = AddressPlan::new(context, desired, observed);
    address.prepare(&mut builder);

    // A group's load balancer must still lose the routes of the sources that have left it.
    let alone = matches!(context.owner, Owner::Ingress { .. });
    let lost_certificate = secrets::is_one_lost(observed);
    if desired.oversized && (alone || existing.is_none()) {
        let mut plan = builder.held(Hold::Oversized);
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
            Unusable::Hold(hold) => builder.held(hold),
            Unusable::Replace(why) => {
                let id = summary.id.clone();
                let text = format!("delete load balancer {id} to build it anew: {why}");
                let meta = StepMeta::serve(None).after(builder.after_all(|_| true));
                builder.push(meta, text, Step::DeleteLoadBalancer { id: id.clone() });
                builder.held(Hold::Busy(id))
            }
        };
    }
    if let Some(lb) = existing.filter(|_| lost_certificate && desired.awaits_certificate) {
        return builder.held(Hold::LostCertificate(lb.summary.id.clone()));
    }

    let certificates = secrets::store(context, desired, observed, &mut builder);
    let created;
    let load_balancer = match existing {
        Some(load_balancer) => load_balancer,
        None => {
            created = create::create(context, desired, &certificates, &mut builder);
            &created
        }
    };
    let mut listeners = ListenerPlan::all(context, desired, load_balancer, &certificates);
    let repairs = repair(
        context,
        observed,
        load_balancer,
        &mut listeners,
        &mut builder,
    );
    listeners.retain_mut(|it| !it.vacate_port(desired, &mut builder));
    let (pools, unguarded) = serve(
        context,
        desired,
        observed,
        load_balancer,
        listeners,
        &mut builder,
    );
    address.expose(&load_balancer.summary, &mut builder);

    pools.tidy(&mut builder);
    let serving = builder.after_all(|planned| planned.urgency == Urgency::Serve);
    for duplicate in observed
        .duplicates
        .iter()
        .filter(|it| !it.status.is_pending())
    {
        let id = duplicate.id.clone();
        let text = format!("delete load balancer {id}, a duplicate");
        let meta = StepMeta::tidy(None).after(serving);
        builder.push(meta, text, Step::DeleteLoadBalancer { id });
    }
    let used: Vec<_> = certificates.values().flat_map(|it| &it.ids).collect();
    secrets::tidy(context, observed, &used, &mut builder);
    address.tidy(&mut builder);

    let (address, address_error) = address.outcome();
    let mut plan = Plan {
        steps: builder.steps,
        address_error,
        address,
        ..Plan::default()
    };
    revoke::prepend(&mut plan, context, desired, observed, &unguarded, repairs);
    plan
}

/// Plans only the revocations, for a load balancer whose routes are not known.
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
/// readiness of the revocations.
fn repair(
    context: &Context<'_>,
    observed: &Observed,
    load_balancer: &LoadBalancer,
    listeners: &mut [ListenerPlan<'_>],
    builder: &mut PlanBuilder,
) -> Readiness {
    if secrets::is_one_lost(observed) {
        for listener in listeners.iter_mut().filter(|it| it.terminates_tls()) {
            listener.replace_certificates(builder);
        }
    }
    for listener in &mut *listeners {
        listener.remove_broken_policies(builder);
    }
    // A certificate that HAProxy rejects may be why the policy cannot be removed.
    let broken = builder.prerequisites;
    if broken == Readiness::Blocked {
        builder.prerequisites = Readiness::Ready;
    }
    for listener in listeners {
        listener.repair(builder);
    }
    builder.prerequisites = builder.prerequisites.max(broken);
    let repairs = builder.prerequisites;
    mark(context, load_balancer, builder);
    match repairs {
        _ if !takes_writes(observed) => builder.prerequisites,
        // A revocation is worth trying even if a repair is blocked.
        Readiness::Blocked => Readiness::Ready,
        repairs => repairs,
    }
}

/// Plans the other Octavia writes that change how a request is answered. Also returns the pools
/// that are to be emptied, because their routes cannot be guarded or removed.
fn serve<'a>(
    context: &'a Context<'a>,
    desired: &'a Desired,
    observed: &Observed,
    load_balancer: &'a LoadBalancer,
    mut listeners: Vec<ListenerPlan<'a>>,
    builder: &mut PlanBuilder,
) -> (Pools<'a>, HashSet<Id>) {
    let tls_count = listeners.partition_point(ListenerPlan::terminates_tls);
    let (tls, plain) = listeners.split_at_mut(tls_count);
    if plain.iter().any(ListenerPlan::drops_redirects) {
        tls.iter_mut().for_each(|it| it.keep_departing(observed));
    }
    listeners.iter_mut().for_each(|it| it.prepare(builder));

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
        builder,
    );

    let mut unguarded = HashSet::new();
    let (tls, plain) = listeners.split_at_mut(tls_count);
    unguarded.extend(
        tls.iter_mut()
            .flat_map(|it| it.route(&mut pools, &[], builder)),
    );
    unguarded.extend(
        plain
            .iter_mut()
            .flat_map(|it| it.route(&mut pools, tls, builder)),
    );
    // A route's requests go on to the pool behind it, which may have to be emptied first.
    let is_open = |it: &Pool| unguarded.contains(&it.id) && !it.members.is_empty();
    if context.is_closing() || load_balancer.pools.iter().any(is_open) {
        builder.restrictions = builder.restrictions.max(Readiness::Waiting);
    }
    for listener in &mut listeners {
        listener.remove_routes(&pools, builder);
    }
    listeners.iter_mut().rev().for_each(|it| it.finish(builder));
    if builder.after_all(|_| true) == Readiness::Blocked {
        unguarded.extend(abandoned_pools(desired, observed, &pools, builder));
        let blocked = (builder.steps.iter()).filter(|it| it.readiness == Readiness::Blocked);
        let kept_open = blocked.filter_map(|it| pool_left_by(it, observed));
        unguarded.extend(
            kept_open
                .filter(|it| context.guarded_pools.contains(it))
                .cloned(),
        );
    }
    (pools, unguarded)
}

/// The pool whose present members this step would stop some requests from reaching. Guards are
/// written for the desired routes only, so they do not cover those requests.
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

/// The routed pools that are no longer desired. Their routes are deleted only once the routes that
/// take over are in place, which a blocked step prevents.
fn abandoned_pools(
    desired: &Desired,
    observed: &Observed,
    pools: &Pools,
    builder: &PlanBuilder,
) -> Vec<Id> {
    let blocked = (builder.steps.iter()).filter(|it| it.readiness == Readiness::Blocked);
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
        (pool.source()).is_some_and(|it| is_unused || !desired.sources.contains(&it))
    };
    let abandoned = observed.routed_pools().filter(is_abandoned);
    abandoned.map(|pool| pool.id.clone()).collect()
}

/// Adopts the load balancer, or follows a new `cluster-name` or `ingress.class`.
fn mark(context: &Context<'_>, load_balancer: &LoadBalancer, builder: &mut PlanBuilder) {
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
    let addresses = builder.after_all(|planned| planned.step.is_for_neutron());
    let text = format!("{verb} load balancer {}", summary.id);
    builder.require(StepMeta::serve(None).after(addresses), text, step);
}

enum Unusable {
    Hold(Hold),
    Replace(&'static str),
}

fn unusable(context: &Context<'_>, desired: &Desired, summary: &Summary) -> Option<Unusable> {
    let id = summary.id.clone();
    let other_provider = context
        .options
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
