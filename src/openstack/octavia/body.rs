//! The bodies of writes.
//!
//! Octavia refuses a field that its version lacks even when it is null, so a create names only
//! what differs from the default. What was asked for is always sent: an allow-list that an old
//! API cannot enforce has to fail, not vanish.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use itertools::Itertools;
use serde::Serialize;
use serde_json::{Map, Value, json};
use url::Url;

use crate::balancer::{
    Action, Affinity, CreateOptions, Feature, HealthCheck, Id, ListenerConfig, ListenerProtocol,
    LoadBalancer, PolicyConfig, Pool, PoolProtocol, PoolSettings, Port, Rule, Tuning, Version,
    Weight, mark,
};
use crate::openstack::request::Request;

pub const REDIRECT_CODE: u16 = 308;

/// The version that brought backup members.
const BACKUP_MEMBERS: Version = Version(1);

/// A nested pool with TLS gets a 500 unless it names each of these that its version has.
const POOL_TLS_FIELDS: [(&str, Version); 3] = [
    ("tls_ciphers", Version(15)),
    ("tls_versions", Version(18)),
    ("alpn_protocols", Version(24)),
];

/// A JSON object under construction.
#[derive(Default, Serialize)]
pub struct Body(Map<String, Value>);

impl Body {
    pub fn with(mut self, field: &str, value: impl Serialize) -> Self {
        self.0.insert(field.to_owned(), json!(value));
        self
    }

    pub fn with_if(self, wanted: bool, field: &str, value: impl Serialize) -> Self {
        if wanted {
            self.with(field, value)
        } else {
            self
        }
    }

    pub fn with_some(self, field: &str, value: Option<impl Serialize>) -> Self {
        self.with_if(value.is_some(), field, value)
    }

    fn with_any(self, field: &str, values: impl IntoIterator<Item = Self>) -> Self {
        let values = values.into_iter().collect_vec();
        self.with_if(!values.is_empty(), field, values)
    }

    pub fn enabled(self, enabled: bool) -> Self {
        self.with("admin_state_up", enabled)
    }

    /// Sets the state in a create, where enabled is the default.
    pub fn disabled_unless(self, enabled: bool) -> Self {
        if enabled { self } else { self.enabled(false) }
    }
}

/// What bodies depend on besides the step.
pub struct Dialect {
    pub version: Version,
    /// Barbican's endpoint, if the step names certificates.
    pub barbican: Option<Url>,
}

impl Dialect {
    pub fn load_balancer(&self, tree: &LoadBalancer, options: &CreateOptions) -> Body {
        // A nested pool is referred to by its name alone: one more key would define another.
        let names: BTreeMap<_, _> = tree.pools.iter().map(|it| (&it.id, &it.name)).collect();
        let by_name = |pool: &Id| json!({"name": names.get(pool)});
        let listeners = tree.listeners.iter().map(|listener| {
            let policies = listener.policies.iter().map(|it| {
                policy(&it.config)
                    .disabled_unless(it.config.enabled)
                    .with_some("redirect_pool", it.config.action.pool().map(by_name))
                    .with_any("rules", it.rules.iter().map(|stored| rule(&stored.rule)))
            });
            let name = mark::listener_name(&tree.summary.name, listener.port, listener.protocol);
            let default_pool = listener.config.default_pool.as_ref().map(by_name);
            self.listener(&name, listener.port, listener.protocol, &listener.config)
                .with_some("default_pool", default_pool)
                .with_any("l7policies", policies)
        });
        Body::default()
            .with("name", &tree.summary.name)
            .with("description", &tree.summary.description)
            .with("vip_subnet_id", &options.subnet)
            .with_some("provider", options.provider.as_ref())
            .with_some("flavor_id", options.flavor_id.as_ref())
            .with_some("availability_zone", options.availability_zone.as_ref())
            .with_any("pools", tree.pools.iter().map(|it| self.nested_pool(it)))
            .with_any("listeners", listeners)
    }

    /// A new listener, without its parent and its default pool.
    pub fn listener(
        &self,
        name: &str,
        port: Port,
        protocol: ListenerProtocol,
        config: &ListenerConfig,
    ) -> Body {
        self.listener_changes(&ListenerConfig::default(), config)
            .with("name", name)
            .with("protocol", protocol)
            .with("protocol_port", port)
            .disabled_unless(config.enabled)
    }

    /// The settings and certificates that differ.
    pub fn listener_changes(&self, from: &ListenerConfig, to: &ListenerConfig) -> Body {
        let (old, new) = (&from.settings, &to.settings);
        let headers = new.forwarded_headers.iter().map(|name| (name, "true"));
        let new_headers = old.forwarded_headers != new.forwarded_headers;
        let mut body = tuning_changes(&old.tuning, &new.tuning)
            .with_if(old.allowed != new.allowed, "allowed_cidrs", &new.allowed)
            .with_if(new_headers, "insert_headers", BTreeMap::from_iter(headers));
        if let Some(endpoint) = &self.barbican
            && from.certificates != to.certificates
        {
            let reference = |id| Request::secret(id).url(endpoint).to_string();
            let mut references = to.certificates.iter().map(reference);
            // Always both: the Go controller lists the default among the others too.
            body = body
                .with("default_tls_container_ref", references.next())
                .with("sni_container_refs", references.collect_vec());
        }
        body
    }

    pub fn pool_update(&self, name: &str, settings: &PoolSettings) -> Body {
        let has_tls = self.version.has(Feature::BackendTls);
        Body::default()
            .with("name", name)
            .with("lb_algorithm", settings.algorithm)
            .with("session_persistence", persistence(settings))
            .with_if(has_tls || settings.tls, "tls_enabled", settings.tls)
            .enabled(true)
    }

    pub fn member_update(&self, weight: Weight) -> Body {
        let body = Body::default().with("weight", weight).enabled(true);
        body.with_if(self.version >= BACKUP_MEMBERS, "backup", false)
    }

    fn nested_pool(&self, it: &Pool) -> Body {
        let members =
            (it.members.iter()).map(|it| member(it.address, it.weight, it.subnet.as_ref()));
        let monitor = it.monitor.as_ref().map(|it| monitor(&it.check));
        let body = pool(&it.name, it.protocol, &it.settings)
            .with_any("members", members)
            .with_some("healthmonitor", monitor);
        POOL_TLS_FIELDS.iter().fold(body, |body, (field, since)| {
            let is_needed = it.settings.tls && self.version >= *since;
            body.with_if(is_needed, field, Value::Null)
        })
    }
}

/// The tuning fields that are set.
pub fn tuning_fields(tuning: &Tuning) -> Map<String, Value> {
    let mut fields: Map<_, _> = serde_json::from_value(json!(tuning)).unwrap_or_default();
    fields.retain(|_, value| !value.is_null());
    fields
}

/// The tuning fields that differ. Null resets a field to the cloud's default.
fn tuning_changes(from: &Tuning, to: &Tuning) -> Body {
    let (old, new) = (tuning_fields(from), tuning_fields(to));
    let description = mark::tuned(new.keys().map(String::as_str));
    let body = Body::default().with_if(old != new, "description", description);
    old.keys().chain(new.keys()).fold(body, |body, field| {
        body.with_if(old.get(field) != new.get(field), field, new.get(field))
    })
}

pub fn pool(name: &str, protocol: PoolProtocol, settings: &PoolSettings) -> Body {
    Body::default()
        .with("name", name)
        .with("protocol", protocol)
        .with("lb_algorithm", settings.algorithm)
        .with_some("session_persistence", persistence(settings))
        .with_if(settings.tls, "tls_enabled", true)
}

fn persistence(settings: &PoolSettings) -> Option<Value> {
    Some(match settings.affinity.as_ref()? {
        Affinity::SourceIp => json!({"type": "SOURCE_IP"}),
        Affinity::HttpCookie => json!({"type": "HTTP_COOKIE"}),
        Affinity::AppCookie(name) => json!({"type": "APP_COOKIE", "cookie_name": name}),
    })
}

/// A member. In a batch, the fields left out return to their defaults, which repairs it.
pub fn member(address: SocketAddr, weight: Weight, subnet: Option<&Id>) -> Body {
    Body::default()
        .with("address", address.ip())
        .with("protocol_port", address.port())
        .with_if(weight != Weight::default(), "weight", weight)
        .with_some("subnet_id", subnet)
}

pub fn monitor(check: &HealthCheck) -> Body {
    let kind = match check {
        HealthCheck::Tcp | HealthCheck::Other => "TCP",
        HealthCheck::Http { .. } => "HTTP",
        HealthCheck::Https { .. } => "HTTPS",
    };
    monitor_settings(check).with("type", kind)
}

pub fn monitor_settings(check: &HealthCheck) -> Body {
    let body = Body::default()
        .with("delay", 5)
        .with("timeout", 3)
        .with("max_retries", 1)
        .with("max_retries_down", 3);
    match check {
        HealthCheck::Tcp | HealthCheck::Other => body,
        // The codes that a Kubernetes probe accepts.
        HealthCheck::Http { path } | HealthCheck::Https { path } => body
            .with("url_path", path)
            .with("expected_codes", "200-399"),
    }
}

/// A policy, without its pool, position and state.
pub fn policy(config: &PolicyConfig) -> Body {
    let body = Body::default().with("name", &config.namespace);
    match &config.action {
        Action::Forward(_) => body.with("action", "REDIRECT_TO_POOL"),
        // A prefix sent without its code resets the code to 302.
        Action::Redirect(prefix) => body
            .with("action", "REDIRECT_PREFIX")
            .with("redirect_prefix", prefix)
            .with("redirect_http_code", REDIRECT_CODE),
        Action::Reject => body.with("action", "REJECT"),
        // We never create such a redirect, so an update leaves it as it is.
        Action::OtherRedirect => body,
    }
}

pub fn rule(rule: &Rule) -> Body {
    Body::default()
        .with("type", rule.field)
        .with_some("key", rule.key.as_ref())
        .with("compare_type", rule.compare)
        .with("value", &rule.value)
        .with_if(rule.invert, "invert", true)
}
