//! Everything that RBAC must allow us.

use super::Cluster;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Permission {
    /// Empty for the core group.
    pub group: &'static str,
    pub resource: &'static str,
    pub subresource: Option<&'static str>,
    pub verbs: &'static [&'static str],
    pub scope: Scope,
    /// What does not work without it.
    pub needed_for: &'static str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    /// All objects, in all namespaces.
    Everywhere,
    /// The cluster-wide object of this name.
    Named(&'static str),
    /// Our Lease, in [`Cluster::lease_namespace`].
    Lease,
}

const NETWORKING: &str = "networking.k8s.io";
const READ: &[&str] = &["list", "watch"];

/// On any cluster. [`Cluster::permissions`] has those for one.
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
    allow("", "services", &["create", "patch", "delete"], TWINS),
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
const TWINS: &str = "target-type: managed-node-port";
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
}
