//! The objects, with only the fields that can change a load balancer. So if an object is equal to
//! its last version, there is nothing to do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use crate::certificate::Certificate;

/// The prefix of our annotations.
pub const PREFIX: &str = "octavia.ingress.kubernetes.io/";
pub const NGINX_PREFIX: &str = "nginx.ingress.kubernetes.io/";
/// The `spec.controller` of an IngressClass that is ours.
pub const CONTROLLER: &str = "octavia.ingress.kubernetes.io/controller";
pub const FINALIZER: &str = "octavia.ingress.kubernetes.io/cleanup";
/// The annotation in which we record where an Ingress is served.
pub const STATE: &str = "octavia.ingress.kubernetes.io/state";

/// The name of a namespaced object.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name {
    pub namespace: String,
    pub name: String,
}

impl Name {
    pub fn new(namespace: impl Into<String>, name: impl Into<String>) -> Self {
        Self {
            namespace: namespace.into(),
            name: name.into(),
        }
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// The cluster at one moment.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Snapshot {
    pub ingresses: BTreeMap<Name, Arc<Ingress>>,
    pub classes: BTreeMap<String, Arc<IngressClass>>,
    pub resources: Resources,
}

/// The objects that routes refer to.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resources {
    pub services: BTreeMap<Name, Arc<Service>>,
    /// The nodes, sorted by name.
    pub nodes: Arc<Vec<Node>>,
    /// The watched Secrets, each once it has been looked up. The error says why there is
    /// no certificate: the Secret is missing, may not be read, or holds no usable pair.
    pub secrets: BTreeMap<Name, Result<Arc<Certificate>, String>>,
    /// The endpoints of the watched Services. The error says why they could not be read.
    pub endpoints: BTreeMap<Name, Result<Arc<Vec<Endpoint>>, String>>,
}

/// The objects that are watched one by one, because a cluster has too many to hold them all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct WatchedObjects {
    pub secrets: BTreeSet<Name>,
    /// The Services whose endpoints are needed.
    pub endpoints: BTreeSet<Name>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Ingress {
    pub name: Name,
    pub uid: String,
    pub resource_version: String,
    pub created: Timestamp,
    pub deleting: bool,
    /// All finalizers, not only ours, as a patch replaces the whole list.
    pub finalizers: Vec<String>,
    /// The annotation `kubernetes.io/ingress.class`.
    pub class_annotation: Option<String>,
    pub class_name: Option<String>,
    /// The annotation [`STATE`].
    pub state: Option<String>,
    /// The other annotations that [`super::annotations::is_relevant`] accepts, under their full names.
    pub annotations: BTreeMap<String, String>,
    /// True if the Ingress has the label of cert-manager's HTTP-01 solver.
    pub acme_solver: bool,
    pub rules: Vec<HostRule>,
    pub default_backend: Option<Target>,
    pub tls: Vec<Tls>,
    /// The addresses in the status.
    pub addresses: Vec<String>,
    /// Why its spec could not be decoded. Rules, default backend and TLS are then empty.
    pub unreadable: Option<String>,
}

impl Ingress {
    /// Whether its status holds this address, and no other.
    pub fn shows(&self, address: IpAddr) -> bool {
        self.addresses == [address.to_string()]
    }

    /// Whether it has our finalizer.
    pub fn has_finalizer(&self) -> bool {
        self.finalizers
            .iter()
            .any(|finalizer| finalizer == FINALIZER)
    }

    pub fn paths(&self) -> impl Iterator<Item = &Path> {
        self.rules.iter().flat_map(|rule| &rule.paths)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Target> {
        let of_paths = self.paths().map(|path| &path.target);
        of_paths.chain(&self.default_backend)
    }

    /// The Services that it names, repeats included.
    pub fn services(&self) -> impl Iterator<Item = Name> {
        let names = self.targets().filter_map(Target::service);
        names.map(|name| Name::new(&self.name.namespace, name))
    }

    /// The TLS Secrets that it names, repeats included.
    pub fn secrets(&self) -> impl Iterator<Item = Name> {
        let names = self.tls.iter().flat_map(|tls| &tls.secret);
        names.map(|name| Name::new(&self.name.namespace, name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct HostRule {
    /// `None` for any host.
    pub host: Option<String>,
    /// Empty for a rule without `http`.
    pub paths: Vec<Path>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Path {
    /// May be empty.
    pub path: String,
    pub kind: PathKind,
    pub target: Target,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum PathKind {
    Exact,
    Prefix,
    #[default]
    ImplementationSpecific,
}

/// A backend, in the namespace of its Ingress.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Target {
    Service {
        name: String,
        port: PortRef,
    },
    /// A `resource` backend, as `Kind/name`. None can be served.
    Resource(String),
}

impl Target {
    pub fn service(&self) -> Option<&str> {
        match self {
            Self::Service { name, .. } => Some(name),
            Self::Resource(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortRef {
    Number(u16),
    Name(String),
}

impl fmt::Display for PortRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Name(name) => name.fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    pub hosts: Vec<String>,
    pub secret: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct IngressClass {
    pub name: String,
    pub created: Timestamp,
    pub controller: String,
    pub is_default: bool,
    /// The relevant annotations, as in [`Ingress::annotations`].
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Service {
    pub uid: String,
    pub kind: ServiceKind,
    /// The TCP ports.
    pub ports: Vec<ServicePort>,
    /// The selector's labels, sorted.
    pub selector: Vec<(String, String)>,
    /// True for `externalTrafficPolicy: Local`.
    pub local_traffic: bool,
    /// For a [`ManagedService`], the key of the load balancer that it was made for.
    pub managed_for: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ServiceKind {
    #[default]
    ClusterIp,
    NodePort,
    LoadBalancer,
    ExternalName,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePort {
    /// Empty for the lone, unnamed port.
    pub name: String,
    pub port: u16,
    pub target: PortRef,
    pub node_port: Option<u16>,
}

/// A NodePort Service that we keep beside a ClusterIP one, for `target-type: managed-node-port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ManagedService {
    pub name: Name,
    /// The name and uid of the original, which owns this Service and takes it along when deleted.
    pub original: (String, String),
    /// [`Service::managed_for`].
    pub key: String,
    /// `node_port` is set for the ports that already have one, and keep it.
    pub ports: Vec<ServicePort>,
    pub selector: Vec<(String, String)>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    /// Internal addresses first, then external ones, each in the Node's own order.
    pub addresses: Vec<IpAddr>,
    pub ready: bool,
    pub schedulable: bool,
    /// True if the node matches `ingress.node-selector`, or the default selector.
    pub selected: bool,
}

/// One address behind a Service. Lists of endpoints are kept sorted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    pub address: IpAddr,
    /// The pod's port numbers, by the name of the Service's port.
    pub ports: BTreeMap<String, u16>,
    pub node: Option<String>,
    /// True if the pod is ready, and not terminating.
    pub ready: bool,
}
