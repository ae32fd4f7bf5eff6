//! What a decision has to tell the Ingresses. Pure.

use std::fmt::Display;

use itertools::Itertools;

use crate::assign::{AssignedIngress, Assignment};
use crate::model::{Name, STATE};
use crate::plan::{Obstacles, Plan, Readiness, Urgency};
use crate::translate::{InUse, Reason, Translation};

const MEANWHILE: &str = "Until then, routes can still be closed or removed, and a pool whose Service is deleted stays empty";

/// Something that is wrong for as long as it is found again.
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
        let closes = [Reason::RoutesClosed, Reason::Guarded, Reason::LeftOut].map(Reason::as_str);
        let namespace = self.ingress.as_ref().map(|it| &it.namespace);
        let mut steps = plan.steps.iter().chain(&plan.in_flight);
        closes.contains(&self.reason)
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

pub(super) fn of_plan(
    translation: &Translation,
    plan: &Plan,
    obstacles: &Obstacles,
) -> Vec<Warning> {
    // Of a frozen Ingress's problems, only those that close a route take effect.
    let problems = translation.problems.iter().filter(|it| {
        !obstacles.is_frozen(Some(&it.ingress))
            || matches!(
                it.reason,
                Reason::RoutesClosed | Reason::Guarded | Reason::LeftOut
            )
    });
    let problems =
        problems.map(|it| Warning::new(Some(&it.ingress), it.reason.as_str(), &it.message));
    let refusal = plan
        .address_error
        .iter()
        .map(|why| Warning::new(None, "AddressRefused", why));
    let hold = plan
        .hold
        .iter()
        .filter(|it| !it.is_passing() && !obstacles.all_frozen);
    let hold = hold.map(|why| Warning::new(None, "Failed", why));
    let waiting = waiting_for_frozen(plan, obstacles);
    problems.chain(refusal).chain(hold).chain(waiting).collect()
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
    let warnings = assignment.frozen.iter().map(move |(claim, why)| {
        let name = &claim.ingress().name;
        match freezes_all {
            true => Warning::new(
                None,
                "Frozen",
                format!(
                    "the load balancer is left as it is, because of {name}: {why}. {MEANWHILE}"
                ),
            ),
            false => Warning::new(
                Some(name),
                "Frozen",
                format!("its routes are left as they are: {why}. {MEANWHILE}"),
            ),
        }
    });
    warnings.take(if freezes_all { 1 } else { usize::MAX })
}

/// A warning if the Ingress was served in another project, and is not served in this one.
pub(super) fn wrong_project(
    ours: &str,
    in_use: &InUse,
    claim: &AssignedIngress,
) -> Option<Warning> {
    let ingress = claim.ingress();
    let mut projects = claim.record.placements.iter().flat_map(|it| &it.project);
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
