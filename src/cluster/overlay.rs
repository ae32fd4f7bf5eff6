//! Manifests as model objects, without an API server.
//!
//! Input is YAML or JSON, with any number of documents and Lists.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::wire::{self, Object, SERVICE_NAME_LABEL};
use crate::model::selector::Selector;
use crate::model::{Ingress, Name, Service, ServiceKind, Snapshot};

/// Stands for a node port that the API server has yet to choose.
pub const UNALLOCATED_NODE_PORT: u16 = 0;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Without the parser's words, which may quote a Secret.
    #[error("not valid YAML or JSON{}", .line.map(|n| format!(" at line {n}")).unwrap_or_default())]
    Parse { line: Option<u64> },
    #[error("cannot read {kind} {name:?}: {cause}")]
    Decode {
        kind: String,
        name: String,
        cause: String,
    },
}

/// A cluster that holds exactly these manifests, Nodes and endpoints included. Nodes are judged by
/// the default selector, and the default namespace is `default`.
pub fn snapshot(manifests: &[u8]) -> Result<Snapshot, Error> {
    read(manifests, "default", Timestamp::default())
}

/// Changes `snapshot` as `kubectl apply` would at `now`, for Ingresses, IngressClasses, Services and
/// Secrets, and returns the Ingresses among the manifests. On an error nothing has changed.
pub fn apply(
    snapshot: &mut Snapshot,
    manifests: &[u8],
    namespace: &str,
    now: Timestamp,
) -> Result<Vec<Name>, Error> {
    let new = read(manifests, namespace, now)?;
    let names = new.ingresses.keys().cloned().collect();
    for (name, mut ingress) in new.ingresses {
        if let Some(old) = snapshot.ingresses.get(&name) {
            keep_history(Arc::make_mut(&mut ingress), old);
        }
        snapshot.ingresses.insert(name, ingress);
    }
    for (name, mut class) in new.classes {
        if let Some(old) = snapshot.classes.get(&name) {
            Arc::make_mut(&mut class).created = old.created;
        }
        snapshot.classes.insert(name, class);
    }
    let resources = &mut snapshot.resources;
    for (name, mut service) in new.resources.services {
        let old = resources.services.get(&name).map(Arc::as_ref);
        allocate(Arc::make_mut(&mut service), old);
        resources.services.insert(name, service);
    }
    resources.secrets.extend(new.resources.secrets);
    Ok(names)
}

fn keep_history(ingress: &mut Ingress, old: &Ingress) {
    ingress.uid.clone_from(&old.uid);
    ingress.resource_version.clone_from(&old.resource_version);
    ingress.created = old.created;
    ingress.deleting = old.deleting;
    ingress.finalizers.clone_from(&old.finalizers);
    ingress.state.clone_from(&old.state);
    ingress.addresses.clone_from(&old.addresses);
}

/// Fills in what the API server would.
fn allocate(service: &mut Service, old: Option<&Service>) {
    if let Some(old) = old {
        service.uid.clone_from(&old.uid);
    }
    if let ServiceKind::ClusterIp | ServiceKind::ExternalName = service.kind {
        return;
    }
    let before = old.map_or(&[][..], |old| &old.ports);
    for port in &mut service.ports {
        let by_number = before.iter().find(|old| old.port == port.port);
        let same = by_number.or_else(|| before.iter().find(|old| old.name == port.name));
        let kept = same.and_then(|old| old.node_port);
        port.node_port = port.node_port.or(kept).or(Some(UNALLOCATED_NODE_PORT));
    }
}

fn read(manifests: &[u8], namespace: &str, now: Timestamp) -> Result<Snapshot, Error> {
    let mut documents: Vec<Value> =
        serde_saphyr::from_slice_multiple(manifests).map_err(|error| Error::Parse {
            line: error.location().map(|at| at.line()),
        })?;
    documents.iter_mut().for_each(drop_nulls);
    let mut reader = Reader {
        snapshot: Snapshot::default(),
        namespace,
        now,
    };
    documents.into_iter().try_for_each(|it| reader.add(it))?;
    let mut snapshot = reader.snapshot;
    Arc::make_mut(&mut snapshot.resources.nodes).sort_by(|a, b| a.name.cmp(&b.name));
    Ok(snapshot)
}

/// To the API server, a key without a value is absent. Templates leave many.
fn drop_nulls(json: &mut Value) {
    match json {
        Value::Object(fields) => {
            fields.retain(|_, value| !value.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[derive(Clone, Copy)]
enum Kind {
    Ingress,
    IngressClass,
    Service,
    Secret,
    Node,
    Endpoints,
    EndpointSlice,
}

impl Kind {
    /// The group matters: Knative, for one, has a Service and an Ingress of its own.
    fn of(api_version: &str, kind: &str) -> Option<Self> {
        let group = api_version.split_once('/').map_or("", |(group, _)| group);
        Some(match (group, kind) {
            ("networking.k8s.io" | "extensions", "Ingress") => Self::Ingress,
            ("networking.k8s.io", "IngressClass") => Self::IngressClass,
            ("", "Service") => Self::Service,
            ("", "Secret") => Self::Secret,
            ("", "Node") => Self::Node,
            ("", "Endpoints") => Self::Endpoints,
            ("discovery.k8s.io", "EndpointSlice") => Self::EndpointSlice,
            _ => return None,
        })
    }
}

struct Reader<'a> {
    snapshot: Snapshot,
    namespace: &'a str,
    now: Timestamp,
}

impl Reader<'_> {
    fn add(&mut self, mut document: Value) -> Result<(), Error> {
        if let Some(Value::Array(items)) = document.get_mut("items").map(Value::take) {
            return items.into_iter().try_for_each(|item| self.add(item));
        }
        let text = |pointer| {
            let found = document.pointer(pointer).and_then(Value::as_str);
            found.unwrap_or_default().to_owned()
        };
        let (kind, name) = (text("/kind"), text("/metadata/name"));
        let api_version = text("/apiVersion");
        let outcome = match Kind::of(&api_version, &kind) {
            _ if api_version.is_empty() && !kind.is_empty() => Err("it has no apiVersion".into()),
            None => Ok(()),
            Some(_) if name.is_empty() => Err("it has no metadata.name".into()),
            Some(known) => serde_json::from_value(document)
                .and_then(|object| self.insert(known, object))
                .map_err(|error| error.to_string()),
        };
        outcome.map_err(|cause| Error::Decode { kind, name, cause })
    }

    fn insert(&mut self, kind: Kind, mut object: Object) -> serde_json::Result<()> {
        let metadata = &mut object.metadata;
        if metadata.namespace.is_empty() {
            self.namespace.clone_into(&mut metadata.namespace);
        }
        metadata.creation_timestamp.get_or_insert(self.now);
        let mut name = metadata.full_name();
        let resources = &mut self.snapshot.resources;
        match kind {
            Kind::Ingress => {
                let ingress = wire::ingress(object);
                self.snapshot.ingresses.insert(name, ingress.into());
            }
            Kind::IngressClass => {
                let class = wire::class(object)?;
                self.snapshot.classes.insert(name.name, class.into());
            }
            Kind::Service => {
                let service = wire::service(object)?;
                resources.services.insert(name, service.into());
            }
            Kind::Secret => {
                resources.secrets.insert(name, wire::pair(&object));
            }
            Kind::Node => {
                let node = wire::node(object, &Selector::default_for_nodes())?;
                Arc::make_mut(&mut resources.nodes).push(node);
            }
            Kind::Endpoints => {
                let endpoints = wire::merge_endpoints([&wire::endpoints(object)?]);
                resources.endpoints.insert(name, Ok(endpoints.into()));
            }
            Kind::EndpointSlice => {
                name.name = (metadata.labels.remove(SERVICE_NAME_LABEL)).unwrap_or(name.name);
                let slice = wire::endpoint_slice(object)?;
                let others = resources.endpoints.remove(&name).and_then(Result::ok);
                let endpoints =
                    wire::merge_endpoints(others.as_deref().into_iter().chain([&slice]));
                resources.endpoints.insert(name, Ok(endpoints.into()));
            }
        }
        Ok(())
    }
}
