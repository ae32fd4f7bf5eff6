//! The reads that cost one call.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use itertools::Itertools;
use serde::Deserialize;
use tokio::time::Instant;

use super::Collection::{LoadBalancers, Members, Pools};
use super::wire::{self, Link};
use crate::balancer::{Id, MemberHealth, PoolHealth, Summary, Version};
use crate::openstack::error::unless_gone;
use crate::openstack::paging::Listing;
use crate::openstack::request::Request;
use crate::openstack::{Cloud, Error, Service};

/// How soon an upgrade of the cloud is noticed.
const VERSION_LIFETIME: Duration = Duration::from_secs(3600);

impl Cloud {
    /// The newest API version that Octavia offers. Cached.
    pub async fn version(&self) -> Result<Version, Error> {
        let mut known = None;
        if let Some((version, asked_at)) = &mut *self.shared.version.lock().await {
            if asked_at.elapsed() < VERSION_LIFETIME {
                return Ok(*version);
            }
            // This caller refreshes it, and the others need not wait.
            (known, *asked_at) = (Some(*version), Instant::now());
        }
        let read = self.read_version().await;
        let version = read.or_else(|error| known.ok_or(error))?;
        *self.shared.version.lock().await = Some((version, Instant::now()));
        Ok(version)
    }

    /// All load balancers in the project.
    pub async fn load_balancers(&self) -> Result<Vec<Summary>, Error> {
        self.summaries(LoadBalancers.listing()).await
    }

    pub async fn load_balancers_named(&self, name: &str) -> Result<Vec<Summary>, Error> {
        self.summaries(LoadBalancers.listing().filter("name", name))
            .await
    }

    /// Reads a load balancer's summary. `None` if it is deleted, or not in our project. Concurrent
    /// reads share one call, except on Pike.
    pub async fn load_balancer(&self, id: &Id) -> Result<Option<Summary>, Error> {
        let list = async || self.load_balancers().await;
        if self.has_cheap_lists().await?
            && let Some(all) = self.shared.summaries.share(self.priority, list).await
        {
            return Ok(all.iter().find(|summary| summary.id == *id).cloned());
        }
        let found = self.find::<wire::LoadBalancer>(LoadBalancers, id).await?;
        let session = self.session().await?;
        let own = found.filter(|it| it.project_id.as_ref() == Some(&session.identity.project_id));
        Ok(own.and_then(wire::LoadBalancer::into_summary))
    }

    /// The health of each pool in the project.
    pub async fn pool_health(&self) -> Result<BTreeMap<Id, PoolHealth>, Error> {
        #[derive(Deserialize)]
        struct Pool {
            id: Id,
            operating_status: String,
        }

        let listing = Pools.listing().fields(&["operating_status"]);
        let pools: Vec<Pool> = self.list_own(listing).await?;
        let health = |pool: Pool| match pool.operating_status.as_str() {
            "ERROR" => (pool.id, PoolHealth::Down),
            "DEGRADED" => (pool.id, PoolHealth::Degraded),
            _ => (pool.id, PoolHealth::Up),
        };
        Ok(pools.into_iter().map(health).collect())
    }

    /// The members that fail their health check.
    pub async fn members_down(&self, pool: &Id) -> Result<Vec<SocketAddr>, Error> {
        let members: Vec<wire::Member> = self.list(Members { pool }.listing()).await?;
        let down = members
            .iter()
            .filter(|it| it.common.operating_status.as_deref() == Some("ERROR"));
        Ok(down.map(|member| member.normalise().address).collect())
    }

    /// Counts the members of all pools that a load balancer's routes use. `None` if it is gone.
    pub async fn member_health(&self, id: &Id) -> Result<Option<MemberHealth>, Error> {
        /// Any level of the status tree.
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Node {
            id: Id,
            operating_status: String,
            #[serde(alias = "listeners", alias = "pools", alias = "members")]
            children: Vec<Node>,
        }
        #[derive(Deserialize)]
        struct Tree {
            loadbalancer: Node,
        }

        let path = [LoadBalancers.path_of(id), vec!["status"]].concat();
        let request = Request::get(Service::LoadBalancer, &path);
        let tree: Option<Tree> = unless_gone(self.fetch(&request, "statuses").await)?;
        Ok(tree.map(|tree| {
            let listeners = tree.loadbalancer.children.iter();
            let pools = listeners.flat_map(|listener| &listener.children);
            let members = pools.flat_map(|pool| &pool.children);
            let mut health = MemberHealth::default();
            for member in members.unique_by(|member| &member.id) {
                match member.operating_status.as_str() {
                    "ONLINE" => health.up += 1,
                    "ERROR" => health.down += 1,
                    _ => health.unknown += 1,
                }
            }
            health
        }))
    }

    async fn summaries(&self, listing: Listing) -> Result<Vec<Summary>, Error> {
        let listing = listing.fields(wire::LoadBalancer::FIELDS);
        let all: Vec<wire::LoadBalancer> = self.list_own(listing).await?;
        Ok(all.into_iter().filter_map(|it| it.into_summary()).collect())
    }

    async fn read_version(&self) -> Result<Version, Error> {
        let answer = self.send(&Request::root(Service::LoadBalancer)).await?;
        let versions: Vec<Link> = answer.field("versions")?;
        let minor = |it: &Link| it.id.as_str().strip_prefix("v2.")?.parse().ok();
        let newest = versions.iter().filter_map(minor).max().map(Version);
        newest.ok_or_else(|| answer.unusable("it offers no version 2 of the API"))
    }
}
