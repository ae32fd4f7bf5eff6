//! Plans the writes that take a load balancer from its observed to its desired state.
//!
//! No progress is stored: it follows from [`Observed`], so after an interruption it is enough to
//! plan again. The order of the steps keeps one promise: after each of them, every request is
//! routed as it was before the change, or as it will be after it.
//!
//! 1. End public access that is no longer wanted.
//! 2. Store certificates; create the load balancer, or repair what would block its writes and mark it.
//! 3. Listeners: create them disabled, narrow their allow-lists, give them new certificates.
//! 4. Members of the pools that exist.
//! 5. Routes from the highest precedence down, each after its pool; the default; enable.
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
mod context;
mod create;
mod describe;
mod listeners;
mod output;
mod pairing;
mod planned;
mod policies;
mod pools;
mod removal;
mod revoke;
mod scope;
mod secrets;
pub mod security_group;

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};

pub use choose::{Choice, choose};
pub use context::Context;
pub use output::{AddressError, Hold, Plan};
pub use planned::{Obstacles, Planned, Readiness, RefusedStep, Stage, StepKey, Urgency};
pub use removal::{ReclaimPolicy, removal};

use crate::balancer::{Desired, Id, LoadBalancer, Observed, Pool, Status, Step, Summary};
use address::AddressPlan;
use builder::{PlanBuilder, StepMeta};
use listeners::ListenerPlan;
use pools::Pools;

pub fn plan(context: &Context<'_>, desired: &Desired, observed: &Observed) -> Plan {
    let mut builder = PlanBuilder::new(context.obstacles);
    let existing = observed.load_balancer.as_ref();
    if let Some(why) = desired.objection {
        return builder.held(Hold::Unadopted(why));
    }
    let mut address = AddressPlan::new(context, desired, observed);
    address.prepare(&mut builder);

    // A group's load balancer must still lose the routes of the sources that have left it.

    if desired.oversized && (context.owner.ingress().is_some() || existing.is_none()) {
        return with_revocations(builder.held(Hold::Oversized), context, desired, observed);
    }
    if let Some(summary) = existing.map(|lb| &lb.summary)
        && let Some(cause) = unusable(context, desired, summary)
    {
        return match cause {
            Unusable::Hold(hold) => builder.held(hold),
            Unusable::Replace(why) => {
                let id = summary.id.clone();
                let text = format!("delete load balancer {id} to rebuild it: {why}");
                let meta = StepMeta::serve(None).after(builder.after_all(|_| true));
                builder.push(meta, text, Step::DeleteLoadBalancer { id: id.clone() });
                builder.held(Hold::Busy(id))
            }
        };
    }
    let cannot_replace = desired.awaits_certificate && secrets::is_one_lost(observed);
    if let Some(lb) = existing.filter(|_| cannot_replace) {
        return builder.held(Hold::LostCertificate(lb.summary.id.clone()));
    }

    let certificates = secrets::store(context, desired, observed, &mut builder);
    let create = || {
        Cow::Owned(create::create(
            context,
            desired,
            &certificates,
            &mut builder,
        ))
    };
    let lb = &*existing.map_or_else(create, Cow::Borrowed);
    let mut listeners = ListenerPlan::all(context, desired, lb, &certificates);
    let repairs = repair(context, observed, lb, &mut listeners, &mut builder);
    listeners.retain_mut(|it| !it.vacate_port(desired, &mut builder));
    let (pools, unguarded) = serve(context, desired, observed, lb, listeners, &mut builder);
    address.expose(&lb.summary, &mut builder);

    pools.tidy(&mut builder);
    let serving = builder.after_all(|planned| planned.urgency == Urgency::Serve);
    let duplicates = observed.duplicates.iter();
    for duplicate in duplicates.filter(|it| !it.status.is_pending()) {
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
    with_revocations(Plan::default(), context, &Desired::default(), observed)
}

fn with_revocations(
    mut plan: Plan,
    context: &Context,
    desired: &Desired,
    observed: &Observed,
) -> Plan {
    if takes_writes(observed) {
        let (unguarded, after) = (&HashSet::new(), Readiness::Ready);
        revoke::prepend(&mut plan, context, desired, observed, unguarded, after);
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
    lb: &LoadBalancer,
    listeners: &mut [ListenerPlan<'_>],
    builder: &mut PlanBuilder,
) -> Readiness {
    if secrets::is_one_lost(observed) {
        for listener in listeners.iter_mut().filter(|it| it.terminates_tls()) {
            listener.replace_certificates(builder);
        }
    }
    let lost_certificates = builder.prerequisites;
    for listener in &mut *listeners {
        listener.remove_broken_policies(builder);
    }
    // A certificate that HAProxy rejects may be why the policy cannot be removed.
    let broken = builder.prerequisites;
    if broken == Readiness::Blocked {
        builder.prerequisites = lost_certificates;
    }
    for listener in listeners {
        listener.repair(builder);
    }
    builder.prerequisites = builder.prerequisites.max(broken);
    let repairs = builder.prerequisites;
    mark(context, lb, builder);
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
    lb: &'a LoadBalancer,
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
    let pairs = pairing::pair(context, desired, lb, &alignments);
    let mut pools = Pools::new(context, desired, lb, pairs);
    pools.update_members(&alignments, builder);

    let mut unguarded = HashSet::new();
    let (tls, plain) = listeners.split_at_mut(tls_count);
    for listener in &mut *tls {
        unguarded.extend(listener.route(&mut pools, &[], builder));
    }
    for listener in plain {
        unguarded.extend(listener.route(&mut pools, tls, builder));
    }
    // A route's requests go on to the pool behind it, which may have to be emptied first.
    let is_open = |it: &Pool| unguarded.contains(&it.id) && !it.members.is_empty();
    if context.is_closing() || lb.pools.iter().any(is_open) {
        builder.restrictions = builder.restrictions.max(Readiness::Waiting);
    }
    for listener in &mut listeners {
        listener.remove_routes(&pools, builder);
    }
    listeners.iter_mut().rev().for_each(|it| it.finish(builder));
    unguarded.extend(revoke::kept_open(
        context, desired, observed, &pools, builder,
    ));
    (pools, unguarded)
}

/// Adopts the load balancer, or follows a new `cluster-name` or `ingress.class`.
fn mark(context: &Context<'_>, lb: &LoadBalancer, builder: &mut PlanBuilder) {
    let (identity, owner) = (context.identity, context.owner);
    let summary = &lb.summary;
    let verb = match summary.mark() {
        Some(mark) if identity.wrote(&mark) => return,
        Some(_) => "update the mark on",
        None => "adopt",
    };
    let step = Step::MarkLoadBalancer {
        id: summary.id.clone(),
        name: identity.load_balancer_name(owner),
        description: identity.load_balancer_description(owner, lb.origin()),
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
    let provider = context.options.provider.as_ref();
    let other_provider = provider.is_some_and(|name| *name != summary.provider);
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
