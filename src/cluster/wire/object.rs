//! An object of any kind, and the helpers that decode its parts.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{Name, PortRef};

/// The parts of an object that some kind needs. It is not `Debug`, as it may hold a private key.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Status,
    // Secret
    pub data: Value,
    pub string_data: Value,
    // Endpoints
    pub subsets: Value,
    // EndpointSlice
    pub endpoints: Value,
    pub ports: Value,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
}

impl Metadata {
    pub fn full_name(&self) -> Name {
        Name::new(&self.namespace, &self.name)
    }
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    pub load_balancer: Value,
    pub conditions: Value,
    pub addresses: Value,
}

/// An [`Object`] as kube's watcher needs it: with its resource version in an `ObjectMeta`.
#[derive(Clone, Deserialize)]
#[serde(from = "Object")]
pub struct Watched {
    pub object: Object,
    meta: ObjectMeta,
}

impl From<Object> for Watched {
    fn from(object: Object) -> Self {
        let meta = ObjectMeta {
            resource_version: Some(object.metadata.resource_version.clone()),
            ..ObjectMeta::default()
        };
        Self { object, meta }
    }
}

impl std::fmt::Debug for Watched {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.object.metadata.name)
    }
}

/// The dynamic type is the collection's path, which is all that the watcher asks of a kind.
impl kube::Resource for Watched {
    type DynamicType = String;
    type Scope = kube::core::DynamicResourceScope;

    fn url_path(path: &String, _: Option<&str>) -> String {
        path.clone()
    }
    fn kind(_: &String) -> Cow<'_, str> {
        Cow::default()
    }
    fn group(_: &String) -> Cow<'_, str> {
        Cow::default()
    }
    fn version(_: &String) -> Cow<'_, str> {
        Cow::default()
    }
    fn plural(_: &String) -> Cow<'_, str> {
        Cow::default()
    }
    fn meta(&self) -> &ObjectMeta {
        &self.meta
    }
    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.meta
    }
}

/// Decodes one part of an object. A missing part is the default, as the API server omits empty
/// ones.
pub fn part<T: DeserializeOwned + Default>(json: Value) -> serde_json::Result<T> {
    serde_json::from_value(json).map(Option::unwrap_or_default)
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a port number or name")]
pub enum IntOrString {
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

pub fn is_tcp(protocol: Option<&str>) -> bool {
    matches!(protocol, None | Some("TCP"))
}

/// Collects without spare capacity, which adds up over thousands of cached objects.
pub fn collect_exact<T>(items: impl Iterator<Item = T>) -> Vec<T> {
    items.collect::<Box<[T]>>().into_vec()
}
