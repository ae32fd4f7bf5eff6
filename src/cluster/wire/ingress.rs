//! Decodes Ingresses and IngressClasses. The three Ingress versions differ only in the fields of a
//! backend, and those fields do not collide, so one set of structs reads all three.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::Error as _;
use serde_json::Value;

use super::object::{IntOrString, Object, collect_exact, part};
use crate::model::{
    HostRule, Ingress, IngressClass, Path, PathKind, PortRef, STATE, Target, Tls, annotations,
};

const CLASS_ANNOTATION: &str = "kubernetes.io/ingress.class";
const DEFAULT_CLASS_ANNOTATION: &str = "ingressclass.kubernetes.io/is-default-class";
const SOLVER_LABEL: &str = "acme.cert-manager.io/http01-solver";

/// Decodes an Ingress. This never fails, as an Ingress that is missing from the model would lose
/// its load balancer.
pub fn ingress(object: Object) -> Ingress {
    let mut metadata = object.metadata;
    let class_name = object.spec.get("ingressClassName").and_then(Value::as_str);
    let status: LoadBalancerStatus = part(object.status.load_balancer).unwrap_or_default();
    let addresses = status.ingress.into_iter();
    let mut ingress = Ingress {
        name: metadata.full_name(),
        uid: metadata.uid,
        resource_version: metadata.resource_version,
        created: metadata.creation_timestamp.unwrap_or_default(),
        deleting: metadata.deletion_timestamp.is_some(),
        finalizers: metadata.finalizers,
        class_annotation: non_empty(metadata.annotations.remove(CLASS_ANNOTATION)),
        class_name: non_empty(class_name.map(str::to_owned)),
        state: metadata.annotations.remove(STATE),
        annotations: relevant(metadata.annotations),
        acme_solver: is_true(&metadata.labels, SOLVER_LABEL),
        addresses: collect_exact(addresses.filter_map(|address| address.ip.or(address.hostname))),
        ..Ingress::default()
    };
    match part::<Spec>(object.spec) {
        Ok(spec) => {
            ingress.rules = collect_exact(spec.rules.into_iter().map(HostRule::from));
            ingress.default_backend = spec.default_backend.map(|backend| backend.0);
            ingress.tls = collect_exact(spec.tls.into_iter().map(Tls::from));
        }
        Err(error) => ingress.unreadable = Some(error.to_string()),
    }
    ingress
}

pub fn class(object: Object) -> serde_json::Result<IngressClass> {
    let metadata = object.metadata;
    Ok(IngressClass {
        name: metadata.name,
        created: metadata.creation_timestamp.unwrap_or_default(),
        controller: part::<ClassSpec>(object.spec)?.controller,
        is_default: is_true(&metadata.annotations, DEFAULT_CLASS_ANNOTATION),
        annotations: relevant(metadata.annotations),
    })
}

fn relevant(annotations: BTreeMap<String, String>) -> BTreeMap<String, String> {
    annotations
        .into_iter()
        .filter(|(key, _)| annotations::is_relevant(key))
        .collect()
}

fn is_true(map: &BTreeMap<String, String>, key: &str) -> bool {
    map.get(key).is_some_and(|value| value == "true")
}

fn non_empty(text: Option<String>) -> Option<String> {
    text.filter(|text| !text.is_empty())
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ClassSpec {
    controller: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    #[serde(alias = "backend")]
    default_backend: Option<Backend>,
    rules: Vec<Rule>,
    tls: Vec<TlsEntry>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Rule {
    host: Option<String>,
    http: Http,
}

impl From<Rule> for HostRule {
    fn from(rule: Rule) -> Self {
        Self {
            host: non_empty(rule.host),
            paths: collect_exact(rule.http.paths.into_iter().map(Path::from)),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Http {
    paths: Vec<HttpPath>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct HttpPath {
    #[serde(default)]
    path: String,
    path_type: Option<PathType>,
    backend: Backend,
}

#[derive(Deserialize)]
enum PathType {
    Exact,
    Prefix,
    ImplementationSpecific,
}

impl From<HttpPath> for Path {
    fn from(path: HttpPath) -> Self {
        Self {
            path: path.path,
            kind: match path.path_type {
                Some(PathType::Exact) => PathKind::Exact,
                Some(PathType::Prefix) => PathKind::Prefix,
                Some(PathType::ImplementationSpecific) | None => PathKind::ImplementationSpecific,
            },
            target: path.backend.0,
        }
    }
}

#[derive(Deserialize)]
#[serde(try_from = "BackendFields")]
struct Backend(Target);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct BackendFields {
    resource: Option<ResourceBackend>,
    // v1
    service: Option<ServiceBackend>,
    // v1beta1
    service_name: Option<String>,
    service_port: Option<IntOrString>,
}

#[derive(Deserialize)]
struct ResourceBackend {
    kind: String,
    name: String,
}

#[derive(Deserialize)]
struct ServiceBackend {
    name: String,
    port: BackendPort,
}

#[derive(Deserialize)]
struct BackendPort {
    name: Option<String>,
    number: Option<u16>,
}

impl TryFrom<BackendFields> for Backend {
    type Error = serde_json::Error;

    fn try_from(fields: BackendFields) -> serde_json::Result<Self> {
        if let Some(ResourceBackend { kind, name }) = fields.resource {
            return Ok(Self(Target::Resource(format!("{kind}/{name}"))));
        }
        let (name, port) = match fields.service {
            Some(ServiceBackend { name, port }) => {
                let named = non_empty(port.name).map(PortRef::Name);
                (Some(name), named.or(port.number.map(PortRef::Number)))
            }
            None => (fields.service_name, fields.service_port.map(PortRef::from)),
        };
        name.zip(port)
            .map(|(name, port)| Self(Target::Service { name, port }))
            .ok_or_else(|| Self::Error::custom("a backend needs a Service and one of its ports"))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct TlsEntry {
    hosts: Vec<String>,
    secret_name: Option<String>,
}

impl From<TlsEntry> for Tls {
    fn from(entry: TlsEntry) -> Self {
        Self {
            hosts: entry.hosts,
            secret: non_empty(entry.secret_name),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct LoadBalancerStatus {
    ingress: Vec<Address>,
}

#[derive(Deserialize)]
struct Address {
    ip: Option<String>,
    hostname: Option<String>,
}
