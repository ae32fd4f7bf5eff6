//! The steps of a plan, each with its source, its urgency and whether it can be sent now.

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
    /// The Ingress that it is for. `None` if it is for the whole load balancer.
    pub source: Option<Name>,
    pub stage: Stage,
    pub urgency: Urgency,
    pub readiness: Readiness,
    /// The step in an operator's words.
    pub description: String,
    /// A policy's index in its listener as that is now, without the earlier steps.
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
        let mut script = Script::new(&obstacles);
        script.push(Terms::serve(source).with(urgency), String::new(), step);
        script.steps.remove(0)
    }
}

/// What identifies a step from one plan to the next, though its content may change.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct StepKey {
    kind: Discriminant<Step>,
    object: Object,
    /// A step that only takes away is tried even while the full write to its object fails.
    takes_away: bool,
}

/// The object of a step. One that is yet to be created is known by its parent or its name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) enum Object {
    /// There is only one, such as the load balancer to create.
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
    /// Whether both make the same kind of write to the same object.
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
    /// Outside Octavia, and safe at any time.
    Prepare,
    Serve,
    /// Opens the load balancer to the public.
    Expose,
    Tidy,
}

impl Stage {
    /// Whether its steps need not wait for a load balancer with this status.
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
    /// It follows a step that is not done yet.
    Waiting,
    /// It is refused or frozen, or follows a step that is.
    Blocked,
}

/// The steps that cannot be taken for now. The plan goes around them where that is safe.
#[derive(Clone, Debug, Default)]
pub struct Obstacles {
    pub refused: Vec<RefusedStep>,
    /// These Ingresses get only the steps that take away.
    pub frozen: Vec<Name>,
    /// The same holds for the whole load balancer.
    pub all_frozen: bool,
    /// These Ingresses may yet be restored. They are frozen, and keep their routes too.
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

    /// Whether a quota keeps this Ingress from adding a policy or a rule.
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
        Terms {
            source, urgency, ..
        }: Terms,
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

/// All that is said of a step besides its write.
#[derive(Clone, Copy)]
pub(super) struct Terms<'a> {
    pub stage: Stage,
    pub urgency: Urgency,
    pub source: Option<&'a Name>,
    /// What [`Script::push`] returned for the steps that it must follow, the greatest of them.
    pub after: Readiness,
}

impl<'a> Terms<'a> {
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

/// The steps so far.
pub(super) struct Script<'a> {
    pub steps: Vec<Planned>,
    pub obstacles: &'a Obstacles,
    /// The steps that all later ones follow, such as the create of the load balancer.
    pub prerequisites: Readiness,
    /// The steps that shut clients out of the whole load balancer. New routes follow them.
    pub restrictions: Readiness,
    placeholders: usize,
}

impl<'a> Script<'a> {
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
    pub fn push(&mut self, terms: Terms, says: String, step: Step) -> Readiness {
        self.push_for(Object::of(&step), terms, says, step)
    }

    pub fn push_for(
        &mut self,
        object: Object,
        terms: Terms,
        says: String,
        step: Step,
    ) -> Readiness {
        let key = StepKey {
            kind: discriminant(&step),
            object,
            takes_away: terms.urgency.takes_away(),
        };
        let readiness = match self.obstacles.block(&key, terms) {
            true => Readiness::Blocked,
            false => terms.after.max(self.prerequisites),
        };
        self.steps.push(Planned {
            step,
            key,
            source: terms.source.cloned(),
            stage: terms.stage,
            urgency: terms.urgency,
            readiness,
            description: says,
            present_index: None,
        });
        readiness.max(Readiness::Waiting)
    }

    /// Adds a step that all later ones follow.
    pub fn require(&mut self, terms: Terms, says: String, step: Step) {
        self.prerequisites = self.push(terms, says, step);
    }

    /// The readiness of a step that follows all those so far for which `applies` holds.
    pub fn after_all(&self, applies: impl Fn(&Planned) -> bool) -> Readiness {
        let steps = self.steps.iter().filter(|planned| applies(planned));
        let steps = steps.map(|planned| planned.readiness.max(Readiness::Waiting));
        steps.max().unwrap_or_default()
    }

    /// The readiness of a step that lets more clients in. It follows every change to the routes,
    /// except that one that is frozen, or whose additions are refused, does not hold it up.
    pub fn after_routing(&self) -> Readiness {
        self.after_all(|planned| match planned.urgency {
            Urgency::Serve => planned.readiness != Readiness::Blocked || planned.source.is_none(),
            Urgency::Remove if planned.readiness == Readiness::Blocked => {
                !self.obstacles.is_frozen(planned.source.as_ref())
            }
            urgency => matches!(urgency, Urgency::Close | Urgency::Remove),
        })
    }

    /// An id for something that a step is about to create.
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
