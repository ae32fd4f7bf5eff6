//! Finding the API server, and learning what it serves.

use std::time::Duration;

use http::HeaderValue;
use http::header::USER_AGENT;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use serde::Deserialize;

use super::api::Api;
use super::error::{Error, found, story};
use crate::config::Kubernetes;

const AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// Views of the same objects, the preferred one first.
const INGRESS_APIS: [&str; 3] = [
    "networking.k8s.io/v1",
    "networking.k8s.io/v1beta1",
    "extensions/v1beta1",
];
pub const SLICE_API: &str = "discovery.k8s.io/v1";

pub async fn client(settings: &Kubernetes) -> Result<kube::Client, Error> {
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
            // The pod's token travels only under TLS, to a server that the cluster's CA vouches for.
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
    // Callers retry, and know how long they can wait.
    config.default_retry = false;
    (config.headers).push((USER_AGENT, HeaderValue::from_static(AGENT)));
    kube::Client::try_from(config).map_err(|error| Error::Configure(story(&error)))
}

async fn load(file: Result<Kubeconfig, KubeconfigError>) -> Result<kube::Config, String> {
    let explain = |error| match error {
        // The parser quotes the neighbouring lines, tokens and keys included.
        KubeconfigError::Parse(error) => match error.location() {
            Some(at) => format!("line {} is not valid in a kubeconfig", at.line()),
            None => "the file is not a kubeconfig".to_owned(),
        },
        other => story(&other),
    };
    kube::Config::from_custom_kubeconfig(file.map_err(explain)?, &KubeConfigOptions::default())
        .await
        .map_err(explain)
}

/// As for the Go controller, `host:port` will do.
fn url(host: &str, default_scheme: &str) -> Result<http::Uri, Error> {
    let parsed = if host.contains("://") {
        host.parse()
    } else {
        format!("{default_scheme}://{host}").parse()
    };
    parsed.map_err(|error| Error::Configure(format!("kubernetes.api-host: {error}")))
}

pub fn own_namespace() -> String {
    kube::Config::incluster().map_or_else(|_| "kube-system".into(), |pod| pod.default_namespace)
}

/// The APIs in use, among those that depend on the release.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Served {
    pub ingresses: &'static str,
    pub classes: Option<&'static str>,
    pub endpoint_slices: bool,
}

impl Served {
    pub async fn discover(api: &Api) -> Result<Self, Error> {
        let endpoint_slices = Resources::of(api, SLICE_API).await?.has("endpointslices");
        for version in INGRESS_APIS {
            // Kubernetes 1.18 serves networking.k8s.io/v1, but only for NetworkPolicy.
            let resources = Resources::of(api, version).await?;
            if resources.has("ingresses") {
                return Ok(Self {
                    ingresses: version,
                    classes: resources.has("ingressclasses").then_some(version),
                    endpoint_slices,
                });
            }
        }
        Err(Error::NoIngressApi)
    }
}

#[derive(Default, Deserialize)]
struct Resources {
    resources: Option<Vec<Named>>,
}

#[derive(Deserialize)]
struct Named {
    name: String,
}

impl Resources {
    async fn of(api: &Api, version: &str) -> Result<Self, Error> {
        found(api.get(&format!("/apis/{version}")).await).map(Option::unwrap_or_default)
    }

    fn has(&self, plural: &str) -> bool {
        self.resources.iter().flatten().any(|it| it.name == plural)
    }
}
