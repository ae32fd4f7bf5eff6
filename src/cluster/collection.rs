//! Describes each collection of objects that is read, and lists it with kube's watcher.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use http::Method;
use kube::runtime::watcher::{self, Event, watcher};

use super::api::{Api, Call, DEADLINE, Resource, checked};
use super::connect::{Cluster, SLICE_API};
use super::error::Error;
use super::wire::{self, KeyPair, Metadata, Object, Watched};
use crate::model::{Endpoint, Ingress, IngressClass, Name, Node, Service};

pub const SERVICES: Resource = Resource("v1", "services");

/// Nodes get small pages, as a whole page is held in memory and a Node can take 20 kB.
const NODES_PER_PAGE: u32 = 25;
const OBJECTS_PER_PAGE: u32 = 100;

pub type Objects<K, T> = BTreeMap<K, Arc<T>>;
type Events = BoxStream<'static, Result<Event<Watched>, Error>>;
type Decode<T> = Box<dyn Fn(Object) -> serde_json::Result<T> + Send + Sync>;

/// The key of an object within its collection.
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

/// The objects at one path that match a selector, and how each becomes a model object.
pub struct Collection<T> {
    pub api: Api,
    pub path: String,
    pub options: watcher::Config,
    pub decode: Decode<T>,
}

impl<T: PartialEq> Collection<T> {
    /// Lists the collection with a quorum read. The watcher is dropped before it starts to watch.
    pub async fn list<K: Key>(&self) -> Result<Objects<K, T>, Error> {
        self.read_list(&mut self.events(None), |_| None).await
    }

    /// Starts kube's watcher, which lists page by page and then watches.
    pub fn events(&self, timeout_seconds: Option<u32>) -> Events {
        use watcher::Error::*;

        let call = Call::new(Method::GET, &self.path);
        let mut options = self.options.clone();
        options.timeout = timeout_seconds;
        let events = watcher(kube::Api::all_with(self.api.0.clone(), &self.path), options);
        let events = events.map_err(move |error| match error {
            InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => {
                call.failed(error)
            }
            WatchError(status) => call.refused(status.code, status.message),
            NoResourceVersion => call.unsent(&error),
        });
        events.boxed()
    }

    /// Reads `events` to the end of the list. An object that `known` returns is reused if it is
    /// unchanged, which saves memory, or if it no longer decodes.
    pub async fn read_list<K: Key>(
        &self,
        events: &mut Events,
        known: impl Fn(&K) -> Option<Arc<T>>,
    ) -> Result<Objects<K, T>, Error> {
        let (call, mut objects) = (Call::new(Method::GET, &self.path), Objects::new());
        loop {
            // The watcher sets no deadline for a page.
            let object = match call.within(DEADLINE, events.try_next()).await? {
                Some(Event::InitApply(watched)) => watched.object,
                Some(Event::Init) => continue,
                _ => return Ok(objects),
            };
            let key = K::of(&object.metadata);
            let object = match (self.decode(object), known(&key)) {
                (Some(new), old) if old.as_deref() != Some(&new) => Some(Arc::new(new)),
                (_, old) => old,
            };
            objects.extend(object.map(|object| (key, object)));
        }
    }

    /// Converts an object to the model, or logs why it cannot be converted.
    pub fn decode(&self, object: Object) -> Option<T> {
        let (path, name) = (&self.path, object.metadata.full_name());
        let warn = |error| tracing::warn!(path, %name, %error, "Skipping an unreadable object");
        (self.decode)(object).map_err(warn).ok()
    }
}

impl Cluster {
    pub(super) fn ingress_resource(&self) -> Resource {
        Resource(self.served.ingresses, "ingresses")
    }

    pub(super) fn ingresses(&self) -> Collection<Ingress> {
        let path = self.ingress_resource().everywhere();
        self.collection(path, |object| Ok(wire::ingress(object)))
    }

    pub(super) fn classes(&self) -> Option<Collection<IngressClass>> {
        let resource = Resource(self.served.classes?, "ingressclasses");
        Some(self.collection(resource.everywhere(), wire::class))
    }

    pub(super) fn services(&self) -> Collection<Service> {
        self.collection(SERVICES.everywhere(), wire::service)
    }

    pub(super) fn nodes(&self) -> Collection<Node> {
        let selector = Arc::clone(&self.node_selector);
        let path = Resource("v1", "nodes").everywhere();
        let mut nodes = self.collection(path, move |object| wire::node(object, &selector));
        nodes.options.page_size = Some(NODES_PER_PAGE);
        nodes
    }

    pub(super) fn secret(&self, name: &Name) -> Result<Collection<KeyPair>, Error> {
        let secrets = Resource("v1", "secrets");
        self.single(secrets, name, |object| Ok(wire::key_pair(&object)))
    }

    pub(super) fn endpoints(&self, service: &Name) -> Result<Collection<Vec<Endpoint>>, Error> {
        if !self.served.endpoint_slices {
            return self.single(Resource("v1", "endpoints"), service, wire::endpoints);
        }
        let path = Resource(SLICE_API, "endpointslices").within(&service.namespace)?;
        let selector = format!("{}={}", wire::SERVICE_NAME_LABEL, checked(&service.name)?);
        let mut slices = self.collection(path, wire::endpoint_slice);
        slices.options.label_selector = Some(selector);
        Ok(slices)
    }

    /// The collection of only the named object. Listing it needs no `get` permission.
    pub(super) fn single<T: 'static>(
        &self,
        resource: Resource,
        name: &Name,
        decode: fn(Object) -> serde_json::Result<T>,
    ) -> Result<Collection<T>, Error> {
        let selector = format!("metadata.name={}", checked(&name.name)?);
        let mut single = self.collection(resource.within(&name.namespace)?, decode);
        single.options.field_selector = Some(selector);
        Ok(single)
    }

    fn collection<T>(
        &self,
        path: String,
        decode: impl Fn(Object) -> serde_json::Result<T> + Send + Sync + 'static,
    ) -> Collection<T> {
        Collection {
            api: self.api.clone(),
            path,
            options: watcher::Config::default().page_size(OBJECTS_PER_PAGE),
            decode: Box::new(decode),
        }
    }
}

/// An entry of `Resources::secrets` or `Resources::endpoints`.
pub type Entry<T> = Result<Arc<T>, String>;

pub fn secret_entry(found: &Objects<String, KeyPair>) -> KeyPair {
    let pair = found.values().next().ok_or("it does not exist")?;
    KeyPair::clone(pair)
}

pub fn endpoints_entry(found: &Objects<String, Vec<Endpoint>>) -> Entry<Vec<Endpoint>> {
    Ok(wire::merge_endpoints(found.values().map(Arc::as_ref)).into())
}

pub fn node_list(nodes: &Objects<String, Node>) -> Arc<Vec<Node>> {
    Arc::new(nodes.values().map(|node| Node::clone(node)).collect())
}
