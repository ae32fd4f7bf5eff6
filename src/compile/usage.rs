//! Which Services the existing pools lead to, and which of their members must go at once.
//!
//! A node port or a pod's address that is freed may go to anyone's Service. So members are checked
//! against the cluster itself, and not against the desired state: that also works for a pool
//! whose replacement fails, and for a source that is frozen or past a limit.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;

use itertools::Itertools;

use super::managed_services;
use crate::balancer::{Id, Key, Observed, Owner, Pool, Revocation, mark};
use crate::model::{Endpoint, Name, Resources};
use crate::spec::BackendRef;

/// For each source that has routes on a load balancer, the Services behind them.
pub type InUse = BTreeMap<Name, BTreeMap<Name, Via>>;

/// How a pool reaches a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Via {
    NodePorts,
    /// Some members are on no node port, so the Service's endpoints must be watched.
    Endpoints,
}

/// The existing pools of one load balancer, and what is known of their Services.
#[derive(Clone, Copy)]
pub struct Usage<'a> {
    pub owner: &'a Owner,
    /// [`crate::spec::Spec::backends`].
    pub backends: &'a [BackendRef<'a>],
    pub resources: &'a Resources,
    pub observed: &'a Observed,
    /// The last result of [`Self::in_use`]. `resources` has its Services.
    pub known: &'a InUse,
}

impl Usage<'_> {
    pub fn in_use(&self) -> InUse {
        let (key, mut in_use) = (self.owner.key(), InUse::new());
        if let Some(source) = self
            .owner
            .ingress()
            .filter(|_| self.observed.summary().is_some())
        {
            in_use.entry(source).or_default();
        }
        for pool in self.observed.routed_pools() {
            let Some(source) = self.source_of(pool) else {
                continue;
            };
            let services = self.services_of(&key, pool);
            let is_on_node_port = |member| {
                services
                    .iter()
                    .any(|it| self.has_node_port(&key, it, member))
            };
            let via = match pool
                .members
                .iter()
                .all(|member| is_on_node_port(member.address))
            {
                true => Via::NodePorts,
                false => Via::Endpoints,
            };
            let of_source = in_use.entry(source).or_default();
            for service in services {
                let exists = self.resources.services.contains_key(&service);
                let known = of_source.entry(service).or_insert(Via::NodePorts);
                *known = if exists { via.max(*known) } else { *known };
            }
        }
        in_use
    }

    /// The members that must leave each pool at once. `is_closed` tells whether the routes of a
    /// source to a Service must answer 503.
    pub fn revocations(
        &self,
        default_service: Option<&Name>,
        is_closed: impl Fn(&Name, Option<&Name>) -> bool,
    ) -> BTreeMap<Id, Revocation> {
        let key = self.owner.key();
        let revocation = |pool: &Pool| {
            let services = match default_service {
                Some(service) if pool.name == mark::default_pool() => vec![service.clone()],
                _ if is_closed(&self.source_of(pool)?, self.names_in(pool).1.as_ref()) => {
                    return Some(Revocation::Closed);
                }
                _ => self.services_of(&key, pool),
            };
            let may_be_theirs = |member: &SocketAddr| {
                (services.iter())
                    .any(|it| self.has(&key, it, *member) || self.may_have(it, *member))
            };
            let members = pool.members.iter().map(|member| member.address);
            let stale: BTreeSet<_> = members.filter(|it| !may_be_theirs(it)).collect();
            (!services.is_empty() && !stale.is_empty()).then_some(Revocation::Stale(stale))
        };
        let pools = self
            .observed
            .routed_pools()
            .filter(|pool| !pool.members.is_empty());
        (pools.filter_map(|pool| Some((pool.id.clone(), revocation(pool)?)))).collect()
    }

    /// The pools in use that lead to a Service for which `applies` holds.
    pub fn pools_of(&self, applies: impl Fn(&Name) -> bool) -> BTreeSet<Id> {
        let key = self.owner.key();
        let pools = self.observed.routed_pools();
        let pools = pools.filter(|pool| self.services_of(&key, pool).iter().any(&applies));
        pools.map(|pool| pool.id.clone()).collect()
    }

    fn source_of(&self, pool: &Pool) -> Option<Name> {
        let is_here = |it: &Name| {
            self.owner
                .namespace()
                .is_none_or(|ours| ours == it.namespace)
        };
        self.names_in(pool).0.filter(is_here)
    }

    /// The pool's source and Service. A shortened name does not show them, so it is compared with
    /// the pool name of each backend.
    fn names_in(&self, pool: &Pool) -> (Option<Name>, Option<Name>) {
        let mut backends = self
            .backends
            .iter()
            .take_while(|_| mark::may_be_shortened(&pool.name));
        match backends.find(|it| it.pool_name() == pool.name) {
            Some(it) => (Some(it.source.clone()), Some(it.service.clone())),
            None => (pool.source(), pool.service()),
        }
    }

    /// The Service in the pool's name, and any other Service of its source that has members of the pool:
    /// a route changes its Service by new members, and the pool is renamed later.
    fn services_of(&self, key: &Key, pool: &Pool) -> Vec<Name> {
        let (Some(source), Some(named)) = self.names_in(pool) else {
            return Vec::new();
        };
        let members = pool.members.iter().map(|member| member.address);
        let others: Vec<_> = members.filter(|it| !self.has(key, &named, *it)).collect();
        if others.is_empty() {
            return vec![named];
        }
        let of_source = self.backends.iter().filter(|it| *it.source == source);
        let known = self.known.get(&source).into_iter().flat_map(BTreeMap::keys);
        let candidates = of_source.map(|it| &it.service).chain(known).cloned();
        let holders =
            candidates.filter(|it| others.iter().any(|member| self.has(key, it, *member)));
        holders.chain([named.clone()]).unique().collect()
    }

    /// Whether the member is a node port or a ready pod of the Service.
    fn has(&self, key: &Key, service: &Name, member: SocketAddr) -> bool {
        let endpoints = self.resources.endpoints.get(service).into_iter().flatten();
        let from = |all: &[Endpoint]| all.partition_point(|it| it.address < member.ip());
        let pods = endpoints.flat_map(|all| all.iter().skip(from(all)));
        let mut pods = pods.take_while(|it| it.address == member.ip());
        self.has_node_port(key, service, member) || pods.any(|it| it.ready)
    }

    fn has_node_port(&self, key: &Key, service: &Name, member: SocketAddr) -> bool {
        let has = |name: &Name| {
            let mut ports = self
                .resources
                .services
                .get(name)
                .into_iter()
                .flat_map(|it| &it.ports);
            ports.any(|port| port.node_port == Some(member.port()))
        };
        has(service) || has(&managed_services::name(key, service))
    }

    /// Whether the member may be a pod of a Service whose endpoints are not known.
    fn may_have(&self, service: &Name, member: SocketAddr) -> bool {
        let is_node =
            || (self.resources.nodes.iter()).any(|node| node.addresses.contains(&member.ip()));
        self.resources.services.contains_key(service)
            && match self.resources.endpoints.get(service) {
                None => true,
                Some(Err(_)) => !is_node(),
                Some(Ok(_)) => false,
            }
    }
}
