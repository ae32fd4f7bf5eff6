//! Sends JSON requests to the API server. Every call has a deadline, and no error quotes a body.

use std::time::Duration;

use futures::TryFutureExt;
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::error::{Error, error_chain};
use crate::model::selector::is_dns_name;

pub const DEADLINE: Duration = Duration::from_secs(10);

/// An API version and the plural of a kind. Builds the paths of collections and objects.
#[derive(Clone, Copy)]
pub struct Resource(pub &'static str, pub &'static str);

impl Resource {
    pub fn everywhere(self) -> String {
        self.path("")
    }

    pub fn within(self, namespace: &str) -> Result<String, Error> {
        Ok(self.path(&format!("namespaces/{}/", checked(namespace)?)))
    }

    pub fn object(self, namespace: &str, name: &str) -> Result<String, Error> {
        Ok(format!("{}/{}", self.within(namespace)?, checked(name)?))
    }

    fn path(self, scope: &str) -> String {
        match self {
            Self("v1", plural) => format!("/api/v1/{scope}{plural}"),
            Self(version, plural) => format!("/apis/{version}/{scope}{plural}"),
        }
    }
}

/// Rejects a name that is not safe in a path. The API server accepts any text as a `secretName`.
pub fn checked(name: &str) -> Result<&str, Error> {
    if is_dns_name(name) {
        Ok(name)
    } else {
        Err(Error::BadName(name.to_owned()))
    }
}

#[derive(Clone)]
pub struct Api(pub kube::Client);

impl Api {
    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.fetch(Call::new(Method::GET, path), Vec::new()).await
    }

    /// Sends `body` and decodes the answer. A PATCH is a merge patch.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let call = Call::new(method, path);
        let body = serde_json::to_vec(body).map_err(|error| call.unsent(&error))?;
        self.fetch(call, body).await
    }

    /// Like [`Api::send`], but discards the answer.
    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Result<(), Error> {
        self.send(method, path, body).await.map(|IgnoredAny| ())
    }

    async fn fetch<T: DeserializeOwned>(&self, call: Call, body: Vec<u8>) -> Result<T, Error> {
        let content_type = match call.method {
            Method::PATCH => "application/merge-patch+json",
            _ => "application/json",
        };
        let request = http::Request::builder()
            .method(&call.method)
            .uri(&call.target)
            .header(ACCEPT, "application/json")
            .header(CONTENT_TYPE, content_type)
            .body(body)
            .map_err(|error| call.unsent(&error))?;
        let answer = self.0.request(request).map_err(|error| call.failed(error));
        call.within(DEADLINE, answer).await
    }
}

/// The method and URL of one request. Builds the errors that name the request.
pub struct Call {
    method: Method,
    target: String,
}

impl Call {
    pub fn new(method: Method, target: &str) -> Self {
        let target = target.to_owned();
        Self { method, target }
    }

    pub async fn within<T>(
        &self,
        limit: Duration,
        work: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let outcome = tokio::time::timeout(limit, work).await;
        outcome.map_err(|_| Error::Wait {
            call: self.name(),
            limit,
        })?
    }

    pub fn failed(&self, error: kube::Error) -> Error {
        let cause = match error {
            // kube reads a watch event that it cannot decode as a Status without a code.
            kube::Error::Api(status) if status.code == 0 => "not a watch event".to_owned(),
            kube::Error::Api(status) => return self.refused(status.code, status.message),
            // serde's message is left out, as it quotes the input.
            kube::Error::SerdeError(at) => format!("unexpected text at column {}", at.column()),
            other => return self.unsent(&other),
        };
        let call = self.name();
        Error::Decode { call, cause }
    }

    pub fn refused(&self, status: u16, message: String) -> Error {
        Error::Refused {
            call: self.name(),
            status,
            message,
        }
    }

    pub fn unsent(&self, error: &dyn std::error::Error) -> Error {
        Error::Send {
            call: self.name(),
            cause: error_chain(error),
        }
    }

    /// The method and path. The query is left out, so that a repeated fault has the same text.
    fn name(&self) -> String {
        let path = self.target.split('?').next().unwrap_or_default();
        format!("{} {path}", self.method)
    }
}
