//! The client of one project: it logs in, sends requests and retries reads.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use http::StatusCode;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::Instant;
use url::Url;

use super::batch::Batcher;
use super::error::unless_gone;
use super::keystone::{Keystone, Session};
use super::octavia::Project;
use super::request::Request;
use super::throttle::Priority;
use super::transport::{Answer, Transport};
use super::{CallHook, Error, Identity, Resolver, Service, SetupError};
use crate::balancer::{Id, Subnet, Summary, Version};
use crate::config::{self, Config};

/// A read waits no longer than this for a `Retry-After`. Beyond it, the caller reschedules.
const LONGEST_READ_PAUSE: Duration = Duration::from_secs(5);

/// With this many load balancers to read, it is cheaper to list the whole project.
const SUMMARIES_FOR_A_LIST: usize = 2;
/// With this many load balancers whose children are to be read, four longer lists are cheaper.
const TREES_FOR_A_LIST: usize = 5;

/// A handle to one project of one cloud. Clones share the session and the limits.
#[derive(Clone)]
pub struct Cloud {
    pub(super) shared: Arc<Shared>,
    pub(super) priority: Priority,
}

pub(super) struct Shared {
    config: config::OpenStack,
    resolver: Resolver,
    pub(super) transport: Transport,
    keystone: Keystone,
    /// Octavia's API version, with the time at which it was last read.
    pub(super) version: Mutex<Option<(Version, Instant)>>,
    pub(super) subnets: Mutex<BTreeMap<Id, Subnet>>,
    pub(super) summaries: Batcher<Vec<Summary>>,
    pub(super) trees: Batcher<Project>,
}

impl Cloud {
    /// Creates the client, which logs in on the first call. Fails only on unusable TLS files.
    pub fn new(config: &Config, on_call: CallHook) -> Result<Self, SetupError> {
        let (config, resolver) = (&config.openstack, Resolver::new(&config.resolver));
        let shared = Shared {
            config: config.clone(),
            transport: Transport::new(config, &resolver, on_call)?,
            keystone: Keystone::new(config),
            resolver,
            version: Mutex::default(),
            subnets: Mutex::default(),
            summaries: Batcher::new(SUMMARIES_FOR_A_LIST),
            trees: Batcher::new(TREES_FOR_A_LIST),
        };
        Ok(Self {
            shared: Arc::new(shared),
            priority: Priority::Normal,
        })
    }

    /// A handle whose requests give way to those of the normal one.
    #[must_use]
    pub fn background(&self) -> Self {
        Self {
            shared: Arc::clone(&self.shared),
            priority: Priority::Background,
        }
    }

    pub fn resolver(&self) -> &Resolver {
        &self.shared.resolver
    }

    /// The user and project of the token. Logs in if need be.
    pub async fn identity(&self) -> Result<Identity, Error> {
        Ok(self.session().await?.identity.clone())
    }

    /// The unversioned URL of `service`, from the overrides or the catalog.
    pub async fn endpoint(&self, service: Service) -> Result<Url, Error> {
        let session = self.session().await?;
        session.catalog.endpoint(service, &self.shared.config)
    }

    /// Sends any GET. `path` is below the API version, such as `["routers"]`. If it is empty, the
    /// answer is the service's version document.
    pub async fn get_json(
        &self,
        service: Service,
        path: &[&str],
        query: &[(&'static str, &str)],
    ) -> Result<Value, Error> {
        let request = match path {
            [] => Request::root(service),
            path => Request::get(service, path),
        };
        let request = (query.iter()).fold(request, |it, (name, value)| it.query(name, value));
        self.send(&request).await?.json()
    }

    /// Sends `request`, and reads the object under `key` in the answer.
    pub(super) async fn fetch<T: DeserializeOwned>(
        &self,
        request: &Request,
        key: &str,
    ) -> Result<T, Error> {
        self.send(request).await?.field(key)
    }

    /// Sends a DELETE. Succeeds if the object is already gone.
    pub(super) async fn delete(&self, request: &Request) -> Result<(), Error> {
        unless_gone(self.send(request).await).map(drop)
    }

    pub(super) async fn session(&self) -> Result<Arc<Session>, Error> {
        self.shared.keystone.session(&self.shared.transport).await
    }

    pub(super) async fn send(&self, request: &Request) -> Result<Answer, Error> {
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(200))
            .with_max_times(2)
            .with_jitter();
        // Boxed, or every worker would hold room for its largest burst of calls for life.
        (|| Box::pin(self.send_with_token(request)))
            .retry(pauses)
            .when(|error| {
                let pause = error.retry_after().unwrap_or_default();
                request.method.is_safe() && error.is_transient() && pause <= LONGEST_READ_PAUSE
            })
            .await
    }

    async fn send_with_token(&self, request: &Request) -> Result<Answer, Error> {
        let session = self.session().await?;
        match self.send_in(&session, request).await {
            Err(error) if error.status() == Some(StatusCode::UNAUTHORIZED) => {
                self.shared.keystone.discard(&session);
                self.send_in(&*self.session().await?, request).await
            }
            outcome => outcome,
        }
    }

    async fn send_in(&self, session: &Session, request: &Request) -> Result<Answer, Error> {
        let (config, transport) = (&self.shared.config, &self.shared.transport);
        let endpoint = session.catalog.endpoint(request.service, config)?;
        transport
            .send(&endpoint, request, Some(&session.token), self.priority)
            .await
    }
}
