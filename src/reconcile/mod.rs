//! The loop that carries out decisions: observing, executing, waiting and reporting.
//!
//! Its rules are pure functions, which a simulation runs too: [`Inputs::of_all`], [`decide`],
//! [`patches`] and [`crate::schedule::next_action`].
//!
//! ```text
//! watches --> dispatch -Inputs-> worker (one for each load balancer) --> Octavia, Neutron, Barbican
//!                ^                 ^   \--> poller, firewall (shared)
//!                +---- survey -----+        (a few lists for the whole fleet, at each resync)
//! ```
//!
//! All of it runs inside one future, so dropping that future stops every write at once.

mod cache;
mod cadence;
mod decide;
mod dispatch;
mod error;
mod events;
mod execute;
mod foresight;
mod gauges;
mod grace;
mod health;
mod inputs;
mod inspect;
mod memory;
mod patches;
mod poller;
mod reservations;
mod resync;
mod security_group;
mod warning;
mod worker;
mod writer;

use std::cell::{Cell, RefCell};
use std::time::Duration;

use tokio::sync::{OnceCell, Semaphore, watch};

pub use decide::{Decision, Environment, Mode, State, decide};
pub use error::Error;
pub use foresight::security_group_removal;
pub use grace::Grace;
pub use inputs::{Inputs, interest};
pub use inspect::Inspection;
pub use memory::Memory;
pub use patches::{Patch, claims, patches};
pub use poller::{Haste, Poller};
pub use reservations::Reservations;
pub use resync::Listing;
pub use warning::Warning;

use crate::assign::History;
use crate::balancer::{Capabilities, CreateOptions, Id, Identity, Version};
use crate::cluster::{Cluster, Watch};
use crate::config::Config;
use crate::metrics::Metrics;
use crate::model::{Name, PortRef};
use crate::openstack::Cloud;
use crate::translate::Settings;

/// Octavia answers a project's creates one by one, under a lock on its quota. More requests would
/// only wait there until they time out, with an unknown outcome.
const CREATES_AT_ONCE: usize = 4;

/// What all load balancers share.
pub struct Reconciler {
    pub identity: Identity,
    pub settings: Settings,
    site: CreateOptions,
    resync_interval: Duration,
    retire_after: Duration,
    configured_cluster_id: Option<String>,
    own_cluster_id: OnceCell<String>,
    cluster: Cluster,
    cloud: Cloud,
    metrics: Metrics,
    /// The workers write what they serve, and the dispatcher follows it.
    history: watch::Sender<History>,
    reservations: RefCell<Reservations>,
    /// What the config and the cloud's refusals have ruled out. Its version is not used.
    limits: Cell<Capabilities>,
    creates: Semaphore,
    poller: poller::Poller,
    firewall: security_group::SecurityGroupSync,
    gauges: gauges::Gauges,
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
            let port = service
                .port
                .parse()
                .map_or_else(|_| PortRef::Name(service.port.clone()), PortRef::Number);
            (Name::new(&service.namespace, &service.name), port)
        });
        let batches = !octavia.provider_requires_serial_api_calls;
        Self {
            identity: config.identity(cluster_id),
            settings: Settings {
                default_backend,
                flavor_id: octavia.flavor_id.clone(),
            },
            site: CreateOptions {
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
            poller: poller::Poller::default(),
            creates: Semaphore::new(CREATES_AT_ONCE),
            firewall: security_group::SecurityGroupSync::new(octavia.manage_security_groups),
            gauges: gauges::Gauges::new(metrics.clone()),
            metrics,
        }
    }

    /// Keeps the cloud in line with the cluster, for as long as it is polled.
    pub async fn run(&self, watch: &Watch) {
        // An empty cache would read as "nothing is wanted".
        watch.synced().await;
        tokio::join!(dispatch::run(self, watch), self.poller.run(&self.cloud));
    }
}
