//! What the commands do first.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tracing::warn;

use super::{Error, controller};
use crate::cluster::Cluster;
use crate::config::{Config, Loaded};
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

pub async fn refuse_if_running(cluster: &Cluster, config: &Config) -> Result<(), Error> {
    match cluster.leader(&controller::lease_name(config)).await? {
        Some(leader) => Err(Error::StillRunning(leader)),
        None => Ok(()),
    }
}
