//! A request as plain data, before it has an endpoint or a token.

use std::fmt;

use http::Method;
use serde_json::Value;
use url::Url;

use crate::balancer::Id;

/// The content type of our secrets' payloads.
pub const PAYLOAD_TYPE: &str = "application/octet-stream";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Service {
    Identity,
    LoadBalancer,
    Network,
    KeyManager,
}

impl Service {
    /// The service's type in the catalog.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::LoadBalancer => "load-balancer",
            Self::Network => "network",
            Self::KeyManager => "key-manager",
        }
    }

    /// The path segments between the endpoint and a collection.
    fn prefix(self) -> &'static [&'static str] {
        match self {
            Self::Identity => &["v3"],
            // Pike has no /v2.
            Self::LoadBalancer => &["v2.0", "lbaas"],
            Self::Network => &["v2.0"],
            Self::KeyManager => &["v1"],
        }
    }
}

impl fmt::Display for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Identity => "Keystone",
            Self::LoadBalancer => "Octavia",
            Self::Network => "Neutron",
            Self::KeyManager => "Barbican",
        })
    }
}

#[derive(Clone)]
pub struct Request {
    pub service: Service,
    pub method: Method,
    /// Segments below the unversioned endpoint.
    path: Vec<String>,
    query: Vec<(&'static str, String)>,
    pub body: Option<Value>,
    /// Neutron applies the request only to this revision of the object.
    pub revision: Option<u64>,
    /// True if the answer is a secret's payload, which no log or error may show.
    pub wants_payload: bool,
}

impl Request {
    /// A GET of the service's version document.
    pub fn root(service: Service) -> Self {
        Self {
            service,
            method: Method::GET,
            path: Vec::new(),
            query: Vec::new(),
            body: None,
            revision: None,
            wants_payload: false,
        }
    }

    pub fn get(service: Service, path: &[&str]) -> Self {
        let path = service.prefix().iter().chain(path);
        Self {
            path: path.map(|&segment| segment.to_owned()).collect(),
            ..Self::root(service)
        }
    }

    /// A GET of a Barbican secret. Listeners refer to the secret by its URL.
    pub fn secret(id: &Id) -> Self {
        Self::get(Service::KeyManager, &["secrets", id.as_str()])
    }

    pub fn post(service: Service, path: &[&str], body: Value) -> Self {
        Self {
            method: Method::POST,
            body: Some(body),
            ..Self::get(service, path)
        }
    }

    pub fn put(service: Service, path: &[&str], body: Value) -> Self {
        Self {
            method: Method::PUT,
            ..Self::post(service, path, body)
        }
    }

    pub fn delete(service: Service, path: &[&str]) -> Self {
        Self {
            method: Method::DELETE,
            ..Self::get(service, path)
        }
    }

    pub fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    pub fn at_revision(self, revision: Option<u64>) -> Self {
        Self { revision, ..self }
    }

    pub fn for_payload(self) -> Self {
        Self {
            wants_payload: true,
            ..self
        }
    }

    pub fn url(&self, endpoint: &Url) -> Url {
        let mut url = endpoint.clone();
        // Every http URL has segments.
        if let Ok(mut segments) = url.path_segments_mut()
            && !self.path.is_empty()
        {
            segments.pop_if_empty().extend(&self.path);
        }
        if !self.query.is_empty() {
            url.query_pairs_mut().extend_pairs(&self.query);
        }
        url
    }
}

/// Whether `id` can name an object. Ids may come from a tenant's annotation, and the services
/// decode an escaped slash before they route.
pub fn is_id(id: &str) -> bool {
    !id.is_empty() && id.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
}

/// The id in a secret's reference. Its host is ignored, as Barbican often gives `localhost`.
pub fn id_in_reference(reference: &str) -> Id {
    let mut segments = reference.trim_end_matches('/').rsplit('/');
    segments.next().unwrap_or_default().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_names_stay_text_in_a_url() {
        let endpoint = "http://h/load-balancer/".parse().unwrap();
        let request =
            Request::get(Service::LoadBalancer, &["pools", "../a?b"]).query("name", "x&y=z");
        assert_eq!(
            request.url(&endpoint).as_str(),
            "http://h/load-balancer/v2.0/lbaas/pools/..%2Fa%3Fb?name=x%26y%3Dz"
        );
        assert_eq!(
            Request::root(Service::LoadBalancer).url(&endpoint),
            endpoint
        );
    }
}
