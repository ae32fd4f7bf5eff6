//! From a port of a Service to the members of a pool.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use super::Input;
use super::applicant::{Applicant, Wish};
use super::limits::MAX_MEMBERS;
use super::live::Live;
use super::nodes::Nodes;
use super::problem::{Problems, Reason};
use super::twins::Twins;
use super::values::{self, TargetType};
use crate::model::annotations::Key;
use crate::model::{Endpoint, Name, PREFIX, PortRef, Service, ServiceKind, ServicePort};

/// How the load balancer reaches a port of a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    /// On every eligible node.
    Nodes(u16),
    /// On the nodes that run its pods: `externalTrafficPolicy: Local`.
    LocalNodes(u16),
    Twin,
    Pods,
}

impl Way {
    pub fn to<'s>(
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
        let way = match (target_type, found.node_port) {
            (TargetType::Pod, _) => Self::Pods,
            (_, Some(node_port)) if service.local_traffic => Self::LocalNodes(node_port),
            (_, Some(node_port)) => Self::Nodes(node_port),
            (TargetType::ManagedNodePort, None) => Self::Twin,
            (TargetType::NodePort, None) => {
                return Err(format!(
                    "it has no node port, as with type ClusterIP; give it type NodePort, or set \
                     {PREFIX}target-type to managed-node-port or pod on the Ingress or its class"
                ));
            }
        };
        Ok((way, found))
    }
}

/// `None` if the annotation cannot be read.
pub fn target_type(applicant: &Applicant, problems: &mut Problems) -> Option<TargetType> {
    match applicant.wish(Key::TargetType, values::target_type, problems) {
        Wish::Unset => Some(TargetType::NodePort),
        wish => wish.value(),
    }
}

/// The cluster's default backend is no tenant's, so only the class has a say.
pub fn default_target_type(applicant: &Applicant) -> TargetType {
    let wish = applicant.class_wish(
        Key::TargetType,
        values::target_type,
        &mut Problems::default(),
    );
    wish.value().unwrap_or(TargetType::NodePort)
}

/// A pool whose members are to be found.
pub struct Search<'a> {
    pub pool: &'a str,
    pub service: &'a Name,
    pub port: &'a PortRef,
    pub target_type: Option<TargetType>,
    /// Who is told of problems.
    pub ingress: &'a Name,
}

pub struct Members<'a> {
    input: &'a Input<'a>,
    live: &'a Live<'a>,
    nodes: Nodes<'a>,
    pub twins: Twins<'a>,
    /// The nodes that the members found so far are on.
    pub machines: BTreeSet<IpAddr>,
}

impl<'a> Members<'a> {
    pub fn new(input: &'a Input<'a>, live: &'a Live<'a>) -> Self {
        Self {
            input,
            live,
            nodes: Nodes::new(input),
            twins: Twins::new(input.owner.key(), &input.resources.services),
            machines: BTreeSet::new(),
        }
    }

    pub fn find(&mut self, search: &Search, problems: &mut Problems) -> BTreeSet<SocketAddr> {
        let Search {
            service, ingress, ..
        } = *search;
        let mut members = self.try_find(search, problems).unwrap_or_else(|why| {
            let message = format!("Routes to Service {service} answer 503: {why}");
            problems.add(ingress, Reason::BackendUnavailable, message);
            BTreeSet::new()
        });
        if let Some(&first_left_out) = members.iter().nth(MAX_MEMBERS) {
            members.split_off(&first_left_out);
            let message = format!(
                "Service {service} has more than {MAX_MEMBERS} members; those with the lowest addresses are used"
            );
            problems.add(ingress, Reason::LimitExceeded, message);
        }
        members
    }

    fn try_find(
        &mut self,
        search: &Search,
        problems: &mut Problems,
    ) -> Result<BTreeSet<SocketAddr>, String> {
        let service = self.input.resources.services.get(search.service);
        let service = service.ok_or("it does not exist")?;
        let Some(target_type) = search.target_type else {
            return Ok(self.keep(search));
        };
        let (way, port) = Way::to(service, search.port, target_type)?;
        let (node_port, endpoints) = match way {
            Way::Nodes(node_port) => (node_port, None),
            Way::LocalNodes(node_port) => match self.endpoints(search, problems) {
                None if self.present(search).next().is_some() => return Ok(self.keep(search)),
                endpoints => (node_port, endpoints),
            },
            Way::Twin => match self.twins.node_port(search.service, service, port)? {
                Some(node_port) => (node_port, None),
                None => return Ok(self.keep(search)),
            },
            Way::Pods => {
                return match self.endpoints(search, problems) {
                    Some(endpoints) => self.pods(endpoints, port),
                    None => Ok(self.keep(search)),
                };
            }
        };

        let present = || self.present(search).map(|member| member.ip());
        let chosen: BTreeSet<IpAddr>;
        let addresses = if let Some(outage) = &self.nodes.outage {
            problems.add(search.ingress, Reason::NoEligibleNodes, &outage.message);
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
        if !self.machines.is_superset(addresses) {
            self.machines.extend(addresses);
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
        let subnet = self.input.member_subnet.unwrap_or(self.input.vip_subnet);
        let is_foreign = |pod: &Endpoint| pod.address.is_ipv4() != subnet.addr().is_ipv4();
        let all_foreign = ready(endpoints, port).all(|(pod, _)| is_foreign(pod));
        let mut members = BTreeSet::new();
        for (pod, port) in ready(endpoints, port).filter(|(pod, _)| all_foreign || !is_foreign(pod))
        {
            members.insert(SocketAddr::new(pod.address, port));
            self.machines.extend(self.node_of(pod));
        }
        if members.is_empty() {
            return Err("it has no ready endpoint".into());
        }
        Ok(members)
    }

    fn endpoints(&self, search: &Search, problems: &mut Problems) -> Option<&'a [Endpoint]> {
        match self.input.resources.endpoints.get(search.service)? {
            Ok(endpoints) => Some(endpoints),
            Err(why) => {
                let message = format!(
                    "The endpoints of Service {} cannot be read: {why}",
                    search.service
                );
                problems.add(search.ingress, Reason::BackendUnavailable, message);
                None
            }
        }
    }

    /// Not knowing the members is no reason to empty a pool.
    fn keep(&mut self, search: &Search) -> BTreeSet<SocketAddr> {
        let members: BTreeSet<_> = self.present(search).collect();
        if !members.is_empty() {
            self.machines.extend(&self.nodes.eligible);
        }
        members
    }

    fn present(&self, search: &Search) -> impl Iterator<Item = SocketAddr> + use<'a> {
        let pool = self.live.pool(search.pool);
        pool.into_iter()
            .flat_map(|pool| &pool.members)
            .map(|member| member.address)
    }

    fn node_of(&self, pod: &Endpoint) -> Option<IpAddr> {
        self.nodes.address_of.get(pod.node.as_deref()?).copied()
    }
}

/// Each ready endpoint that has the port, with its number for it.
fn ready<'e>(
    endpoints: &'e [Endpoint],
    port: &'e ServicePort,
) -> impl Iterator<Item = (&'e Endpoint, u16)> {
    let ready = endpoints.iter().filter(|pod| pod.ready);
    ready.filter_map(|pod| Some((pod, *pod.ports.get(&port.name)?)))
}
