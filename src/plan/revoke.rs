//! The steps that only take away: they empty pools, drop members and narrow allow-lists.
//!
//! They need no quota and follow no other Ingress's steps, so a plan has them even when it is
//! held. Where the plan's ordinary write to the same object can go at once, that is made urgent
//! in their place, which saves a write.

use std::collections::{BTreeMap, HashSet};

use super::script::{Script, Terms};
use super::{Context, Plan, Planned, Readiness, Urgency, pools, words};
use crate::balancer::{Desired, DesiredPool, Id, Observed, Revocation, Step, is_within};

/// Puts the steps at the front of `plan`. `unguarded` are the pools whose guard cannot be written.
/// `after` stands for the repairs without which no write can work.
pub(super) fn prepend(
    plan: &mut Plan,
    context: &Context<'_>,
    desired: &Desired,
    observed: &Observed,
    unguarded: &HashSet<Id>,
    after: Readiness,
) {
    let mut script = Script::new(context.obstacles);
    script.prerequisites = after;
    members(context, observed, unguarded, &mut script);
    allow_lists(desired, observed, &mut script);

    let mut steps = script.steps;
    steps.retain(|revoking| {
        let is_full = |planned: &&mut Planned| planned.key.writes_as(&revoking.key);
        let full = plan.steps.iter_mut().find(is_full);
        match full.filter(|full| does_as_much(full, revoking)) {
            Some(full) => full.urgency = full.urgency.min(revoking.urgency),
            None => return true,
        }
        false
    });
    let repairs = plan
        .steps
        .iter()
        .take_while(|it| it.urgency == Urgency::Close);
    let at = repairs.count();
    plan.steps.splice(at..at, steps);
}

/// Whether the ordinary step `full` can stand in for the one that only takes away.
fn does_as_much(full: &Planned, revoking: &Planned) -> bool {
    full.readiness <= revoking.readiness
        && match (&full.step, &revoking.step) {
            (Step::UpdateListener { to, .. }, Step::UpdateListener { to: narrow, .. }) => {
                to.settings.allowed == narrow.settings.allowed
            }
            (Step::SetMembers { members, .. }, _) => {
                members.is_empty() || revoking.urgency == Urgency::Drop
            }
            _ => true,
        }
}

fn members(
    context: &Context<'_>,
    observed: &Observed,
    unguarded: &HashSet<Id>,
    script: &mut Script,
) {
    for pool in observed.pools() {
        let revocation = match unguarded.contains(&pool.id) {
            true => Some(&Revocation::Closed),
            false => context.revocations.get(&pool.id),
        };
        let mut members: BTreeMap<_, _> = (pool.members.iter())
            .map(|it| (it.address, it.weight))
            .collect();
        let urgency = match revocation {
            Some(Revocation::Closed) => {
                members.clear();
                Urgency::Close
            }
            Some(Revocation::Stale(stale)) => {
                members.retain(|it, _| !stale.contains(it));
                Urgency::Drop
            }
            None => continue,
        };
        let label = pool.service().map(|service| format!("Service {service}"));
        let rest = DesiredPool {
            label: label.unwrap_or_else(|| format!("pool {}", pool.name)),
            members,
            ..DesiredPool::default()
        };
        let source = context.source_of(pool);
        let terms = Terms::serve(source.as_ref()).with(urgency);
        pools::members(context, &pool.id, &pool.members, &rest, terms, script);
    }
}

fn allow_lists(desired: &Desired, observed: &Observed, script: &mut Script) {
    let closing = script.after_all(|planned| planned.urgency == Urgency::Close);
    for listener in observed.listeners() {
        let from = &listener.config;
        if !from.enabled || is_within(&from.settings.allowed, &desired.allowed) {
            continue;
        }
        let mut terms = Terms::serve(None).with(Urgency::Close);
        // A list that also admits new clients follows the closing of what is not for them.
        if !is_within(&desired.allowed, &from.settings.allowed) {
            terms = terms.after(closing);
        }
        let mut to = from.clone();
        to.settings.allowed.clone_from(&desired.allowed);
        let says = words::listener(listener.port, from, &to);
        let step = Step::UpdateListener {
            id: listener.id.clone(),
            from: Box::new(from.clone()),
            to: Box::new(to),
        };
        script.push(terms, says, step);
    }
}
