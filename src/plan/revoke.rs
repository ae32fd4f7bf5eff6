//! Plans the revocations: steps that only empty pools, drop members and narrow allow-lists.
//!
//! They need no quota and follow no other source's steps, so even a held plan has them. If the
//! plan's ordinary write to the same object can go at once, it is made urgent instead, which saves
//! a write.

use std::collections::HashSet;

use super::builder::{PlanBuilder, StepMeta};
use super::pools::Pools;
use super::{Context, Plan, Planned, Readiness, Urgency, describe, pools};
use crate::balancer::{Desired, DesiredPool, Id, Observed, Pool, Revocation, Step, is_within};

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
    let is_repair = |it: &&Planned| it.urgency == Urgency::Close;
    let at = plan.steps.iter().take_while(is_repair).count();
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
        let (urgency, stale) = match revocation {
            Some(Revocation::Closed) => (Urgency::Close, &pool.addresses()),
            Some(Revocation::Stale(stale)) => (Urgency::Drop, stale),
            None => continue,
        };
        let staying = (pool.members.iter()).filter(|it| !stale.contains(&it.address));
        let label = pool.service().map(|service| format!("Service {service}"));
        let rest = DesiredPool {
            label: label.unwrap_or_else(|| format!("pool {}", pool.name)),
            members: staying.map(|it| (it.address, it.weight)).collect(),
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
        let (id, from, to) = (listener.id.clone(), from.clone().into(), to.into());
        builder.push(meta, text, Step::UpdateListener { id, from, to });
    }
}

/// The pools to empty because a blocked step keeps a route to them open: those that are no longer
/// desired, and those whose guard does not cover that route.
pub(super) fn kept_open(
    context: &Context<'_>,
    desired: &Desired,
    observed: &Observed,
    pools: &Pools,
    builder: &PlanBuilder,
) -> Vec<Id> {
    let blocked = (builder.steps.iter()).filter(|it| it.readiness == Readiness::Blocked);
    if blocked.clone().next().is_none() {
        return Vec::new();
    }
    let removals = blocked.clone().filter_map(|planned| match &planned.step {
        Step::DeletePolicy { id } => Some(id),
        _ => None,
    });
    let removals: HashSet<_> = removals.collect();
    let left = blocked.filter_map(|it| pool_left_by(it, observed));
    let unguarded = left.filter(|it| context.guarded_pools.contains(it));

    let mut used: HashSet<_> = pools.paired().collect();
    for listener in observed.listeners() {
        let others = (listener.policies.iter()).filter(|it| !removals.contains(&it.id));
        used.extend(others.filter_map(|it| it.config.action.pool()));
        used.extend(&listener.config.default_pool);
    }
    let is_abandoned = |pool: &&Pool| {
        let is_used = used.contains(&pool.id) || observed.is_shared(&pool.id);
        let is_needed = is_used || desired.pools.contains_key(&pool.name);
        (pool.source()).is_some_and(|it| !is_needed || !desired.sources.contains(&it))
    };
    let abandoned = observed.routed_pools().filter(is_abandoned);
    abandoned
        .map(|it| &it.id)
        .chain(unguarded)
        .cloned()
        .collect()
}

/// The pool whose present members this step would stop some requests from reaching. Guards are
/// written for the desired routes only, so they do not cover those requests.
fn pool_left_by<'a>(planned: &'a Planned, observed: &'a Observed) -> Option<&'a Id> {
    let listeners = observed.listeners().iter().filter(|it| it.config.enabled);
    let policies = listeners.flat_map(|it| &it.policies);
    let mut live = policies.filter(|it| it.is_live());
    let mut find = |id: &Id| live.find(|it| it.id == *id);
    match &planned.step {
        Step::DeletePolicy { id } => find(id)?.config.action.pool(),
        // The repair of a rule changes no route.
        Step::UpdateRule { policy, rule, .. } => {
            let changed = find(policy).filter(|it| it.rules.iter().all(|old| old.rule != *rule));
            changed?.config.action.pool()
        }
        Step::UpdatePolicy { id, config, .. } => {
            (find(id)?.config.action.pool()).filter(|it| config.action.pool() != Some(it))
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
