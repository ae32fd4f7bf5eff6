//! Kubernetes: three namespaces, each with its own hosts, Services and TLS Secrets.

use std::collections::BTreeMap;
use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use octavia_ingress_controller::certificate::Certificate;
use octavia_ingress_controller::model::Patch;
use octavia_ingress_controller::model::{
    CONTROLLER, Endpoint, FINALIZER, HostRule, Ingress, IngressClass, NGINX_PREFIX, Name, Node,
    PREFIX, Path, PathKind, PortRef, Service, ServiceKind, ServicePort, Snapshot, Target, Tls,
};

pub const NAMESPACES: [&str; 3] = ["a", "b", "c"];
/// In each namespace. Across the cluster, Service `n` is in the namespace `n / SERVICES`.
pub const SERVICES: usize = 3;
/// The first labels of a namespace's hosts. The first two have a TLS Secret of that name.
pub const LABELS: [&str; 3] = ["x", "y", "*"];
pub const WILDCARD: usize = 2;
/// The generation of each certificate that HAProxy rejects.
pub const REJECTED: usize = 2;

/// By namespace, label and generation.
static CERTIFICATES: LazyLock<[[[Arc<Certificate>; 3]; 2]; 3]> = LazyLock::new(|| {
    let certificate = |namespace, label, generation| {
        let pair = rcgen::generate_simple_self_signed([host(namespace, label)]).unwrap();
        let (chain, key) = (pair.cert.pem(), pair.signing_key.serialize_pem());
        let mut certificate = Certificate::from_pem(chain.as_bytes(), key.as_bytes()).unwrap();
        // Keys are random, and a fingerprint can decide an order.
        certificate.fingerprint = format!("{namespace:030}{label}{generation}");
        certificate.names = [host(namespace, label)].into();
        Arc::new(certificate)
    };
    [0, 1, 2].map(|ns| [0, 1].map(|label| [0, 1, 2].map(|it| certificate(ns, label, it))))
});

pub fn host(namespace: usize, label: usize) -> String {
    format!("{}.{}.test", LABELS[label], NAMESPACES[namespace])
}

pub fn is_rejected(fingerprint: &str) -> bool {
    fingerprint.ends_with(&REJECTED.to_string())
}

pub fn service_name(service: usize) -> Name {
    let name = format!("s{}", service % SERVICES);
    Name::new(NAMESPACES[service / SERVICES], name)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// `ingress.class`, which has no IngressClass.
    Openstack,
    /// An IngressClass of ours that sets a group.
    Shared,
    /// Another controller's.
    Nginx,
    /// One that does not exist.
    Typo,
}

#[derive(Clone, Copy, Debug)]
pub struct SharedClass {
    pub exists: bool,
    pub public: bool,
    pub floating_ip: Option<IpAddr>,
}

#[derive(Clone, Copy, Debug)]
pub struct Route {
    pub label: usize,
    pub path: &'static str,
    pub kind: PathKind,
    /// Within the namespace.
    pub service: usize,
}

/// What a tenant writes.
#[derive(Clone, Debug)]
pub struct Manifest {
    pub class: Class,
    pub group: Option<&'static str>,
    pub public: bool,
    pub floating_ip: Option<IpAddr>,
    pub allowed: Option<&'static str>,
    pub auth: bool,
    pub pods: bool,
    /// The label of the host that has TLS.
    pub tls: Option<usize>,
    pub routes: Vec<Route>,
    pub default: Option<usize>,
}

impl Manifest {
    /// Writes it into the Ingress, as `kubectl apply` does.
    pub fn apply(&self, namespace: usize, ingress: &mut Ingress) {
        let target = |service| Target::Service {
            name: format!("s{service}"),
            port: PortRef::Number(80),
        };
        let rule = |route: &Route| HostRule {
            host: Some(host(namespace, route.label)),
            paths: vec![Path {
                path: route.path.into(),
                kind: route.kind,
                target: target(route.service),
            }],
        };
        let tls = |label| Tls {
            hosts: vec![host(namespace, label)],
            secret: Some(LABELS[label].into()),
        };
        ingress.class_name = Some(format!("{:?}", self.class).to_lowercase());
        ingress.rules = self.routes.iter().map(rule).collect();
        ingress.default_backend = self.default.map(target);
        ingress.tls = self.tls.map(tls).into_iter().collect();
        ingress.annotations = annotations(self.group, self.public, self.floating_ip);
        let others = [
            (PREFIX, "whitelist-source-range", self.allowed),
            (PREFIX, "target-type", self.pods.then_some("pod")),
            (NGINX_PREFIX, "auth-type", self.auth.then_some("basic")),
        ];
        for (prefix, name, value) in others {
            let entry = value.map(|it| (format!("{prefix}{name}"), it.to_owned()));
            ingress.annotations.extend(entry);
        }
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "class={:?}", self.class)?;
        let words = [
            self.group.map(|it| format!("group={it:?}")),
            self.public.then(|| "public".into()),
            self.floating_ip.map(|it| format!("floatingip={it}")),
            self.allowed.map(|it| format!("allow={it}")),
            self.auth.then(|| "auth".into()),
            self.pods.then(|| "pods".into()),
            self.tls.map(|it| format!("tls={}", LABELS[it])),
            self.default.map(|it| format!("default=s{it}")),
        ];
        for word in words.iter().flatten() {
            write!(f, " {word}")?;
        }
        self.routes.iter().try_for_each(|it| {
            let end = if it.kind == PathKind::Exact { "$" } else { "" };
            write!(f, " {}{}{end}>s{}", LABELS[it.label], it.path, it.service)
        })
    }
}

fn annotations(group: Option<&str>, public: bool, ip: Option<IpAddr>) -> BTreeMap<String, String> {
    let all = [
        ("group", group.map(str::to_owned)),
        ("internal", public.then(|| "false".into())),
        ("floatingip", ip.map(|it| it.to_string())),
    ];
    let set = |(name, value): (&str, Option<String>)| Some((format!("{PREFIX}{name}"), value?));
    all.into_iter().filter_map(set).collect()
}

/// Where a Service answers.
#[derive(Clone, Copy)]
pub struct Backend {
    pub node_port: u16,
    pub pod: IpAddr,
}

pub struct Cluster {
    pub snapshot: Snapshot,
    pub shared: SharedClass,
    /// By Service. `None` if it does not exist.
    pub backends: [Option<Backend>; NAMESPACES.len() * SERVICES],
    /// By namespace and label, the generation of the certificate in the Secret.
    pub secrets: [[Option<usize>; 2]; NAMESPACES.len()],
    /// Counts the changes.
    pub version: u64,
}

impl Cluster {
    pub fn new(shared: SharedClass) -> Self {
        let mut cluster = Self {
            snapshot: Snapshot::default(),
            shared,
            backends: Default::default(),
            secrets: Default::default(),
            version: 0,
        };
        let nginx = IngressClass {
            name: "nginx".into(),
            controller: "k8s.io/ingress-nginx".into(),
            ..IngressClass::default()
        };
        (cluster.snapshot.classes).insert("nginx".into(), nginx.into());
        cluster.set_class(shared);
        cluster.set_nodes(2);
        for service in 0..cluster.backends.len() {
            cluster.set_service(service, Some(cluster.unused_backend()));
        }
        for namespace in 0..NAMESPACES.len() {
            (0..2).for_each(|label| cluster.set_secret(namespace, label, Some(0)));
        }
        cluster
    }

    pub fn unused_backend(&self) -> Backend {
        let [high, low] = (self.version as u16).to_be_bytes();
        Backend {
            node_port: 30_000 + self.version as u16,
            pod: [10, 244, high, low].into(),
        }
    }

    /// The Service that answers a member now.
    pub fn service_at(&self, member: SocketAddr) -> Option<usize> {
        let has = |it: Backend| it.node_port == member.port() || it.pod == member.ip();
        self.backends.iter().position(|it| it.is_some_and(has))
    }

    pub fn set_class(&mut self, shared: SharedClass) {
        let class = IngressClass {
            name: "shared".into(),
            controller: CONTROLLER.into(),
            annotations: annotations(Some("all"), shared.public, shared.floating_ip),
            ..IngressClass::default()
        };
        match shared.exists {
            true => self.snapshot.classes.insert("shared".into(), class.into()),
            false => self.snapshot.classes.remove("shared"),
        };
        self.shared = shared;
        self.version += 1;
    }

    pub fn set_nodes(&mut self, count: u8) {
        let node = |n| Node {
            name: format!("node-{n}"),
            addresses: vec![[10, 0, 1, n].into()],
            ready: true,
            schedulable: true,
            selected: true,
        };
        self.snapshot.resources.nodes = Arc::new((1..=count).map(node).collect());
        self.version += 1;
    }

    pub fn set_service(&mut self, service: usize, backend: Option<Backend>) {
        let (resources, name) = (&mut self.snapshot.resources, service_name(service));
        let endpoint = |it: Backend| Endpoint {
            address: it.pod,
            ports: [(String::new(), 8080)].into(),
            node: Some("node-1".into()),
            ready: true,
        };
        let endpoints = Arc::new(backend.map(endpoint).into_iter().collect());
        resources.endpoints.insert(name.clone(), Ok(endpoints));
        resources.services.remove(&name);
        if let Some(Backend { node_port, .. }) = backend {
            let port = ServicePort {
                name: String::new(),
                port: 80,
                target: PortRef::Number(8080),
                node_port: Some(node_port),
            };
            let service = Service {
                kind: ServiceKind::NodePort,
                ports: vec![port],
                ..Service::default()
            };
            resources.services.insert(name, service.into());
        }
        self.backends[service] = backend;
        self.version += 1;
    }

    pub fn set_secret(&mut self, namespace: usize, label: usize, generation: Option<usize>) {
        let name = Name::new(NAMESPACES[namespace], LABELS[label]);
        let held = generation.map(|it| Arc::clone(&CERTIFICATES[namespace][label][it]));
        let held = held.ok_or_else(|| "it does not exist".to_owned());
        self.snapshot.resources.secrets.insert(name, held);
        self.secrets[namespace][label] = generation;
        self.version += 1;
    }

    pub fn certificate(fingerprint: &str) -> Option<Arc<Certificate>> {
        let mut all = CERTIFICATES.iter().flatten().flatten();
        all.find(|it| it.fingerprint == fingerprint).cloned()
    }

    /// Changes an Ingress, or creates it. One that is being deleted goes with its last finalizer.
    pub fn edit(&mut self, name: &Name, edit: impl FnOnce(&mut Ingress)) {
        self.version += 1;
        let new = || Ingress {
            name: name.clone(),
            uid: self.version.to_string(),
            created: Timestamp::from_second(self.version as i64).unwrap(),
            ..Ingress::default()
        };
        let old = self.snapshot.ingresses.remove(name);
        let mut ingress = old.map_or_else(new, Arc::unwrap_or_clone);
        edit(&mut ingress);
        ingress.resource_version = self.version.to_string();
        if !ingress.deleting || !ingress.finalizers.is_empty() {
            self.snapshot.ingresses.insert(name.clone(), ingress.into());
        }
    }

    /// Returns whether it was made for the Ingress's present version, and so was written.
    pub fn patch(&mut self, patch: &Patch) -> bool {
        let (Patch::State(seen, _) | Patch::Status(seen, _)) = patch else {
            panic!("no Ingress asks for a managed Service: {patch:?}");
        };
        let present = self.snapshot.ingresses.get(&seen.name);
        if present.is_none_or(|it| it.resource_version != seen.resource_version) {
            return false;
        }
        self.edit(&seen.name, |ingress| match patch {
            Patch::Status(_, address) => {
                ingress.addresses = address.iter().map(IpAddr::to_string).collect();
            }
            Patch::State(_, state) => {
                let has_finalizer =
                    state.is_some() && (ingress.has_finalizer() || !ingress.deleting);
                ingress.finalizers = Vec::from_iter(has_finalizer.then(|| FINALIZER.to_owned()));
                ingress.state.clone_from(state);
            }
            _ => {}
        });
        true
    }

    /// The address in the status of an Ingress.
    pub fn address(&self, name: &Name) -> Option<IpAddr> {
        let ingress = self.snapshot.ingresses.get(name)?;
        ingress.addresses.first()?.parse().ok()
    }
}
