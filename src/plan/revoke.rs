//! Plans the revocations: steps that only empty pools, drop members and narrow allow-lists.
//!
//! They need no quota and follow no other source's steps, so even a held plan has them. If the
//! plan's ordinary write to the same object can go at once, it is made urgent instead, which saves
//! a write.

use std::collections::{BTreeMap, HashSet};

use super::builder::{PlanBuilder, StepMeta};
use super::{Context, Plan, Planned, Readiness, Urgency, describe, pools};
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
    let mut builder = PlanBuilder::new(context.obstacles);
    builder.prerequisites = after;
    members(context, observed, unguarded, &mut builder);
    allow_lists(desired, observed, &mut builder);

    let mut steps = builder.steps;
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

/// Whether the ordinary step `full` can replace the revocation.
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
    builder: &mut PlanBuilder,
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
        let meta = StepMeta::serve(source.as_ref()).with(urgency);
        pools::members(context, &pool.id, &pool.members, &rest, meta, builder);
    }
}

fn allow_lists(desired: &Desired, observed: &Observed, builder: &mut PlanBuilder) {
    let closing = builder.after_all(|planned| planned.urgency == Urgency::Close);
    for listener in observed.listeners() {
        let from = &listener.config;
        if !from.enabled || is_within(&from.settings.allowed, &desired.allowed) {
            continue;
        }
        let mut meta = StepMeta::serve(None).with(Urgency::Close);
        // A list that also admits new clients follows the closing of what is not for them.
        if !is_within(&desired.allowed, &from.settings.allowed) {
            meta = meta.after(closing);
        }
        let mut to = from.clone();
        to.settings.allowed.clone_from(&desired.allowed);
        let text = describe::listener(listener.port, from, &to);
        let step = Step::UpdateListener {
            id: listener.id.clone(),
            from: Box::new(from.clone()),
            to: Box::new(to),
        };
        builder.push(meta, text, step);
    }
}
