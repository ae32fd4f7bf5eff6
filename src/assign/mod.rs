//! Which Ingresses belong to which load balancer. Pure.
//!
//! An Ingress is on the load balancer that its manifest and its class ask for, and stays on another
//! only while the cloud shows its routes there. Only a deletion, or an edit to another controller's
//! class, takes it off. If it stops being ours for any other reason, it is frozen as it is.

mod assignment;
mod class;
mod history;
mod judge;
mod record;
mod solver;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

pub use assignment::{AssignedIngress, Assignment};
pub use history::{History, Served};
pub use record::{Placement, StateAnnotation};

use crate::balancer::{Identity, Key, Owner};
use crate::model::{Ingress, Snapshot};
use crate::translate;
use class::Verdict;
use judge::{Judged, Standing, judge, wanted_owner};
use solver::join_solvers;

pub fn assign(
    identity: &Identity,
    snapshot: &Snapshot,
    history: &History,
    now: Timestamp,
) -> BTreeMap<Key, Assignment> {
    let served = history.by_ingress();
    let judge = |ingress: &Arc<Ingress>| {
        let served = served.get(&ingress.name).map_or(&[][..], Vec::as_slice);
        judge(identity, snapshot, history, ingress, served)
    };
    let mut judged: Vec<_> = snapshot.ingresses.values().filter_map(judge).collect();
    join_solvers(&mut judged);

    let mut assignments = BTreeMap::new();
    for Judged {
        mut claim,
        standing,
    } in judged
    {
        if let Standing::Ours(owner) = &standing {
            claim.record.placements = placements(&claim, owner);
        }
        for placement in &claim.record.placements {
            let key = placement.owner.key();
            let is_there = history.may_serve(&key, &claim.ingress().name);
            let assignment = assignments.entry(key).or_insert_with(|| Assignment {
                owner: placement.owner.clone(),
                served: Vec::new(),
                departed: Vec::new(),
                frozen: Vec::new(),
            });
            let mut claim = claim.clone();
            claim.participant.leaving =
                !matches!(&standing, Standing::Ours(owner) if *owner == placement.owner);
            match &standing {
                _ if claim.participant.leaving && !is_there => assignment.departed.push(claim),
                Standing::Frozen(why) => assignment.frozen.push((claim, why.clone())),
                Standing::Ours(_) if !has_left(&claim, placement, now) => {
                    assignment.served.push(claim)
                }
                Standing::Ours(_) | Standing::Gone => assignment.departed.push(claim),
            }
        }
    }
    assignments
}

/// Whether any Ingress needs the load balancer `key`, or may: what is not needed is garbage.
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
                || class::select(ingress, &snapshot.classes, identity).verdict == Verdict::Unknown)
            && wanted_owner(ingress, None, None).key() == *key
    };
    match assign(identity, snapshot, history, now).remove(key) {
        Some(assignment) => !assignment.served.is_empty() || !assignment.frozen.is_empty(),
        None => snapshot.ingresses.values().any(may_be_ours),
    }
}

/// The placement that it asks for, then those that it has yet to leave.
fn placements(claim: &AssignedIngress, owner: &Owner) -> Vec<Placement> {
    let known = claim.record.placement(owner).cloned();
    let current = Placement {
        until: None,
        ..known.unwrap_or_else(|| Placement::new(owner.clone()))
    };
    [current]
        .into_iter()
        .chain(claim.record.clone().without(owner).placements)
        .collect()
}

/// No DNS record points at a solver, or at an Ingress that never had an address.
fn has_left(claim: &AssignedIngress, placement: &Placement, now: Timestamp) -> bool {
    let ingress = claim.ingress();
    claim.participant.leaving
        && (translate::is_solver(ingress)
            || (ingress.addresses.is_empty() && claim.record.address.is_none())
            || placement.until.is_some_and(|until| until <= now))
}
