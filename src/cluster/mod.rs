//! The Kubernetes edge: everything that is said to the API server, and nothing that decides.
//!
//! Nothing here needs more than Kubernetes 1.18 has. kube supplies the connection and the
//! credentials. Answers are decoded here, because kube logs a body that it cannot decode, and that
//! body may be a Secret.

mod api;
mod connect;
mod error;
pub mod events;
mod follow;
mod lease;
pub mod overlay;
mod permissions;
mod read;
mod source;
#[cfg(test)]
mod tests;
mod watch;
mod wire;
mod write;

use std::sync::Arc;
use std::time::Duration;

use tokio::time::sleep;

use self::api::Api;
use self::connect::Served;
pub use self::error::Error;
pub use self::permissions::{PERMISSIONS, Permission, Scope};
pub use self::watch::Watch;
use crate::config::Config;
use crate::model::selector::Selector;

const REDISCOVER_EVERY: Duration = Duration::from_secs(120);

/// A connection to one cluster. Clones share it, and count as one candidate for the Lease.
#[derive(Clone)]
pub struct Cluster {
    api: Api,
    served: Served,
    node_selector: Arc<Selector>,
    own_namespace: Arc<str>,
    /// Names this process in the Lease and in Events.
    identity: Arc<str>,
}

impl Cluster {
    /// Builds the client and asks which APIs are served. Worth retrying unless
    /// [`Error::is_config`].
    pub async fn connect(config: &Config) -> Result<Self, Error> {
        let node_selector = config
            .ingress
            .node_selector
            .clone()
            .unwrap_or_else(Selector::default_for_nodes);
        let api = Api::new(connect::client(&config.kubernetes).await?);
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| NAME.to_owned());
        Ok(Self {
            served: Served::discover(&api).await?,
            api,
            node_selector: node_selector.into(),
            own_namespace: connect::own_namespace().into(),
            identity: format!("{host}_{:016x}", fastrand::u64(..)).into(),
        })
    }

    /// Waits until an upgrade of the control plane has changed the APIs to use.
    pub async fn upgraded(&self) {
        loop {
            sleep(REDISCOVER_EVERY).await;
            if Served::discover(&self.api)
                .await
                .is_ok_and(|served| served != self.served)
            {
                return;
            }
        }
    }

    /// The `apiVersion` under which Ingresses are read and written.
    pub fn ingress_api(&self) -> &str {
        self.served.ingresses
    }

    pub fn client(&self) -> &kube::Client {
        self.api.client()
    }

    /// The namespace of the Lease: the pod's, else kube-system.
    pub fn lease_namespace(&self) -> &str {
        &self.own_namespace
    }

    /// The UID of the kube-system namespace.
    pub async fn cluster_id(&self) -> Result<String, Error> {
        let namespace: wire::Object = self.api.get("/api/v1/namespaces/kube-system").await?;
        Ok(namespace.metadata.uid)
    }
}

const NAME: &str = env!("CARGO_PKG_NAME");
