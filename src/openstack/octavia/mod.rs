//! Octavia, from Pike on: `wire` reads its objects and `body` writes them.

mod body;
mod project;
mod read;
#[cfg(test)]
mod tests;
mod tree;
mod wire;
mod write;

use serde::de::DeserializeOwned;

pub(super) use project::Project;

use super::error::unless_gone;
use super::paging::Listing;
use super::request::{Request, is_id};
use super::{Cloud, Error, Service};
use crate::balancer::{Feature, Id};

/// A kind of Octavia object, with the parent that its path needs.
#[derive(Clone, Copy)]
enum Collection<'a> {
    LoadBalancers,
    Listeners,
    Pools,
    Members { pool: &'a Id },
    Monitors,
    Policies,
    Rules { policy: &'a Id },
}

impl<'a> Collection<'a> {
    fn path(self) -> Vec<&'a str> {
        match self {
            Self::LoadBalancers => vec!["loadbalancers"],
            Self::Listeners => vec!["listeners"],
            Self::Pools => vec!["pools"],
            Self::Members { pool } => vec!["pools", pool.as_str(), "members"],
            Self::Monitors => vec!["healthmonitors"],
            Self::Policies => vec!["l7policies"],
            Self::Rules { policy } => vec!["l7policies", policy.as_str(), "rules"],
        }
    }

    fn path_of(self, id: &'a Id) -> Vec<&'a str> {
        [self.path(), vec![id.as_str()]].concat()
    }

    /// The key that wraps one object, in requests and answers.
    fn key(self) -> &'static str {
        match self {
            Self::LoadBalancers => "loadbalancer",
            Self::Listeners => "listener",
            Self::Pools => "pool",
            Self::Members { .. } => "member",
            Self::Monitors => "healthmonitor",
            Self::Policies => "l7policy",
            Self::Rules { .. } => "rule",
        }
    }

    fn listing(self) -> Listing {
        Listing::new(Service::LoadBalancer, &self.path())
    }
}

impl Cloud {
    pub async fn has_cheap_lists(&self) -> Result<bool, Error> {
        Ok(self.version().await?.has(Feature::CheapLists))
    }

    /// Reads one object in the cheaper way. Through Octavia 18 a GET by id loads the load
    /// balancer's whole graph, while on Pike the lists do.
    async fn find<T: DeserializeOwned>(
        &self,
        collection: Collection<'_>,
        id: &Id,
    ) -> Result<Option<T>, Error> {
        if !is_id(id.as_str()) {
            return Ok(None);
        }
        if self.has_cheap_lists().await? {
            let found = self
                .list_own(collection.listing().filter("id", id.as_str()))
                .await;
            return Ok(unless_gone(found)?.and_then(|mut found| found.pop()));
        }
        let request = Request::get(Service::LoadBalancer, &collection.path_of(id));
        unless_gone(self.fetch(&request, collection.key()).await)
    }
}
