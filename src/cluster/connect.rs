//! Connects to the API server, and discovers which APIs it serves.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use http::header::USER_AGENT;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde_json::Value;
use tokio::time::sleep;

use super::api::Api;
use super::error::{Error, error_chain, found};
use super::watch_checks;
use super::wire::Object;
use crate::config::{Config, Kubernetes};
use crate::model::selector::Selector;

pub const NAME: &str = env!("CARGO_PKG_NAME");
const AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REDISCOVER_EVERY: Duration = Duration::from_secs(120);

/// The API versions that serve the same Ingresses, the preferred one first.
const INGRESS_APIS: [&str; 3] = [
    "networking.k8s.io/v1",
    "networking.k8s.io/v1beta1",
    "extensions/v1beta1",
];
pub const SLICE_API: &str = "discovery.k8s.io/v1";

/// A connection to one cluster. Clones share it, and count as one candidate for the Lease.
#[derive(Clone)]
pub struct Cluster {
    pub(super) api: Api,
    pub(super) served: ServedApis,
    pub(super) node_selector: Arc<Selector>,
    /// The pod's namespace, or kube-system outside a pod.
    pub(super) lease_namespace: Arc<str>,
    /// The name of this process in the Lease.
    pub(super) identity: Arc<str>,
}

impl Cluster {
    /// Builds the client and runs discovery. An error is worth a retry unless [`Error::is_config`].
    pub async fn connect(config: &Config) -> Result<Self, Error> {
        let selector = config.ingress.node_selector.clone();
        let api = Api(watch_checks::wrap(client(&config.kubernetes).await?));
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
        let namespace = kube::Config::incluster().map(|pod| pod.default_namespace);
        Ok(Self {
            served: ServedApis::discover(&api).await?,
            api,
            node_selector: selector.unwrap_or_else(Selector::default_for_nodes).into(),
            lease_namespace: namespace.as_deref().unwrap_or("kube-system").into(),
            identity: format!("{host}_{:016x}", fastrand::u64(..)).into(),
        })
    }

    /// Waits until an upgrade of the control plane has changed the APIs to use.
    pub async fn upgraded(&self) {
        loop {
            sleep(REDISCOVER_EVERY).await;
            let discovered = ServedApis::discover(&self.api).await;
            if discovered.is_ok_and(|served| served != self.served) {
                return;
            }
        }
    }

    /// The `apiVersion` under which Ingresses are read and written.
    pub fn ingress_api(&self) -> &str {
        self.served.ingresses
    }

    /// Reads the UID of the kube-system namespace.
    pub async fn cluster_id(&self) -> Result<String, Error> {
        let namespace: Object = self.api.get("/api/v1/namespaces/kube-system").await?;
        Ok(namespace.metadata.uid)
    }
}

async fn client(settings: &Kubernetes) -> Result<kube::Client, Error> {
    let mut config = match (&settings.kubeconfig, &settings.api_host) {
        (Some(path), host) => {
            let file = Kubeconfig::read_from(path);
            let unusable = |why| Error::Configure(format!("kubernetes.kubeconfig: {why}"));
            let mut config = load(file).await.map_err(unusable)?;
            if let Some(host) = host {
                let scheme = config.cluster_url.scheme_str().unwrap_or("https");
                config.cluster_url = url(host, scheme)?;
            }
            config
        }
        (None, Some(host)) => {
            let url = url(host, "http")?;
            // The pod's token is sent only over TLS, to a server that the cluster's CA signed.
            let secure = url.scheme_str() == Some("https");
            let in_cluster = kube::Config::incluster().ok().filter(|_| secure);
            let mut config = in_cluster.unwrap_or_else(|| kube::Config::new(url.clone()));
            config.cluster_url = url;
            config
        }
        (None, None) => match kube::Config::incluster() {
            Ok(config) => config,
            Err(not_in_cluster) => load(Kubeconfig::read()).await.map_err(|why| {
                Error::Configure(format!(
                    "not in a pod ({not_in_cluster}), and no usable kubeconfig ({why}): \
                     set KUBECONFIG or kubernetes.kubeconfig"
                ))
            })?,
        },
    };
    config.connect_timeout = Some(CONNECT_TIMEOUT);
    // kube's retries are off, as each caller has its own retries and deadline.
    config.default_retry = false;
    (config.headers).push((USER_AGENT, HeaderValue::from_static(AGENT)));
    kube::Client::try_from(config).map_err(|error| Error::Configure(error_chain(&error)))
}

async fn load(file: Result<Kubeconfig, KubeconfigError>) -> Result<kube::Config, String> {
    let explain = |error| match error {
        // The parser quotes the neighbouring lines, tokens and keys included.
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => format!("line {} is not valid in a kubeconfig", at.line()),
            None => "the file is not a kubeconfig".to_owned(),
        },
        other => error_chain(&other),
    };
    kube::Config::from_custom_kubeconfig(file.map_err(explain)?, &KubeConfigOptions::default())
        .await
        .map_err(explain)
}

/// Parses `kubernetes.api-host`. A bare `host:port` is accepted, as in the Go controller.
fn url(host: &str, default_scheme: &str) -> Result<http::Uri, Error> {
    let parsed = if host.contains("://") {
        host.parse()
    } else {
        format!("{default_scheme}://{host}").parse()
    };
    parsed.map_err(|error| Error::Configure(format!("kubernetes.api-host: {error}")))
}

/// The APIs to use for the kinds whose API depends on the Kubernetes release.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct ServedApis {
    pub ingresses: &'static str,
    pub classes: Option<&'static str>,
    pub endpoint_slices: bool,
}

impl ServedApis {
    async fn discover(api: &Api) -> Result<Self, Error> {
        let resources = async |version| found(api.get(&format!("/apis/{version}")).await);
        let has = |list: &Option<Value>, plural: &str| {
            let resources = list.iter().filter_map(|it| it["resources"].as_array());
            resources.flatten().any(|it| it["name"] == plural)
        };
        let endpoint_slices = has(&resources(SLICE_API).await?, "endpointslices");
        for version in INGRESS_APIS {
            // Kubernetes 1.18 serves networking.k8s.io/v1, but only for NetworkPolicy.
            let list = resources(version).await?;
            if has(&list, "ingresses") {
                return Ok(Self {
                    ingresses: version,
                    classes: has(&list, "ingressclasses").then_some(version),
                    endpoint_slices,
                });
            }
        }
        Err(Error::NoIngressApi)
    }
}
