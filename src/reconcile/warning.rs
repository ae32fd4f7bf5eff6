//! Finds the lasting warnings of a decision, which become Events. Pure.

use std::fmt::Display;

use itertools::Itertools;

use crate::compile::{Compiled, InUse};
use crate::ingress::{AssignedIngress, Assignment};
use crate::model::{Name, STATE};
use crate::plan::{Obstacles, Plan, Readiness, Urgency};
use crate::spec::Reason;

/// The reasons of the warnings which say that requests get 503.
const CLOSING: [Reason; 3] = [Reason::RoutesClosed, Reason::Guarded, Reason::LeftOut];
const MEANWHILE: &str = "Until then, routes are closed or removed but not added, and a pool whose Service is deleted stays empty";

/// A problem that lasts for as long as each decision finds it again.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    /// `None` if it concerns all Ingresses of the load balancer.
    pub ingress: Option<Name>,
    pub reason: &'static str,
    pub message: String,
}

impl Warning {
    /// Whether it says that requests get 503, while the writes for that are still to be made.
    pub(super) fn is_early(&self, plan: &Plan) -> bool {
        let namespace = self.ingress.as_ref().map(|it| &it.namespace);
        let mut steps = plan.steps.iter().chain(&plan.in_flight);
        CLOSING.map(Reason::as_str).contains(&self.reason)
            && steps.any(|it| {
                (it.urgency, it.readiness) == (Urgency::Close, Readiness::Ready)
                    && it.source.as_ref().map(|it| &it.namespace) == namespace
            })
    }

    pub fn new(ingress: Option<&Name>, reason: &'static str, message: impl Display) -> Self {
        Self {
            ingress: ingress.cloned(),
            reason,
            message: message.to_string(),
        }
    }
}

pub(super) fn of_plan(compiled: &Compiled, plan: &Plan, obstacles: &Obstacles) -> Vec<Warning> {
    // Of a frozen Ingress's problems, only those that close a route take effect.
    let problems = compiled.problems.iter();
    let problems = problems
        .filter(|it| !obstacles.is_frozen(Some(&it.source)) || CLOSING.contains(&it.reason));
    let problems =
        problems.map(|it| Warning::new(Some(&it.source), it.reason.as_str(), &it.message));
    let address = (plan.address_error.iter()).map(|why| Warning::new(None, "AddressRefused", why));
    let hold = (plan.hold.iter()).filter(|it| !it.is_temporary() && !obstacles.all_frozen);
    let hold = hold.map(|why| Warning::new(None, "Failed", why));
    let waiting = waiting_for_frozen(plan, obstacles);
    problems.chain(address).chain(hold).chain(waiting).collect()
}

/// Tells the Ingresses whose routes cannot be written before those of a frozen neighbour.
fn waiting_for_frozen(plan: &Plan, obstacles: &Obstacles) -> impl Iterator<Item = Warning> {
    let blocked = plan.steps.iter().filter(|it| {
        (it.urgency, it.readiness) == (Urgency::Serve, Readiness::Blocked)
            && obstacles.refused.is_empty()
    });
    let sources = blocked.filter_map(|it| it.source.as_ref()).unique();
    sources.filter(|it| !obstacles.is_frozen(Some(it))).filter_map(|name| {
        let frozen = obstacles.frozen.iter().find(|it| it.namespace == name.namespace)?;
        let message = format!(
            "some of its routes are not written, because they overlap an unwritten route of Ingress {frozen}, \
             which is frozen: see the Frozen event of that Ingress"
        );
        Some(Warning::new(Some(name), "Frozen", message))
    })
}

pub(super) fn frozen(assignment: &Assignment) -> impl Iterator<Item = Warning> {
    let freezes_all = assignment.is_frozen() && assignment.owner.namespace().is_some();
    let warnings = assignment.frozen.iter().map(move |(assigned, why)| {
        let name = assigned.name();
        let (ingress, what) = match freezes_all {
            true => (
                None,
                format!("the load balancer is frozen because of Ingress {name}"),
            ),
            false => (Some(name), "the Ingress is frozen".into()),
        };
        Warning::new(ingress, "Frozen", format!("{what}, as {why}. {MEANWHILE}"))
    });
    warnings.take(if freezes_all { 1 } else { usize::MAX })
}

/// A warning if the Ingress was served in another project, and is not served in this one.
pub(super) fn wrong_project(
    ours: &str,
    in_use: &InUse,
    assigned: &AssignedIngress,
) -> Option<Warning> {
    let ingress = assigned.ingress();
    let mut projects = assigned.state.placements.iter().flat_map(|it| &it.project);
    let theirs = projects.find(|it| *it != ours)?;
    if ingress.deleting || in_use.contains_key(&ingress.name) {
        return None;
    }
    let message = format!(
        "its load balancer is in the project {theirs:.64}, but the controller logs in to the project {ours}, so no second one is built. \
         Correct the controller's config or, to move the Ingress to this project, remove its annotation {STATE}"
    );
    Some(Warning::new(Some(&ingress.name), "WrongProject", message))
}
