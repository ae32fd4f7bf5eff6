//! cert-manager's HTTP-01 solvers.

use std::collections::HashMap;

use super::judge::{Judged, Standing};
use crate::balancer::Address;
use crate::model::Ingress;
use crate::translate;

/// Puts each of cert-manager's solvers on the load balancer that serves its namespace and host.
/// Of several, it takes one of its own class, then a public one, then the oldest Ingress's.
pub(super) fn join_solvers(judged: &mut [Judged]) {
    let (solvers, others): (Vec<_>, Vec<_>) = judged
        .iter_mut()
        .partition(|each| translate::is_solver(each.claim.ingress()));
    if solvers.is_empty() {
        return;
    }
    let mut servers: HashMap<_, Vec<_>> = HashMap::new();
    for Judged { claim, standing } in others.iter().map(|each| &**each) {
        let (Standing::Ours(owner), ingress) = (standing, claim.ingress()) else {
            continue;
        };
        for host in hosts(ingress).chain(ingress.tls.iter().flat_map(|tls| &tls.hosts)) {
            servers
                .entry((ingress.name.namespace.clone(), host.clone()))
                .or_default()
                .push((claim, owner));
        }
    }
    for Judged { claim, standing } in solvers {
        let (Standing::Ours(owner), solver) = (standing, claim.ingress()) else {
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
                let (address, _) =
                    translate::address(owner, std::slice::from_ref(&server.participant));
                let is_public = matches!(address, Address::Allocated | Address::Named(_));
                (
                    server.record.ingress_class != claim.record.ingress_class,
                    !is_public,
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
