//! The nodes that can be members, and the address of each.

use std::collections::{BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use itertools::Itertools;

use super::Context;
use crate::balancer::legacy;
use crate::model::Node;

const MAX_EXPLAINED: usize = 10;

pub struct Nodes<'a> {
    /// The address of each node by its name, eligible or not.
    pub address_of: HashMap<&'a str, IpAddr>,
    pub eligible: BTreeSet<IpAddr>,
    /// Set if no node is eligible.
    pub outage: Option<Outage>,
}

pub struct Outage {
    pub message: String,
    /// The nodes that are members of some pool now.
    pub members: BTreeSet<IpAddr>,
}

impl<'a> Nodes<'a> {
    pub fn new(context: &Context<'a>) -> Self {
        let mut address_of = HashMap::new();
        let mut eligible = BTreeSet::new();
        for node in context.resources.nodes.iter() {
            if let Some(address) = address(context, node) {
                address_of.insert(node.name.as_str(), address);
                eligible.extend(why_ineligible(node).is_none().then_some(address));
            }
        }
        Self {
            outage: eligible.is_empty().then(|| Outage::new(context)),
            address_of,
            eligible,
        }
    }
}

impl Outage {
    fn new(context: &Context) -> Self {
        let nodes = &context.resources.nodes;
        let explain =
            |node: &Node| format!("{} {}", node.name, why_ineligible(node).unwrap_or_default());
        let explained = nodes.iter().take(MAX_EXPLAINED).map(explain).join("; ");
        let why = match nodes.len() {
            0 => "the cluster has none".to_owned(),
            1..=MAX_EXPLAINED => explained,
            all => format!("{explained}; and {} more", all - MAX_EXPLAINED),
        };

        // A member that is no known node may be a pod, except in a pool of the Go controller.
        let known: BTreeSet<_> = nodes.iter().flat_map(|node| &node.addresses).collect();
        let mut members = BTreeSet::new();
        for pool in context
            .observed
            .pools()
            .iter()
            .filter(|it| !context.observed.is_shared(&it.id))
        {
            let addresses = pool.members.iter().map(|member| member.address.ip());
            let all_nodes = legacy::is_pool_name(&pool.name);
            members.extend(addresses.filter(|address| all_nodes || known.contains(address)));
        }
        Self {
            message: format!("No node can be a member, so the present members stay: {why}"),
            members,
        }
    }
}

/// The nodes that can affect a load balancer that follows no endpoints: the eligible ones. If no
/// node is eligible, they are all nodes, so that an event can say why.
pub fn candidates(all: &Arc<Vec<Node>>) -> Arc<Vec<Node>> {
    let eligible = all.iter().filter(|node| why_ineligible(node).is_none());
    match eligible.clone().count() {
        count if count == 0 || count == all.len() => Arc::clone(all),
        _ => Arc::new(eligible.cloned().collect()),
    }
}

/// Why the node cannot be a member.
pub fn why_ineligible(node: &Node) -> Option<&'static str> {
    let causes = [
        (
            !node.selected,
            "is left out by ingress.node-selector or its default",
        ),
        (!node.ready, "is not ready"),
        (!node.schedulable, "is cordoned"),
        (node.addresses.is_empty(), "has no IP address"),
    ];
    causes
        .into_iter()
        .find_map(|(holds, text)| holds.then_some(text))
}

fn address(context: &Context, node: &Node) -> Option<IpAddr> {
    node.addresses.iter().copied().min_by_key(|address| {
        (
            !context
                .member_subnet
                .is_some_and(|net| net.contains(address)),
            !context.vip_subnet.contains(address),
            address.is_ipv4() != context.vip_subnet.addr().is_ipv4(),
        )
    })
}
