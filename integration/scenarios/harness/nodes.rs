//! Nodes that belong to one scenario. Only a controller with `own_nodes` selects them.

use std::net::IpAddr;

use serde_json::{Value, json};

use super::scenario::OWNER_LABEL;
use super::{Manifest, Scenario, lab, text};

#[derive(Clone, Copy, Debug)]
pub enum Subnet {
    Private,
    Ipv6,
    /// A subnet of another network.
    Second,
}

#[derive(Clone, Debug)]
pub struct Node {
    pub name: String,
    /// One address and one Neutron port, in the scenario's project, for each subnet.
    pub addresses: Vec<IpAddr>,
    pub port_ids: Vec<String>,
}

impl Manifest for Node {
    fn manifest(&self) -> Value {
        json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": self.name}})
    }
}

#[must_use]
pub struct NodeBuilder<'a> {
    scenario: &'a Scenario,
    manifest: Value,
    subnets: Vec<Subnet>,
}

impl Scenario {
    /// A Ready node on the private subnet, named `<scenario>-<name>`.
    pub fn node(&self, name: &str) -> NodeBuilder<'_> {
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": format!("{}-{name}", self.name), "labels": {OWNER_LABEL: self.name}},
            "status": readiness(true),
        });
        NodeBuilder {
            scenario: self,
            manifest,
            subnets: vec![Subnet::Private],
        }
    }

    pub async fn set_ready(&self, node: &Node, ready: bool) {
        self.patch_status(node, readiness(ready)).await;
    }
}

pub(super) fn readiness(ready: bool) -> Value {
    json!({"conditions": [{"type": "Ready", "status": if ready { "True" } else { "False" }}]})
}

/// The manifest has no addresses yet. They come from the node's ports.
impl Manifest for NodeBuilder<'_> {
    fn manifest(&self) -> Value {
        self.manifest.clone()
    }
}

impl NodeBuilder<'_> {
    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.manifest["metadata"]["labels"][key] = json!(value);
        self
    }

    pub fn unready(mut self) -> Self {
        self.manifest["status"] = readiness(false);
        self
    }

    pub fn cordoned(mut self) -> Self {
        self.manifest["spec"]["unschedulable"] = json!(true);
        self
    }

    pub fn subnets(mut self, subnets: &[Subnet]) -> Self {
        self.subnets = subnets.to_vec();
        self
    }

    pub async fn create(mut self) -> Node {
        let lab = lab();
        let name = text(&self.manifest["metadata"]["name"]);
        let server = format!(
            "{:08x}-0000-4000-8000-{:012x}",
            fastrand::u32(..),
            fastrand::u32(..)
        );
        let mut node = Node {
            name,
            addresses: Vec::new(),
            port_ids: Vec::new(),
        };
        for subnet in self.subnets {
            let (network, subnet) = match subnet {
                Subnet::Private => (&lab.network_id, &lab.subnet_id),
                Subnet::Ipv6 => (&lab.network_id, &lab.ipv6_subnet_id),
                Subnet::Second => (&lab.second_network_id, &lab.second_subnet_id),
            };
            let fields = json!({
                "name": node.name,
                "network_id": network,
                "fixed_ips": [{"subnet_id": subnet}],
                "device_id": server,
                "device_owner": "compute:nova",
            });
            let port = self
                .scenario
                .cloud
                .neutron
                .create("/ports", "port", fields)
                .await;
            node.addresses
                .push(text(&port["fixed_ips"][0]["ip_address"]).parse().unwrap());
            node.port_ids.push(text(&port["id"]));
        }
        let address = |address| json!({"type": "InternalIP", "address": address});
        self.manifest["status"]["addresses"] = node.addresses.iter().map(address).collect();
        self.manifest["spec"]["providerID"] = json!(format!("openstack:///{server}"));
        self.scenario.apply(&self.manifest).await;
        node
    }
}
