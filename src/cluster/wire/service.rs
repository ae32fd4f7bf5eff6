use std::collections::BTreeMap;

use serde::Deserialize;

use super::object::{IntOrString, Object, collect_exact, is_tcp, part};
use crate::model::{PortRef, Service, ServiceKind, ServicePort};

/// The label of a managed Service. Its value is [`Service::managed_for`].
pub const MANAGED_FOR_LABEL: &str = "octavia.ingress.kubernetes.io/twin-for";

pub fn service(mut object: Object) -> serde_json::Result<Service> {
    let spec: Spec = part(object.spec)?;
    let ports = spec.ports.into_iter();
    let ports = ports.filter(|port| is_tcp(port.protocol.as_deref()));
    Ok(Service {
        uid: object.metadata.uid,
        kind: match spec.r#type.as_str() {
            "NodePort" => ServiceKind::NodePort,
            "LoadBalancer" => ServiceKind::LoadBalancer,
            "ExternalName" => ServiceKind::ExternalName,
            _ => ServiceKind::ClusterIp,
        },
        ports: collect_exact(ports.map(ServicePort::from)),
        selector: collect_exact(spec.selector.into_iter()),
        local_traffic: spec.external_traffic_policy == "Local",
        managed_for: object.metadata.labels.remove(MANAGED_FOR_LABEL),
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    r#type: String,
    ports: Vec<Port>,
    selector: BTreeMap<String, String>,
    external_traffic_policy: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Port {
    #[serde(default)]
    name: String,
    protocol: Option<String>,
    port: u16,
    target_port: Option<IntOrString>,
    node_port: Option<u16>,
}

impl From<Port> for ServicePort {
    fn from(port: Port) -> Self {
        Self {
            name: port.name,
            port: port.port,
            target: match port.target_port {
                None | Some(IntOrString::Int(0)) => PortRef::Number(port.port),
                Some(target) => target.into(),
            },
            node_port: port.node_port.filter(|&number| number != 0),
        }
    }
}
