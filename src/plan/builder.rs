//! Collects the steps of a plan, and works out the readiness of each.

use std::mem::{Discriminant, discriminant};
use std::net::SocketAddr;

use super::{Hold, Plan};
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

#[cfg(test)]
impl Planned {
    /// A step that is ready, outside any plan.
    pub(crate) fn alone(step: Step, source: Option<&Name>, urgency: Urgency) -> Self {
        let obstacles = Obstacles::default();
        let mut builder = PlanBuilder::new(&obstacles);
        builder.push(StepMeta::serve(source).with(urgency), String::new(), step);
        builder.steps.remove(0)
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
    pub awaited: Vec<Name>,
}

/// A step that the cloud keeps refusing.
#[derive(Clone, Debug)]
pub struct RefusedStep {
    pub key: StepKey,
    pub source: Option<Name>,
    pub for_quota: bool,
}

impl Obstacles {
    pub fn is_frozen(&self, source: Option<&Name>) -> bool {
        self.all_frozen
            || source.is_some_and(|it| self.frozen.contains(it) || self.awaited.contains(it))
    }

    /// Whether a quota keeps this source from adding a policy or a rule.
    pub(super) fn lacks_room_for_routes(&self, source: Option<&Name>) -> bool {
        self.refused.iter().any(|refused| {
            refused.for_quota
                && refused.source.as_ref() == source
                && matches!(refused.key.object, Object::Route(..) | Object::Rule(..))
        })
    }

    fn block(
        &self,
        key: &StepKey,
        StepMeta {
            source, urgency, ..
        }: StepMeta,
    ) -> bool {
        if urgency == Urgency::Remove && source.is_some_and(|it| self.awaited.contains(it)) {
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

/// A step's place in the schedule: everything about it except the write itself.
#[derive(Clone, Copy)]
pub(super) struct StepMeta<'a> {
    pub stage: Stage,
    pub urgency: Urgency,
    pub source: Option<&'a Name>,
    /// The greatest readiness that [`PlanBuilder::push`] returned for the steps that it follows.
    pub after: Readiness,
}

impl<'a> StepMeta<'a> {
    pub fn serve(source: Option<&'a Name>) -> Self {
        Self {
            stage: Stage::Serve,
            urgency: Urgency::Serve,
            source,
            after: Readiness::Ready,
        }
    }

    pub fn tidy(source: Option<&'a Name>) -> Self {
        Self::serve(source).at(Stage::Tidy).with(Urgency::Refresh)
    }

    pub fn at(self, stage: Stage) -> Self {
        Self { stage, ..self }
    }

    pub fn with(self, urgency: Urgency) -> Self {
        Self { urgency, ..self }
    }

    pub fn after(self, steps: Readiness) -> Self {
        let after = self.after.max(steps);
        Self { after, ..self }
    }
}

/// A plan under construction.
pub(super) struct PlanBuilder<'a> {
    pub steps: Vec<Planned>,
    pub obstacles: &'a Obstacles,
    /// The readiness of the steps that all later ones follow, such as the load balancer's create.
    pub prerequisites: Readiness,
    /// The readiness of the steps that shut clients out of every route. New routes follow them.
    pub restrictions: Readiness,
    placeholders: usize,
}

impl<'a> PlanBuilder<'a> {
    pub fn new(obstacles: &'a Obstacles) -> Self {
        Self {
            steps: Vec::new(),
            obstacles,
            prerequisites: Readiness::Ready,
            restrictions: Readiness::Ready,
            placeholders: 0,
        }
    }

    /// Adds a step, and returns the readiness of any step that follows it.
    pub fn push(&mut self, meta: StepMeta, text: String, step: Step) -> Readiness {
        self.push_for(Object::of(&step), meta, text, step)
    }

    pub fn push_for(
        &mut self,
        object: Object,
        meta: StepMeta,
        text: String,
        step: Step,
    ) -> Readiness {
        let key = StepKey {
            kind: discriminant(&step),
            object,
            takes_away: meta.urgency.takes_away(),
        };
        let readiness = match self.obstacles.block(&key, meta) {
            true => Readiness::Blocked,
            false => meta.after.max(self.prerequisites),
        };
        self.steps.push(Planned {
            step,
            key,
            source: meta.source.cloned(),
            stage: meta.stage,
            urgency: meta.urgency,
            readiness,
            description: text,
            present_index: None,
        });
        readiness.max(Readiness::Waiting)
    }

    /// Adds a step that all later ones follow.
    pub fn require(&mut self, meta: StepMeta, text: String, step: Step) {
        self.prerequisites = self.push(meta, text, step);
    }

    /// The readiness of a step that follows all those so far for which `applies` holds.
    pub fn after_all(&self, applies: impl Fn(&Planned) -> bool) -> Readiness {
        let steps = self.steps.iter().filter(|planned| applies(planned));
        let steps = steps.map(|planned| planned.readiness.max(Readiness::Waiting));
        steps.max().unwrap_or_default()
    }

    /// The readiness of a step that lets more clients in. It follows every change to the routes,
    /// except those of a source that is frozen or whose additions are refused.
    pub fn after_routing(&self) -> Readiness {
        self.after_all(|planned| match planned.urgency {
            Urgency::Serve => planned.readiness != Readiness::Blocked || planned.source.is_none(),
            Urgency::Remove if planned.readiness == Readiness::Blocked => {
                !self.obstacles.is_frozen(planned.source.as_ref())
            }
            urgency => matches!(urgency, Urgency::Close | Urgency::Remove),
        })
    }

    /// A placeholder id for an object that a step is about to create.
    pub fn placeholder_id(&mut self) -> Id {
        self.placeholders += 1;
        format!("new-{}", self.placeholders).into()
    }

    pub fn held(self, hold: Hold) -> Plan {
        Plan {
            steps: self.steps,
            hold: Some(hold),
            ..Plan::default()
        }
    }
}
