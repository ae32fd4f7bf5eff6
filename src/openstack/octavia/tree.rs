//! The full read of one load balancer.
//!
//! Rules and members can be listed only under their parent, so it costs a call for each policy and
//! each pool that has any. Load balancers that are read together share the other lists.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::{try_join, try_join_all};
use itertools::{Either, Itertools};
use serde::de::DeserializeOwned;

use super::Collection::{
    self, Listeners, LoadBalancers, Members, Monitors, Policies, Pools, Rules,
};
use super::Project;
use super::wire::{self, Children, Link};
use crate::balancer::{ForeignListener, Id, Listener, LoadBalancer, Pool, Summary};
use crate::openstack::paging::Listing;
use crate::openstack::request::Request;
use crate::openstack::{Cloud, Error, Service};

/// Monitors cannot be listed by load balancer. Above this many, the project's list is the cheaper.
const MONITORS_READ_SINGLY: usize = 8;

impl Cloud {
    /// Reads all children. The result is consistent only if no write happened meanwhile.
    pub async fn tree(&self, summary: Summary) -> Result<LoadBalancer, Error> {
        let project = self.project().await?;
        let project = project.as_deref();
        let Children { listeners, pools } = match project {
            Some(project) => project.children(&summary.id),
            None => self.children(&summary.id).await?,
        };
        let existing = listeners.iter().filter(|listener| listener.common.exists());
        let all = try_join_all(existing.map(|listener| self.fill_listener(listener, project)));
        let (all, pools) = try_join(all, self.fill_pools(&pools, project)).await?;
        let (mut listeners, foreign_listeners): (Vec<_>, _) =
            all.into_iter().partition_map(|it| it);
        listeners.sort_by_key(|listener| listener.port);
        Ok(LoadBalancer {
            summary,
            listeners,
            pools,
            foreign_listeners,
        })
    }

    /// The project's lists, shared with other readers. `None` if this reader must read by itself.
    async fn project(&self) -> Result<Option<Arc<Project>>, Error> {
        if !self.has_cheap_lists().await? {
            return Ok(None);
        }
        let list = async || {
            let (listeners, pools, policies, monitors) = tokio::try_join!(
                self.list_own(Listeners.listing()),
                self.list_own(Pools.listing()),
                self.list_own(Policies.listing()),
                self.all_monitors(),
            )?;
            Ok::<_, Error>(Project::new(listeners, pools, policies, monitors))
        };
        Ok(self.shared.trees.share(self.priority, list).await)
    }

    async fn all_monitors(&self) -> Result<Vec<wire::Monitor>, Error> {
        self.list_own(Monitors.listing().fields(wire::Monitor::FIELDS))
            .await
    }

    async fn children(&self, id: &Id) -> Result<Children<wire::Listener, wire::Pool>, Error> {
        let (listeners, pools) = if self.has_cheap_lists().await? {
            let listing =
                |collection: Collection| collection.listing().hint("loadbalancer_id", id.as_str());
            let listeners = self.list_own::<wire::Listener>(listing(Listeners));
            let pools = self.list_own::<wire::Pool>(listing(Pools));
            let (mut listeners, mut pools) = try_join(listeners, pools).await?;
            let is_ours = |parents: &[Link]| parents.iter().any(|parent| parent.id == *id);
            listeners.retain(|listener| is_ours(&listener.loadbalancers));
            pools.retain(|pool| is_ours(&pool.loadbalancers));
            (listeners, pools)
        } else {
            let request = Request::get(Service::LoadBalancer, &LoadBalancers.path_of(id));
            let links: Children<Link, Link> = self.fetch(&request, LoadBalancers.key()).await?;
            let listeners = self.find_each(Listeners, links.listeners.iter().map(|it| &it.id));
            let pools = self.find_each(Pools, links.pools.iter().map(|it| &it.id));
            try_join(listeners, pools).await?
        };
        Ok(Children { listeners, pools })
    }

    async fn fill_listener(
        &self,
        listener: &wire::Listener,
        project: Option<&Project>,
    ) -> Result<Either<Listener, ForeignListener>, Error> {
        let (id, links) = (listener.common.id.as_str(), &listener.l7policies);
        let policies = match project.and_then(|project| project.policies(links)) {
            Some(policies) => policies,
            None => {
                self.list_linked(Policies.listing().filter("listener_id", id), links)
                    .await?
            }
        };
        let Some(bare) = listener.normalise(Vec::new()) else {
            return Ok(Either::Right(listener.as_foreign(policies)));
        };
        let policies = wire::in_order(&policies).map(|it| async move {
            let policy = &it.common.id;
            let rules = self.list_linked(Rules { policy }.listing(), &it.rules);
            Ok(it.normalise(&rules.await?))
        });
        let policies = try_join_all(policies).await?;
        Ok(Either::Left(Listener { policies, ..bare }))
    }

    async fn fill_pools(
        &self,
        pools: &[wire::Pool],
        project: Option<&Project>,
    ) -> Result<Vec<Pool>, Error> {
        let monitors = &self.monitors(pools, project).await?;
        try_join_all(wire::oldest_first(pools).map(|pool| async move {
            let members = Members {
                pool: &pool.common.id,
            };
            let members = self.list_linked(members.listing(), &pool.members).await?;
            Ok(pool.normalise(&members, pool.monitor_id().and_then(|id| monitors.get(&id))))
        }))
        .await
    }

    async fn monitors(
        &self,
        pools: &[wire::Pool],
        project: Option<&Project>,
    ) -> Result<BTreeMap<Id, wire::Monitor>, Error> {
        let ids: Vec<_> = pools.iter().filter_map(wire::Pool::monitor_id).collect();
        let monitors = match project.and_then(|project| project.monitors(&ids)) {
            Some(monitors) => monitors,
            None if ids.len() > MONITORS_READ_SINGLY && self.has_cheap_lists().await? => {
                self.all_monitors().await?
            }
            None => self.find_each(Monitors, &ids).await?,
        };
        let by_id = monitors.into_iter().map(|it| (it.common.id.clone(), it));
        Ok(by_id.collect())
    }

    /// Lists a parent's children. Makes no call if the parent links to none.
    async fn list_linked<T: DeserializeOwned>(
        &self,
        listing: Listing,
        links: &[Link],
    ) -> Result<Vec<T>, Error> {
        match links {
            [] => Ok(Vec::new()),
            _ => self.list(listing).await,
        }
    }

    async fn find_each<T: DeserializeOwned>(
        &self,
        collection: Collection<'_>,
        ids: impl IntoIterator<Item = &Id>,
    ) -> Result<Vec<T>, Error> {
        let found = try_join_all(ids.into_iter().map(|id| self.find(collection, id))).await?;
        Ok(found.into_iter().flatten().collect())
    }
}
