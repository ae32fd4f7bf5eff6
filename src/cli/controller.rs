//! Runs the controller: connects, takes the Lease, reloads the config, and stops.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use futures::FutureExt;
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
/// How often the config is read. It is polled because the kubelet swaps a mounted file through
/// symbolic links, which a file watch would miss.
const CONFIG_POLL_INTERVAL: Duration = Duration::from_secs(2);
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// A config that has passed every check that needs no network.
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
    let (cluster, class) = (&setup.config.cluster_name, &setup.config.ingress.class);
    info!(version = VERSION, cluster, class, "starting");
    loop {
        let stop = shutdown.child_token();
        let reloading = async {
            let next = changed(path, &setup.config, &metrics);
            let next = stop.run_until_cancelled(next).await;
            stop.cancel();
            Ok(next)
        };
        match tokio::try_join!(serve(&setup, &metrics, &mut events, &stop), reloading)? {
            ((), Some(next)) => setup = next,
            ((), None) => return Ok(()),
        }
        info!("the config has changed; reloading");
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
    let listen = config.http.listen;
    let probes = server::serve_probes(listen, metrics.clone(), readiness.clone(), stop.clone());
    let controlling = async {
        while let Some(connected) = stop.run_until_cancelled(connect(config)).await {
            control(setup, connected?, metrics, &readiness, events, stop).await;
        }
        Ok(())
    };
    tokio::try_join!(controlling, probes.map(Ok)).map(drop)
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
    let api = cluster.ingress_api();
    info!(api, cluster_id = id, "watching Ingresses");
    let lease = (config.leader_election.enabled).then(|| lease_name(&config.ingress.class));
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
    // Events that cannot be posted in time are still in the log.
    let _ = timeout(FLUSH_LIMIT, cluster.flush_events(events)).await;
}

pub fn lease_name(class: &str) -> String {
    format!("{}-{class}", env!("CARGO_PKG_NAME"))
}

/// Reconciles while this process leads, and returns when it loses the Lease.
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

/// Connects to the cluster and reads its id. It retries unless the config is at fault.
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

/// Waits for a config that differs and works. A broken one is logged, and the old one stays in use.
async fn changed(path: &Path, current: &Config, metrics: &Metrics) -> Setup {
    let mut logged = String::new();
    loop {
        sleep(CONFIG_POLL_INTERVAL).await;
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
            Err(error) if error == logged => {}
            Err(error) => {
                error!("keeping the old config: {error}");
                logged = error;
            }
        }
    }
}
