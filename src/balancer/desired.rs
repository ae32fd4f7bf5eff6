//! The load balancer that the Ingresses ask for.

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

/// Holds only what the cloud's API version can express.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Desired {
    pub listeners: BTreeMap<Port, DesiredListener>,
    /// By pool name (see [`super::mark::pool_name`]). Each is used by some frontend.
    pub pools: BTreeMap<String, DesiredPool>,
    /// Those that are on it, whether or not they have a route.
    pub ingresses: BTreeSet<Name>,
    pub address: Address,
    /// The allow-list of every listener. It is known even when the routes are not.
    pub allowed: BTreeSet<IpNet>,
    /// Keep a floating IP that we allocated once it is no longer used.
    pub keep_address: bool,
    /// Counts only when the load balancer is created.
    pub flavor_id: Option<String>,
    pub replace_on_error: bool,
    /// Some `tls` entry has neither a usable certificate nor a last good one.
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
    pub fn names(self, address: IpAddr) -> bool {
        matches!(self, Self::Named(named) | Self::InternalBeside(named) if named == address)
    }
}

/// A listener to be.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredListener {
    pub protocol: ListenerProtocol,
    pub settings: ListenerSettings,
    /// Distinct, and empty unless the listener terminates TLS. The first is served when no name matches.
    pub certificates: Vec<ListenerCertificate>,
    /// Redirects, then forwards from the highest precedence down. No two have the same rules.
    pub routes: Vec<Route>,
    pub default_backend: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ListenerCertificate {
    /// What the Kubernetes Secret `source` (`namespace/name`) holds now.
    Current {
        source: String,
        /// The Ingress that it is written for.
        ingress: Name,
        certificate: Arc<Certificate>,
    },
    /// A Barbican secret that is being served and has no usable successor.
    LastGood(Id),
}

/// A policy to be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Route {
    /// Sorted, and never empty.
    pub rules: Vec<Rule>,
    pub action: Action<String>,
    /// Whose route it is, on a load balancer that spans namespaces. Empty on any other.
    pub namespace: String,
    /// The Ingress that the route is written for.
    pub source: Name,
    /// For a route that enforces a guard, the pools that its requests would otherwise reach.
    pub protects: BTreeSet<String>,
}

/// A pool to be. Without members it answers 503.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DesiredPool {
    /// For people, such as `Service shop/web:80`.
    pub label: String,
    /// The Ingress whose pool it is. `None` for a pool that all share.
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
        addresses
            .into_iter()
            .map(|it| (it, Weight::default()))
            .collect()
    }
}

/// Members that must leave an existing pool at once, whatever else is planned or fails.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Revocation {
    /// All of them, because the routes of the pool's Ingress are closed.
    Closed,
    /// These, because their port or address may now belong to another Service.
    Stale(BTreeSet<SocketAddr>),
}
