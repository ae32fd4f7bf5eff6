//! Subnets, floating IPs, ports and security groups.

use std::collections::BTreeSet;
use std::net::IpAddr;

use futures::future::try_join_all;
use http::Method;
use ipnet::IpNet;
use itertools::Itertools;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Service::Network;
use super::error::unless_gone;
use super::paging::Listing;
use super::request::Request;
use super::{Cloud, Error};
use crate::balancer::{
    FloatingIp, Id, NetworkPort, SecurityGroup, SecurityGroupRule, SecurityGroupStep, Subnet,
};

/// Keeps a URL under the 8 kB that web servers accept, even with IPv6.
const ADDRESSES_PER_QUERY: usize = 80;

impl Cloud {
    /// Reads a subnet. The result is cached, as its network and range never change.
    pub async fn subnet(&self, id: &Id) -> Result<Subnet, Error> {
        if let Some(subnet) = self.shared.subnets.lock().await.get(id) {
            return Ok(subnet.clone());
        }
        let request = Request::get(Network, &["subnets", id.as_str()]);
        let WireSubnet { network_id, cidr } = self.fetch(&request, "subnet").await?;
        let subnet = Subnet {
            id: id.clone(),
            network: network_id,
            cidr,
        };
        let mut subnets = self.shared.subnets.lock().await;
        subnets.insert(id.clone(), subnet.clone());
        Ok(subnet)
    }

    /// The project's floating IPs. A cloud without routers has no such collection.
    pub async fn floating_ips(&self) -> Result<Vec<FloatingIp>, Error> {
        let fields = ["floating_ip_address", "description", "port_id"];
        let listing = Listing::new(Network, &["floatingips"]).fields(&fields);
        let addresses: Vec<WireFloatingIp> =
            unless_gone(self.list_own(listing).await)?.unwrap_or_default();
        Ok(addresses.into_iter().map_into().collect())
    }

    pub async fn security_groups(&self) -> Result<Vec<SecurityGroup>, Error> {
        let listing = Listing::new(Network, &["security-groups"]);
        let groups: Vec<WireGroup> = self.list_own(listing).await?;
        Ok(groups.into_iter().map_into().collect())
    }

    /// The project's ports that have one of `addresses`, on any network.
    pub async fn ports_with_addresses(
        &self,
        addresses: &BTreeSet<IpAddr>,
    ) -> Result<Vec<NetworkPort>, Error> {
        let filters = addresses.iter().map(|it| format!("ip_address={it}"));
        let filters = filters.collect_vec();
        let lists = (filters.chunks(ADDRESSES_PER_QUERY)).map(|it| self.ports("fixed_ips", it));
        let ports = try_join_all(lists).await?.into_iter().flatten();
        let ports = ports.filter(|port| port.addresses.iter().any(|it| addresses.contains(it)));
        Ok(ports.unique_by(|port| port.id.clone()).collect())
    }

    pub async fn ports_in_group(&self, group: &Id) -> Result<Vec<NetworkPort>, Error> {
        let mut ports = self.ports("security_groups", &[group.to_string()]).await?;
        ports.retain(|port| port.groups.contains(group));
        Ok(ports)
    }

    /// Makes one write.
    pub async fn execute_security_group(&self, step: &SecurityGroupStep) -> Result<(), Error> {
        let request = match step {
            SecurityGroupStep::CreateGroup { name, description } => {
                let body = json!({"security_group": {"name": name, "description": description}});
                Request::post(Network, &["security-groups"], body)
            }
            SecurityGroupStep::MarkGroup {
                id,
                name,
                description,
            } => {
                let body = json!({"security_group": {"name": name, "description": description}});
                Request::put(Network, &["security-groups", id.as_str()], body)
            }
            SecurityGroupStep::DeleteGroup { id } => {
                Request::delete(Network, &["security-groups", id.as_str()])
            }
            SecurityGroupStep::CreateRules { group, rules } => {
                let rules = rules.iter().map(|it| rule_body(group, it)).collect_vec();
                let body = json!({"security_group_rules": rules});
                Request::post(Network, &["security-group-rules"], body)
            }
            SecurityGroupStep::DeleteRule { id } => {
                Request::delete(Network, &["security-group-rules", id.as_str()])
            }
            SecurityGroupStep::SetGroups {
                port,
                groups,
                revision,
            } => {
                let body = json!({"port": {"security_groups": groups}});
                Request::put(Network, &["ports", port.as_str()], body).at_revision(*revision)
            }
        };
        match request.method {
            Method::DELETE => self.delete(&request).await,
            _ => self.send(&request).await.map(drop),
        }
    }

    pub(super) async fn allocate_floating_ip(
        &self,
        network: &Id,
        port: &Id,
        description: &str,
    ) -> Result<FloatingIp, Error> {
        let fields =
            json!({"floating_network_id": network, "port_id": port, "description": description});
        let request = Request::post(Network, &["floatingips"], json!({"floatingip": fields}));
        let allocated: WireFloatingIp = self.fetch(&request, "floatingip").await?;
        Ok(allocated.into())
    }

    pub(super) async fn release_floating_ip(&self, id: &Id) -> Result<(), Error> {
        self.delete(&Request::delete(Network, &["floatingips", id.as_str()]))
            .await
    }

    pub(super) async fn update_floating_ip(&self, id: &Id, fields: Value) -> Result<(), Error> {
        let body = json!({"floatingip": fields});
        let request = Request::put(Network, &["floatingips", id.as_str()], body);
        self.send(&request).await.map(drop)
    }

    /// Lists the ports that match one of the values. The caller checks `filter` again.
    async fn ports(
        &self,
        filter: &'static str,
        any_of: &[String],
    ) -> Result<Vec<NetworkPort>, Error> {
        let fields = [
            "network_id",
            "fixed_ips",
            "security_groups",
            "port_security_enabled",
            "revision_number",
        ];
        let listing = Listing::new(Network, &["ports"]).fields(&fields);
        let listing = (any_of.iter()).fold(listing, |listing, value| listing.hint(filter, value));
        let ports: Vec<WirePort> = self.list_own(listing).await?;
        Ok(ports.into_iter().map_into().collect())
    }
}

fn rule_body(group: &Id, SecurityGroupRule { port, from }: &SecurityGroupRule) -> Value {
    json!({
        "security_group_id": group,
        "direction": "ingress",
        "ethertype": if from.addr().is_ipv4() { "IPv4" } else { "IPv6" },
        "protocol": "tcp",
        "port_range_min": port,
        "port_range_max": port,
        "remote_ip_prefix": from,
    })
}

#[derive(Deserialize)]
struct WireSubnet {
    network_id: Id,
    cidr: IpNet,
}

#[derive(Deserialize)]
struct WireFloatingIp {
    id: Id,
    floating_ip_address: IpAddr,
    description: Option<String>,
    port_id: Option<Id>,
}

impl From<WireFloatingIp> for FloatingIp {
    fn from(wire: WireFloatingIp) -> Self {
        Self {
            id: wire.id,
            address: wire.floating_ip_address,
            description: wire.description.unwrap_or_default(),
            port: wire.port_id,
        }
    }
}

#[derive(Deserialize)]
struct WireGroup {
    id: Id,
    name: Option<String>,
    description: Option<String>,
    security_group_rules: Vec<WireRule>,
}

impl From<WireGroup> for SecurityGroup {
    fn from(wire: WireGroup) -> Self {
        let rules = wire.security_group_rules.iter();
        Self {
            rules: rules.map(|rule| (rule.id.clone(), rule.rule())).collect(),
            id: wire.id,
            name: wire.name.unwrap_or_default(),
            description: wire.description.unwrap_or_default(),
        }
    }
}

#[derive(Deserialize)]
struct WireRule {
    id: Id,
    direction: String,
    protocol: Option<String>,
    port_range_min: Option<u16>,
    port_range_max: Option<u16>,
    remote_ip_prefix: Option<String>,
}

impl WireRule {
    fn rule(&self) -> Option<SecurityGroupRule> {
        let port = self.port_range_min?;
        let from: IpNet = self.remote_ip_prefix.as_ref()?.parse().ok()?;
        let from = from.trunc();
        let is_tcp = matches!(self.protocol.as_deref(), Some("tcp" | "6"));
        (self.direction == "ingress" && is_tcp && self.port_range_max == Some(port))
            .then_some(SecurityGroupRule { port, from })
    }
}

#[derive(Deserialize)]
struct WirePort {
    id: Id,
    network_id: Id,
    fixed_ips: Vec<FixedIp>,
    #[serde(default)]
    security_groups: BTreeSet<Id>,
    /// Absent on a cloud where port security cannot be turned off.
    port_security_enabled: Option<bool>,
    revision_number: Option<u64>,
}

#[derive(Deserialize)]
struct FixedIp {
    ip_address: IpAddr,
}

impl From<WirePort> for NetworkPort {
    fn from(wire: WirePort) -> Self {
        Self {
            id: wire.id,
            network: wire.network_id,
            addresses: wire.fixed_ips.iter().map(|it| it.ip_address).collect(),
            groups: wire.security_groups,
            secured: wire.port_security_enabled.unwrap_or(true),
            revision: wire.revision_number,
        }
    }
}
