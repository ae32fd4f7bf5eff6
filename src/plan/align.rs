//! Matches a listener's existing policies to its desired routes.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::mem::replace;

use itertools::Itertools;

use crate::balancer::{Id, Listener, Policy, Pool, Route, Rule};

pub(super) struct Alignment<'a> {
    pub routes: &'a [Route],
    pub policies: &'a [Policy],
    /// The policy of each route.
    pub places: Vec<Place>,
    /// The policies that no route needs, in the order in which HAProxy runs them.
    pub surplus: Vec<&'a Policy>,
}

/// Where a route's policy is, as an index into the listener's policies.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// The policy has the route's rules, and HAProxy runs it.
    Live(usize),
    /// No request reaches the policy, and it can be completed for the route.
    Reusable(usize),
    Missing,
}

impl<'a> Alignment<'a> {
    pub fn new(routes: &'a [Route], listener: Option<&'a Listener>, pools: &[Pool]) -> Self {
        let policies = listener.map_or(&[][..], |listener| &listener.policies);
        let mut taken = vec![false; policies.len()];
        let mut take = |index: usize| taken.get_mut(index).is_some_and(|it| !replace(it, true));

        let disabled = listener.is_some_and(|listener| !listener.config.enabled);
        let mut live: HashMap<(u8, Vec<&Rule>), usize> = HashMap::new();
        for (index, policy) in policies.iter().enumerate().filter(|(_, p)| p.is_live()) {
            let rules = policy.rules.iter().map(|stored| &stored.rule).sorted();
            let entry = live.entry((policy.config.action.phase(), rules.collect()));
            // HAProxy runs the first of equal policies. On a disabled listener, the first is more
            // likely a route that outranks the other and still lacks a rule.
            entry
                .and_modify(|chosen| *chosen = if disabled { index } else { *chosen })
                .or_insert(index);
        }
        let mut places: Vec<_> = routes
            .iter()
            .map(|route| live.get(&(route.action.phase(), route.rules.iter().collect())))
            .map(|index| index.copied().filter(|index| take(*index)))
            .map(|index| index.map_or(Place::Missing, Place::Live))
            .collect();

        let unused = policies.iter().enumerate().filter(|(at, _)| take(*at));
        let (mut reusable, mut surplus): (Vec<_>, Vec<_>) =
            unused.partition(|(_, policy)| disabled || !policy.is_live());
        // Several sources add routes at once, so a policy goes first to a route with its target.
        let names: HashMap<_, _> = pools.iter().map(|pool| (&pool.id, &pool.name)).collect();
        let has_target = |route: &Route, policy: &Policy| {
            let name = |id| names.get(id).map(ToString::to_string);
            policy.config.action.try_map(name).as_ref() == Some(&route.action)
        };
        for strict in [true, false] {
            for (route, place) in routes.iter().zip(&mut places) {
                let suits = |policy: &Policy| !strict || has_target(route, policy);
                if *place == Place::Missing
                    && let Some(best) = best_reusable(&reusable, route, suits)
                {
                    *place = Place::Reusable(reusable.remove(best).0);
                }
            }
        }

        surplus.append(&mut reusable);
        surplus.sort_by_key(|(index, policy)| (policy.config.action.phase(), *index));
        Self {
            routes,
            policies,
            places,
            surplus: surplus.into_iter().map(|(_, policy)| policy).collect(),
        }
    }

    /// The routes that are about to take requests from others: those that are not live, and all
    /// of them if some are out of order.
    pub fn unsettled(&self) -> impl Iterator<Item = &'a Route> {
        let index = |place: &Place| match place {
            Place::Live(index) => Some(*index),
            _ => None,
        };
        let in_order = self.places.iter().filter_map(index).is_sorted();
        let places = self.routes.iter().zip(&self.places);
        places.filter_map(move |(route, place)| {
            (!in_order || index(place).is_none()).then_some(route)
        })
    }

    /// The pools that a live policy forwards to but should not. `paired` maps a name to its pool.
    pub fn outdated(
        &self,
        paired: impl Fn(&str) -> Option<&'a Id>,
    ) -> impl Iterator<Item = &'a Id> {
        let is_repointed = move |(route, policy): &(&Route, &Policy)| {
            route.action.pool().and_then(|it| paired(it)) != policy.config.action.pool()
        };
        let repointed = self.live().filter(is_repointed).map(|(_, policy)| policy);
        let surplus = self.surplus.iter().copied().filter(|it| it.is_live());
        repointed
            .chain(surplus)
            .filter_map(|it| it.config.action.pool())
    }

    pub fn live(&self) -> impl Iterator<Item = (&'a Route, &'a Policy)> {
        let places = self.routes.iter().zip(&self.places);
        places.filter_map(|(route, place)| match place {
            Place::Live(index) => Some((route, self.policies.get(*index)?)),
            _ => None,
        })
    }
}

/// The reusable policy that has the most of the route's rules.
fn best_reusable(
    reusable: &[(usize, &Policy)],
    route: &Route,
    suits: impl Fn(&Policy) -> bool,
) -> Option<usize> {
    let fits = |policy: &Policy| {
        let mut rules = policy.rules.iter().map(|stored| &stored.rule);
        policy.config.action.phase() == route.action.phase()
            && rules.clone().all(|rule| route.rules.contains(rule))
            && rules.all_unique()
            && suits(policy)
    };
    let fitting = reusable.iter().enumerate().filter(|(_, (_, it))| fits(it));
    // Take the first of equals, or two routes would swap policies each time that one is moved.
    fitting
        .min_by_key(|(_, (_, policy))| Reverse(policy.rules.len()))
        .map(|(at, _)| at)
}
