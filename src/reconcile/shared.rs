//! The config, clients and state that all workers share.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::{OnceCell, Semaphore, watch};

use super::gauges::Gauges;
use super::security_group::SecurityGroupSync;
use super::{Poller, Reservations};
use crate::balancer::{Capabilities, CreateOptions, Id, Identity, Version};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::ingress::Defaults;
use crate::ingress::History;
use crate::metrics::Metrics;
use crate::model::{Name, PortRef};
use crate::openstack::Cloud;

/// The most create requests in flight. Octavia answers a project's creates one by one, under a lock
/// on its quota, so further requests would time out there with an unknown outcome.
const CREATES_AT_ONCE: usize = 4;

/// The controller. [`Reconciler::run`] starts its workers.
pub struct Reconciler {
    pub identity: Identity,
    pub defaults: Defaults,
    pub(super) create_options: CreateOptions,
    pub(super) resync_interval: Duration,
    pub(super) retire_after: Duration,
    pub(super) configured_cluster_id: Option<String>,
    pub(super) own_cluster_id: OnceCell<String>,
    pub(super) cluster: Cluster,
    pub(super) cloud: Cloud,
    pub(super) metrics: Metrics,
    /// What each load balancer serves. The workers write it, and the dispatcher watches it.
    pub(super) history: watch::Sender<History>,
    pub(super) reservations: RefCell<Reservations>,
    /// The capabilities that neither the config nor a refusal has ruled out. `version` is unused.
    pub(super) limits: Cell<Capabilities>,
    pub(super) creates: Semaphore,
    pub(super) poller: Poller,
    pub(super) security_group: SecurityGroupSync,
    pub(super) gauges: Gauges,
}

impl Reconciler {
    pub fn new(
        config: &Config,
        cluster_id: &str,
        cluster: Cluster,
        cloud: Cloud,
        metrics: Metrics,
    ) -> Self {
        let (octavia, ingress) = (&config.octavia, &config.ingress);
        let default_backend = ingress.default_backend_service.as_ref().map(|service| {
            let by_name = |_| PortRef::Name(service.port.clone());
            let port = service.port.parse().map_or_else(by_name, PortRef::Number);
            (Name::new(&service.namespace, &service.name), port)
        });
        let batches = !octavia.provider_requires_serial_api_calls;
        Self {
            identity: config.identity(cluster_id),
            defaults: Defaults {
                default_backend,
                flavor_id: octavia.flavor_id.clone(),
            },
            create_options: CreateOptions {
                subnet: Id::from(&octavia.subnet_id),
                member_subnet: octavia.member_subnet_id.as_ref().map(Id::from),
                floating_network: octavia.floating_network_id.as_ref().map(Id::from),
                provider: octavia.provider.clone(),
                flavor_id: octavia.flavor_id.clone(),
                availability_zone: octavia.availability_zone.clone(),
            },
            resync_interval: ingress.resync_interval,
            retire_after: ingress.retire_after,
            configured_cluster_id: config.cluster_id.clone(),
            own_cluster_id: OnceCell::new(),
            cluster,
            cloud,
            history: watch::Sender::default(),
            reservations: RefCell::default(),
            limits: Cell::new(Capabilities {
                populated_create: batches,
                batch_members: batches,
                ..Capabilities::of(Version(0))
            }),
            poller: Poller::default(),
            creates: Semaphore::new(CREATES_AT_ONCE),
            security_group: SecurityGroupSync::new(octavia.manage_security_groups),
            gauges: Gauges::new(metrics.clone()),
            metrics,
        }
    }
}
