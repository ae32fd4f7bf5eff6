//! Places cert-manager's HTTP-01 solvers.

use std::collections::HashMap;

use super::AssignedIngress;
use super::classify::Ownership;
use crate::ingress::address;
use crate::model::Ingress;

/// Puts each of cert-manager's solvers on the load balancer that serves its namespace and host.
/// Of several, a solver takes one of its own class, then a public one, then the oldest Ingress's.
pub(super) fn join_solvers(all: &mut [(AssignedIngress, Ownership)]) {
    let (solvers, others): (Vec<_>, Vec<_>) =
        all.iter_mut().partition(|(it, _)| it.parsed.is_solver);
    if solvers.is_empty() {
        return;
    }
    let mut servers: HashMap<_, Vec<_>> = HashMap::new();
    for (assigned, ownership) in others.iter().map(|each| &**each) {
        let (Ownership::Ours(owner), ingress) = (ownership, assigned.ingress()) else {
            continue;
        };
        for host in hosts(ingress).chain(ingress.tls.iter().flat_map(|tls| &tls.hosts)) {
            servers
                .entry((ingress.name.namespace.clone(), host.clone()))
                .or_default()
                .push((assigned, owner));
        }
    }
    for (assigned, ownership) in solvers {
        let (Ownership::Ours(owner), solver) = (ownership, assigned.ingress()) else {
            continue;
        };
        let wildcards =
            hosts(solver).filter_map(|host| Some(format!("*.{}", host.split_once('.')?.1)));
        let mut names = hosts(solver).cloned().chain(wildcards);
        let candidates = names.find_map(|host| servers.get(&(solver.name.namespace.clone(), host)));
        let best = candidates
            .into_iter()
            .flatten()
            .min_by_key(|(server, owner)| {
                let (asked, _) = address(owner, std::slice::from_ref(&server.parsed));
                (
                    server.state.ingress_class != assigned.state.ingress_class,
                    !asked.is_public(),
                    server.ingress().created,
                )
            });
        if let Some((_, found)) = best {
            owner.clone_from(found);
        }
    }
}

fn hosts(ingress: &Ingress) -> impl Iterator<Item = &String> {
    ingress.rules.iter().filter_map(|rule| rule.host.as_ref())
}
