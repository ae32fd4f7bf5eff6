//! Turns a [`Report`] into writes to Ingresses: their state annotation, finalizer and status.
//!
//! An Ingress takes one write for each version of it. So an address is published in up to three
//! rounds: the state annotation, the status, and the annotation again with the time at which the
//! Ingress leaves its old load balancer.

use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::{AssignedIngress, Assignment, StateAnnotation};
use crate::model::{Ingress, Patch};
use crate::spec::{Removal, Report};

/// What a report means for one Ingress.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Its routes answer. It is to publish this address, unless it is moving away.
    Served(Option<IpAddr>),
    /// The load balancer is done with it.
    Released,
}

/// Puts the finalizer and the state annotation on each Ingress, or back on it.
pub fn finalizer_patches(assignment: &Assignment) -> impl Iterator<Item = Patch> {
    let existing = assignment.all().filter(|it| !it.ingress().deleting);
    existing.filter_map(|it| state_patch(it.ingress(), &it.state))
}

pub fn outcomes<'a>(
    assignment: &'a Assignment,
    report: &'a Report,
) -> impl Iterator<Item = (&'a AssignedIngress, Outcome)> {
    let served = assignment.served.iter().filter_map(|it| {
        let address = report.address.filter(|_| !it.parsed.is_leaving);
        (report.sources.get(it.name())?.is_programmed).then_some((it, Outcome::Served(address)))
    });
    let departed = assignment.departed.iter().filter(|it| {
        match report.sources.get(it.name()).map(|source| source.removal) {
            Some(Removal::Done) => true,
            // A deletion does not wait for a load balancer that takes no writes.
            Some(Removal::Stalled) => it.ingress().deleting,
            Some(Removal::Pending) | None => false,
        }
    });
    served.chain(departed.map(|it| (it, Outcome::Released)))
}

/// The next write for each Ingress. `project` is the load balancer's. An Ingress that has moved
/// here leaves its old load balancer at `retire_at`.
pub fn patches(
    assignment: &Assignment,
    report: &Report,
    project: &str,
    retire_at: Option<Timestamp>,
) -> Vec<Patch> {
    let patch = |(assigned, outcome): (&AssignedIngress, _)| {
        let (ingress, mut state) = (assigned.ingress(), assigned.state.clone());
        let Outcome::Served(address) = outcome else {
            return release(ingress, &state.without(&assignment.owner));
        };
        let load_balancer = report.load_balancer.as_ref()?;
        let is_shown = address.is_some_and(|address| ingress.shows(address));
        // A first address goes into the annotation before the status, or it could not be withdrawn.
        if address.is_some() && !is_shown && state.address.is_some() {
            return Some(Patch::Status(Arc::clone(ingress), address));
        }
        state.address = address.or(state.address);
        let retire_at = retire_at.filter(|_| is_shown);
        state_patch(
            ingress,
            &state.served(&assignment.owner, load_balancer, project, retire_at),
        )
    };
    outcomes(assignment, report).filter_map(patch).collect()
}

/// The next write for an Ingress that is off a load balancer. After its last load balancer, the
/// address is withdrawn unless another controller has replaced it, and then the finalizer goes.
fn release(ingress: &Arc<Ingress>, state: &StateAnnotation) -> Option<Patch> {
    let shows_ours = state.address.is_some_and(|address| ingress.shows(address));
    match state.placements.is_empty() && !ingress.deleting && shows_ours {
        true => Some(Patch::Status(Arc::clone(ingress), None)),
        false => state_patch(ingress, state),
    }
}

/// `None` if the Ingress has this state annotation already, and the finalizer that goes with it.
fn state_patch(ingress: &Arc<Ingress>, state: &StateAnnotation) -> Option<Patch> {
    let state = state.encode();
    let needs_finalizer = state.is_some() && (ingress.has_finalizer() || !ingress.deleting);
    (ingress.state != state || ingress.has_finalizer() != needs_finalizer)
        .then(|| Patch::State(Arc::clone(ingress), state))
}
