//! The pools: one for each Ingress, Service and port, so that no Ingress writes to another's.

use std::collections::BTreeMap;

use super::ParsedIngress;
use super::admission::Admission;
use super::options::Setting;
use super::values::{BackendProtocol, HealthCheckKind};
use crate::balancer::{Capabilities, Feature, HealthCheck, PoolProtocol, PoolSettings, mark};
use crate::model::{Name, PortRef, Target};
use crate::spec::{BackendRef, PoolSpec, Problems, Reason, TargetType};

/// The start of the name of cert-manager's Service. With `http01-edit-in-place`, nothing else tells
/// that Service from the application's.
const SOLVER_SERVICE: &str = "cm-acme-http-solver-";

pub fn pool_name(ingress: &ParsedIngress, target: &Target) -> String {
    let Name { namespace, name } = ingress.name();
    let of_resource = || mark::pool_name(&[namespace, name, "resource"]);
    ingress
        .backend(target)
        .map_or_else(of_resource, |it| it.pool_name())
}

/// The backend of `ingress.default-backend-service`. It belongs to no tenant, so only the class
/// sets its target type. Its problems go to `ingress`.
pub fn default_backend<'a>(
    ingress: &'a ParsedIngress,
    (service, port): &'a (Name, PortRef),
) -> BackendRef<'a> {
    let target_type = ingress
        .class_annotation(|it| &it.target_type)
        .and_then(|it| it.setting.value());
    BackendRef {
        source: ingress.name(),
        service: service.clone(),
        port,
        target_type: Some(*target_type.unwrap_or(&TargetType::NodePort)),
        weight: 1,
    }
}

pub struct Pools<'a> {
    capabilities: &'a Capabilities,
    pub by_name: BTreeMap<String, PoolSpec<'a>>,
}

impl<'a> Pools<'a> {
    pub fn new(capabilities: &'a Capabilities) -> Self {
        let closed = PoolSpec {
            label: "503 responses".into(),
            ..PoolSpec::default()
        };
        let by_name = [(mark::closed_pool(), closed)].into();
        Self {
            capabilities,
            by_name,
        }
    }

    /// Adds the pool for a target and returns its name. A target that cannot be served gets a pool
    /// without backends.
    pub fn add(
        &mut self,
        ingress: &'a ParsedIngress,
        admission: Admission,
        target: &'a Target,
        problems: &mut Problems,
    ) -> String {
        if admission == Admission::LeftOut {
            return mark::closed_pool();
        }
        let mut pool = PoolSpec::default();
        if let Some(backend) = ingress.backend(target) {
            let is_solver = ingress.is_solver || backend.service.name.starts_with(SOLVER_SERVICE);
            pool = plain_pool(backend);
            if !is_solver {
                configure(&mut pool, ingress, self.capabilities);
            }
            if admission == Admission::Closed {
                pool.backends.clear();
                pool.label.push_str(" (closed, 503)");
            }
        } else if let Target::Resource(resource) = target {
            let message =
                format!("Routes to {resource} answer 503: only a Service can be a backend");
            problems.add(ingress.name(), Reason::BackendUnavailable, message);
            pool.label.clone_from(resource);
        }
        pool.source = Some(ingress.name());
        let name = pool_name(ingress, target);
        self.by_name.entry(name.clone()).or_insert(pool);
        name
    }

    /// Adds the pool of the cluster's default backend and returns its name.
    pub fn add_default(&mut self, backend: BackendRef<'a>) -> String {
        self.by_name
            .insert(mark::default_pool(), plain_pool(backend));
        mark::default_pool()
    }
}

/// A pool that no annotation applies to.
fn plain_pool(backend: BackendRef) -> PoolSpec {
    PoolSpec {
        label: format!("Service {}:{}", backend.service, backend.port),
        backends: vec![backend],
        check: Some(HealthCheck::Tcp),
        ..PoolSpec::default()
    }
}

/// Applies the Ingress's annotations to one of its pools. An invalid value counts as unset.
fn configure(pool: &mut PoolSpec, ingress: &ParsedIngress, capabilities: &Capabilities) {
    let protocol = ingress.setting(|it| &it.backend_protocol).value();
    let tls = protocol == Some(&BackendProtocol::Https) && capabilities.has(Feature::BackendTls);
    if protocol == Some(&BackendProtocol::Proxy) {
        pool.protocol = PoolProtocol::Proxy;
    }
    pool.settings = PoolSettings {
        algorithm: ingress
            .setting(|it| &it.lb_algorithm)
            .value()
            .copied()
            .unwrap_or_default(),
        affinity: ingress
            .setting(|it| &it.session_affinity)
            .value()
            .cloned()
            .flatten(),
        tls,
    };
    let http = |path| match tls {
        true => HealthCheck::Https { path },
        false => HealthCheck::Http { path },
    };
    let kind = ingress.setting(|it| &it.health_check).value();
    pool.check = match (kind, ingress.setting(|it| &it.health_check_path)) {
        (Some(HealthCheckKind::Off), _) => None,
        (Some(HealthCheckKind::Http) | None, Setting::Set(path)) => Some(http(path.clone())),
        (Some(HealthCheckKind::Http), Setting::Unset) => Some(http("/".into())),
        _ => Some(HealthCheck::Tcp),
    };
}
