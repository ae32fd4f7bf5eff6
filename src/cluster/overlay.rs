//! Reads manifests into model objects, without an API server.
//!
//! Input is YAML or JSON, with any number of documents and Lists.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::Value;

use super::wire::{self, Object, SERVICE_NAME_LABEL};
use crate::model::selector::Selector;
use crate::model::{Ingress, Name, Service, ServiceKind, Snapshot};

/// The placeholder for a node port that the API server has yet to choose.
pub const UNALLOCATED_NODE_PORT: u16 = 0;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The parser's message is left out, as it may quote a Secret.
    #[error("not valid YAML or JSON{}", .line.map(|n| format!(" at line {n}")).unwrap_or_default())]
    Parse { line: Option<u64> },
    #[error("cannot read {kind} {name:?}: {cause}")]
    Decode {
        kind: String,
        name: String,
        cause: String,
    },
}

/// Builds a snapshot of exactly these manifests, Nodes and endpoints included. It uses the default
/// node selector, and the namespace `default`.
pub fn snapshot(manifests: &[u8]) -> Result<Snapshot, Error> {
    read(manifests, "default", Timestamp::default())
}

/// Changes `snapshot` as `kubectl apply` would at `now`, for Ingresses, IngressClasses, Services
/// and Secrets, and returns the Ingresses among the manifests. On an error nothing has changed.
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
            keep_server_fields(Arc::make_mut(&mut ingress), old);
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

fn keep_server_fields(ingress: &mut Ingress, old: &Ingress) {
    ingress.uid.clone_from(&old.uid);
    ingress.resource_version.clone_from(&old.resource_version);
    ingress.created = old.created;
    ingress.deleting = old.deleting;
    ingress.finalizers.clone_from(&old.finalizers);
    ingress.state.clone_from(&old.state);
    ingress.addresses.clone_from(&old.addresses);
}

/// Fills in the UID and node ports, as the API server would.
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

/// Removes keys without a value, which the API server treats as absent. Templates leave many.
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

/// Whether the model has this kind. The group matters, as Knative has its own Service and Ingress.
fn is_modelled(api_version: &str, kind: &str) -> bool {
    match api_version.split_once('/').map_or("", |(group, _)| group) {
        "" => matches!(kind, "Service" | "Secret" | "Node" | "Endpoints"),
        "networking.k8s.io" => matches!(kind, "Ingress" | "IngressClass"),
        "extensions" => kind == "Ingress",
        "discovery.k8s.io" => kind == "EndpointSlice",
        _ => false,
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
        let outcome = match is_modelled(&api_version, &kind) {
            _ if api_version.is_empty() && !kind.is_empty() => Err("it has no apiVersion".into()),
            false => Ok(()),
            true if name.is_empty() => Err("it has no metadata.name".into()),
            true => serde_json::from_value(document)
                .and_then(|object| self.insert(&kind, object))
                .map_err(|error| error.to_string()),
        };
        outcome.map_err(|cause| Error::Decode { kind, name, cause })
    }

    fn insert(&mut self, kind: &str, mut object: Object) -> serde_json::Result<()> {
        let metadata = &mut object.metadata;
        if metadata.namespace.is_empty() {
            self.namespace.clone_into(&mut metadata.namespace);
        }
        metadata.creation_timestamp.get_or_insert(self.now);
        let mut name = metadata.full_name();
        let resources = &mut self.snapshot.resources;
        match kind {
            "Ingress" => {
                let ingress = wire::ingress(object);
                self.snapshot.ingresses.insert(name, ingress.into());
            }
            "IngressClass" => {
                let class = wire::class(object)?;
                self.snapshot.classes.insert(name.name, class.into());
            }
            "Service" => {
                let service = wire::service(object)?;
                resources.services.insert(name, service.into());
            }
            "Secret" => {
                resources.secrets.insert(name, wire::key_pair(&object));
            }
            "Node" => {
                let node = wire::node(object, &Selector::default_for_nodes())?;
                Arc::make_mut(&mut resources.nodes).push(node);
            }
            "Endpoints" => {
                let endpoints = wire::merge_endpoints([&wire::endpoints(object)?]);
                resources.endpoints.insert(name, Ok(endpoints.into()));
            }
            "EndpointSlice" => {
                name.name = (metadata.labels.remove(SERVICE_NAME_LABEL)).unwrap_or(name.name);
                let slice = wire::endpoint_slice(object)?;
                let others = resources.endpoints.remove(&name).and_then(Result::ok);
                let endpoints =
                    wire::merge_endpoints(others.as_deref().into_iter().chain([&slice]));
                resources.endpoints.insert(name, Ok(endpoints.into()));
            }
            _ => {}
        }
        Ok(())
    }
}
