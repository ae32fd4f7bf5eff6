//! Decides which Ingresses belong to which load balancer.
//!
//! An Ingress is on the load balancer that its manifest and its class ask for, and stays on another
//! only while the cloud shows its routes there. Only a deletion, or an edit to another controller's
//! class, takes it off. If it stops being ours for any other reason, it is frozen as it is.

mod assignment;
mod class;
mod classify;
mod history;
mod solver;
mod state;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

pub use assignment::{AssignedIngress, Assignment};
pub use history::{History, Served};
pub use state::{Placement, StateAnnotation};

use super::{ParsedClass, ParsedIngress};
use crate::balancer::{Identity, Key, Owner};
use crate::model::{Ingress, Snapshot};
use class::ClassMatch;
use classify::{Ownership, classify, wanted_owner};
use solver::join_solvers;

pub fn assign(
    identity: &Identity,
    snapshot: &Snapshot,
    history: &History,
    now: Timestamp,
) -> BTreeMap<Key, Assignment> {
    let served = history.by_ingress();
    let classes = snapshot
        .classes
        .iter()
        .filter(|(_, it)| it.controller == identity.controller);
    let classes = classes
        .map(|(name, it)| (name, Arc::new(ParsedClass::new(it))))
        .collect();
    let classify = |ingress: &Arc<Ingress>| {
        let served = served.get(&ingress.name).map_or(&[][..], Vec::as_slice);
        classify(identity, snapshot, &classes, history, ingress, served)
    };
    let mut all: Vec<_> = snapshot.ingresses.values().filter_map(classify).collect();
    join_solvers(&mut all);

    let mut assignments = BTreeMap::new();
    for (mut assigned, ownership) in all {
        if let Ownership::Ours(owner) = &ownership {
            assigned.state.placements = placements(&assigned, owner);
        }
        for placement in &assigned.state.placements {
            let key = placement.owner.key();
            let is_there = history.may_serve(&key, assigned.name());
            let assignment = assignments.entry(key).or_insert_with(|| Assignment {
                owner: placement.owner.clone(),
                served: Vec::new(),
                departed: Vec::new(),
                frozen: Vec::new(),
            });
            let mut assigned = assigned.clone();
            assigned.parsed.is_leaving =
                !matches!(&ownership, Ownership::Ours(owner) if *owner == placement.owner);
            match &ownership {
                _ if assigned.parsed.is_leaving && !is_there => assignment.departed.push(assigned),
                Ownership::Frozen(why) => assignment.frozen.push((assigned, why.clone())),
                Ownership::Ours(_) if !has_left(&assigned, placement, now) => {
                    assignment.served.push(assigned)
                }
                Ownership::Ours(_) | Ownership::Gone => assignment.departed.push(assigned),
            }
        }
    }
    assignments
}

/// Whether any Ingress needs the load balancer `key`, or may need it. If none does, it is deleted.
pub fn is_needed(
    identity: &Identity,
    snapshot: &Snapshot,
    history: &History,
    key: &Key,
    now: Timestamp,
) -> bool {
    let may_be_ours = |ingress: &Arc<Ingress>| {
        !ingress.deleting
            && StateAnnotation::of(ingress).is_none()
            && (ingress.unreadable.is_some()
                || class::select(ingress, &snapshot.classes, identity).matched
                    == ClassMatch::Unknown)
            && wanted_owner(&ParsedIngress::new(Arc::clone(ingress), None), None).key() == *key
    };
    match assign(identity, snapshot, history, now).remove(key) {
        Some(assignment) => !assignment.served.is_empty() || !assignment.frozen.is_empty(),
        None => snapshot.ingresses.values().any(may_be_ours),
    }
}

/// The placement that the Ingress asks for, and then those that it has yet to leave.
fn placements(assigned: &AssignedIngress, owner: &Owner) -> Vec<Placement> {
    let known = assigned.state.placement(owner).cloned();
    let current = Placement {
        until: None,
        ..known.unwrap_or_else(|| Placement::new(owner.clone()))
    };
    [current]
        .into_iter()
        .chain(assigned.state.clone().without(owner).placements)
        .collect()
}

/// Whether an Ingress that is moving away can leave now. A solver can at once, and so can an
/// Ingress that never had an address, since no DNS record points at either.
fn has_left(assigned: &AssignedIngress, placement: &Placement, now: Timestamp) -> bool {
    let ingress = assigned.ingress();
    assigned.parsed.is_leaving
        && (assigned.parsed.is_solver
            || (ingress.addresses.is_empty() && assigned.state.address.is_none())
            || placement.until.is_some_and(|until| until <= now))
}
