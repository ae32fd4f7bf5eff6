//! Lists the RBAC permissions that the controller needs, and checks them.

use http::Method;
use serde_json::{Value, json};

use super::{Cluster, Error};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    /// The API group, which is empty for the core group.
    pub group: &'static str,
    pub resource: &'static str,
    pub subresource: Option<&'static str>,
    pub verbs: &'static [&'static str],
    pub scope: Scope,
    /// The feature that needs this permission.
    pub needed_for: &'static str,
    /// True if an installation may leave the permission out on purpose.
    pub optional: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All objects, in all namespaces.
    Everywhere,
    /// The cluster-wide object of this name.
    Named(&'static str),
    /// Our Lease, in the pod's namespace.
    Lease,
}

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const NETWORKING: &str = "networking.k8s.io";
const READ: &[&str] = &["list", "watch"];

/// The permissions for all Kubernetes releases. [`Cluster::permissions`] picks those of one
/// cluster.
pub const PERMISSIONS: &[Permission] = &[
    ingresses(NETWORKING),
    status(NETWORKING),
    ingresses("extensions"),
    status("extensions"),
    allow(NETWORKING, "ingressclasses", READ, "finding our Ingresses"),
    allow("", "nodes", READ, "finding members"),
    allow("", "services", READ, "finding backends"),
    allow("", "secrets", READ, "TLS"),
    allow("", "endpoints", READ, ENDPOINTS),
    allow("discovery.k8s.io", "endpointslices", READ, ENDPOINTS),
    Permission {
        optional: true,
        ..allow("", "services", &["create", "patch", "delete"], MANAGED)
    },
    allow("", "events", &["create", "patch"], "events"),
    Permission {
        scope: Scope::Named("kube-system"),
        ..allow("", "namespaces", &["get"], "the default cluster-id")
    },
    Permission {
        scope: Scope::Lease,
        ..allow("coordination.k8s.io", "leases", LEASE, "leader election")
    },
];

const ENDPOINTS: &str = "target-type: pod and externalTrafficPolicy: Local";
const MANAGED: &str = "target-type: managed-node-port";
const LEASE: &[&str] = &["get", "create", "update"];

const fn ingresses(group: &'static str) -> Permission {
    let verbs = &["get", "list", "watch", "patch"];
    allow(group, "ingresses", verbs, "serving Ingresses")
}

const fn status(group: &'static str) -> Permission {
    Permission {
        subresource: Some("status"),
        ..allow(group, "ingresses", &["patch"], "publishing addresses")
    }
}

const fn allow(
    group: &'static str,
    resource: &'static str,
    verbs: &'static [&'static str],
    needed_for: &'static str,
) -> Permission {
    Permission {
        group,
        resource,
        subresource: None,
        verbs,
        scope: Scope::Everywhere,
        needed_for,
        optional: false,
    }
}

impl Cluster {
    /// The [`PERMISSIONS`] for the APIs that are in use on this cluster.
    pub fn permissions(&self) -> impl Iterator<Item = &'static Permission> + use<> {
        let served = self.served;
        PERMISSIONS.iter().filter(move |it| match it.resource {
            "ingresses" => served.ingresses.starts_with(it.group),
            "ingressclasses" => served.classes.is_some(),
            "endpointslices" => served.endpoint_slices,
            "endpoints" => !served.endpoint_slices,
            _ => true,
        })
    }

    /// Asks the API server which of the permission's verbs it would refuse us.
    pub async fn denied_verbs(
        &self,
        permission: &Permission,
        lease_name: &str,
    ) -> Result<Vec<&'static str>, Error> {
        let mut denied = Vec::new();
        for &verb in permission.verbs {
            let (namespace, name) = match permission.scope {
                Scope::Everywhere => ("", ""),
                // RBAC treats a Namespace object as being inside that namespace.
                Scope::Named(name) => (name, name),
                // A create has no name yet when it is authorised.
                Scope::Lease if verb == "create" => (&*self.lease_namespace, ""),
                Scope::Lease => (&*self.lease_namespace, lease_name),
            };
            let review = json!({"spec": {"resourceAttributes": {
                "verb": verb,
                "group": permission.group,
                "resource": permission.resource,
                "subresource": permission.subresource,
                "namespace": namespace,
                "name": name,
            }}});
            let answer: Value = self.api.send(Method::POST, REVIEWS, &review).await?;
            if answer["status"]["allowed"] != true {
                denied.push(verb);
            }
        }
        Ok(denied)
    }
}
