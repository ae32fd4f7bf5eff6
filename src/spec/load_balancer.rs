//! Listeners by port, routes in order of precedence, and pools of weighted backends.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;

use super::{Condition, Problems};
use crate::balancer::{
    Action, Address, HealthCheck, ListenerCertificate, ListenerProtocol, ListenerSettings,
    PoolProtocol, PoolSettings, Port, mark,
};
use crate::model::{Name, PortRef};

/// One load balancer, in terms of hosts, paths and Services. The fields without a comment pass
/// unchanged into [`crate::balancer::Desired`].
#[derive(Debug, Default)]
pub struct Spec<'a> {
    pub listeners: BTreeMap<Port, ListenerSpec<'a>>,
    /// The pools by name. One that no listener leads to is not built.
    pub pools: BTreeMap<String, PoolSpec<'a>>,
    /// Every backend that a source names, served or not. An existing pool may still lead to it.
    pub backends: Vec<BackendRef<'a>>,
    /// The Service of the pool [`mark::default_pool`].
    pub default_service: Option<&'a Name>,
    /// The sources whose routes must answer 503. Their existing pools are emptied at once.
    pub closed: BTreeSet<&'a Name>,
    /// The sources that are past a limit, and whose routes are therefore unknown.
    pub over_limit: BTreeSet<&'a Name>,
    /// The sources that are not served here, and get no address.
    pub left_out: BTreeSet<Name>,
    pub guarded: GuardedServices<'a>,
    /// What the front end has found wrong so far.
    pub problems: Problems,
    pub sources: BTreeSet<Name>,
    pub address: Address,
    pub keep_address: bool,
    pub allowed: BTreeSet<IpNet>,
    pub flavor_id: Option<String>,
    pub replace_on_error: bool,
    pub awaits_certificate: bool,
    pub objection: Option<&'static str>,
}

#[derive(Debug, Default)]
pub struct ListenerSpec<'a> {
    pub protocol: ListenerProtocol,
    pub settings: ListenerSettings,
    /// The certificates that [`crate::compile::Certificates`] has chosen.
    pub certificates: Vec<ListenerCertificate>,
    /// The redirects, then the other routes from the highest precedence down.
    pub routes: Vec<RouteSpec<'a>>,
    /// The name of the pool for requests that match no route.
    pub default_pool: Option<String>,
}

#[derive(Debug)]
pub struct RouteSpec<'a> {
    pub source: &'a Name,
    /// A request takes the route if it meets all the conditions.
    pub conditions: Vec<Condition<'a>>,
    pub action: Action<String>,
    /// For a route that enforces a guard, the pool that its requests would otherwise reach.
    pub protects: Option<String>,
}

/// A pool. Without backends it answers 503.
#[derive(Clone, Debug, Default)]
pub struct PoolSpec<'a> {
    /// `None` for a pool that all sources share.
    pub source: Option<&'a Name>,
    /// The pool's name in messages, such as `Service shop/web:80`.
    pub label: String,
    pub backends: Vec<BackendRef<'a>>,
    pub protocol: PoolProtocol,
    pub settings: PoolSettings,
    pub check: Option<HealthCheck>,
}

/// A port of a Service.
#[derive(Clone, Debug)]
pub struct BackendRef<'a> {
    pub source: &'a Name,
    pub service: Name,
    pub port: &'a PortRef,
    /// `None` if the source's choice is invalid. The pool then keeps its members.
    pub target_type: Option<TargetType>,
    /// The backend's share of the requests, relative to the other backends of its pool.
    pub weight: u32,
}

impl BackendRef<'_> {
    /// The name of a pool that has this backend alone.
    pub fn pool_name(&self) -> String {
        let Name { namespace, name } = self.source;
        mark::pool_name(&[namespace, name, &self.service.name, &self.port.to_string()])
    }
}

/// What the members of a pool are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetType {
    NodePort,
    ManagedNodePort,
    Pod,
}

/// A TLS Secret, and the hosts that a source wants it for.
#[derive(Clone, Debug)]
pub struct TlsSpec<'a> {
    pub source: &'a Name,
    /// `None` if any certificate of the listener will do.
    pub secret: Option<Name>,
    /// Empty for all hosts.
    pub hosts: &'a [String],
    /// True if the source is frozen or moving away.
    pub is_leaving: bool,
}

/// The Services with a guard that the load balancer does not enforce, by namespace and name.
/// A name of `None` stands for every Service of the namespace.
#[derive(Debug, Default)]
pub struct GuardedServices<'a>(pub BTreeSet<(&'a str, Option<&'a str>)>);

impl GuardedServices<'_> {
    pub fn contains(&self, Name { namespace, name }: &Name) -> bool {
        let has = |name| self.0.contains(&(namespace.as_str(), name));
        has(None) || has(Some(name))
    }
}
