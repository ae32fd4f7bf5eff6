//! The values that the desired and the observed state have in common.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

/// The id of a cloud object. In a plan it may be a placeholder for an object not yet created.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Id(Arc<str>);

impl Id {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<T: AsRef<str>> From<T> for Id {
    fn from(id: T) -> Self {
        Self(id.as_ref().into())
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// The port of a listener, which identifies the listener on its load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Port(pub u16);

impl Port {
    pub const HTTP: Self = Self(80);
    pub const HTTPS: Self = Self(443);
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A listener's protocol. Changing it replaces the listener.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ListenerProtocol {
    #[default]
    Http,
    TerminatedHttps,
    /// Takes no routes, certificates or forwarded headers, only a default pool.
    Tcp,
}

impl ListenerProtocol {
    pub fn terminates_tls(self) -> bool {
        self == Self::TerminatedHttps
    }
}

/// A member's share of its pool's requests, from 0 to 256. The default is 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Weight(pub u16);

impl Default for Weight {
    fn default() -> Self {
        Self(1)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListenerSettings {
    /// The allow-list, without host bits. Empty admits everyone, as a lone `0.0.0.0/0` does.
    pub allowed: BTreeSet<IpNet>,
    /// Which of `X-Forwarded-For`, `-Port` and `-Proto` are inserted.
    pub forwarded_headers: BTreeSet<String>,
    pub tuning: Tuning,
}

/// Whether the allow-list `outer` admits everyone whom `inner` admits. An empty one admits all.
pub fn is_within(inner: &BTreeSet<IpNet>, outer: &BTreeSet<IpNet>) -> bool {
    if outer.is_empty() || inner.is_empty() {
        return outer.is_empty();
    }
    let outer = IpNet::aggregate(&outer.iter().copied().collect());
    inner.iter().all(|network| {
        let around = outer.partition_point(|other| other.broadcast() < network.addr());
        outer.get(around).is_some_and(|it| it.contains(network))
    })
}

/// Listener fields, under Octavia's names, whose defaults belong to the cloud's operator.
///
/// `None` leaves a field to the cloud. Octavia shows a default like any other value, so the
/// listener's description lists the fields that we set (see [`super::mark::tuned`]), and
/// only those are observed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tuning {
    pub timeout_client_data: Option<u32>,
    pub timeout_member_data: Option<u32>,
    pub timeout_member_connect: Option<u32>,
    pub timeout_tcp_inspect: Option<u32>,
    pub hsts_max_age: Option<u32>,
    pub tls_versions: Option<BTreeSet<String>>,
    pub alpn_protocols: Option<Vec<String>>,
}

/// One condition of a policy, with its value as Octavia stores it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rule {
    pub field: Field,
    /// The name of the header or cookie. `None` for any other field.
    pub key: Option<String>,
    pub compare: Compare,
    pub value: String,
    pub invert: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Field {
    HostName,
    Path,
    Header,
    Cookie,
    /// A kind that we never write.
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Compare {
    EqualTo,
    StartsWith,
    Regex,
    /// A kind that we never write.
    #[serde(other)]
    Other,
}

/// What a policy does with a request. `P` is a pool's name when desired, and its id when observed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action<P> {
    /// A rejection. It is only ever observed.
    Reject,
    /// A 308 to this prefix, followed by the request's path and query.
    Redirect(String),
    /// Any other redirect. It is only ever observed.
    OtherRedirect,
    Forward(P),
}

impl<P> Action<P> {
    /// HAProxy runs all rejections, then all redirects, then all forwards, whatever their positions.
    pub fn phase(&self) -> u8 {
        match self {
            Self::Reject => 0,
            Self::Redirect(_) | Self::OtherRedirect => 1,
            Self::Forward(_) => 2,
        }
    }

    pub fn pool(&self) -> Option<&P> {
        match self {
            Self::Forward(pool) => Some(pool),
            _ => None,
        }
    }

    /// The same action, with the pool referred to in another way.
    pub fn try_map<'a, Q>(&'a self, find: impl FnOnce(&'a P) -> Option<Q>) -> Option<Action<Q>> {
        Some(match self {
            Self::Reject => Action::Reject,
            Self::Redirect(prefix) => Action::Redirect(prefix.clone()),
            Self::OtherRedirect => Action::OtherRedirect,
            Self::Forward(pool) => Action::Forward(find(pool)?),
        })
    }
}

/// A pool's protocol, which is fixed when the pool is created.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum PoolProtocol {
    #[default]
    Http,
    Proxy,
    Tcp,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PoolSettings {
    pub algorithm: Algorithm,
    pub affinity: Option<Affinity>,
    /// True if the load balancer speaks TLS to the members.
    pub tls: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Algorithm {
    #[default]
    RoundRobin,
    LeastConnections,
    SourceIp,
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Affinity {
    SourceIp,
    HttpCookie,
    /// Follows the application's own cookie of this name.
    AppCookie(String),
}

/// A health monitor. Its kind is fixed when it is created.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HealthCheck {
    Tcp,
    Http {
        path: String,
    },
    Https {
        path: String,
    },
    /// A kind that we never write.
    Other,
}

impl HealthCheck {
    pub fn path(&self) -> Option<&str> {
        match self {
            Self::Http { path } | Self::Https { path } => Some(path),
            Self::Tcp | Self::Other => None,
        }
    }
}
