//! Turns a decision into a [`Report`] for the front end, and into writes to Kubernetes. Pure.

use std::sync::Arc;

use super::{Decision, Environment, Inputs, Mode, State};
use crate::balancer::{Key, Pool};
use crate::compile::InUse;
use crate::ingress;
use crate::model::{ManagedService, Name, Patch};
use crate::plan::{Plan, Readiness, Stage};
use crate::schedule::Delays;
use crate::spec::{Removal, Report, SourceReport};

/// Puts the finalizer and the state annotation on each Ingress. This needs no read of the cloud.
pub fn finalizer_patches(inputs: &Inputs) -> Vec<Patch> {
    inputs
        .assignment
        .iter()
        .flat_map(ingress::finalizer_patches)
        .collect()
}

/// The writes to Kubernetes that are due now.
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
    let (plan, summary) = (&decision.plan, observed.summary());
    let is_pending = summary.is_some_and(|it| it.status.is_pending());
    let mut patches = service_patches(key, inputs, decision, observed.pools());
    // Until Octavia is done, a pool may still use a node port that it is seen to have left.
    patches.retain(|patch| match patch {
        Patch::ApplyService(service) => !is_pending || !closes_port(service, inputs),
        _ => decision.is_removed() || (decision.is_served() && summary.is_some() && !is_pending),
    });
    // A pending write that is not ours may be changing anything.
    let is_known = !is_pending || plan.in_flight.is_some() || !decision.is_served();
    if let Some(assignment) = inputs.assignment.as_ref().filter(|_| is_known) {
        let mut report = report(inputs, decision, plan, inputs.in_use());
        report.load_balancer = summary.map(|it| it.id.clone());
        report.sources.retain(|name, _| !delays.include(name));
        let retire_at = env.now.saturating_add(env.retire_after).ok();
        patches.extend(ingress::patches(
            assignment,
            &report,
            &env.project,
            retire_at,
        ));
    }
    patches
}

/// The report as it will be once every step that is not blocked is done.
pub fn final_report(inputs: &Inputs, decision: &Decision) -> Report {
    let mut plan = decision.plan.clone();
    plan.steps.retain(|it| it.readiness == Readiness::Blocked);
    report(inputs, decision, &plan, &InUse::new())
}

/// The managed Services to write, and those to delete since none of `pools` uses them.
pub fn service_patches(
    key: &Key,
    inputs: &Inputs,
    decision: &Decision,
    pools: &[Pool],
) -> Vec<Patch> {
    let compiled = &decision.compiled;
    let stale = compiled
        .stale_services
        .iter()
        .filter(|_| decision.mode == Mode::Serve);
    let unused = inputs.unused_services(key, &compiled.services, pools);
    let unused = unused.filter(|_| decision.is_served() || decision.mode == Mode::Remove);
    let deletions = unused.map(|(name, it)| Patch::DeleteService(name.clone(), Arc::clone(it)));
    stale
        .cloned()
        .map(Patch::ApplyService)
        .chain(deletions)
        .collect()
}

/// The report while `plan` has the steps that are left, and the sources `in_use` have routes.
fn report(inputs: &Inputs, decision: &Decision, plan: &Plan, in_use: &InUse) -> Report {
    let is_served = decision.is_served();
    let advances =
        (plan.steps.iter()).any(|it| it.readiness == Readiness::Ready && it.stage != Stage::Tidy);
    let removal = |name: &Name| match decision.mode {
        Mode::Remove if plan.steps.is_empty() && plan.hold.is_none() => Removal::Done,
        Mode::Remove => Removal::Pending,
        _ if !plan.is_done_with(name) && (is_served || advances) => Removal::Pending,
        _ if !in_use.contains_key(name) => Removal::Done,
        _ if !advances && plan.in_flight.is_none() => Removal::Stalled,
        _ => Removal::Pending,
    };
    let source = |name: &Name| SourceReport {
        is_programmed: is_served
            && !decision.compiled.left_out.contains(name)
            && plan.is_programmed(name),
        removal: removal(name),
    };
    let names = inputs.ingresses().map(|it| it.name());
    let names = names.filter(|it| !decision.in_other_project.contains(it));
    Report {
        load_balancer: None,
        address: plan.address,
        sources: names.map(|it| (it.clone(), source(it))).collect(),
    }
}

/// Whether writing the managed Service takes a port from the one that exists.
fn closes_port(service: &ManagedService, inputs: &Inputs) -> bool {
    let existing = inputs.resources.services.get(&service.name).into_iter();
    let mut ports = existing.flat_map(|it| &it.ports);
    ports.any(|old| service.ports.iter().all(|port| port.port != old.port))
}
