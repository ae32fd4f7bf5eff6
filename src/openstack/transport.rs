//! Sends one request, once. Every call to the cloud passes through here.

use std::error::Error as _;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::header::{ACCEPT, IF_MATCH, RETRY_AFTER};
use http::{HeaderMap, HeaderValue, Method, StatusCode};

use reqwest::{Certificate, Client, Identity, RequestBuilder};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tracing::debug;
use url::Url;

use super::error_response::parse_retry_after;
use super::redact::{MASK, Redactor};
use super::request::{PAYLOAD_TYPE, Request};
use super::resolver::DNS_TIMEOUT;
use super::throttle::{Priority, Throttle};
use super::{Call, Error, ErrorResponse, Resolver, Service, SetupError};
use crate::config;

const USER_AGENT: &str = concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION"));
const MAX_ANSWER_MIB: usize = 8;

/// The time to connect. It includes resolving, which should fail first with its own message.
const CONNECT_TIMEOUT: Duration = DNS_TIMEOUT.saturating_add(Duration::from_secs(4));

/// Apache closes a connection that is idle for 5 s, and a write that races with that is lost.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);

/// A callback for each request sent, with its status if it was answered.
pub type CallHook = Arc<dyn Fn(Service, &Method, Option<StatusCode>) + Send + Sync>;

pub struct Transport {
    client: Client,
    timeout: Duration,
    throttle: Throttle,
    on_call: CallHook,
}

/// A successful answer.
pub struct Answer {
    call: Arc<Call>,
    pub headers: HeaderMap,
    body: Vec<u8>,
}

impl Transport {
    pub fn new(
        config: &config::OpenStack,
        resolver: &Resolver,
        on_call: CallHook,
    ) -> Result<Self, SetupError> {
        Ok(Self {
            client: build_client(config, resolver)?,
            timeout: config.request_timeout,
            throttle: Throttle::new(config.max_requests_per_second),
            on_call,
        })
    }

    pub async fn send(
        &self,
        endpoint: &Url,
        request: &Request,
        token: Option<&HeaderValue>,
        priority: Priority,
    ) -> Result<Answer, Error> {
        let _admission = self.throttle.admit(request.service, priority).await;
        let token_text = token.and_then(|token| token.to_str().ok());
        let (redactor, body) = Redactor::new(token_text, request.body.as_ref());
        let mut call = Call {
            service: request.service,
            method: request.method.clone(),
            url: request.url(endpoint),
            body,
            request_id: None,
        };

        let (query, body) = (call.url.query(), call.body.as_deref());
        debug!(%call, query, body, "OpenStack request");
        let start = Instant::now();
        let outcome = receive(self.build(&call.url, request, token)).await;
        let status = outcome.as_ref().ok().map(|(status, ..)| *status);
        (self.on_call)(call.service, &call.method, status);
        let (status, headers, body) = match outcome {
            Ok(received) => received,
            Err(error) => return Err(self.explain(call, &error)),
        };

        let header = |name: &str| headers.get(name)?.to_str().ok();
        call.request_id = header("x-openstack-request-id").map(str::to_owned);
        let call = Arc::new(call);
        let Some(body) = body else {
            let cause = format!("it is larger than {MAX_ANSWER_MIB} MiB");
            return Err(Error::Decode { call, cause });
        };
        // Version documents may come as 300 Multiple Choices.
        let succeeded = status.is_success() || status == StatusCode::MULTIPLE_CHOICES;
        let shown = || match succeeded && request.wants_payload {
            true => MASK.to_owned(),
            false => redactor.scrub(&String::from_utf8_lossy(&body)),
        };
        debug!(
            %call,
            status = status.as_u16(),
            request_id = call.request_id.as_deref(),
            took = ?start.elapsed(),
            body = shown(),
            "OpenStack answer"
        );
        if succeeded {
            return Ok(Answer {
                call,
                headers,
                body,
            });
        }

        let retry_after = header(RETRY_AFTER.as_str())
            .and_then(|text| parse_retry_after(text, jiff::Timestamp::now()));
        if let Some(length) = retry_after {
            self.throttle.pause(call.service, length).await;
        }
        let body = String::from_utf8_lossy(&body);
        let response =
            ErrorResponse::new(status, &body, retry_after, |it| redactor.scrub(it)).into();
        Err(Error::Refused { call, response })
    }

    fn build(&self, url: &Url, request: &Request, token: Option<&HeaderValue>) -> RequestBuilder {
        let http = self.client.request(request.method.clone(), url.clone());
        let accepted = match request.wants_payload {
            true => PAYLOAD_TYPE,
            false => "application/json",
        };
        let mut http = http.header(ACCEPT, accepted);
        if let Some(token) = token {
            http = http.header("x-auth-token", token);
        }
        if let Some(revision) = request.revision {
            http = http.header(IF_MATCH, format!("revision_number={revision}"));
        }
        if let Some(body) = &request.body {
            http = http.json(body);
        }
        http
    }

    fn explain(&self, call: Call, error: &reqwest::Error) -> Error {
        let (call, cause) = (Arc::new(call), root_cause(error));
        debug!(%call, cause, "OpenStack request failed");
        if error.is_connect() || error.is_builder() {
            Error::Connect { call, cause }
        } else if error.is_timeout() {
            let limit = self.timeout;
            Error::Wait { call, limit }
        } else {
            Error::Receive { call, cause }
        }
    }
}

impl Answer {
    pub fn bytes(&self) -> &[u8] {
        &self.body
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        serde_json::from_slice(&self.body).map_err(|error| self.unusable(error))
    }

    /// The value under `key`, in which the services wrap their objects.
    pub fn field<T: DeserializeOwned>(&self, key: &str) -> Result<T, Error> {
        let mut document: Value = self.json()?;
        let value = document.get_mut(key).map(Value::take);
        let value = value.ok_or_else(|| self.unusable(format!("it has no {key}")))?;
        serde_json::from_value(value).map_err(|error| self.unusable(error))
    }

    pub fn unusable(&self, cause: impl ToString) -> Error {
        Error::Decode {
            call: Arc::clone(&self.call),
            cause: cause.to_string(),
        }
    }
}

/// The body is `None` if it is over the limit.
async fn receive(
    request: RequestBuilder,
) -> reqwest::Result<(StatusCode, HeaderMap, Option<Vec<u8>>)> {
    let mut response = request.send().await?;
    let (status, headers) = (response.status(), std::mem::take(response.headers_mut()));
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await? {
        if body.len() + chunk.len() > MAX_ANSWER_MIB << 20 {
            return Ok((status, headers, None));
        }
        body.extend_from_slice(&chunk);
    }
    Ok((status, headers, Some(body)))
}

fn build_client(config: &config::OpenStack, resolver: &Resolver) -> Result<Client, SetupError> {
    // Fails only if a provider is installed already.
    #[expect(deprecated, reason = "ring is the provider that kube brings")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let identity = config.tls.client.as_ref().map(read_identity).transpose()?;
    let builder = || {
        let builder = Client::builder()
            .user_agent(USER_AGENT)
            .dns_resolver(resolver.clone())
            // A redirect would carry the token to another host.
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never())
            .timeout(config.request_timeout)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .tls_danger_accept_invalid_certs(config.tls.insecure);
        (identity.iter().cloned()).fold(builder, reqwest::ClientBuilder::identity)
    };
    let client = match &config.tls.ca {
        Some(ca) => builder().tls_certs_only(read_roots(ca)?).build(),
        // reqwest refuses to build on a system without roots, though plain HTTP needs none.
        None => builder()
            .build()
            .or_else(|_| builder().tls_certs_only([]).build()),
    };
    client.map_err(|error| SetupError::BuildClient(root_cause(&error)))
}

fn read_roots(ca: &config::Pem) -> Result<Vec<Certificate>, SetupError> {
    let roots = Certificate::from_pem_bundle(ca.text.expose().as_bytes()).ok();
    roots
        .filter(|roots| !roots.is_empty())
        .ok_or_else(|| SetupError::ReadCa(ca.path.clone()))
}

fn read_identity((certificate, key): &(config::Pem, config::Pem)) -> Result<Identity, SetupError> {
    let both = format!("{}\n{}", certificate.text.expose(), key.text.expose());
    // The parser's message may quote a line of the key.
    Identity::from_pem(both.as_bytes()).map_err(|_| SetupError::ReadClientCertificate {
        certificate: certificate.path.clone(),
        key: key.path.clone(),
    })
}

/// The innermost error, as the outer ones only say that a request failed.
fn root_cause(error: &reqwest::Error) -> String {
    let causes = std::iter::successors(error.source(), |&cause| cause.source());
    causes.last().unwrap_or(error).to_string()
}
