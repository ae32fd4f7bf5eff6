//! Collects the steps of a plan, and works out the readiness of each.

use super::planned::Object;
use super::{Hold, Obstacles, Plan, Planned, Readiness, Stage, StepKey, Urgency};
use crate::balancer::{Id, Step};
use crate::model::Name;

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
        let key = StepKey::new(&step, object, meta.urgency);
        let readiness = match self.obstacles.blocks(&key, meta.source, meta.urgency) {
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
            details: Vec::new(),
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
