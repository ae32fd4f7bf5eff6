//! Octavia's objects as it sends them, and their normal form.
//!
//! A parent lists its children as [`Link`]s, except in the answer to a create, which holds them
//! whole. Whatever a later release added, or may leave null, is optional.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use itertools::Itertools;
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::Offset;
use serde::Deserialize;

use super::body::{self, REDIRECT_CODE};
use crate::balancer::{
    self, Action, Affinity, Algorithm, Compare, Field, ForeignListener, HealthCheck, Id,
    ListenerConfig, ListenerSettings, PolicyConfig, PoolProtocol, PoolSettings, Port, Status,
    StoredRule, Summary, Tuning, Weight, mark,
};
use crate::openstack::request::id_in_reference;

#[derive(Clone, Deserialize)]
pub struct Link {
    pub id: Id,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum Provisioning {
    Active,
    PendingCreate,
    PendingDelete,
    Error,
    Deleted,
    /// Also stands for a status that we do not know, since waiting does no harm.
    #[serde(other)]
    PendingUpdate,
}

/// The fields that every child has.
#[derive(Clone, Deserialize)]
pub struct Common {
    pub id: Id,
    pub provisioning_status: Provisioning,
    pub operating_status: Option<String>,
    admin_state_up: bool,
}

impl Common {
    pub fn exists(&self) -> bool {
        self.provisioning_status != Provisioning::Deleted
    }

    pub fn has_failed(&self) -> bool {
        self.provisioning_status == Provisioning::Error
    }

    fn has_failed_or_is_disabled(&self) -> bool {
        self.has_failed() || !self.admin_state_up
    }
}

#[derive(Deserialize)]
pub struct LoadBalancer {
    id: Id,
    pub project_id: Option<String>,
    name: Option<String>,
    description: Option<String>,
    provisioning_status: Provisioning,
    provider: Option<String>,
    vip_address: Option<IpAddr>,
    vip_port_id: Option<Id>,
    vip_subnet_id: Option<Id>,
    flavor_id: Option<String>,
    created_at: DateTime,
    updated_at: Option<DateTime>,
}

impl LoadBalancer {
    pub const FIELDS: &[&str] = &[
        "name",
        "description",
        "provisioning_status",
        "provider",
        "vip_address",
        "vip_port_id",
        "vip_subnet_id",
        "flavor_id",
        "created_at",
        "updated_at",
    ];

    /// Returns `None` if the load balancer is deleted.
    pub fn into_summary(self) -> Option<Summary> {
        let status = match self.provisioning_status {
            Provisioning::Active => Status::Active,
            Provisioning::PendingCreate => Status::Creating,
            Provisioning::PendingUpdate => Status::Updating,
            Provisioning::PendingDelete => Status::Deleting,
            Provisioning::Error => Status::Error,
            Provisioning::Deleted => return None,
        };
        Some(Summary {
            id: self.id,
            name: self.name.unwrap_or_default(),
            description: self.description.unwrap_or_default(),
            status,
            provider: self.provider.unwrap_or_default(),
            vip: self.vip_address,
            vip_port: self.vip_port_id,
            vip_subnet: self.vip_subnet_id,
            // Pike sends "" if there is no flavor.
            flavor_id: self.flavor_id.filter(|id| !id.is_empty()),
            created_at: in_utc(self.created_at).unwrap_or_default(),
            updated_at: self.updated_at.and_then(in_utc),
        })
    }
}

/// A load balancer's children.
#[derive(Deserialize)]
pub struct Children<L, P> {
    pub listeners: Vec<L>,
    pub pools: Vec<P>,
}

/// The answer to a create.
#[derive(Deserialize)]
pub struct Created {
    #[serde(flatten)]
    own: LoadBalancer,
    #[serde(flatten)]
    children: Children<Listener<Policy<Rule>>, Pool<Member>>,
}

impl Created {
    pub fn into_tree(self) -> Option<balancer::LoadBalancer> {
        let Children { listeners, pools } = self.children;
        let listeners = listeners.iter().filter_map(|listener| {
            let policies = in_order(&listener.l7policies);
            listener.normalise(policies.map(|it| it.normalise(&it.rules)).collect())
        });
        let pools = oldest_first(&pools)
            .map(|pool| pool.normalise(&pool.members, pool.healthmonitor.as_ref()));
        Some(balancer::LoadBalancer {
            summary: self.own.into_summary()?,
            listeners: listeners.sorted_by_key(|listener| listener.port).collect(),
            pools: pools.collect(),
            foreign_listeners: Vec::new(),
        })
    }
}

#[derive(Clone, Deserialize)]
pub struct Listener<P = Link> {
    #[serde(flatten)]
    pub common: Common,
    #[serde(default)]
    pub loadbalancers: Vec<Link>,
    name: Option<String>,
    description: Option<String>,
    protocol: String,
    protocol_port: Port,
    default_pool_id: Option<Id>,
    default_tls_container_ref: Option<String>,
    sni_container_refs: Option<Vec<String>>,
    allowed_cidrs: Option<Vec<IpNet>>,
    insert_headers: Option<BTreeMap<String, String>>,
    #[serde(flatten)]
    tuning: Tuning,
    pub l7policies: Vec<P>,
}

impl<P> Listener<P> {
    pub fn as_foreign(&self, policies: Vec<Policy>) -> ForeignListener {
        let pools = policies.into_iter().filter_map(|it| it.redirect_pool_id);
        ForeignListener {
            id: self.common.id.clone(),
            port: Some(self.protocol_port).filter(|_| !matches!(&*self.protocol, "UDP" | "SCTP")),
            pools: pools.chain(self.default_pool_id.clone()).collect(),
            secrets: self.certificates(),
        }
    }

    /// Returns `None` if the listener is not ours.
    pub fn normalise(&self, policies: Vec<balancer::Policy>) -> Option<balancer::Listener> {
        let (name, port) = (self.name.as_deref().unwrap_or_default(), self.protocol_port);
        let protocol = serde_json::from_value(self.protocol.as_str().into()).ok()?;
        mark::is_our_listener(name, port, protocol).then(|| balancer::Listener {
            id: self.common.id.clone(),
            port,
            protocol,
            config: ListenerConfig {
                enabled: self.common.admin_state_up,
                settings: ListenerSettings {
                    allowed: self.allowed(),
                    forwarded_headers: self.forwarded_headers(),
                    tuning: self.own_tuning(),
                },
                certificates: self.certificates(),
                default_pool: self.default_pool_id.clone(),
            },
            policies,
            faulty: self.common.has_failed(),
        })
    }

    fn allowed(&self) -> BTreeSet<IpNet> {
        let allowed = self.allowed_cidrs.iter().flatten().map(IpNet::trunc);
        let everyone = IpNet::V4(Ipv4Net::default());
        match allowed.clone().all(|it| it == everyone) {
            true => BTreeSet::new(),
            false => allowed.collect(),
        }
    }

    fn forwarded_headers(&self) -> BTreeSet<String> {
        let headers = self.insert_headers.iter().flatten();
        headers
            .filter(|(name, on)| {
                name.starts_with("X-Forwarded-") && on.eq_ignore_ascii_case("true")
            })
            .map(|(name, _)| name.clone())
            .collect()
    }

    fn own_tuning(&self) -> Tuning {
        let description = self.description.as_deref().unwrap_or_default();
        let mut fields = body::tuning_fields(&self.tuning);
        fields.retain(|name, _| mark::tuned_fields(description).any(|ours| ours == name));
        serde_json::from_value(fields.into()).unwrap_or_default()
    }

    pub fn certificates(&self) -> Vec<Id> {
        let default = self.default_tls_container_ref.as_deref();
        let others = self.sni_container_refs.iter().flatten();
        let others = others.map(|it| id_in_reference(it)).sorted();
        let all = default.map(id_in_reference).into_iter().chain(others);
        all.unique().collect()
    }
}

#[derive(Clone, Deserialize)]
pub struct Policy<R = Link> {
    #[serde(flatten)]
    pub common: Common,
    name: Option<String>,
    position: u32,
    action: String,
    redirect_pool_id: Option<Id>,
    redirect_prefix: Option<String>,
    redirect_http_code: Option<u16>,
    pub rules: Vec<R>,
}

impl<R> Policy<R> {
    pub fn normalise(&self, rules: &[Rule]) -> balancer::Policy {
        let (pool, prefix) = (&self.redirect_pool_id, &self.redirect_prefix);
        let is_ours = self.redirect_http_code == Some(REDIRECT_CODE);
        let action = match (self.action.as_str(), pool, prefix) {
            ("REJECT", ..) => Action::Reject,
            ("REDIRECT_TO_POOL", Some(pool), _) => Action::Forward(pool.clone()),
            ("REDIRECT_PREFIX", _, Some(prefix)) if is_ours => Action::Redirect(prefix.clone()),
            _ => Action::OtherRedirect,
        };
        let rules = rules.iter().filter(|rule| rule.common.exists());
        let rules = rules.map(Rule::normalise);
        balancer::Policy {
            id: self.common.id.clone(),
            config: PolicyConfig {
                enabled: self.common.admin_state_up,
                action,
                namespace: self.name.clone().unwrap_or_default(),
            },
            rules: rules.sorted_by(|a, b| a.rule.cmp(&b.rule)).collect(),
            faulty: self.common.has_failed(),
        }
    }
}

#[derive(Deserialize)]
pub struct Rule {
    #[serde(flatten)]
    common: Common,
    r#type: Field,
    key: Option<String>,
    compare_type: Compare,
    value: String,
    invert: bool,
}

impl Rule {
    pub fn normalise(&self) -> StoredRule {
        StoredRule {
            id: self.common.id.clone(),
            rule: balancer::Rule {
                field: self.r#type,
                key: (self.key.clone())
                    .filter(|_| matches!(self.r#type, Field::Header | Field::Cookie)),
                compare: self.compare_type,
                value: self.value.clone(),
                invert: self.invert,
            },
            faulty: self.common.has_failed_or_is_disabled(),
        }
    }
}

#[derive(Clone, Deserialize)]
pub struct Pool<M = Link> {
    #[serde(flatten)]
    pub common: Common,
    #[serde(default)]
    pub loadbalancers: Vec<Link>,
    name: Option<String>,
    created_at: DateTime,
    protocol: PoolProtocol,
    lb_algorithm: Algorithm,
    session_persistence: Option<Persistence>,
    tls_enabled: Option<bool>,
    pub members: Vec<M>,
    pub healthmonitor_id: Option<String>,
    healthmonitor: Option<Monitor>,
}

#[derive(Clone, Deserialize)]
struct Persistence {
    r#type: String,
    cookie_name: Option<String>,
}

impl<M> Pool<M> {
    /// The id of the pool's monitor. Pike sends "" if there is none.
    pub fn monitor_id(&self) -> Option<Id> {
        let id = self.healthmonitor_id.as_ref();
        id.filter(|id| !id.is_empty()).map(Id::from)
    }

    pub fn normalise(&self, members: &[Member], monitor: Option<&Monitor>) -> balancer::Pool {
        let persistence = self.session_persistence.as_ref();
        let affinity = persistence.map(|it| match it.r#type.as_str() {
            "SOURCE_IP" => Affinity::SourceIp,
            "HTTP_COOKIE" => Affinity::HttpCookie,
            _ => Affinity::AppCookie(it.cookie_name.clone().unwrap_or_default()),
        });
        let members = members.iter().filter(|member| member.common.exists());
        let members = members.map(Member::normalise);
        let monitor = monitor.filter(|monitor| monitor.common.exists());
        balancer::Pool {
            id: self.common.id.clone(),
            name: self.name.clone().unwrap_or_default(),
            protocol: self.protocol,
            settings: PoolSettings {
                algorithm: self.lb_algorithm,
                affinity,
                tls: self.tls_enabled == Some(true),
            },
            members: members.sorted_by_key(|member| member.address).collect(),
            monitor: monitor.map(Monitor::normalise),

            faulty: self.common.has_failed_or_is_disabled(),
        }
    }
}

#[derive(Deserialize)]
pub struct Member {
    #[serde(flatten)]
    pub common: Common,
    address: IpAddr,
    protocol_port: u16,
    subnet_id: Option<Id>,
    weight: Option<Weight>,
    backup: Option<bool>,
}

impl Member {
    pub fn normalise(&self) -> balancer::Member {
        balancer::Member {
            id: Some(self.common.id.clone()),
            address: (self.address, self.protocol_port).into(),
            weight: self.weight.unwrap_or_default(),
            subnet: self.subnet_id.clone(),
            faulty: self.common.has_failed_or_is_disabled() || self.backup == Some(true),
        }
    }
}

#[derive(Clone, Deserialize)]
pub struct Monitor {
    #[serde(flatten)]
    pub common: Common,
    r#type: String,
    url_path: Option<String>,
}

impl Monitor {
    pub const FIELDS: &[&str] = &["provisioning_status", "admin_state_up", "type", "url_path"];

    fn normalise(&self) -> balancer::Monitor {
        let path = self.url_path.clone().unwrap_or_else(|| "/".to_owned());
        balancer::Monitor {
            id: self.common.id.clone(),
            check: match self.r#type.as_str() {
                "TCP" => HealthCheck::Tcp,
                "HTTP" => HealthCheck::Http { path },
                "HTTPS" => HealthCheck::Https { path },
                _ => HealthCheck::Other,
            },
            faulty: self.common.has_failed_or_is_disabled(),
        }
    }
}

/// The policies that exist, by position. Octavia lists them by age at best.
pub fn in_order<R>(policies: &[Policy<R>]) -> impl Iterator<Item = &Policy<R>> {
    let existing = policies.iter().filter(|policy| policy.common.exists());
    existing.sorted_by_key(|policy| policy.position)
}

/// The pools that exist, oldest first. Names break ties, as the times count whole seconds.
pub fn oldest_first<M>(pools: &[Pool<M>]) -> impl Iterator<Item = &Pool<M>> {
    let existing = pools.iter().filter(|pool| pool.common.exists());
    existing.sorted_by_key(|&pool| (pool.created_at, &pool.name, &pool.common.id))
}

/// Octavia's times have no zone.
fn in_utc(time: DateTime) -> Option<Timestamp> {
    Offset::UTC.to_timestamp(time).ok()
}
