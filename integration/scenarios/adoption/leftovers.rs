//! Builds what the Go controller leaves, with its names, descriptions and rules.

use base64::prelude::*;
use sha2::{Digest, Sha256};

use crate::addresses::{address_in, allocate};
use crate::harness::*;
use crate::security_groups::{attach, create_group};
use crate::tls::openssl;

#[derive(Clone, Copy, PartialEq)]
pub enum Release {
    V1_15,
    Latest,
}

/// One Ingress's objects. Nothing is in Octavia before [`Leftovers::create`].
pub struct Leftovers<'a> {
    s: &'a Scenario,
    release: Release,
    ingress: &'a str,
    node: &'a Node,
    description: String,
    listener: Value,
    pools: Vec<Value>,
    policies: Vec<Value>,
}

pub struct Built {
    pub id: String,
    pub vip: Address,
    pub vip_port: Value,
}

impl<'a> Leftovers<'a> {
    /// Starts from the state after a full sync, with a listener on port 80.
    pub fn new(s: &'a Scenario, release: Release, ingress: &'a str, node: &'a Node) -> Self {
        let mut leftovers = Self {
            s,
            release,
            ingress,
            node,
            description: String::new(),
            listener: json!({"protocol": "HTTP", "protocol_port": 80}),
            pools: Vec::new(),
            policies: Vec::new(),
        };
        let subject = leftovers.subject().replacen("ingress", "Ingress", 1);
        leftovers.description = format!("{subject}, version: 4711");
        leftovers.listener["name"] = json!(leftovers.name());
        if release == Release::Latest {
            leftovers.listener["allowed_cidrs"] = json!(["0.0.0.0/0"]);
        }
        leftovers
    }

    fn name(&self) -> String {
        format!("kube_ingress_{0}_{0}_{1}", self.s.name, self.ingress)
    }

    fn subject(&self) -> String {
        let (ingress, scenario) = (self.ingress, &self.s.name);
        format!("Kubernetes ingress {ingress} in namespace {scenario} from cluster {scenario}")
    }

    /// Leaves the description as it is before the first sync has finished.
    pub fn unfinished(&mut self) {
        self.description = self.subject();
    }

    pub fn without_listener(&mut self) {
        self.listener = Value::Null;
    }

    pub fn set_on_listener(&mut self, field: &str, value: Value) {
        self.listener[field] = value;
    }

    /// Stores a Kubernetes Secret in Barbican, and returns its reference.
    pub async fn secret(&self, name: &str, certificate: &Certificate) -> String {
        let pem = format!("{}{}", certificate.key_pem, certificate.chain_pem);
        let (pem, bundle) = (self.s.file("pair.pem", pem), self.s.file("pair.p12", ""));
        let export = ["pkcs12", "-export", "-legacy", "-passout", "pass:"];
        openssl(&[&export[..], &["-in", &pem, "-out", &bundle]].concat()).await;
        let secret = json!({
            "name": format!("{}_{name}", self.name()),
            "secret_type": "opaque",
            "algorithm": "aes",
            "mode": "cbc",
            "bit_length": 256,
            "payload": BASE64_STANDARD.encode(std::fs::read(bundle).unwrap()),
            "payload_content_type": "application/octet-stream",
            "payload_content_encoding": "base64",
        });
        text(&self.s.cloud.barbican.post("/secrets", secret).await["secret_ref"])
    }

    /// Puts the one listener on port 443.
    pub fn https(&mut self, secrets: &[&str]) {
        self.listener["protocol"] = json!("TERMINATED_HTTPS");
        self.listener["protocol_port"] = json!(443);
        self.listener["default_tls_container_ref"] = json!(secrets[0]);
        self.listener["sni_container_refs"] = json!(secrets);
    }

    fn pool_name(&self, service: &str) -> String {
        let port = match self.release {
            Release::V1_15 => "80",
            Release::Latest => "&ServiceBackendPort{Name:,Number:80,}",
        };
        hex::encode(Sha256::digest(format!("{service}+{port}")))
    }

    fn add_pool(&mut self, name: &str, members: Value) -> Value {
        if self.pools.iter().all(|pool| pool["name"] != name) {
            self.pools.push(json!({
                "name": name,
                "protocol": "HTTP",
                "lb_algorithm": "ROUND_ROBIN",
                "members": members,
            }));
        }
        json!({"name": name})
    }

    async fn members(&self, service: &str) -> Value {
        let (node, port) = (self.node, self.s.node_port(service).await);
        json!([{"name": node.name, "address": node.addresses[0], "protocol_port": port}])
    }

    /// Adds a pool without members, as an interrupted sync leaves it.
    pub fn empty_pool(&mut self, service: &str) {
        self.add_pool(&self.pool_name(service), json!([]));
    }

    pub async fn default_backend(&mut self, service: &str) {
        let name = match self.release {
            Release::V1_15 => self.name(),
            Release::Latest => self.pool_name(service),
        };
        let members = self.members(service).await;
        self.listener["default_pool"] = self.add_pool(&name, members);
    }

    /// Appends a policy. An empty host or path stands for a rule that was never written.
    pub async fn policy(&mut self, host: &str, path: &str, service: &str) {
        let rule =
            |kind, compare, value| json!({"type": kind, "compare_type": compare, "value": value});
        let port = &self.listener["protocol_port"];
        let pattern = format!("^{}(:{port})?$", host.replace('.', r"\."));
        let host = (!host.is_empty()).then(|| match self.release {
            Release::V1_15 => rule("HOST_NAME", "EQUAL_TO", host),
            Release::Latest => rule("HOST_NAME", "REGEX", &pattern),
        });
        let path = (!path.is_empty()).then(|| rule("PATH", "STARTS_WITH", path));
        let members = self.members(service).await;
        let pool = self.add_pool(&self.pool_name(service), members);
        self.policies.push(json!({
            "action": "REDIRECT_TO_POOL",
            "description": "Created by kubernetes ingress",
            "redirect_pool": pool,
            "rules": host.into_iter().chain(path).collect::<Value>(),
        }));
    }

    pub async fn create(&self) -> Built {
        let mut fields = json!({
            "name": self.name(),
            "description": self.description,
            "vip_subnet_id": lab().subnet_id,
            "pools": self.pools,
        });
        if !self.listener.is_null() {
            fields["listeners"] = json!([self.listener]);
            fields["listeners"][0]["l7policies"] = json!(self.policies);
        }
        let octavia = &self.s.cloud.octavia;
        let created = octavia.create("/loadbalancers", "loadbalancer", fields);
        let id = text(&created.await["id"]);
        self.s.cloud.active(&id).await;
        let balancer = &octavia.get(&format!("/loadbalancers/{id}")).await["loadbalancer"];
        Built {
            id,
            vip: address_in(&balancer["vip_address"]),
            vip_port: balancer["vip_port_id"].clone(),
        }
    }

    /// Attaches a floating IP. The Go controller gives the user's addresses this description too.
    pub async fn floating_ip(&self, built: &Built) -> Address {
        let description = format!("Floating IP for {}", self.subject());
        allocate(self.s, &description, &built.vip_port).await
    }

    /// Creates a security group that opens a Service's node port on every port of these nodes.
    pub async fn security_group(&self, service: &str, nodes: &[&Node]) {
        let (s, ingress, scenario) = (self.s, self.ingress, &self.s.name);
        let description = format!(
            "Security group created for Ingress {scenario}/{ingress} from cluster {scenario}"
        );
        let id = create_group(s, &self.name(), &description).await;
        // With no node, the sync ended before it tagged the group, and the next made another.
        if nodes.is_empty() {
            return;
        }
        let tags =
            json!({"tags": ["octavia.ingress.kubernetes.io", format!("{scenario}_{ingress}")]});
        let neutron = &s.cloud.neutron;
        neutron
            .put(&format!("/security-groups/{id}/tags"), tags)
            .await;
        let port = s.node_port(service).await;
        let rule = json!({
            "security_group_id": id,
            "direction": "ingress",
            "protocol": "tcp",
            "port_range_min": port,
            "port_range_max": port,
            "remote_ip_prefix": lab().node_cidr,
        });
        neutron
            .create("/security-group-rules", "security_group_rule", rule)
            .await;
        for port in nodes.iter().flat_map(|node| &node.port_ids) {
            attach(s, &id, port).await;
        }
    }
}
