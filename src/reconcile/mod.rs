//! Observing, executing, waiting and retrying. Nothing here decides about routes.
//!
//! ```text
//! watches --> dispatch --Wish--> worker (one for each load balancer) --> Octavia, Neutron, Barbican
//!                ^                 ^   \--> poller, firewall (shared)
//!                +---- survey -----+        (a few lists for the whole fleet, at each resync)
//! ```
//!
//! All of it runs inside one future, so dropping that future stops every write at once.

mod cadence;
mod decide;
mod dispatch;
mod error;
mod execute;
mod firewall;
mod foresight;
mod gauges;
mod health;
mod ledger;
mod poller;
mod story;
mod stragglers;
mod survey;
mod view;
mod wish;
mod worker;

use std::cell::Cell;
use std::time::Duration;

use tokio::sync::Semaphore;

pub use decide::{Decision, Inspection};
pub use error::Error;
pub use foresight::firewall_removal;
pub use poller::{Haste, Poller};
pub use survey::Survey;
pub use wish::{Wish, interest, wishes};

use crate::balancer::{Capabilities, Id, Identity, Site, Version};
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
    site: Site,
    resync_interval: Duration,
    retire_after: Duration,
    cluster: Cluster,
    cloud: Cloud,
    metrics: Metrics,
    /// What the config and the cloud's refusals have ruled out. Its version is not used.
    limits: Cell<Capabilities>,
    creates: Semaphore,
    poller: poller::Poller,
    firewall: firewall::Firewall,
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
            identity: Identity::new(&config.cluster_name, cluster_id, &ingress.class),
            settings: Settings {
                default_backend,
                flavor_id: octavia.flavor_id.clone(),
            },
            site: Site {
                subnet: Id::from(&octavia.subnet_id),
                member_subnet: octavia.member_subnet_id.as_ref().map(Id::from),
                floating_network: octavia.floating_network_id.as_ref().map(Id::from),
                provider: octavia.provider.clone(),
                flavor_id: octavia.flavor_id.clone(),
                availability_zone: octavia.availability_zone.clone(),
            },
            resync_interval: ingress.resync_interval,
            retire_after: ingress.retire_after,
            cluster,
            cloud,
            limits: Cell::new(Capabilities {
                populated_create: batches,
                batch_members: batches,
                ..Capabilities::of(Version(0))
            }),
            poller: poller::Poller::default(),
            creates: Semaphore::new(CREATES_AT_ONCE),
            firewall: firewall::Firewall::new(octavia.manage_security_groups),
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
