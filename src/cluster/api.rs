//! JSON over HTTP to the API server. Every call has a deadline, and no body is logged.

use std::pin::Pin;
use std::time::Duration;

use futures::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt};
use http::Method;
use http::header::{ACCEPT, CONTENT_TYPE};
use serde::Serialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use super::error::{Error, story};
use crate::model::selector::is_dns_name;

const DEADLINE: Duration = Duration::from_secs(10);

/// The path of a kind, and the way to the paths of its objects.
#[derive(Clone, Copy)]
pub struct Resource {
    pub api_version: &'static str,
    pub plural: &'static str,
}

impl Resource {
    pub const fn new(api_version: &'static str, plural: &'static str) -> Self {
        Self {
            api_version,
            plural,
        }
    }

    pub fn everywhere(self) -> String {
        format!("{}/{}", self.root(), self.plural)
    }

    pub fn within(self, namespace: &str) -> Result<String, Error> {
        let (root, namespace) = (self.root(), checked(namespace)?);
        Ok(format!("{root}/namespaces/{namespace}/{}", self.plural))
    }

    pub fn object(self, namespace: &str, name: &str) -> Result<String, Error> {
        Ok(format!("{}/{}", self.within(namespace)?, checked(name)?))
    }

    fn root(self) -> String {
        match self.api_version {
            "v1" => "/api/v1".to_owned(),
            grouped => format!("/apis/{grouped}"),
        }
    }
}

/// Some names are free text to the API server, such as an Ingress's `secretName`.
pub fn checked(name: &str) -> Result<&str, Error> {
    if is_dns_name(name) {
        Ok(name)
    } else {
        Err(Error::BadName(name.to_owned()))
    }
}

#[derive(Clone)]
pub struct Api {
    client: kube::Client,
}

impl Api {
    pub fn new(client: kube::Client) -> Self {
        Self { client }
    }

    pub fn client(&self) -> &kube::Client {
        &self.client
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        let call = Call::new(Method::GET, path);
        call.decode(&self.fetch(&call, Vec::new()).await?)
    }

    /// A PATCH is a merge patch.
    pub async fn send<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &str,
        body: &impl Serialize,
    ) -> Result<T, Error> {
        let call = Call::new(method, path);
        let body = serde_json::to_vec(body).map_err(|error| call.failed(&error))?;
        call.decode(&self.fetch(&call, body).await?)
    }

    /// Like [`Api::send`], for when the answer is of no interest.
    pub async fn write(&self, method: Method, path: &str, body: &Value) -> Result<(), Error> {
        self.send(method, path, body).await.map(|IgnoredAny| ())
    }

    /// Opens an answer that comes line by line. The caller sets the deadlines.
    pub async fn lines(&self, call: &Call) -> Result<Lines, Error> {
        self.open(call, Vec::new()).await.map(Lines)
    }

    async fn fetch(&self, call: &Call, body: Vec<u8>) -> Result<Vec<u8>, Error> {
        call.within(DEADLINE, async {
            let mut answer = Vec::new();
            let mut stream = self.open(call, body).await?;
            let read = stream.read_to_end(&mut answer).await;
            read.map_err(|error| call.failed(&error))?;
            Ok(answer)
        })
        .await
    }

    async fn open(&self, call: &Call, body: Vec<u8>) -> Result<Body, Error> {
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
            .map_err(|error| call.failed(&error))?;
        match self.client.request_stream(request).await {
            Ok(stream) => Ok(Box::pin(stream)),
            Err(kube::Error::Api(status)) => Err(call.refused(status.code, status.message)),
            Err(error) => Err(call.failed(&error)),
        }
    }
}

type Body = Pin<Box<dyn AsyncBufRead + Send>>;

pub struct Lines(Body);

impl Lines {
    /// `None` at the end.
    pub async fn next(&mut self) -> std::io::Result<Option<Vec<u8>>> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line).await?;
        Ok(line.ends_with(b"\n").then_some(line))
    }
}

/// One request, and the errors that name it.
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

    pub fn decode<T: DeserializeOwned>(&self, json: &[u8]) -> Result<T, Error> {
        serde_json::from_slice(json).map_err(|error| Error::Decode {
            call: self.name(),
            // serde's own words quote the input.
            cause: format!("unexpected text at column {}", error.column()),
        })
    }

    pub fn refused(&self, status: u16, message: String) -> Error {
        Error::Refused {
            call: self.name(),
            status,
            message,
        }
    }

    pub fn failed(&self, error: &dyn std::error::Error) -> Error {
        Error::Send {
            call: self.name(),
            cause: story(error),
        }
    }

    /// Without the query, so that one fault reads the same each time.
    fn name(&self) -> String {
        let path = self.target.split('?').next().unwrap_or_default();
        format!("{} {path}", self.method)
    }
}
