//! The routes of one listener.
//!
//! They are put right from the highest precedence down. Once a route is done, all that outranks it
//! is done too, so whatever request it takes is its own for good.

use std::cell::LazyCell;

use itertools::Itertools;

use super::align::{Alignment, Place};
use super::pools::Pools;
use super::{Script, Stage, words};
use crate::balancer::{Id, Policy, PolicyConfig, Port, Route, Step};

pub(super) struct Policies<'p, 'a> {
    pub listener: &'p Id,
    pub port: Port,
    /// The listener is switched off, so a half-built policy harms nobody.
    pub dark: bool,
    pub alignment: &'p Alignment<'a>,
}

impl<'a> Policies<'_, 'a> {
    /// Adds, moves and repoints policies. Those that are to go are left where they are.
    pub fn advance(&self, removed: &[&Id], pools: &mut Pools<'a>, script: &mut Script) {
        let Alignment {
            routes,
            policies,
            places,
            ..
        } = self.alignment;
        let mut order = Order::new(self.alignment, removed);
        for (route, place) in routes.iter().zip(places) {
            let Some(action) = route.action.try_map(|name| pools.ready(name, script)) else {
                continue;
            };
            let config = PolicyConfig {
                enabled: true,
                action,
                namespace: route.namespace.clone(),
            };
            let existing = match place {
                Place::Live(index) | Place::Draft(index) => policies.get(*index),
                Place::Missing => None,
            };
            let says = LazyCell::new(|| words::route(self.port, route, pools));
            self.build(
                route,
                config,
                existing,
                order.place(*place),
                || says.as_str(),
                script,
            );
        }
    }

    fn build<'s>(
        &self,
        route: &Route,
        config: PolicyConfig,
        existing: Option<&Policy>,
        index: Option<usize>,
        says: impl Fn() -> &'s str,
        script: &mut Script,
    ) {
        let present = existing.map_or(&[][..], |policy| &policy.rules);
        // The host goes in last: alone, it would be taken for that host's route to `/`.
        let missing = route
            .rules
            .iter()
            .rev()
            .filter(|rule| present.iter().all(|stored| stored.rule != **rule));
        let missing: Vec<_> = missing.collect();
        // A policy is live from its first rule, and would match too much until it has the rest.
        let enabled = self.dark || route.rules.len() == 1 || missing.is_empty();
        let staged = PolicyConfig {
            enabled,
            ..config.clone()
        };

        let id = existing.map_or_else(|| script.stand_in(), |policy| policy.id.clone());
        match existing {
            None => {
                let (listener, index) = (self.listener.clone(), index.unwrap_or_default());
                let step = Step::CreatePolicy {
                    id: id.clone(),
                    listener,
                    index,
                    config: staged,
                };
                script.push(Stage::Serve, format!("add {}", says()), step);
            }
            Some(policy) if policy.faulty || policy.config != staged || index.is_some() => {
                let verb = if policy.is_live() || !enabled {
                    "update"
                } else {
                    "switch on"
                };
                let step = Step::UpdatePolicy {
                    id: id.clone(),
                    index,
                    config: staged,
                };
                script.push(Stage::Serve, format!("{verb} {}", says()), step);
            }
            Some(_) => {}
        }
        for stored in present.iter().filter(|stored| stored.faulty) {
            let step = Step::UpdateRule {
                id: stored.id.clone(),
                policy: id.clone(),
                rule: stored.rule.clone(),
            };
            script.push(Stage::Serve, format!("repair a rule of {}", says()), step);
        }
        for rule in missing {
            let step = Step::CreateRule {
                id: script.stand_in(),
                policy: id.clone(),
                rule: rule.clone(),
            };
            script.push(
                Stage::Serve,
                format!("add the {} rule of {}", words::field(rule), says()),
                step,
            );
        }
        if !enabled {
            script.push(
                Stage::Serve,
                format!("switch on {}", says()),
                Step::UpdatePolicy {
                    id,
                    index: None,
                    config,
                },
            );
        }
    }

    /// If one rule is all that differs, changes it in place: one write, with no state in between.
    pub fn edit_lone_rule(&self, pools: &Pools<'a>, script: &mut Script) -> Option<()> {
        let Alignment {
            routes,
            policies,
            places,
            ..
        } = self.alignment;
        let sound = |(route, policy): (&Route, &Policy)| {
            policy.is_live()
                && !policy.is_faulty()
                && policy.rules.len() == route.rules.len()
                && policy.config.namespace == route.namespace
                && route.action.try_map(|name| pools.existing(name)).as_ref()
                    == Some(&policy.config.action)
        };
        let pairs = routes.iter().zip(policies.iter());
        let changed = pairs
            .clone()
            .zip(places)
            .enumerate()
            .filter(|(at, (_, place))| **place != Place::Live(*at));
        let (_, ((route, policy), _)) = changed.exactly_one().ok()?;
        if routes.len() != policies.len() || !pairs.into_iter().all(sound) {
            return None;
        }
        let old = policy
            .rules
            .iter()
            .filter(|stored| !route.rules.contains(&stored.rule))
            .exactly_one()
            .ok()?;
        let new = route
            .rules
            .iter()
            .filter(|rule| policy.rules.iter().all(|stored| stored.rule != **rule));
        let rule = new.exactly_one().ok()?.clone();
        let says = format!(
            "change {} to {}",
            words::policy(self.port, policy),
            words::route(self.port, route, pools)
        );
        script.push(
            Stage::Serve,
            says,
            Step::UpdateRule {
                id: old.id.clone(),
                policy: policy.id.clone(),
                rule,
            },
        );
        Some(())
    }
}

pub(super) fn delete(port: Port, policy: &Policy, script: &mut Script) {
    let says = format!("remove {}", words::policy(port, policy));
    script.push(
        Stage::Serve,
        says,
        Step::DeletePolicy {
            id: policy.id.clone(),
        },
    );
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
        let slot = |policy: &Policy| {
            if removed.contains(&&policy.id) {
                Slot::Vacated
            } else {
                Slot::Passable
            }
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

    /// Makes a route the last of the front. Returns its index, unless it is there already.
    fn place(&mut self, place: Place) -> Option<usize> {
        let (Place::Live(index) | Place::Draft(index)) = place else {
            return Some(self.append());
        };
        match self.rest.get(self.next..index) {
            // A draft that the front has already passed.
            None => self.front.checked_sub(1),
            Some(between) if between.contains(&Slot::Waiting) => {
                *self.rest.get_mut(index)? = Slot::Vacated;
                Some(self.append())
            }
            Some(between) => {
                self.front += between
                    .iter()
                    .filter(|slot| **slot == Slot::Passable)
                    .count()
                    + 1;
                self.next = index + 1;
                None
            }
        }
    }

    fn append(&mut self) -> usize {
        self.front += 1;
        self.front - 1
    }
}
