//! The sets of objects that are read, each described once for both listing and watching.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use url::form_urlencoded::Serializer;

use super::Cluster;
use super::api::{Api, Resource, checked};
use super::connect::SLICE_API;
use super::error::Error;
use super::wire::{self, Metadata, Object, Pair};
use crate::model::{Endpoint, Ingress, IngressClass, Name, Node, Service};

pub const SERVICES: Resource = Resource::new("v1", "services");

/// A page is held whole, and a Node can weigh 20 kB.
const NODES_PER_PAGE: u32 = 25;
const OBJECTS_PER_PAGE: u32 = 100;

pub type Objects<K, T> = BTreeMap<K, Arc<T>>;
type Decode<T> = Box<dyn Fn(Object) -> serde_json::Result<T> + Send + Sync>;

/// What tells the objects of a set apart.
pub trait Key: Ord {
    fn of(metadata: &Metadata) -> Self;
}

impl Key for Name {
    fn of(metadata: &Metadata) -> Self {
        metadata.full_name()
    }
}

impl Key for String {
    fn of(metadata: &Metadata) -> Self {
        metadata.name.clone()
    }
}

pub struct Source<T> {
    pub api: Api,
    pub path: String,
    /// The name and value of a query parameter.
    selector: Option<(&'static str, String)>,
    page_size: u32,
    decode: Decode<T>,
}

impl<T: PartialEq> Source<T> {
    /// A quorum read of the whole set, with the resource version to watch from. An object that
    /// `known` has is shared if it is unchanged, and stands in if it no longer decodes.
    pub async fn list_over<K: Key>(
        &self,
        known: impl Fn(&K) -> Option<Arc<T>>,
    ) -> Result<(Objects<K, T>, String), Error> {
        let mut objects = Objects::new();
        let mut position = String::new();
        let limit = self.page_size.to_string();
        loop {
            let target = self.target(&[("limit", &limit), ("continue", &position)]);
            let page: Page = self.api.get(&target).await?;
            for object in page.items.into_iter().flatten() {
                let key = K::of(&object.metadata);
                let object = match (self.decode(object), known(&key)) {
                    (Some(new), old) if old.as_deref() != Some(&new) => Some(Arc::new(new)),
                    (_, old) => old,
                };
                objects.extend(object.map(|object| (key, object)));
            }
            position = page.metadata.r#continue;
            if position.is_empty() {
                return Ok((objects, page.metadata.resource_version));
            }
        }
    }

    pub async fn list<K: Key>(&self) -> Result<Objects<K, T>, Error> {
        Ok(self.list_over(|_| None).await?.0)
    }

    pub fn decode(&self, object: Object) -> Option<T> {
        let name = object.metadata.full_name();
        (self.decode)(object)
            .inspect_err(|error| {
                tracing::warn!(path = self.path, %name, %error, "Skipping an unreadable object");
            })
            .ok()
    }

    /// Empty parameters are left out.
    pub fn target(&self, parameters: &[(&str, &str)]) -> String {
        let query = Serializer::new(String::new())
            .extend_pairs(&self.selector)
            .extend_pairs(parameters.iter().filter(|(_, value)| !value.is_empty()))
            .finish();
        format!("{}?{query}", self.path)
    }
}

#[derive(Deserialize)]
struct Page {
    metadata: PageMetadata,
    items: Option<Vec<Object>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PageMetadata {
    r#continue: String,
    resource_version: String,
}

impl Cluster {
    pub(super) fn ingress_resource(&self) -> Resource {
        Resource::new(self.served.ingresses, "ingresses")
    }

    pub(super) fn ingresses(&self) -> Source<Ingress> {
        let path = self.ingress_resource().everywhere();
        self.source(path, |object| Ok(wire::ingress(object)))
    }

    pub(super) fn classes(&self) -> Option<Source<IngressClass>> {
        let resource = Resource::new(self.served.classes?, "ingressclasses");
        Some(self.source(resource.everywhere(), wire::class))
    }

    pub(super) fn services(&self) -> Source<Service> {
        self.source(SERVICES.everywhere(), wire::service)
    }

    pub(super) fn nodes(&self) -> Source<Node> {
        let selector = Arc::clone(&self.node_selector);
        let path = Resource::new("v1", "nodes").everywhere();
        Source {
            page_size: NODES_PER_PAGE,
            ..self.source(path, move |object| wire::node(object, &selector))
        }
    }

    pub(super) fn secret(&self, name: &Name) -> Result<Source<Pair>, Error> {
        let secrets = Resource::new("v1", "secrets");
        self.single(secrets, name, |object| Ok(wire::pair(&object)))
    }

    pub(super) fn endpoints(&self, service: &Name) -> Result<Source<Vec<Endpoint>>, Error> {
        if !self.served.endpoint_slices {
            return self.single(Resource::new("v1", "endpoints"), service, wire::endpoints);
        }
        let path = Resource::new(SLICE_API, "endpointslices").within(&service.namespace)?;
        let selector = format!("{}={}", wire::SERVICE_NAME_LABEL, checked(&service.name)?);
        Ok(Source {
            selector: Some(("labelSelector", selector)),
            ..self.source(path, wire::endpoint_slice)
        })
    }

    /// The set that holds at most the named object. Reading it needs no `get` permission.
    pub(super) fn single<T>(
        &self,
        resource: Resource,
        name: &Name,
        decode: fn(Object) -> serde_json::Result<T>,
    ) -> Result<Source<T>, Error>
    where
        T: 'static,
    {
        let selector = format!("metadata.name={}", checked(&name.name)?);
        Ok(Source {
            selector: Some(("fieldSelector", selector)),
            ..self.source(resource.within(&name.namespace)?, decode)
        })
    }

    fn source<T>(
        &self,
        path: String,
        decode: impl Fn(Object) -> serde_json::Result<T> + Send + Sync + 'static,
    ) -> Source<T> {
        Source {
            api: self.api.clone(),
            path,
            selector: None,
            page_size: OBJECTS_PER_PAGE,
            decode: Box::new(decode),
        }
    }
}

/// An entry of `Resources::secrets` or `Resources::endpoints`.
pub type Entry<T> = Result<Arc<T>, String>;

pub fn secret_entry(found: &Objects<String, Pair>) -> Pair {
    let pair = found.values().next().ok_or("it does not exist")?;
    Pair::clone(pair)
}

pub fn endpoints_entry(found: &Objects<String, Vec<Endpoint>>) -> Entry<Vec<Endpoint>> {
    Ok(wire::merge_endpoints(found.values().map(Arc::as_ref)).into())
}

pub fn node_list(nodes: &Objects<String, Node>) -> Arc<Vec<Node>> {
    Arc::new(nodes.values().map(|node| Node::clone(node)).collect())
}
