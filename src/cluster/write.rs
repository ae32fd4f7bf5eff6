//! Writes to Ingresses and managed Services. Each write has a precondition, so it fails with
//! [`Error::is_conflict`] if the object has changed since the caller read it.

use std::net::IpAddr;

use http::Method;
use serde_json::{Map, Value, json};

use super::collection::SERVICES;
use super::connect::{Cluster, NAME};
use super::error::{Error, found};
use super::wire::{self, MANAGED_FOR_LABEL, Object};
use crate::model::{
    FINALIZER, Ingress, ManagedService, Name, PortRef, STATE, Service, ServicePort,
};

/// The Ingress as it was written, or `None` if it is gone.
type Written = Result<Option<Ingress>, Error>;

impl Cluster {
    /// Sets the state annotation and adds our finalizer, or with `None` removes both.
    pub async fn set_state(&self, ingress: &Ingress, state: Option<&str>) -> Written {
        let patch = json!({ "metadata": {
            "resourceVersion": ingress.resource_version,
            "annotations": { STATE: state },
            "finalizers": finalizers(ingress, state.is_some()),
        }});
        self.patch(ingress, "", patch).await
    }

    /// Removes our finalizer, and leaves the state annotation.
    pub async fn remove_finalizer(&self, ingress: &Ingress) -> Written {
        let patch = json!({ "metadata": {
            "resourceVersion": ingress.resource_version,
            "finalizers": finalizers(ingress, false),
        }});
        self.patch(ingress, "", patch).await
    }

    /// Makes `address` the only one in the status, or withdraws all.
    pub async fn publish(&self, ingress: &Ingress, address: Option<IpAddr>) -> Written {
        let patch = json!({
            "metadata": { "resourceVersion": ingress.resource_version },
            "status": { "loadBalancer": { "ingress": address.map(|ip| [json!({ "ip": ip })]) } },
        });
        self.patch(ingress, "/status", patch).await
    }

    async fn patch(&self, ingress: &Ingress, subresource: &str, patch: Value) -> Written {
        let Name { namespace, name } = &ingress.name;
        let path = self.ingress_resource().object(namespace, name)? + subresource;
        let written = found(self.api.send(Method::PATCH, &path, &patch).await)?;
        // The write that removes the last finalizer deletes the object, and still returns it.
        let remains = |ingress: &Ingress| !ingress.deleting || !ingress.finalizers.is_empty();
        Ok(written.map(wire::ingress).filter(remains))
    }

    /// Creates or updates a managed Service. Fails if another Service has its name.
    pub async fn apply_managed_service(&self, service: &ManagedService) -> Result<(), Error> {
        let Name { namespace, name } = &service.name;
        let versioned = |object: Object| {
            let version = object.metadata.resource_version.clone();
            Ok((version, wire::service(object)?))
        };
        let collection = self.single(SERVICES, &service.name, versioned)?;
        let existing = collection.list::<String>().await?;
        match existing.get(name).map(AsRef::as_ref) {
            None => {
                let body = service_body(service, "", &[]);
                self.api.write(Method::POST, &collection.path, &body).await
            }
            Some((version, old)) if old.managed_for.as_ref() == Some(&service.key) => {
                let path = SERVICES.object(namespace, name)?;
                let body = service_body(service, version, &old.selector);
                self.api.write(Method::PATCH, &path, &body).await
            }
            Some(_) => Err(Error::NotManaged(service.name.clone())),
        }
    }

    /// Deletes the managed Service with this UID. Succeeds if it is already gone.
    pub async fn delete_managed_service(&self, name: &Name, old: &Service) -> Result<(), Error> {
        if old.managed_for.is_none() {
            return Err(Error::NotManaged(name.clone()));
        }
        let path = SERVICES.object(&name.namespace, &name.name)?;
        let options = json!({ "preconditions": { "uid": old.uid } });
        found(self.api.write(Method::DELETE, &path, &options).await).map(drop)
    }
}

fn finalizers(ingress: &Ingress, ours: bool) -> Vec<&str> {
    let mut finalizers: Vec<_> = ingress.finalizers.iter().map(String::as_str).collect();
    if !ours {
        finalizers.retain(|&finalizer| finalizer != FINALIZER);
    } else if !ingress.deleting && !finalizers.contains(&FINALIZER) {
        // The API server refuses a new finalizer on an object that is being deleted.
        finalizers.push(FINALIZER);
    }
    finalizers
}

/// Builds a new Service, or a merge patch for one with this `version` and `previous` selector.
fn service_body(service: &ManagedService, version: &str, previous: &[(String, String)]) -> Value {
    let dropped = previous.iter().map(|(key, _)| (key, Value::Null));
    let wanted = (service.selector.iter()).map(|(key, value)| (key, json!(value)));
    let selector: Map<_, _> = (dropped.chain(wanted))
        .map(|(key, value)| (key.clone(), value))
        .collect();
    let (original, uid) = &service.original;
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": service.name.name,
            "resourceVersion": version,
            "labels": { MANAGED_FOR_LABEL: service.key, "app.kubernetes.io/managed-by": NAME },
            "ownerReferences": [{ "apiVersion": "v1", "kind": "Service", "name": original, "uid": uid }],
        },
        "spec": {
            "type": "NodePort",
            "selector": selector,
            "ports": service.ports.iter().map(port_body).collect::<Value>(),
        },
    })
}

fn port_body(port: &ServicePort) -> Value {
    json!({
        "name": port.name,
        "protocol": "TCP",
        "port": port.port,
        "targetPort": match &port.target {
            PortRef::Number(number) => json!(number),
            PortRef::Name(name) => json!(name),
        },
        // Zero asks the API server for a free node port.
        "nodePort": port.node_port.unwrap_or(0),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn our_finalizer_comes_and_goes_without_disturbing_others() {
        let with = |names: &[&str], deleting| Ingress {
            finalizers: names.iter().map(|&name| name.to_owned()).collect(),
            deleting,
            ..Ingress::default()
        };
        assert_eq!(finalizers(&with(&["a"], false), true), ["a", FINALIZER]);
        assert_eq!(finalizers(&with(&["a"], true), true), ["a"]);
        let both = with(&[FINALIZER, "a"], true);
        assert_eq!(finalizers(&both, true), [FINALIZER, "a"]);
        assert_eq!(finalizers(&both, false), ["a"]);
    }
}
