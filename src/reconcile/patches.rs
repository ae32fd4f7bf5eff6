//! Turns a decision into writes to Kubernetes: records, finalizers, statuses and managed Services.
//! Pure.
//!
//! An Ingress takes one write for each version of it. So an address is published in up to three
//! rounds: the record, the status, and the record again with the time to leave the old place.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Decision, Environment, Inputs, Mode, State};
use crate::assign::{AssignedIngress, Assignment, StateAnnotation};
use crate::balancer::Id;
use crate::model::{Ingress, ManagedService, Name, Service};
use crate::plan::{Readiness, Stage};
use crate::schedule::{Delays, FailureKey};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Patch {
    /// Sets the state annotation and the finalizer, or removes both.
    State(Arc<Ingress>, Option<String>),
    /// Publishes or withdraws the address.
    Status(Arc<Ingress>, Option<IpAddr>),
    ApplyService(ManagedService),
    DeleteService(Name, Arc<Service>),
}

impl Patch {
    pub fn subject(&self) -> FailureKey {
        match self {
            Self::State(ingress, _) | Self::Status(ingress, _) => {
                FailureKey::Ingress(ingress.name.clone())
            }
            Self::ApplyService(ManagedService { name, .. }) | Self::DeleteService(name, _) => {
                FailureKey::Service(name.clone())
            }
        }
    }

    /// `None` if the Ingress has this record already.
    fn record(ingress: &Arc<Ingress>, record: &StateAnnotation) -> Option<Self> {
        let state = record.encode();
        let held = state.is_some() && (ingress.has_finalizer() || !ingress.deleting);
        (ingress.state != state || ingress.has_finalizer() != held)
            .then(|| Self::State(Arc::clone(ingress), state))
    }
}

/// Puts the finalizer and the record on each Ingress, or back on it. Needs no word from the cloud.
pub fn claims(inputs: &Inputs) -> Vec<Patch> {
    let claims = inputs.claims().filter(|claim| !claim.ingress().deleting);
    claims
        .filter_map(|it| Patch::record(it.ingress(), &it.record))
        .collect()
}

pub fn patches(
    env: &Environment,
    state: &State,
    decision: &Decision,
    delays: &Delays,
) -> Vec<Patch> {
    let State {
        key,
        inputs,
        observed,
        ..
    } = *state;
    let Decision {
        mode,
        plan,
        translation,
        ..
    } = decision;
    let is_pending = observed.summary().is_some_and(|it| it.status.is_pending());
    let is_removed = *mode == Mode::Remove && plan.steps.is_empty() && plan.hold.is_none();
    let is_served = *mode == Mode::Serve && plan.hold.is_none();

    let mut patches = Vec::new();
    if *mode == Mode::Serve {
        // Until Octavia is done, a pool may still use a port that it is seen to have left.
        let is_due = |twin: &&ManagedService| !is_pending || !closes_port(twin, inputs);
        let stale = translation.stale_services.iter().filter(is_due);
        patches.extend(stale.cloned().map(Patch::ApplyService));
    }
    if is_removed || (is_served && observed.summary().is_some() && !is_pending) {
        let unused = inputs.unused_services(key, &translation.services, observed.pools());
        patches.extend(unused.map(|(name, it)| Patch::DeleteService(name.clone(), Arc::clone(it))));
    }
    // A write that is not ours may be changing anything.
    let Some(assignment) = inputs
        .assignment
        .as_ref()
        .filter(|_| !is_pending || plan.in_flight.is_some() || !is_served)
    else {
        return patches;
    };
    let is_due = |claim: &&AssignedIngress| {
        let name = &claim.ingress().name;
        !decision.elsewhere.contains(name) && !delays.include(name)
    };
    if let Some(summary) = observed.summary().filter(|_| is_served) {
        let answers = |claim: &&AssignedIngress| {
            let name = &claim.ingress().name;
            !translation.left_out.contains(name) && plan.is_programmed(name)
        };
        let answering = assignment.served.iter().filter(is_due).filter(answers);
        patches.extend(
            answering.filter_map(|it| publish(env, assignment, it, &summary.id, plan.address)),
        );
    }
    let may_go = |claim: &&AssignedIngress| match mode {
        Mode::Remove => is_removed,
        _ => is_off(claim.ingress(), inputs, decision, is_served),
    };
    let departed = assignment.departed.iter().filter(is_due).filter(may_go);
    patches.extend(departed.filter_map(|claim| release(assignment, claim)));
    patches
}

/// Whether writing the twin takes a port from the Service that is there.
fn closes_port(twin: &ManagedService, inputs: &Inputs) -> bool {
    let existing = inputs.resources.services.get(&twin.name).into_iter();
    let mut ports = existing.flat_map(|it| &it.ports);
    ports.any(|old| twin.ports.iter().all(|port| port.port != old.port))
}

/// Whether a departed Ingress may be let go of, on a load balancer that stays.
fn is_off(
    ingress: &Ingress,
    inputs: &Inputs,
    Decision { plan, .. }: &Decision,
    is_served: bool,
) -> bool {
    let has_routes = inputs.in_use().contains_key(&ingress.name);
    let moves = plan
        .steps
        .iter()
        .any(|it| it.readiness == Readiness::Ready && it.stage != Stage::Tidy);
    // A deletion does not wait for a load balancer that stands still, nor for another's quota.
    let is_stuck = ingress.deleting && !moves && plan.in_flight.is_none();
    (!has_routes || is_stuck) && (plan.is_done_with(&ingress.name) || (!is_served && !moves))
}

/// The next write for an Ingress whose routes answer on `load_balancer`.
fn publish(
    env: &Environment,
    assignment: &Assignment,
    claim: &AssignedIngress,
    load_balancer: &Id,
    address: Option<IpAddr>,
) -> Option<Patch> {
    let (ingress, record) = (claim.ingress(), &claim.record);
    let address = address.filter(|_| !claim.participant.leaving);
    let is_shown = address.is_some_and(|address| ingress.shows(address));
    // A first address is recorded before it is shown, or it could not be withdrawn.
    if address.is_some() && !is_shown && record.address.is_some() {
        return Some(Patch::Status(Arc::clone(ingress), address));
    }
    let retire_at = env
        .now
        .saturating_add(env.retire_after)
        .ok()
        .filter(|_| is_shown);
    let record = StateAnnotation {
        address: address.or(record.address),
        ..record.clone()
    };
    Patch::record(
        ingress,
        &record.served(&assignment.owner, load_balancer, &env.project, retire_at),
    )
}

/// The next write for an Ingress that is off the load balancer. The last load balancer to let go
/// of it withdraws the address, unless another controller has published its own, and the finalizer.
fn release(assignment: &Assignment, claim: &AssignedIngress) -> Option<Patch> {
    let (ingress, record) = (
        claim.ingress(),
        claim.record.clone().without(&assignment.owner),
    );
    let shows_ours = record.address.is_some_and(|address| ingress.shows(address));
    match record.placements.is_empty() && !ingress.deleting && shows_ours {
        true => Some(Patch::Status(Arc::clone(ingress), None)),
        false => Patch::record(ingress, &record),
    }
}
