//! The observed state of one load balancer.
//!
//! A child is `faulty` when it is in `ERROR`, or was changed by hand in a way
//! that no other field shows. Writing it again repairs either.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;

use super::{
    Action, HealthCheck, Id, ListenerProtocol, ListenerSettings, Mark, Owner, PoolProtocol,
    PoolSettings, Port, Rule, Weight, mark,
};
use crate::certificate::Certificate;
use crate::model::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    pub load_balancer: Option<LoadBalancer>,
    /// Further load balancers with the same mark, left by a create whose answer was lost.
    pub duplicates: Vec<Summary>,
    /// At least the floating IPs that carry its mark, are on its VIP port, or are asked for.
    pub floating_ips: Vec<FloatingIp>,
    /// The existing secrets that carry its mark or its Go name, or that its listeners use.
    pub secrets: Vec<StoredSecret>,
    /// For a group, the contents of the secrets in use that no Kubernetes Secret holds any more.
    /// `None` if Barbican does not give them out.
    pub certificates: BTreeMap<Id, Option<Arc<Certificate>>>,
}

impl Observed {
    pub fn listener(&self, port: Port) -> Option<&Listener> {
        let listeners = &self.load_balancer.as_ref()?.listeners;
        listeners.iter().find(|listener| listener.port == port)
    }

    pub fn pools(&self) -> &[Pool] {
        self.load_balancer.as_ref().map_or(&[], |lb| &lb.pools)
    }

    pub fn listeners(&self) -> &[Listener] {
        self.load_balancer.as_ref().map_or(&[], |lb| &lb.listeners)
    }

    /// The Barbican secrets that our listeners use. One that several use is repeated.
    pub fn used_secrets(&self) -> impl Iterator<Item = &Id> {
        (self.listeners().iter()).flat_map(|it| &it.config.certificates)
    }

    /// Whether a foreign listener uses this pool or Barbican secret.
    pub fn is_shared(&self, id: &Id) -> bool {
        self.load_balancer.iter().any(|it| it.is_shared(id))
    }

    pub fn terminates_tls(&self) -> bool {
        (self.listeners().iter()).any(|it| it.protocol.terminates_tls())
    }

    /// Whether a listener takes connections.
    pub fn is_answering(&self) -> bool {
        let is_going = self.summary().map(|it| it.status) == Some(Status::Deleting);
        !is_going && self.listeners().iter().any(|it| it.config.enabled)
    }

    /// A small copy: the listeners' settings, the pools' names and the floating IPs.
    pub fn settings(&self) -> Self {
        let listener = |it: &Listener| Listener {
            id: it.id.clone(),
            config: it.config.clone(),
            policies: Vec::new(),
            ..*it
        };
        let pool = |it: &Pool| Pool {
            name: it.name.clone(),
            ..Pool::default()
        };
        let load_balancer = self.summary().map(|summary| LoadBalancer {
            summary: summary.clone(),
            listeners: self.listeners().iter().map(listener).collect(),
            pools: self.pools().iter().map(pool).collect(),
            ..LoadBalancer::default()
        });
        Self {
            load_balancer,
            floating_ips: self.floating_ips.clone(),
            ..Self::default()
        }
    }

    /// The pools that a live policy forwards to, and the listeners' default pools.
    pub fn routed_pools(&self) -> impl Iterator<Item = &Pool> {
        let routed = self.listeners().iter().flat_map(|listener| {
            let live = listener.policies.iter().filter(|policy| policy.is_live());
            live.filter_map(|policy| policy.config.action.pool())
                .chain(&listener.config.default_pool)
        });
        let routed: HashSet<_> = routed.collect();
        (self.pools().iter()).filter(move |pool| routed.contains(&pool.id))
    }

    /// The floating IP on the load balancer's VIP.
    pub fn attached(&self) -> Option<&FloatingIp> {
        self.floating_ips.iter().find(|ip| self.is_attached(ip))
    }

    pub fn summary(&self) -> Option<&Summary> {
        self.load_balancer.as_ref().map(|lb| &lb.summary)
    }

    /// Whether this is the VIP port of the load balancer, or of a duplicate.
    pub fn has_vip_port(&self, port: &Id) -> bool {
        let mut summaries = self.duplicates.iter().chain(self.summary());
        summaries.any(|summary| summary.vip_port.as_ref() == Some(port))
    }

    pub fn is_attached(&self, ip: &FloatingIp) -> bool {
        ip.port.is_some() && self.summary().is_some_and(|it| it.vip_port == ip.port)
    }

    pub fn is_elsewhere(&self, ip: &FloatingIp) -> bool {
        ip.port.as_ref().is_some_and(|it| !self.has_vip_port(it))
    }
}

/// A load balancer's own fields, without its children.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Summary {
    pub id: Id,
    pub name: String,
    pub description: String,
    pub status: Status,
    pub provider: String,
    /// The VIP address. Pike has none until it has built the load balancer.
    pub vip: Option<IpAddr>,
    pub vip_port: Option<Id>,
    pub vip_subnet: Option<Id>,
    pub flavor_id: Option<String>,
    pub created_at: Timestamp,
    /// The time of the last write to it or to a child, to the second.
    pub updated_at: Option<Timestamp>,
}

impl Summary {
    /// The load balancer's mark. `None` until it is adopted.
    pub fn mark(&self) -> Option<Mark> {
        Mark::in_description(&self.description)
    }
}

/// `provisioning_status`. A `DELETED` load balancer is not observed at all.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Status {
    #[default]
    Active,
    Creating,
    Updating,
    Deleting,
    Error,
}

impl Status {
    pub fn is_pending(self) -> bool {
        matches!(self, Self::Creating | Self::Updating | Self::Deleting)
    }

    /// Octavia's own word.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Active => "ACTIVE",
            Self::Creating => "PENDING_CREATE",
            Self::Updating => "PENDING_UPDATE",
            Self::Deleting => "PENDING_DELETE",
            Self::Error => "ERROR",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LoadBalancer {
    pub summary: Summary,
    /// Our listeners (see [`mark::is_our_listener`]), by port.
    pub listeners: Vec<Listener>,
    /// All its pools, whether ours or not, oldest first.
    pub pools: Vec<Pool>,
    pub foreign_listeners: Vec<ForeignListener>,
}

/// A listener that somebody else added. It is never written to, and what it uses is never deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ForeignListener {
    pub id: Id,
    /// `None` for UDP and SCTP, whose ports do not collide with ours.
    pub port: Option<Port>,
    pub pools: Vec<Id>,
    pub secrets: Vec<Id>,
}

impl LoadBalancer {
    /// Whether a foreign listener uses this pool or Barbican secret.
    pub fn is_shared(&self, id: &Id) -> bool {
        (self.foreign_listeners.iter()).any(|it| it.pools.contains(id) || it.secrets.contains(id))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listener {
    pub id: Id,
    pub port: Port,
    pub protocol: ListenerProtocol,
    pub config: ListenerConfig,
    /// The policies, in the order of their positions.
    pub policies: Vec<Policy>,
    pub faulty: bool,
}

/// All that one write to a listener can change.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListenerConfig {
    pub enabled: bool,
    pub settings: ListenerSettings,
    /// Ids of Barbican secrets: the default one, then the others, sorted and distinct from it.
    pub certificates: Vec<Id>,
    pub default_pool: Option<Id>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    pub id: Id,
    pub config: PolicyConfig,
    pub rules: Vec<StoredRule>,
    pub faulty: bool,
}

impl Policy {
    /// Whether HAProxy runs the policy.
    pub fn is_live(&self) -> bool {
        self.config.enabled && !self.rules.is_empty()
    }

    /// Whether the policy or one of its rules is faulty.
    pub fn is_faulty(&self) -> bool {
        self.faulty || self.rules.iter().any(|rule| rule.faulty)
    }
}

/// All that one write to a policy can change, besides its position.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PolicyConfig {
    pub enabled: bool,
    pub action: Action<Id>,
    /// [`super::Route::namespace`], stored as the policy's name.
    pub namespace: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRule {
    pub id: Id,
    pub rule: Rule,
    pub faulty: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pool {
    pub id: Id,
    pub name: String,
    pub protocol: PoolProtocol,
    pub settings: PoolSettings,
    pub members: Vec<Member>,
    pub monitor: Option<Monitor>,

    pub faulty: bool,
}

impl Pool {
    pub fn addresses(&self) -> BTreeSet<SocketAddr> {
        self.members.iter().map(|member| member.address).collect()
    }

    /// The source in the pool's name.
    pub fn source(&self) -> Option<Name> {
        let words = mark::pool_words(&self.name);
        Some(Name::new(*words.first()?, *words.get(1)?)).filter(|_| words.len() > 2)
    }

    /// The Service in the pool's name. When the Service changes, the members change first.
    pub fn service(&self) -> Option<Name> {
        match mark::pool_words(&self.name)[..] {
            [namespace, _, service, _] => Some(Name::new(namespace, service)),
            _ => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The member's id. It is unknown after a batch update, whose answer is empty.
    pub id: Option<Id>,
    pub address: SocketAddr,
    pub weight: Weight,
    pub subnet: Option<Id>,
    pub faulty: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Monitor {
    pub id: Id,
    pub check: HealthCheck,
    pub faulty: bool,
}

/// The health of a pool's members, according to its monitor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PoolHealth {
    /// No member is known to be down.
    Up,
    Degraded,
    Down,
}

/// How many of a load balancer's members pass their health check.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct MemberHealth {
    pub up: usize,
    pub down: usize,
    /// The members that have no monitor, or have not been checked yet.
    pub unknown: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FloatingIp {
    pub id: Id,
    pub address: IpAddr,
    pub description: String,
    pub port: Option<Id>,
}

impl FloatingIp {
    /// Whether the floating IP was allocated for the load balancer of `owner`.
    pub fn is_marked_for(&self, owner: &Owner) -> bool {
        Mark::in_description(&self.description).is_some_and(|mark| mark.key == owner.key())
    }

    /// Whether the floating IP is marked to outlive its load balancer.
    pub fn is_kept(&self) -> bool {
        Mark::in_description(&self.description).is_some_and(|mark| mark.is_kept())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredSecret {
    pub id: Id,
    pub name: String,
}
