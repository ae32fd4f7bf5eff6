//! The children of all load balancers in the project, for when many are read together.

use std::collections::HashMap;

use itertools::Itertools;

use super::wire::{Children, Link, Listener, Monitor, Policy, Pool};
use crate::balancer::Id;

/// All children except rules and members, which cannot be listed across parents.
pub struct Project {
    listeners: HashMap<Option<Id>, Vec<Listener>>,
    pools: HashMap<Option<Id>, Vec<Pool>>,
    policies: HashMap<Id, Policy>,
    monitors: HashMap<Id, Monitor>,
}

impl Project {
    pub fn new(
        listeners: Vec<Listener>,
        pools: Vec<Pool>,
        policies: Vec<Policy>,
        monitors: Vec<Monitor>,
    ) -> Self {
        let parent = |links: &[Link]| links.first().map(|link| link.id.clone());
        Self {
            listeners: (listeners.into_iter()).into_group_map_by(|it| parent(&it.loadbalancers)),
            pools: (pools.into_iter()).into_group_map_by(|it| parent(&it.loadbalancers)),
            policies: (policies.into_iter().map(|it| (it.common.id.clone(), it))).collect(),
            monitors: (monitors.into_iter().map(|it| (it.common.id.clone(), it))).collect(),
        }
    }

    pub fn children(&self, load_balancer: &Id) -> Children<Listener, Pool> {
        let parent = Some(load_balancer.clone());
        Children {
            listeners: self.listeners.get(&parent).cloned().unwrap_or_default(),
            pools: self.pools.get(&parent).cloned().unwrap_or_default(),
        }
    }

    /// The linked policies, or `None` if one is missing.
    pub fn policies(&self, links: &[Link]) -> Option<Vec<Policy>> {
        let policy = |link: &Link| self.policies.get(&link.id).cloned();
        links.iter().map(policy).collect()
    }

    /// The monitors with these ids, or `None` if one is missing.
    pub fn monitors(&self, ids: &[Id]) -> Option<Vec<Monitor>> {
        (ids.iter().map(|id| self.monitors.get(id).cloned())).collect()
    }
}
