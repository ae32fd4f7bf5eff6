//! Writes to Ingresses and to twin Services. Each is guarded, so that it fails with
//! [`Error::is_conflict`] if the object is no longer the one that the caller saw.

use std::net::IpAddr;

use http::Method;
use serde_json::{Map, Value, json};

use super::error::{Error, found};
use super::source::SERVICES;
use super::wire::{self, Object, TWIN_LABEL};
use super::{Cluster, NAME};
use crate::model::{
    FINALIZER, Ingress, ManagedService, Name, PortRef, STATE, Service, ServicePort,
};

impl Cluster {
    /// Sets the state annotation and adds the finalizer, or with `None` removes both. Like the
    /// other writes to an Ingress, returns it as written, or `None` if it is gone.
    pub async fn record(
        &self,
        ingress: &Ingress,
        state: Option<&str>,
    ) -> Result<Option<Ingress>, Error> {
        let metadata = json!({
            "resourceVersion": ingress.resource_version,
            "annotations": { STATE: state },
            "finalizers": finalizers(ingress, state.is_some()),
        });
        self.patch(ingress, "", json!({ "metadata": metadata }))
            .await
    }

    /// Leaves the state annotation.
    pub async fn remove_finalizer(&self, ingress: &Ingress) -> Result<Option<Ingress>, Error> {
        let metadata = json!({
            "resourceVersion": ingress.resource_version,
            "finalizers": finalizers(ingress, false),
        });
        self.patch(ingress, "", json!({ "metadata": metadata }))
            .await
    }

    /// Makes `address` the only one in the status, or withdraws all.
    pub async fn publish(
        &self,
        ingress: &Ingress,
        address: Option<IpAddr>,
    ) -> Result<Option<Ingress>, Error> {
        let patch = json!({
            "metadata": { "resourceVersion": ingress.resource_version },
            "status": { "loadBalancer": { "ingress": address.map(|ip| [json!({ "ip": ip })]) } },
        });
        self.patch(ingress, "/status", patch).await
    }

    async fn patch(
        &self,
        ingress: &Ingress,
        subresource: &str,
        patch: Value,
    ) -> Result<Option<Ingress>, Error> {
        let Name { namespace, name } = &ingress.name;
        let path = self.ingress_resource().object(namespace, name)? + subresource;
        let written = found(self.api.send(Method::PATCH, &path, &patch).await)?;
        // The write that removes the last finalizer deletes the object, and still returns it.
        let remains = |ingress: &Ingress| !ingress.deleting || !ingress.finalizers.is_empty();
        Ok(written.map(wire::ingress).filter(remains))
    }

    /// Creates or updates the twin. Fails if another Service has its name.
    pub async fn apply_managed_service(&self, twin: &ManagedService) -> Result<(), Error> {
        let Name { namespace, name } = &twin.name;
        let versioned = |object: Object| {
            let version = object.metadata.resource_version.clone();
            Ok((version, wire::service(object)?))
        };
        let source = self.single(SERVICES, &twin.name, versioned)?;
        match source.list::<String>().await?.get(name).map(AsRef::as_ref) {
            None => {
                let body = twin_body(twin, "", &[]);
                self.api.write(Method::POST, &source.path, &body).await
            }
            Some((version, old)) if old.managed_for.as_ref() == Some(&twin.key) => {
                let path = SERVICES.object(namespace, name)?;
                let body = twin_body(twin, version, &old.selector);
                self.api.write(Method::PATCH, &path, &body).await
            }
            Some(_) => Err(Error::NotTwin(twin.name.clone())),
        }
    }

    /// Deletes exactly this twin. One that is gone already counts as deleted.
    pub async fn delete_managed_service(&self, name: &Name, twin: &Service) -> Result<(), Error> {
        if twin.managed_for.is_none() {
            return Err(Error::NotTwin(name.clone()));
        }
        let path = SERVICES.object(&name.namespace, &name.name)?;
        let options = json!({ "preconditions": { "uid": twin.uid } });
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

/// Serves as a new object, and as a merge patch over one of `version` that has `old_selector`.
fn twin_body(twin: &ManagedService, version: &str, old_selector: &[(String, String)]) -> Value {
    let dropped = old_selector.iter().map(|(key, _)| (key, Value::Null));
    let wanted = twin.selector.iter().map(|(key, value)| (key, json!(value)));
    let selector: Map<_, _> = (dropped.chain(wanted))
        .map(|(key, value)| (key.clone(), value))
        .collect();
    let (original, uid) = &twin.original;
    json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {
            "name": twin.name.name,
            "resourceVersion": version,
            "labels": { TWIN_LABEL: twin.key, "app.kubernetes.io/managed-by": NAME },
            "ownerReferences": [{ "apiVersion": "v1", "kind": "Service", "name": original, "uid": uid }],
        },
        "spec": {
            "type": "NodePort",
            "selector": selector,
            "ports": twin.ports.iter().map(twin_port).collect::<Value>(),
        },
    })
}

fn twin_port(port: &ServicePort) -> Value {
    json!({
        "name": port.name,
        "protocol": "TCP",
        "port": port.port,
        "targetPort": match &port.target {
            PortRef::Number(number) => json!(number),
            PortRef::Name(name) => json!(name),
        },
        // Zero asks for a free one.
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
