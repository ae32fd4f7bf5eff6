//! The desired state of a load balancer.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use ipnet::IpNet;

use super::{
    Action, HealthCheck, Id, ListenerProtocol, ListenerSettings, PoolProtocol, PoolSettings, Port,
    Rule, Weight,
};
use crate::certificate::Certificate;
use crate::model::Name;

/// A desired load balancer. It holds only what the cloud's API version can express.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Desired {
    pub listeners: BTreeMap<Port, DesiredListener>,
    /// The pools by name (see [`super::mark::pool_name`]). Some listener uses each of them.
    pub pools: BTreeMap<String, DesiredPool>,
    /// The objects that this load balancer serves, whether or not they have a route.
    pub sources: BTreeSet<Name>,
    pub address: Address,
    /// The allow-list of every listener. It is known even when the routes are not.
    pub allowed: BTreeSet<IpNet>,
    /// True if a floating IP that we allocated is kept once it is no longer used.
    pub keep_address: bool,
    /// The flavor, which applies only when the load balancer is created.
    pub flavor_id: Option<String>,
    pub replace_on_error: bool,
    /// True if some `tls` entry has neither a usable certificate nor a last good one.
    pub awaits_certificate: bool,
    /// True if every Ingress was rejected for its size. The existing routes are then kept.
    pub oversized: bool,
    /// Why the Go controller's load balancer is not to be adopted yet.
    pub objection: Option<&'static str>,
    /// The addresses of the nodes that the members are on, for the security group.
    pub nodes: BTreeSet<IpAddr>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Address {
    /// The VIP alone.
    #[default]
    Internal,
    /// A floating IP that we allocate.
    Allocated,
    /// A floating IP that the project already holds.
    Named(IpAddr),
    /// The VIP alone, though the annotations name this floating IP, which is thus the user's.
    InternalBeside(IpAddr),
    /// The annotations cannot be read, so nothing is attached or released.
    Unchanged,
}

impl Address {
    /// Whether it asks for a floating IP to be attached.
    pub fn is_public(self) -> bool {
        matches!(self, Self::Allocated | Self::Named(_))
    }

    pub fn names(self, address: IpAddr) -> bool {
        matches!(self, Self::Named(named) | Self::InternalBeside(named) if named == address)
    }
}

/// A desired listener.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredListener {
    pub protocol: ListenerProtocol,
    pub settings: ListenerSettings,
    /// The distinct certificates, if it terminates TLS. The first is served when no name matches.
    pub certificates: Vec<ListenerCertificate>,
    /// Redirects, then forwards from the highest precedence down. No two have the same rules.
    pub routes: Vec<Route>,
    pub default_pool: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenerCertificate {
    /// What the Kubernetes Secret `secret` (`namespace/name`) holds now.
    Current {
        secret: String,
        /// The object that refers to the Secret.
        source: Name,
        certificate: Arc<Certificate>,
    },
    /// A Barbican secret that is being served and has no usable successor.
    LastGood(Id),
}

/// A desired L7 policy with its rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// The rules, sorted. There is at least one.
    pub rules: Vec<Rule>,
    pub action: Action<String>,
    /// The route's namespace, on a load balancer that spans namespaces. Empty on any other.
    pub namespace: String,
    /// The object that the route is for.
    pub source: Name,
    /// For a route that enforces a guard, the pools that its requests would otherwise reach.
    pub protects: BTreeSet<String>,
}

/// A desired pool. Without members it answers 503.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredPool {
    /// The pool's name in messages, such as `Service shop/web:80`.
    pub label: String,
    /// The object that the pool is for. `None` for a pool that all sources share.
    pub source: Option<Name>,
    pub protocol: PoolProtocol,
    pub settings: PoolSettings,
    pub members: BTreeMap<SocketAddr, Weight>,
    pub check: Option<HealthCheck>,
}

impl DesiredPool {
    /// Gives each address the default weight.
    pub fn equal_weights(
        addresses: impl IntoIterator<Item = SocketAddr>,
    ) -> BTreeMap<SocketAddr, Weight> {
        addresses.into_iter().map(|it| (it, Weight(1))).collect()
    }
}

/// Members that must leave an existing pool at once, whatever else is planned or fails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Revocation {
    /// All members, because the routes of the pool's source are closed.
    Closed,
    /// These members, because their port or address may now belong to another Service.
    Stale(BTreeSet<SocketAddr>),
}
