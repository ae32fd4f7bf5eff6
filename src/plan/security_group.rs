//! The cluster's one security group, which lets the load balancers reach their members.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use itertools::Itertools;

use crate::balancer::{
    Id, Identity, Mark, NetworkPort, SecurityGroup, SecurityGroupRule, SecurityGroupStep,
};

/// Keeps a request well inside Neutron's body limit.
const RULES_PER_REQUEST: usize = 200;

/// What all load balancers together need.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Needs {
    pub rules: BTreeSet<SecurityGroupRule>,
    /// The addresses of the nodes that members are to be on.
    pub nodes: BTreeSet<IpAddr>,
    /// The addresses of the members that pools have now. Their ports keep what access they have.
    pub members: BTreeSet<IpAddr>,
    /// The networks on which the load balancers reach their members.
    pub networks: BTreeSet<Id>,
    /// Groups of the Go controller that ours replaces.
    pub replaced: BTreeSet<Id>,
    /// True once every load balancer's needs are known. Until then, nothing of ours is removed.
    pub complete: bool,
}

/// Our groups, the one to keep first. More than one are left by a create whose answer was lost.
pub fn ours<'a>(identity: &Identity, groups: &'a [SecurityGroup]) -> Vec<&'a SecurityGroup> {
    let marked = |group: &&SecurityGroup| {
        Mark::in_description(&group.description).is_some_and(|mark| identity.owns(&mark))
    };
    let rules = |group: &SecurityGroup| group.rules.iter().flat_map(|(_, it)| it).count();
    groups
        .iter()
        .filter(marked)
        .sorted_by_key(|group| (usize::MAX - rules(group), &group.id))
        .collect()
}

/// Plans the writes. `ports` are those with a node's address, or in our or a replaced group.
///
/// After [`SecurityGroupStep::CreateGroup`], read and plan again.
pub fn plan(
    identity: &Identity,
    needs: &Needs,
    groups: &[SecurityGroup],
    ports: &[NetworkPort],
) -> Vec<SecurityGroupStep> {
    let mut ours = ours(identity, groups).into_iter();
    let kept = (!needs.rules.is_empty()).then(|| ours.next()).flatten();
    if kept.is_none() && !needs.rules.is_empty() {
        let name = identity.security_group_name();
        let description = identity.security_group_description();
        return vec![SecurityGroupStep::CreateGroup { name, description }];
    }
    let mut obsolete = needs.replaced.clone();
    obsolete.extend(ours.filter(|_| needs.complete).map(|it| it.id.clone()));

    let mut steps = Vec::new();
    if let Some(group) = kept {
        let open: BTreeSet<_> = group.rules.iter().filter_map(|(_, rule)| *rule).collect();
        let missing: Vec<_> = needs.rules.difference(&open).copied().collect();
        let open = |chunk: &[SecurityGroupRule]| SecurityGroupStep::CreateRules {
            group: group.id.clone(),
            rules: chunk.to_vec(),
        };
        steps.extend(missing.chunks(RULES_PER_REQUEST).map(open));
    }

    let members = member_ports(needs, ports);
    for port in ports.iter().filter(|port| port.secured) {
        let mut groups: BTreeSet<_> = port.groups.difference(&obsolete).cloned().collect();
        let in_use = port.addresses.iter().any(|it| needs.members.contains(it));
        let had_access = |ours| port.groups.contains(ours) || !port.groups.is_disjoint(&obsolete);
        match kept {
            Some(group) if members.contains(&port.id) || (in_use && had_access(&group.id)) => {
                groups.insert(group.id.clone())
            }
            Some(group) if needs.complete => groups.remove(&group.id),
            _ => false,
        };
        if groups != port.groups {
            steps.push(SecurityGroupStep::SetGroups {
                port: port.id.clone(),
                groups,
                revision: port.revision,
            });
        }
    }

    // Neutron's default egress rules go too: they would widen what the nodes may reach.
    let rules = (kept.iter().filter(|_| needs.complete)).flat_map(|group| &group.rules);
    let unused = rules.filter(|(_, rule)| rule.is_none_or(|rule| !needs.rules.contains(&rule)));
    steps.extend(unused.map(|(id, _)| SecurityGroupStep::DeleteRule { id: id.clone() }));
    let delete = |id| SecurityGroupStep::DeleteGroup { id };
    steps.extend(obsolete.into_iter().map(delete));
    steps
}

/// The nodes' ports. If an address is on several networks, the load balancers' network decides.
fn member_ports<'a>(needs: &Needs, ports: &'a [NetworkPort]) -> BTreeSet<&'a Id> {
    let mut by_address: BTreeMap<&IpAddr, Vec<&NetworkPort>> = BTreeMap::new();
    for port in ports {
        for address in port.addresses.iter().filter(|it| needs.nodes.contains(it)) {
            by_address.entry(address).or_default().push(port);
        }
    }
    let chosen = by_address.into_values().flat_map(|ports| {
        let alone = ports.len() == 1;
        ports
            .into_iter()
            .filter(move |port| alone || needs.networks.contains(&port.network))
    });
    chosen.map(|port| &port.id).collect()
}
