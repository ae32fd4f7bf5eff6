//! What the commands do first.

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

/// For a call that costs the cloud nothing. `openstack.request-timeout` suits the costliest, and
/// is too long for a person to wait on a service that is down.
const PROMPTLY: Duration = Duration::from_secs(20);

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

/// The cloud, once Keystone and Octavia have shown that they are up.
pub async fn live_cloud(config: &Config) -> Result<Cloud, Error> {
    let cloud = cloud(config)?;
    promptly(Service::Identity, cloud.identity()).await?;
    promptly(Service::LoadBalancer, cloud.version()).await?;
    Ok(cloud)
}

/// Fails if Neutron or Barbican is silent. Whatever else they do, the call that needs them tells.
pub async fn expect_answers(cloud: &Cloud) -> Result<(), Error> {
    let probe = |service| {
        promptly(service, async move {
            let _ = cloud.get_json(service, &[], &[]).await;
            Ok(())
        })
    };
    tokio::try_join!(probe(Service::Network), probe(Service::KeyManager)).map(drop)
}

pub async fn promptly<T>(
    service: Service,
    call: impl Future<Output = Result<T, openstack::Error>>,
) -> Result<T, Error> {
    let limit = PROMPTLY;
    let answer = timeout(limit, call).await;
    Ok(answer.map_err(|_| Error::Reach { service, limit })??)
}

/// A controller with our `cluster-name` and another class owns the same objects, so it counts too.
pub async fn refuse_if_running(cluster: &Cluster, config: &Config) -> Result<(), Error> {
    let snapshot = cluster.ingresses_now(None).await?;
    let records = snapshot
        .ingresses
        .values()
        .filter_map(|ingress| StateAnnotation::of(ingress));
    let installation = config.identity("").installation();
    let namesakes = records.filter(|record| record.cluster == installation);
    let classes = namesakes
        .map(|record| record.class)
        .chain([config.ingress.class.clone()]);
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
