//! The steps that the subcommands share: load the config, reach the cloud, and look for a leader.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use itertools::Itertools;
use tokio::time::timeout;
use tracing::warn;

use super::{Error, controller};
use crate::cluster::Cluster;
use crate::config::{Config, Loaded};
use crate::ingress::StateAnnotation;
use crate::openstack::{self, Cloud, Service, SetupError};

/// The deadline for a cheap call. `openstack.request-timeout` suits the slowest calls, and is too
/// long for a person to wait for a service that is down.
const CHEAP_CALL_DEADLINE: Duration = Duration::from_secs(20);

/// How many load balancers or Ingresses a command works on at once.
pub const AT_ONCE: usize = 32;

pub fn config(path: &Path) -> Result<Config, Error> {
    let Loaded { config, warnings } = Config::load(path)?;
    warnings.iter().for_each(|warning| warn!("{warning}"));
    Ok(config)
}

pub fn cloud(config: &Config) -> Result<Cloud, SetupError> {
    Cloud::new(config, Arc::new(|_, _, _| ()))
}

/// Returns the cloud once Keystone and Octavia have answered.
pub async fn live_cloud(config: &Config) -> Result<Cloud, Error> {
    let cloud = cloud(config)?;
    with_deadline(Service::Identity, cloud.identity()).await?;
    with_deadline(Service::LoadBalancer, cloud.version()).await?;
    Ok(cloud)
}

/// Fails if Neutron or Barbican does not answer. Other errors are left to the calls that need them.
pub async fn expect_answers(cloud: &Cloud) -> Result<(), Error> {
    let probe = |service| {
        with_deadline(service, async move {
            let _ = cloud.get_json(service, &[], &[]).await;
            Ok(())
        })
    };
    tokio::try_join!(probe(Service::Network), probe(Service::KeyManager)).map(drop)
}

pub async fn with_deadline<T>(
    service: Service,
    call: impl Future<Output = Result<T, openstack::Error>>,
) -> Result<T, Error> {
    let limit = CHEAP_CALL_DEADLINE;
    let answer = timeout(limit, call).await;
    Ok(answer.map_err(|_| Error::Reach { service, limit })??)
}

/// Fails if a controller holds the Lease. One with our `cluster-name` and another class counts too,
/// as it owns the same objects.
pub async fn refuse_if_running(cluster: &Cluster, config: &Config) -> Result<(), Error> {
    let snapshot = cluster.ingresses_now(None).await?;
    let states = (snapshot.ingresses.values()).filter_map(|it| StateAnnotation::of(it));
    let installation = config.identity("").installation();
    let ours = states.filter(|state| state.cluster == installation);
    let classes = (ours.map(|state| state.class)).chain([config.ingress.class.clone()]);
    for class in classes.unique() {
        match cluster.leader(&controller::lease_name(&class)).await {
            Ok(Some(leader)) => return Err(Error::StillRunning(leader)),
            // The pod's role covers only its own Lease.
            Err(error) if class == config.ingress.class || error.status() != Some(403) => {
                return Err(error.into());
            }
            Ok(None) | Err(_) => {}
        }
    }
    Ok(())
}
