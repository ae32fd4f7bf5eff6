//! The children of all load balancers in the project, for when many are read together.

use std::collections::HashMap;
use std::sync::Arc;

use itertools::Itertools;

use super::Collection::{Listeners, Monitors, Policies, Pools};
use super::wire::{Children, Link, Listener, Monitor, Policy, Pool};
use crate::balancer::Id;
use crate::openstack::{Cloud, Error};

/// All children except rules and members, which cannot be listed across parents.
pub struct Project {
    listeners: HashMap<Option<Id>, Vec<Listener>>,
    pools: HashMap<Option<Id>, Vec<Pool>>,
    policies: HashMap<Id, Policy>,
    monitors: HashMap<Id, Monitor>,
}

impl Project {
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

impl Cloud {
    /// The project's lists, shared with other readers. `None` if this reader must read by itself.
    pub(super) async fn project(&self) -> Result<Option<Arc<Project>>, Error> {
        if !self.has_cheap_lists().await? {
            return Ok(None);
        }
        let list = async || self.list_project().await;
        Ok(self.shared.trees.share(self.priority, list).await)
    }

    pub(super) async fn all_monitors(&self) -> Result<Vec<Monitor>, Error> {
        self.list_own(Monitors.listing().fields(Monitor::FIELDS))
            .await
    }

    async fn list_project(&self) -> Result<Project, Error> {
        let (listeners, pools, policies, monitors) = tokio::try_join!(
            self.list_own::<Listener>(Listeners.listing()),
            self.list_own::<Pool>(Pools.listing()),
            self.list_own::<Policy>(Policies.listing()),
            self.all_monitors(),
        )?;
        let parent = |links: &[Link]| links.first().map(|link| link.id.clone());
        Ok(Project {
            listeners: (listeners.into_iter()).into_group_map_by(|it| parent(&it.loadbalancers)),
            pools: (pools.into_iter()).into_group_map_by(|it| parent(&it.loadbalancers)),
            policies: (policies.into_iter().map(|it| (it.common.id.clone(), it))).collect(),
            monitors: (monitors.into_iter().map(|it| (it.common.id.clone(), it))).collect(),
        })
    }
}
