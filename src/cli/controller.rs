//! The controller's life: connect, lead, follow the config, and stop.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tracing::{error, info, warn};

use super::Error;
use super::args::VERSION;
use crate::cluster::events::EventQueue;
use crate::cluster::{self, Cluster, Watch};
use crate::config::{Config, Loaded};
use crate::metrics::Metrics;
use crate::openstack::Cloud;
use crate::reconcile::Reconciler;
use crate::server::{self, Readiness};

const CONNECT_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(5))
    .with_jitter()
    .without_max_times();
/// The kubelet swaps a mounted file through symbolic links, which watching it would miss.
const CONFIG_POLL: Duration = Duration::from_secs(2);
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// A config that works, as far as can be told without the network.
struct Setup {
    config: Config,
    cloud: Cloud,
}

impl Setup {
    fn new(Loaded { config, warnings }: Loaded, metrics: &Metrics) -> Result<Self, Error> {
        warnings.iter().for_each(|warning| warn!("{warning}"));
        let metrics = metrics.clone();
        let cloud = Cloud::new(
            &config,
            Arc::new(move |service, method, status| {
                metrics.openstack_request(service.as_str(), method, status)
            }),
        )?;
        Ok(Self { config, cloud })
    }
}

pub async fn run(
    path: &Path,
    mut events: EventQueue,
    shutdown: &CancellationToken,
) -> Result<(), Error> {
    let metrics = Metrics::default();
    let mut setup = Setup::new(Config::load(path)?, &metrics)?;
    info!(
        version = VERSION,
        cluster = setup.config.cluster_name,
        class = setup.config.ingress.class,
        "starting"
    );
    loop {
        let stop = shutdown.child_token();
        let reloading = async {
            let next = stop
                .run_until_cancelled(changed(path, &setup.config, &metrics))
                .await;
            stop.cancel();
            Ok(next)
        };
        match tokio::try_join!(serve(&setup, &metrics, &mut events, &stop), reloading)? {
            ((), Some(next)) => setup = next,
            ((), None) => return Ok(()),
        }
        info!("the config has changed; going on with the new one");
    }
}

/// Runs with one config until `stop`.
async fn serve(
    setup: &Setup,
    metrics: &Metrics,
    events: &mut EventQueue,
    stop: &CancellationToken,
) -> Result<(), Error> {
    let config = &setup.config;
    let readiness = Readiness::default();
    let probes = server::serve_probes(
        config.http.listen,
        metrics.clone(),
        readiness.clone(),
        stop.clone(),
    );
    let controlling = async {
        while let Some(connected) = stop.run_until_cancelled(connect(config)).await {
            control(setup, connected?, metrics, &readiness, events, stop).await;
        }
        Ok(())
    };
    let probes = async {
        probes.await;
        Ok(())
    };
    tokio::try_join!(controlling, probes).map(|((), ())| ())
}

/// Runs on one connection, until `stop` or until the cluster serves other APIs.
async fn control(
    Setup { config, cloud }: &Setup,
    (cluster, id): (Cluster, String),
    metrics: &Metrics,
    readiness: &Readiness,
    events: &mut EventQueue,
    stop: &CancellationToken,
) {
    info!(
        api = cluster.ingress_api(),
        cluster_id = id,
        "watching Ingresses"
    );
    let lease = config
        .leader_election
        .enabled
        .then(|| lease_name(&config.ingress.class));
    let (watch, watching) = cluster.watch();
    let leading = async {
        watch.synced().await;
        readiness.set(true);
        loop {
            let reconciler =
                Reconciler::new(config, &id, cluster.clone(), cloud.clone(), metrics.clone());
            lead(&cluster, lease.as_deref(), &reconciler, &watch, metrics).await;
        }
    };
    tokio::select! {
        () = stop.cancelled() => {}
        () = cluster.upgraded() => {}
        _ = async { tokio::join!(watching, leading, cluster.record_events(events)) } => {}
    }
    readiness.set(false);
    metrics.set_leader(false);
    if let Some(lease) = &lease {
        cluster.resign(lease).await;
    }
    // What cannot be posted by now is still in the log.
    let _ = timeout(FLUSH_LIMIT, cluster.flush_events(events)).await;
}

pub fn lease_name(class: &str) -> String {
    format!("{}-{class}", env!("CARGO_PKG_NAME"))
}

/// Returns when leadership is lost.
async fn lead(
    cluster: &Cluster,
    lease: Option<&str>,
    reconciler: &Reconciler,
    watch: &Watch,
    metrics: &Metrics,
) {
    let work = async {
        metrics.set_leader(true);
        reconciler.run(watch).await;
    };
    match lease {
        Some(lease) => cluster.lead(lease, work).await.unwrap_or_default(),
        None => work.await,
    }
    metrics.set_leader(false);
}

/// The cluster and its id. Gives up only on a config that cannot be right.
async fn connect(config: &Config) -> Result<(Cluster, String), Error> {
    let connected = (|| identify(config))
        .retry(CONNECT_BACKOFF)
        .when(|error| !error.is_config())
        .notify(|error, _| warn!(%error, "cannot connect to Kubernetes; will retry"));
    Ok(connected.await?)
}

pub async fn identify(config: &Config) -> Result<(Cluster, String), cluster::Error> {
    let cluster = Cluster::connect(config).await?;
    let id = match &config.cluster_id {
        Some(id) => id.clone(),
        None => cluster.cluster_id().await?,
    };
    Ok((cluster, id))
}

/// Waits for a config that differs and works. One that does not work leaves the old one in force.
async fn changed(path: &Path, current: &Config, metrics: &Metrics) -> Setup {
    let mut told = String::new();
    loop {
        sleep(CONFIG_POLL).await;
        let setup = match Config::load(path) {
            Ok(loaded) if loaded.config == *current => continue,
            Ok(loaded) => match Cluster::connect(&loaded.config).await {
                Err(error) if error.is_config() => Err(error.into()),
                _ => Setup::new(loaded, metrics),
            },
            Err(error) => Err(error.into()),
        };
        match setup.map_err(|error| error.to_string()) {
            Ok(setup) => return setup,
            Err(error) if error == told => {}
            Err(error) => {
                error!("keeping the old config: {error}");
                told = error;
            }
        }
    }
}
