//! The pools: one for each Ingress, Service and port, so that no Ingress touches another's.

use std::collections::{BTreeMap, HashMap};

use super::Input;
use super::applicant::{Applicant, Standing, Wish};
use super::live::Live;
use super::members::{self, Members, Search};
use super::problem::{Problems, Reason, require};
use super::values::{self, BackendProtocol, HealthCheckKind};
pub use crate::balancer::mark::{closed_pool, default_pool};
use crate::balancer::{
    Capabilities, DesiredPool, Feature, HealthCheck, PoolProtocol, PoolSettings, mark,
};
use crate::model::annotations::Key;
use crate::model::{Name, Target};

/// With `http01-edit-in-place`, only its name tells cert-manager's Service from the application's.
const SOLVER_SERVICE: &str = "cm-acme-http-solver-";

pub fn pool_name(ingress: &Name, target: &Target) -> String {
    let Name { namespace, name } = ingress;
    match target {
        Target::Service {
            name: service,
            port,
        } => mark::pool_name(&[namespace, name, service, &port.to_string()]),
        Target::Resource(_) => mark::pool_name(&[namespace, name, "resource"]),
    }
}

/// Closes the routes rather than speak to their backends in another protocol than they expect.
pub fn vet_protocol(
    applicant: &mut Applicant,
    capabilities: &Capabilities,
    problems: &mut Problems,
) {
    let usable = match applicant.wish(Key::BackendProtocol, values::backend_protocol, problems) {
        _ if applicant.solver => Ok(()),
        Wish::Invalid => Err("its backend-protocol is not one that Octavia speaks".into()),
        Wish::Set(BackendProtocol::Https) => {
            require(capabilities, Feature::BackendTls, "backend-protocol HTTPS")
        }
        _ => Ok(()),
    };
    if let Err(why) = usable {
        applicant.close(&why, problems);
    }
}

pub struct Backends<'a> {
    input: &'a Input<'a>,
    pub members: Members<'a>,
    /// By pool name.
    pub pools: HashMap<String, DesiredPool>,
    /// What the annotations of each Ingress make of a pool.
    templates: BTreeMap<Name, DesiredPool>,
}

impl<'a> Backends<'a> {
    pub fn new(input: &'a Input<'a>, live: &'a Live<'a>) -> Self {
        let closed = DesiredPool {
            label: "nothing (503)".into(),
            ..DesiredPool::default()
        };
        Self {
            input,
            members: Members::new(input, live),
            pools: HashMap::from([(closed_pool(), closed)]),
            templates: BTreeMap::new(),
        }
    }

    /// Returns the pool's name. A target that cannot be served gets a pool without members.
    pub fn pool(
        &mut self,
        applicant: &Applicant,
        target: &Target,
        problems: &mut Problems,
    ) -> String {
        if applicant.standing == Standing::LeftOut {
            return closed_pool();
        }
        let ingress = applicant.name;
        let pool = pool_name(ingress, target);
        if self.pools.contains_key(&pool) {
            return pool;
        }
        let backend = match target {
            Target::Service { name, port } => {
                let mut backend = if applicant.solver || name.starts_with(SOLVER_SERVICE) {
                    plain_backend()
                } else {
                    self.template(applicant, problems)
                };
                let service = &applicant.neighbour(name);
                backend.label = format!("Service {service}:{port}");
                if applicant.standing == Standing::Open {
                    let target_type = members::target_type(applicant, problems);
                    let search = Search {
                        pool: &pool,
                        service,
                        port,
                        target_type,
                        ingress,
                    };
                    backend.members =
                        DesiredPool::equal_weights(self.members.find(&search, problems));
                }
                backend
            }
            Target::Resource(resource) => {
                let message =
                    format!("Routes to {resource} answer 503: only a Service can be a backend");
                problems.add(ingress, Reason::BackendUnavailable, message);
                DesiredPool {
                    label: resource.clone(),
                    ..DesiredPool::default()
                }
            }
        };
        let source = Some(ingress.clone());
        self.pools
            .insert(pool.clone(), DesiredPool { source, ..backend });
        pool
    }

    /// The pool of the cluster's default backend, if there is one. Its problems go to `oldest`.
    pub fn cluster_default(
        &mut self,
        oldest: &Applicant,
        problems: &mut Problems,
    ) -> Option<String> {
        let (service, port) = self.input.settings.default_backend.as_ref()?;
        let pool = default_pool();
        let search = Search {
            pool: &pool,
            service,
            port,
            target_type: Some(members::default_target_type(oldest)),
            ingress: oldest.name,
        };
        let backend = DesiredPool {
            label: format!("Service {service}:{port}"),
            members: DesiredPool::equal_weights(self.members.find(&search, problems)),
            ..plain_backend()
        };
        self.pools.insert(pool.clone(), backend);
        Some(pool)
    }

    fn template(&mut self, applicant: &Applicant, problems: &mut Problems) -> DesiredPool {
        if let Some(known) = self.templates.get(applicant.name) {
            return known.clone();
        }
        let new = template(applicant, self.input.capabilities, problems);
        self.templates.insert(applicant.name.clone(), new.clone());
        new
    }
}

fn plain_backend() -> DesiredPool {
    DesiredPool {
        check: Some(HealthCheck::Tcp),
        ..DesiredPool::default()
    }
}

/// A pool without label and members. A value that cannot be read counts as unset.
fn template(
    applicant: &Applicant,
    capabilities: &Capabilities,
    problems: &mut Problems,
) -> DesiredPool {
    let protocol = applicant.wish(Key::BackendProtocol, values::backend_protocol, problems);
    let tls =
        protocol == Wish::Set(BackendProtocol::Https) && capabilities.has(Feature::BackendTls);
    let algorithm = applicant.wish(Key::LbAlgorithm, values::algorithm, problems);
    let affinity = applicant.wish(Key::SessionAffinity, values::affinity, problems);
    let check = applicant.wish(Key::HealthCheck, values::health_check, problems);
    let path = applicant.wish(Key::HealthCheckPath, values::health_check_path, problems);
    let http = |path| {
        if tls {
            HealthCheck::Https { path }
        } else {
            HealthCheck::Http { path }
        }
    };
    DesiredPool {
        protocol: match protocol {
            Wish::Set(BackendProtocol::Proxy) => PoolProtocol::Proxy,
            _ => PoolProtocol::Http,
        },
        settings: PoolSettings {
            algorithm: algorithm.value().unwrap_or_default(),
            affinity: affinity.value().flatten(),
            tls,
        },
        check: match (check.value(), path) {
            (Some(HealthCheckKind::Off), _) => None,
            (Some(HealthCheckKind::Http) | None, Wish::Set(path)) => Some(http(path)),
            (Some(HealthCheckKind::Http), Wish::Unset) => Some(http("/".into())),
            _ => Some(HealthCheck::Tcp),
        },
        ..DesiredPool::default()
    }
}
