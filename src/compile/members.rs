//! Finds the members of a pool from the ports of its Services.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use super::managed_services::ManagedServices;
use super::nodes::Nodes;
use super::{Context, Current};
use crate::balancer::Weight;
use crate::model::{Endpoint, PREFIX, PortRef, Service, ServiceKind, ServicePort};
use crate::spec::{BackendRef, Problems, Reason, TargetType};

/// The most members of one pool. A batch update of this many fits Octavia's limit on a request.
pub const MAX_MEMBERS: usize = 900;
/// The highest weight that Octavia takes.
const MAX_WEIGHT: f64 = 256.0;

/// How the load balancer reaches a port of a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TargetMode {
    /// On every eligible node.
    Nodes(u16),
    /// On the nodes that run its pods: `externalTrafficPolicy: Local`.
    LocalNodes(u16),
    /// On every eligible node, through a NodePort Service that we keep.
    ManagedService,
    Pods,
}

impl TargetMode {
    pub fn of<'s>(
        service: &'s Service,
        port: &PortRef,
        target_type: TargetType,
    ) -> Result<(Self, &'s ServicePort), String> {
        if service.kind == ServiceKind::ExternalName {
            return Err(
                "it is of type ExternalName, and Octavia forwards only to addresses".into(),
            );
        }
        let found = service.ports.iter().find(|candidate| match port {
            PortRef::Number(number) => candidate.port == *number,
            PortRef::Name(name) => candidate.name == *name,
        });
        let found = found.ok_or_else(|| format!("it has no TCP port {port}"))?;
        let mode = match (target_type, found.node_port) {
            (TargetType::Pod, _) => Self::Pods,
            (_, Some(node_port)) if service.local_traffic => Self::LocalNodes(node_port),
            (_, Some(node_port)) => Self::Nodes(node_port),
            (TargetType::ManagedNodePort, None) => Self::ManagedService,
            (TargetType::NodePort, None) => {
                return Err(format!(
                    "it has no node port, as with type ClusterIP; give it type NodePort, or set \
                     {PREFIX}target-type to managed-node-port or pod on the Ingress or its class"
                ));
            }
        };
        Ok((mode, found))
    }
}

pub struct Members<'a> {
    context: &'a Context<'a>,
    current: &'a Current<'a>,
    nodes: Nodes<'a>,
    pub managed_services: ManagedServices<'a>,
    /// The nodes that the members found so far are on.
    pub node_addresses: BTreeSet<IpAddr>,
}

impl<'a> Members<'a> {
    pub fn new(current: &'a Current<'a>) -> Self {
        let context = &current.context;
        Self {
            context,
            current,
            nodes: Nodes::new(context),
            managed_services: ManagedServices::new(
                context.owner.key(),
                &context.resources.services,
            ),
            node_addresses: BTreeSet::new(),
        }
    }

    /// The members of the pool with this name. Each backend's weight is spread over its members.
    pub fn of_pool(
        &mut self,
        pool: &str,
        backends: &[BackendRef],
        problems: &mut Problems,
    ) -> BTreeMap<SocketAddr, Weight> {
        let mut shares = Vec::new();
        for backend in backends.iter().filter(|it| it.weight > 0) {
            let members = self.find(pool, backend, MAX_MEMBERS / backends.len(), problems);
            let share = f64::from(backend.weight) / members.len() as f64;
            shares.extend(members.into_iter().map(|member| (member, share)));
        }
        let largest = shares.iter().map(|it| it.1).fold(0.0, f64::max);
        let weight = |share: f64| match backends {
            [_] => Weight::default(),
            _ => Weight((share / largest * MAX_WEIGHT).round().max(1.0) as u16),
        };
        shares
            .into_iter()
            .map(|(member, share)| (member, weight(share)))
            .collect()
    }

    fn find(
        &mut self,
        pool: &str,
        backend: &BackendRef,
        limit: usize,
        problems: &mut Problems,
    ) -> BTreeSet<SocketAddr> {
        let BackendRef {
            service, source, ..
        } = backend;
        let mut members = self
            .try_find(pool, backend, problems)
            .unwrap_or_else(|why| {
                let message = format!("Routes to Service {service} answer 503: {why}");
                problems.add(source, Reason::BackendUnavailable, message);
                BTreeSet::new()
            });
        if let Some(&first_left_out) = members.iter().nth(limit) {
            members.split_off(&first_left_out);
            let message = format!(
                "Service {service} has more than {limit} members; those with the lowest addresses are used"
            );
            problems.add(source, Reason::LimitExceeded, message);
        }
        members
    }

    fn try_find(
        &mut self,
        pool: &str,
        backend: &BackendRef,
        problems: &mut Problems,
    ) -> Result<BTreeSet<SocketAddr>, String> {
        let service = self.context.resources.services.get(&backend.service);
        let service = service.ok_or("it does not exist")?;
        let Some(target_type) = backend.target_type else {
            return Ok(self.keep(pool));
        };
        let (mode, port) = TargetMode::of(service, backend.port, target_type)?;
        let (node_port, endpoints) = match mode {
            TargetMode::Nodes(node_port) => (node_port, None),
            TargetMode::LocalNodes(node_port) => match self.endpoints(backend, problems) {
                None if self.present(pool).next().is_some() => return Ok(self.keep(pool)),
                endpoints => (node_port, endpoints),
            },
            TargetMode::ManagedService => {
                match self
                    .managed_services
                    .request_node_port(&backend.service, service, port)?
                {
                    Some(node_port) => (node_port, None),
                    None => return Ok(self.keep(pool)),
                }
            }
            TargetMode::Pods => {
                return match self.endpoints(backend, problems) {
                    Some(endpoints) => self.pods(endpoints, port),
                    None => Ok(self.keep(pool)),
                };
            }
        };

        let present = || self.present(pool).map(|member| member.ip());
        let chosen: BTreeSet<IpAddr>;
        let addresses = if let Some(outage) = &self.nodes.outage {
            problems.add(backend.source, Reason::NoEligibleNodes, &outage.message);
            chosen = present().collect();
            if chosen.is_empty() {
                &outage.members
            } else {
                &chosen
            }
        } else if let Some(endpoints) = endpoints {
            let serving = ready(endpoints, port).filter_map(|(pod, _)| self.node_of(pod));
            chosen = serving
                .filter(|node| self.nodes.eligible.contains(node))
                .collect();
            if chosen.is_empty() {
                return Err(
                    "its externalTrafficPolicy is Local, and no eligible node has a ready endpoint"
                        .into(),
                );
            }
            &chosen
        } else {
            // Where the endpoints of a local Service are unknown, the monitor finds its nodes.
            &self.nodes.eligible
        };
        if !self.node_addresses.is_superset(addresses) {
            self.node_addresses.extend(addresses);
        }
        Ok(addresses
            .iter()
            .map(|node| SocketAddr::new(*node, node_port))
            .collect())
    }

    fn pods(
        &mut self,
        endpoints: &[Endpoint],
        port: &ServicePort,
    ) -> Result<BTreeSet<SocketAddr>, String> {
        // A pod of a dual-stack Service is listed once for each family.
        let subnet = self
            .context
            .member_subnet
            .unwrap_or(self.context.vip_subnet);
        let is_foreign = |pod: &Endpoint| pod.address.is_ipv4() != subnet.addr().is_ipv4();
        let all_foreign = ready(endpoints, port).all(|(pod, _)| is_foreign(pod));
        let mut members = BTreeSet::new();
        for (pod, port) in ready(endpoints, port).filter(|(pod, _)| all_foreign || !is_foreign(pod))
        {
            members.insert(SocketAddr::new(pod.address, port));
            self.node_addresses.extend(self.node_of(pod));
        }
        if members.is_empty() {
            return Err("it has no ready endpoint".into());
        }
        Ok(members)
    }

    fn endpoints(&self, backend: &BackendRef, problems: &mut Problems) -> Option<&'a [Endpoint]> {
        match self.context.resources.endpoints.get(&backend.service)? {
            Ok(endpoints) => Some(endpoints),
            Err(why) => {
                let message = format!(
                    "The endpoints of Service {} cannot be read: {why}",
                    backend.service
                );
                problems.add(backend.source, Reason::BackendUnavailable, message);
                None
            }
        }
    }

    /// The present members. A pool keeps them while its right members are unknown.
    fn keep(&mut self, pool: &str) -> BTreeSet<SocketAddr> {
        let members: BTreeSet<_> = self.present(pool).collect();
        if !members.is_empty() {
            self.node_addresses.extend(&self.nodes.eligible);
        }
        members
    }

    fn present(&self, pool: &str) -> impl Iterator<Item = SocketAddr> + use<'a> {
        let pool = self.current.pool(pool);
        pool.into_iter()
            .flat_map(|pool| &pool.members)
            .map(|member| member.address)
    }

    fn node_of(&self, pod: &Endpoint) -> Option<IpAddr> {
        self.nodes.address_of.get(pod.node.as_deref()?).copied()
    }
}

/// Each ready endpoint that has the port, with the number that the port has there.
fn ready<'e>(
    endpoints: &'e [Endpoint],
    port: &'e ServicePort,
) -> impl Iterator<Item = (&'e Endpoint, u16)> {
    let ready = endpoints.iter().filter(|pod| pod.ready);
    ready.filter_map(|pod| Some((pod, *pod.ports.get(&port.name)?)))
}
