//! Objects as the API server writes them, and their way into the model. API versions end here.
//!
//! Decoding takes two steps. An [`Object`] keeps the parts that some kind needs as plain JSON and
//! skips the bulk (managed fields, a Node's images). Those parts are then read by kind, so a
//! surprise in one object fails that object alone, and not the list that it came in.

mod endpoints;
mod ingress;
mod node;
mod secret;
mod service;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub use self::endpoints::{SERVICE_NAME_LABEL, endpoint_slice, endpoints, merge_endpoints};
pub use self::ingress::{class, ingress};
pub use self::node::node;
pub use self::secret::{Pair, pair};
pub use self::service::{TWIN_LABEL, service};
use crate::model::{Name, PortRef};

/// Not `Debug`, as it may hold a private key.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub metadata: Metadata,
    spec: Value,
    status: Status,
    // Secret
    data: Value,
    string_data: Value,
    // Endpoints
    subsets: Value,
    // EndpointSlice
    endpoints: Value,
    ports: Value,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<Timestamp>,
    finalizers: Vec<String>,
    pub labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

impl Metadata {
    pub fn full_name(&self) -> Name {
        Name::new(&self.namespace, &self.name)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    load_balancer: Value,
    conditions: Value,
    addresses: Value,
}

/// Reads one part of an object. The API server leaves out what is empty.
fn part<T: DeserializeOwned + Default>(json: Value) -> serde_json::Result<T> {
    serde_json::from_value(json).map(Option::unwrap_or_default)
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a port number or name")]
enum IntOrString {
    Int(u16),
    String(String),
}

impl From<IntOrString> for PortRef {
    fn from(port: IntOrString) -> Self {
        match port {
            IntOrString::Int(number) => Self::Number(number),
            IntOrString::String(name) => Self::Name(name),
        }
    }
}

fn is_tcp(protocol: Option<&str>) -> bool {
    matches!(protocol, None | Some("TCP"))
}

/// Collects without spare capacity, which adds up over thousands of cached objects.
fn tight<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<Box<[T]>>().into_vec()
}
