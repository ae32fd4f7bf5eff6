//! Plans the writes to one listener's policies.
//!
//! Routes are written from the highest precedence down. Once a route is done, every route that
//! outranks and overlaps it is done too, so the requests that it takes never move again.

use std::cell::LazyCell;
use std::collections::HashSet;

use itertools::Itertools;

use super::align::{Alignment, Place};
use super::builder::{PlanBuilder, StepMeta};
use super::planned::Object;
use super::pools::Pools;
use super::scope::{Scope, Unfinished};
use super::{Readiness, Urgency, describe};
use crate::balancer::{Id, Policy, PolicyConfig, Port, Route, Rule, Step};

pub(super) struct Policies<'p, 'a> {
    pub listener: &'p Id,
    pub port: Port,
    /// True if the listener is disabled, so that no request meets an incomplete policy.
    pub disabled: bool,
    pub default_pool: Option<&'p Id>,
    pub alignment: &'p Alignment<'a>,
    /// Gives the [`StepMeta`] of a route's steps, without the routes and pools that they follow.
    pub meta: &'p dyn Fn(&'a Route) -> StepMeta<'a>,
}

/// What [`Policies::advance`] leaves to do.
#[derive(Default)]
pub(super) struct Progress<'a> {
    pub unfinished: Unfinished<'a>,
    /// The readiness of a step that follows all routes that are not blocked.
    pub unblocked: Readiness,
    /// The readiness of a step that follows the disabling of policies which cannot be finished.
    pub disabling: Readiness,
    /// The pools that requests can reach past a guard that is blocked.
    pub unguarded: HashSet<Id>,
}

/// Where a policy is to be put, as an index into the listener's policies.
#[derive(Clone, Copy, Default)]
struct Position {
    /// The index once the earlier steps of the plan are done.
    planned: usize,
    /// The index without those steps.
    present: usize,
}

impl<'a> Policies<'_, 'a> {
    /// Adds, moves and repoints policies. Surplus policies are left where they are.
    pub fn advance(
        &self,
        removed: &[&Id],
        pools: &mut Pools<'a>,
        builder: &mut PlanBuilder,
    ) -> Progress<'a> {
        let (routes, places) = (self.alignment.routes, &self.alignment.places);
        // The pool of a guard is urgent, even if an ordinary route leads to it too.
        let guards = routes.iter().filter(|route| self.is_urgent(route));
        for pool in guards.filter_map(|route| route.action.pool()) {
            pools.ensure(pool, Urgency::Close, builder);
        }
        let mut progress = Progress::default();
        let mut order = Order::new(self.alignment, removed);
        for (route, place) in routes.iter().zip(places) {
            let Some(action) =
                (route.action).try_map(|it| pools.ensure(it, Urgency::Serve, builder))
            else {
                continue;
            };
            let config = PolicyConfig {
                enabled: true,
                action,
                namespace: route.namespace.clone(),
            };
            let existing = match place {
                Place::Live(at) | Place::Reusable(at) => self.alignment.policies.get(*at),
                Place::Missing => None,
            };
            let scope = LazyCell::new(|| Scope::of(&route.rules));
            let filled = pools.filled(route.action.pool().map(String::as_str));
            let meta = || match self.is_urgent(route) {
                true => StepMeta::serve(Some(&route.source))
                    .with(Urgency::Close)
                    .after(filled),
                false => {
                    (self.meta)(route).after(filled.max(progress.unfinished.overlapping(&scope)))
                }
            };
            let text = LazyCell::new(|| pools.describe(self.port, route));
            let position = order.place(*place);
            let describe = || (meta(), text.as_str());
            let steps = self.build(route, config, existing, position, describe, builder);

            // A policy that lacks a rule matches too much, and one behind a missing route takes that
            // route's requests. Neither may keep the listener from answering for other routes.
            if let Some(policy) = existing.filter(|it| self.disabled && it.is_live())
                && steps.max(progress.unfinished.overlapping(&scope)) == Readiness::Blocked
            {
                let step = self.disable(route, policy, builder);
                progress.disabling = progress.disabling.max(step);
            }
            if steps == Readiness::Blocked && self.is_urgent(route) {
                (progress.unguarded).extend(self.exposed_without(route, pools));
            }
            let steps = steps.max(filled);
            match steps {
                Readiness::Ready => continue,
                Readiness::Waiting => progress.unblocked = Readiness::Waiting,
                Readiness::Blocked => {}
            }
            progress.unfinished.add(Scope::clone(&scope), steps);
        }
        progress
    }

    fn disable(&self, route: &Route, policy: &Policy, builder: &mut PlanBuilder) -> Readiness {
        let step = Step::UpdatePolicy {
            id: policy.id.clone(),
            index: None,
            config: PolicyConfig {
                enabled: false,
                ..policy.config.clone()
            },
        };
        let text = format!("disable {}", describe::policy(self.port, policy));
        let meta = StepMeta::serve(Some(&route.source)).with(Urgency::Remove);
        builder.push(meta, text, step)
    }

    /// Whether the route enforces a guard on a listener that answers.
    fn is_urgent(&self, route: &Route) -> bool {
        !self.disabled && !route.protects.is_empty()
    }

    /// The protected pools that the requests of this guard's route reach now.
    fn exposed_without(&self, guard: &Route, pools: &Pools<'a>) -> Vec<Id> {
        let scope = Scope::of(&guard.rules);
        // A route that outranks the guard keeps its requests, once it leads to the right pool.
        let (routes, places) = (self.alignment.routes, &self.alignment.places);
        let policies = self.alignment.policies;
        let ahead = routes.iter().zip(places).take_while(|(it, _)| *it != guard);
        let settled: HashSet<_> = ahead
            .filter_map(|(route, place)| {
                let Place::Live(index) = place else {
                    return None;
                };
                let policy = policies.get(*index)?;
                let (id, name) = policy.config.action.pool().zip(route.action.pool())?;
                pools.is_pool_of(id, name).then_some(&policy.id)
            })
            .collect();
        let policies = policies.iter().filter(|it| {
            it.is_live() && !settled.contains(&it.id) && Scope::of_policy(it).overlaps(&scope)
        });
        let reached = policies.filter_map(|policy| policy.config.action.pool());
        let is_protected = |id: &&Id| guard.protects.iter().any(|name| pools.is_pool_of(id, name));
        reached
            .chain(self.default_pool)
            .filter(is_protected)
            .cloned()
            .collect()
    }

    /// Plans one route's steps, and returns the readiness of a step that follows them. `describe`
    /// gives their [`StepMeta`] and the route's description, and is called only if there are steps.
    fn build<'s>(
        &self,
        route: &Route,
        config: PolicyConfig,
        existing: Option<&Policy>,
        position: Option<Position>,
        describe: impl FnOnce() -> (StepMeta<'a>, &'s str),
        builder: &mut PlanBuilder,
    ) -> Readiness {
        let present = existing.map_or(&[][..], |policy| &policy.rules);
        // The host goes in last: alone, it would be taken for that host's route to `/`.
        let is_missing = |rule: &&Rule| present.iter().all(|stored| stored.rule != **rule);
        let missing: Vec<_> = route.rules.iter().rev().filter(is_missing).collect();
        let is_right = |policy: &Policy| !policy.is_faulty() && policy.config == config;
        if missing.is_empty() && position.is_none() && existing.is_some_and(is_right) {
            return Readiness::Ready;
        }
        let (mut meta, text) = describe();
        // A policy is live from its first rule, and would match too much until it has the rest.
        let is_harmless = self.disabled && existing.is_none_or(|it| it.config.enabled);
        let enabled = is_harmless || route.rules.len() == 1 || missing.is_empty();
        let staged = PolicyConfig {
            enabled,
            ..config.clone()
        };

        let id = existing.map_or_else(|| builder.placeholder_id(), |policy| policy.id.clone());
        let index = position.map(|position| position.planned);
        let first = match existing {
            None => {
                let step = Step::CreatePolicy {
                    id: id.clone(),
                    listener: self.listener.clone(),
                    index: index.unwrap_or_default(),
                    config: staged,
                };
                Some((Object::Route(self.port, route.rules.clone()), "add", step))
            }
            Some(policy) if policy.faulty || policy.config != staged || index.is_some() => {
                let enables = enabled && !policy.is_live();
                let verb = if enables { "enable" } else { "update" };
                let step = Step::UpdatePolicy {
                    id: id.clone(),
                    index,
                    config: staged,
                };
                Some((Object::of(&step), verb, step))
            }
            Some(_) => None,
        };
        if let Some((object, verb, step)) = first {
            meta = meta.after(builder.push_for(object, meta, format!("{verb} {text}"), step));
            if let Some(planned) = builder.steps.last_mut() {
                planned.present_index = position.map(|position| position.present);
            }
        }
        for stored in present.iter().filter(|stored| stored.faulty) {
            let step = Step::UpdateRule {
                id: stored.id.clone(),
                policy: id.clone(),
                rule: stored.rule.clone(),
            };
            meta = meta.after(builder.push(meta, format!("repair a rule of {text}"), step));
        }
        for rule in missing {
            let step = Step::CreateRule {
                id: builder.placeholder_id(),
                policy: id.clone(),
                rule: rule.clone(),
            };
            let text = format!("add the {} rule of {text}", describe::field(rule));
            meta = meta.after(builder.push(meta, text, step));
        }
        if !enabled {
            let index = None;
            let step = Step::UpdatePolicy { id, index, config };
            meta = meta.after(builder.push(meta, format!("enable {text}"), step));
        }
        meta.after
    }

    /// If one rule is all that differs, changes it in place: one write, with no state in between.
    /// `after` stands for the members of the default pool.
    pub fn edit_lone_rule(
        &self,
        pools: &Pools<'a>,
        after: Readiness,
        builder: &mut PlanBuilder,
    ) -> Option<Progress<'a>> {
        let (routes, policies) = (self.alignment.routes, self.alignment.policies);
        let sound = |(route, policy): (&Route, &Policy)| {
            policy.is_live()
                && !policy.is_faulty()
                && policy.rules.len() == route.rules.len()
                && policy.config.namespace == route.namespace
                && route.action.try_map(|name| pools.existing(name)).as_ref()
                    == Some(&policy.config.action)
        };
        let pairs = routes.iter().zip(policies.iter());
        let places = pairs.clone().zip(&self.alignment.places).enumerate();
        let changed = places.filter(|(at, (_, place))| **place != Place::Live(*at));
        let (_, ((route, policy), _)) = changed.exactly_one().ok()?;
        if routes.len() != policies.len() || !pairs.into_iter().all(sound) {
            return None;
        }
        // A frozen source gets no new route, and must still lose the old one.
        if builder.obstacles.is_frozen(Some(&route.source)) {
            return None;
        }
        let old = (policy.rules.iter()).filter(|stored| !route.rules.contains(&stored.rule));
        let new = (route.rules.iter()).filter(|new| policy.rules.iter().all(|it| it.rule != **new));
        let (old, rule) = (old.exactly_one().ok()?, new.exactly_one().ok()?.clone());
        let before = describe::policy(self.port, policy);
        let text = format!("change {before} to {}", pools.describe(self.port, route));
        let step = Step::UpdateRule {
            id: old.id.clone(),
            policy: policy.id.clone(),
            rule,
        };
        // The requests that the policy gains or loses must find the right members.
        let scopes = [Scope::of(&route.rules), Scope::of_policy(policy)];
        let is_touched = |other: &Route| {
            scopes
                .iter()
                .any(|it| it.overlaps(&Scope::of(&other.rules)))
        };
        let filled = routes.iter().filter_map(|other| {
            let filled = pools.filled(other.action.pool().map(String::as_str));
            (filled != Readiness::Ready && is_touched(other)).then_some(filled)
        });
        let meta = match self.is_urgent(route) {
            true => StepMeta::serve(Some(&route.source)).with(Urgency::Close),
            false => (self.meta)(route),
        };
        let steps = builder.push(meta.after(filled.fold(after, Readiness::max)), text, step);
        let mut progress = Progress::default();
        if steps == Readiness::Blocked && self.is_urgent(route) {
            (progress.unguarded).extend(self.exposed_without(route, pools));
        }
        progress.unfinished.add(Scope::of(&route.rules), steps);
        Some(progress)
    }
}

pub(super) fn delete(
    port: Port,
    policy: &Policy,
    meta: StepMeta,
    builder: &mut PlanBuilder,
) -> Readiness {
    let text = format!("remove {}", describe::policy(port, policy));
    let id = policy.id.clone();
    builder.push(meta, text, Step::DeletePolicy { id })
}

/// The listener's list of policies while it is being put in order.
///
/// It has a front, with the routes that are done and any surplus among them, and a rest that is
/// still in its first order.
struct Order {
    /// The length of the front.
    front: usize,
    /// The first index that is in the rest.
    next: usize,
    /// By index, what the rest holds.
    rest: Vec<Slot>,
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    /// The live policy of a route that is not done yet. Nothing may be put behind it.
    Waiting,
    Passable,
    Vacated,
}

impl Order {
    fn new(alignment: &Alignment<'_>, removed: &[&Id]) -> Self {
        let slot = |policy: &Policy| match removed.contains(&&policy.id) {
            true => Slot::Vacated,
            false => Slot::Passable,
        };
        let mut rest: Vec<_> = alignment.policies.iter().map(slot).collect();
        for place in &alignment.places {
            if let Place::Live(index) = place
                && let Some(slot) = rest.get_mut(*index)
            {
                *slot = Slot::Waiting;
            }
        }
        Self {
            front: 0,
            next: 0,
            rest,
        }
    }

    /// Makes a route the last of the front. Returns its position, unless it is there already.
    fn place(&mut self, place: Place) -> Option<Position> {
        let (Place::Live(index) | Place::Reusable(index)) = place else {
            return Some(self.append());
        };
        match self.rest.get(self.next..index) {
            // This is a reusable policy that the front has already passed.
            None => Some(Position {
                planned: self.front.checked_sub(1)?,
                present: self.next.checked_sub(1)?,
            }),
            Some(between) if between.contains(&Slot::Waiting) => {
                *self.rest.get_mut(index)? = Slot::Vacated;
                Some(self.append())
            }
            Some(between) => {
                self.front += 1 + between.iter().filter(|it| **it == Slot::Passable).count();
                self.next = index + 1;
                None
            }
        }
    }

    fn append(&mut self) -> Position {
        self.front += 1;
        Position {
            planned: self.front - 1,
            present: self.next,
        }
    }
}
