//! Builders of Kubernetes objects. [`super::Scenario`] starts them in its namespace.

use serde_json::{Value, json};

use super::lab;

const OUR_PREFIX: &str = "octavia.ingress.kubernetes.io/";
const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const V1: &str = "networking.k8s.io/v1";

/// Anything that can be applied, plain JSON included.
pub trait Manifest {
    fn manifest(&self) -> Value;
}

impl Manifest for Value {
    fn manifest(&self) -> Value {
        self.clone()
    }
}

/// A key with no `/` is one of the controller's own.
pub(super) fn annotation_key(key: &str) -> String {
    let prefix = if key.contains('/') { "" } else { OUR_PREFIX };
    format!("{prefix}{key}")
}

/// A NodePort Service with port 80, named `http`. The lab answers on its node ports.
#[derive(Clone, Debug)]
#[must_use]
pub struct Service(Value);

impl Service {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self(json!({
            "apiVersion": "v1",
            "kind": "Service",
            "metadata": {"namespace": namespace, "name": name},
            "spec": {"type": "NodePort", "ports": [{"name": "http", "port": 80}]},
        }))
    }

    /// Adds a port.
    pub fn port(mut self, name: &str, port: u16) -> Self {
        let ports = self.0["spec"]["ports"].as_array_mut().unwrap();
        ports.push(json!({"name": name, "port": port}));
        self
    }

    /// Sets a field of the spec, such as `type` or `externalTrafficPolicy`.
    pub fn spec(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.0["spec"][field] = value.into();
        self
    }

    /// The Endpoints and EndpointSlice of ready pods, given as (address in the pod range, node).
    pub fn endpoints(&self, port: u16, pods: &[(&str, &str)]) -> [Value; 2] {
        let old = lab().kube_version.starts_with("1.18");
        let ports = json!([{"name": "http", "port": port}]);
        let labelled = |labels: Value| {
            let mut metadata = self.0["metadata"].clone();
            metadata["labels"] = labels;
            metadata
        };
        let address = |&(ip, node): &(&str, &str)| json!({"ip": ip, "nodeName": node});
        let endpoint = |&(ip, node): &(&str, &str)| {
            let mut endpoint = json!({"addresses": [ip], "conditions": {"ready": true}});
            if old {
                endpoint["topology"] = json!({"kubernetes.io/hostname": node});
            } else {
                endpoint["nodeName"] = json!(node);
            }
            endpoint
        };
        let addresses: Value = pods.iter().map(address).collect();
        let subsets = match pods {
            [] => json!([]),
            _ => json!([{"addresses": addresses, "ports": ports}]),
        };
        [
            json!({
                "apiVersion": "v1",
                "kind": "Endpoints",
                "metadata": labelled(json!({})),
                "subsets": subsets,
            }),
            json!({
                "apiVersion": if old { "discovery.k8s.io/v1beta1" } else { "discovery.k8s.io/v1" },
                "kind": "EndpointSlice",
                "metadata": labelled(json!({"kubernetes.io/service-name": self.0["metadata"]["name"]})),
                "addressType": "IPv4",
                "endpoints": pods.iter().map(endpoint).collect::<Value>(),
                "ports": ports,
            }),
        ]
    }
}

impl Manifest for Service {
    fn manifest(&self) -> Value {
        self.0.clone()
    }
}

#[derive(Clone, Copy, Debug)]
pub enum PathType {
    Exact,
    Prefix,
    ImplementationSpecific,
}

/// An Ingress, in the API version that the lab serves.
///
/// A backend is written `web` (port 80), `web:8080` or `web:http`. An empty host is no host.
#[derive(Clone, Debug)]
#[must_use]
pub struct Ingress(Value);

impl Ingress {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self::in_version(&lab().ingress_api, namespace, name)
    }

    pub fn in_version(api_version: &str, namespace: &str, name: &str) -> Self {
        Self(json!({
            "apiVersion": api_version,
            "kind": "Ingress",
            "metadata": {"namespace": namespace, "name": name, "annotations": {}},
            "spec": {},
        }))
    }

    pub fn namespace(mut self, namespace: &str) -> Self {
        self.0["metadata"]["namespace"] = json!(namespace);
        self
    }

    /// Names the class by annotation.
    pub fn class(mut self, class: &str) -> Self {
        self.0["spec"]
            .as_object_mut()
            .unwrap()
            .remove("ingressClassName");
        self.annotate(CLASS_ANNOTATION, class)
    }

    /// Names the class by `ingressClassName`.
    pub fn class_name(mut self, class: &str) -> Self {
        self.0["spec"]["ingressClassName"] = json!(class);
        self.without(CLASS_ANNOTATION)
    }

    /// A key with no `/` is one of the controller's own.
    pub fn annotate(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][annotation_key(key)] = json!(value);
        self
    }

    /// Removes an annotation.
    pub fn without(mut self, key: &str) -> Self {
        let annotations = self.0["metadata"]["annotations"].as_object_mut().unwrap();
        annotations.remove(&annotation_key(key));
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = json!(value);
        self
    }

    /// Adds a Prefix path.
    pub fn route(self, host: &str, path: &str, backend: &str) -> Self {
        self.path(host, PathType::Prefix, path, backend)
    }

    pub fn path(self, host: &str, kind: PathType, path: &str, backend: &str) -> Self {
        let kind = format!("{kind:?}");
        let path = json!({"path": path, "pathType": kind, "backend": self.backend(backend)});
        let mut rule = json!({"http": {"paths": [path]}});
        if !host.is_empty() {
            rule["host"] = json!(host);
        }
        self.rule(rule)
    }

    /// Adds a rule as it stands in `spec.rules`.
    pub fn rule(self, rule: Value) -> Self {
        self.push("rules", rule)
    }

    pub fn default_backend(mut self, backend: &str) -> Self {
        let field = if self.0["apiVersion"] == V1 {
            "defaultBackend"
        } else {
            "backend"
        };
        self.0["spec"][field] = self.backend(backend);
        self
    }

    pub fn tls(self, hosts: &[&str], secret: &str) -> Self {
        self.push("tls", json!({"hosts": hosts, "secretName": secret}))
    }

    fn push(mut self, field: &str, item: Value) -> Self {
        match &mut self.0["spec"][field] {
            Value::Array(items) => items.push(item),
            absent => *absent = json!([item]),
        }
        self
    }

    fn backend(&self, backend: &str) -> Value {
        let (name, port) = backend.split_once(':').unwrap_or((backend, "80"));
        let (field, port) = match port.parse::<u16>() {
            Ok(number) => ("number", json!(number)),
            Err(_) => ("name", json!(port)),
        };
        if self.0["apiVersion"] == V1 {
            json!({"service": {"name": name, "port": {field: port}}})
        } else {
            json!({"serviceName": name, "servicePort": port})
        }
    }
}

impl Manifest for Ingress {
    fn manifest(&self) -> Value {
        self.0.clone()
    }
}
