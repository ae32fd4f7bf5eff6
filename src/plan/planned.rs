//! A step of a plan, with its source, its urgency and whether it can be sent now.

use std::mem::{Discriminant, discriminant};
use std::net::SocketAddr;

use crate::balancer::{Id, Port, Rule, Status, Step};
use crate::model::Name;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Planned {
    /// The write, as it is once all earlier steps of the plan are done. See [`Self::as_next`].
    pub step: Step,
    pub key: StepKey,
    /// The object that the step is for. `None` if it is for the whole load balancer.
    pub source: Option<Name>,
    pub stage: Stage,
    pub urgency: Urgency,
    pub readiness: Readiness,
    /// The step in one short line, for logs and events.
    pub description: String,
    /// What the description leaves out, one line each: the routes in a load balancer's create.
    pub details: Vec<String>,
    /// A policy's index in its listener if the earlier steps are not done.
    pub(super) present_index: Option<usize>,
}

impl Planned {
    /// The write to send if this step goes next, ahead of any earlier ones.
    pub fn as_next(&self) -> Step {
        let mut step = self.step.clone();
        if let Step::CreatePolicy { index, .. }
        | Step::UpdatePolicy {
            index: Some(index), ..
        } = &mut step
        {
            *index = self.present_index.unwrap_or(*index);
        }
        step
    }
}

/// What identifies a step from one plan to the next, though its content may change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StepKey {
    kind: Discriminant<Step>,
    object: Object,
    /// True for a step that only takes away. It is tried even while the full write fails.
    takes_away: bool,
}

/// The object of a step. One that is yet to be created is known by its parent or its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Object {
    /// The only object of its kind, such as the load balancer to create.
    Only,
    Id(Id),
    Name(String),
    Listener(Port),
    Route(Port, Vec<Rule>),
    Rule(Id, Rule),
    Member(Id, SocketAddr),
}

impl Object {
    pub fn of(step: &Step) -> Self {
        match step {
            Step::CreateLoadBalancer { .. }
            | Step::AllocateFloatingIp { .. }
            | Step::CreatePolicy { .. } => Self::Only,
            Step::CreateListener { port, .. } => Self::Listener(*port),
            Step::CreatePool { name, .. } | Step::StoreSecret { name, .. } => {
                Self::Name(name.clone())
            }
            Step::CreateMember { pool, address, .. } => Self::Member(pool.clone(), *address),
            Step::CreateRule { policy, rule, .. } => Self::Rule(policy.clone(), rule.clone()),
            Step::SetMembers { pool: id, .. }
            | Step::CreateMonitor { pool: id, .. }
            | Step::MarkLoadBalancer { id, .. }
            | Step::DeleteLoadBalancer { id }
            | Step::UpdateListener { id, .. }
            | Step::DeleteListener { id }
            | Step::UpdatePool { id, .. }
            | Step::DeletePool { id }
            | Step::UpdateMember { id, .. }
            | Step::DeleteMember { id, .. }
            | Step::UpdateMonitor { id, .. }
            | Step::DeleteMonitor { id }
            | Step::UpdatePolicy { id, .. }
            | Step::DeletePolicy { id }
            | Step::UpdateRule { id, .. }
            | Step::AttachFloatingIp { id, .. }
            | Step::DetachFloatingIp { id }
            | Step::MarkFloatingIp { id, .. }
            | Step::ReleaseFloatingIp { id }
            | Step::DeleteSecret { id } => Self::Id(id.clone()),
        }
    }
}

impl StepKey {
    pub(super) fn new(step: &Step, object: Object, urgency: Urgency) -> Self {
        Self {
            kind: discriminant(step),
            object,
            takes_away: urgency.takes_away(),
        }
    }

    /// Whether both steps make the same kind of write to the same object.
    pub(super) fn writes_as(&self, other: &Self) -> bool {
        (self.kind, &self.object) == (other.kind, &other.object)
    }

    /// Whether a quota that refuses this step refuses `other` too.
    fn shares_quota_with(&self, other: &Self) -> bool {
        (self.kind, self.takes_away) == (other.kind, other.takes_away)
            && !matches!(self.object, Object::Id(_))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// A write outside Octavia, which is safe at any time.
    Prepare,
    Serve,
    /// Opens the load balancer to the public.
    Expose,
    Tidy,
}

impl Stage {
    /// Whether the steps of this stage can run while the load balancer has this status.
    pub fn runs_during(self, status: Status) -> bool {
        match self {
            Self::Prepare => true,
            // A new load balancer starts with its allow-list. A pending update may be bringing one.
            Self::Expose => matches!(status, Status::Active | Status::Creating),
            Self::Serve | Self::Tidy => !status.is_pending(),
        }
    }
}

/// How soon a step must be taken, from the most urgent down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Urgency {
    /// Keeps clients from what they may no longer reach, or repairs what prevents that.
    Close,
    /// Drops members whose port or address may now belong to another Service.
    Drop,
    /// Removes a route.
    Remove,
    /// Makes a route answer.
    Serve,
    /// Updates what already answers, as when a node joins. No address waits for it.
    Refresh,
}

impl Urgency {
    /// Whether the step goes ahead of the others, even on a frozen load balancer.
    pub fn takes_away(self) -> bool {
        self < Self::Serve
    }
}

/// Whether a step can be sent, given the steps that it must follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Readiness {
    #[default]
    Ready,
    /// The step follows one that is not done yet.
    Waiting,
    /// The step is refused or frozen, or follows one that is.
    Blocked,
}

/// The steps that cannot be taken for now. The plan goes around them where that is safe.
#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    pub refused: Vec<RefusedStep>,
    /// The sources that get only the steps that take away.
    pub frozen: Vec<Name>,
    /// True if the whole load balancer is frozen.
    pub all_frozen: bool,
    /// The missing sources that may yet be restored. They are frozen, and keep their routes.
    pub unrestored: Vec<Name>,
}

/// A step that failed twice or for a lasting cause, and whose retry is not due yet.
#[derive(Clone, Debug)]
pub struct RefusedStep {
    pub key: StepKey,
    pub source: Option<Name>,
    pub for_quota: bool,
}

impl Obstacles {
    pub fn is_frozen(&self, source: Option<&Name>) -> bool {
        self.all_frozen
            || source.is_some_and(|it| self.frozen.contains(it) || self.unrestored.contains(it))
    }

    /// Whether a quota keeps this source from adding a policy or a rule.
    pub(super) fn lacks_room_for_routes(&self, source: Option<&Name>) -> bool {
        self.refused.iter().any(|refused| {
            refused.for_quota
                && refused.source.as_ref() == source
                && matches!(refused.key.object, Object::Route(..) | Object::Rule(..))
        })
    }

    pub(super) fn blocks(&self, key: &StepKey, source: Option<&Name>, urgency: Urgency) -> bool {
        if urgency == Urgency::Remove && source.is_some_and(|it| self.unrestored.contains(it)) {
            return true;
        }
        let refuses = |refused: &RefusedStep| {
            refused.key == *key
                || (refused.for_quota
                    && refused.source.as_ref() == source
                    && refused.key.shares_quota_with(key))
        };
        (self.is_frozen(source) && !key.takes_away) || self.refused.iter().any(refuses)
    }
}
