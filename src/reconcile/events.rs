//! Records Kubernetes Events for a load balancer's Ingresses. Each is also a log record.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use itertools::Itertools;
use tokio::time::Instant;
use tracing::{info, warn};

use super::{Decision, Inputs, Warning};
use crate::balancer::Id;
use crate::ingress::Assignment;
use crate::model::{Ingress, Name};
use crate::plan::Planned;

/// How often a lasting warning is repeated. Kubernetes forgets an Event after an hour.
const REPEAT_AFTER: Duration = Duration::from_secs(1800);
/// How many steps an `Updated` event spells out.
const STEPS_SHOWN: usize = 6;

#[derive(Default)]
pub(super) struct Recorder {
    /// When each warning was recorded. The key has the uid, so that a recreated Ingress gets it too.
    recorded: BTreeMap<(Option<String>, &'static str, String), Instant>,
    /// The steps that no `Updated` event has listed yet, with their sources.
    steps: Vec<(Option<Name>, String)>,
    /// The Ingresses whose edits caused those steps.
    edited: BTreeSet<Name>,
    /// The Ingresses that have had the event `Creating`, and not yet `Created`.
    creating: BTreeSet<Name>,
}

impl Recorder {
    pub fn edited(&mut self, ingresses: Vec<Name>) {
        self.edited.extend(ingresses);
    }

    /// Records the warnings that are due, and new or last recorded long ago.
    pub fn lasting_warnings<'a>(
        &mut self,
        inputs: &Inputs,
        warnings: impl IntoIterator<Item = &'a Warning>,
        is_due: impl Fn(&Warning) -> bool,
    ) {
        let mut earlier = std::mem::take(&mut self.recorded);
        let recipients = Recipients::new(inputs);
        for warning in warnings {
            for ingress in recipients.of(warning) {
                let uid = ingress.map(|it| it.uid.clone());
                let key = (uid, warning.reason, warning.message.clone());
                let recent = earlier
                    .remove(&key)
                    .filter(|at| at.elapsed() < REPEAT_AFTER);
                if recent.is_none() {
                    if !is_due(warning) {
                        continue;
                    }
                    record_warning(ingress, warning);
                }
                self.recorded
                    .insert(key, recent.unwrap_or_else(Instant::now));
            }
        }
    }

    pub fn creating(&mut self, inputs: &Inputs, description: &str) {
        self.creating = ingresses(inputs).map(|it| it.name.clone()).collect();
        match inputs.spans_namespaces() {
            true => normal(
                inputs,
                "Creating",
                "started to create the group's load balancer",
            ),
            false => normal(inputs, "Creating", &format!("started to {description}")),
        }
    }

    pub fn step(&mut self, planned: &Planned) {
        self.steps
            .push((planned.source.clone(), planned.description.clone()));
    }

    /// Tells each Ingress whose routes now answer what was done for it.
    pub fn served(&mut self, inputs: &Inputs, decision: &Decision, load_balancer: &Id) {
        let plan = &decision.plan;
        let is_serving = plan.is_serving();
        let is_group = inputs.owner().is_some_and(|it| it.ingress().is_none());
        if (self.steps.is_empty() && self.creating.is_empty()) || !(is_serving || is_group) {
            self.edited.retain(|_| !is_serving);
            return;
        }
        let is_for_all = is_serving
            && self.edited.is_empty()
            && self.steps.iter().any(|(source, _)| source.is_none());
        let mut done = BTreeSet::new();
        for ingress in ingresses(inputs) {
            let name = &ingress.name;
            if !plan.is_programmed(name) || !(is_serving || plan.is_done_with(name)) {
                continue;
            }
            done.insert(name);
            let has_steps = (self.steps.iter()).any(|(source, _)| source.as_ref() == Some(name));
            let has_caused_steps =
                is_serving && self.edited.contains(name) && !self.steps.is_empty();
            let is_created = self.creating.remove(name);
            if ingress.deleting || decision.compiled.left_out.contains(name) {
                continue;
            }
            if is_created {
                let at = plan.address.map(|it| format!(" at {it}"));
                let at = at.unwrap_or_default();
                let message = format!("load balancer {load_balancer} is ready{at}");
                record_normal(ingress, "Created", &message);
            } else if has_steps || has_caused_steps || is_for_all {
                let message = self.summary(inputs, (!is_serving).then_some(name));
                record_normal(ingress, "Updated", &message);
            }
        }
        self.steps.retain(|(source, _)| {
            !is_serving && source.as_ref().is_none_or(|it| !done.contains(it))
        });
        self.edited.retain(|it| !is_serving && !done.contains(it));
        self.creating
            .retain(|name| ingresses(inputs).any(|it| it.name == *name));
    }

    /// The steps so far, or `only` those of one Ingress.
    fn summary(&self, inputs: &Inputs, only: Option<&Name>) -> String {
        // Steps name hosts and Services, which another namespace must not see.
        if inputs.spans_namespaces() {
            return "the group's load balancer is up to date".to_owned();
        }
        let steps = (self.steps.iter()).filter(|it| only.is_none() || it.0.as_ref() == only);
        let more = steps.clone().skip(STEPS_SHOWN).count();
        let more = (more > 0).then(|| format!("and {more} more"));
        let shown = steps.map(|(_, description)| description).take(STEPS_SHOWN);
        format!("done: {}", shown.chain(&more).join("; "))
    }
}

/// A Normal event on each of the load balancer's Ingresses.
pub(super) fn normal(inputs: &Inputs, reason: &str, message: &str) {
    ingresses(inputs).for_each(|ingress| record_normal(ingress, reason, message));
}

/// A Warning event for something that has just happened.
pub(super) fn warning(inputs: &Inputs, warning: &Warning) {
    for ingress in Recipients::new(inputs).of(warning) {
        record_warning(ingress, warning);
    }
}

/// Warns the Ingresses that have an address, yet get a new load balancer without having moved.
pub(super) fn warn_of_new_address(inputs: &Inputs, project: &str) {
    let staying = inputs.assignment.iter().flat_map(Assignment::staying);
    for assigned in staying.filter(|it| it.state.placements.len() == 1) {
        if let Some(address) = assigned.ingress().addresses.first() {
            let message = format!(
                "the Ingress has the address {address}, but the project {project} has no load balancer for it, \
                 so a new one is being built. If that is the wrong project, correct the controller's config"
            );
            let warning = Warning::new(None, "Rebuilding", message);
            record_warning(Some(assigned.ingress()), &warning);
        }
    }
}

struct Recipients<'a> {
    inputs: &'a Inputs,
    /// The load balancer's Ingresses, and those whose guards apply to it.
    by_name: HashMap<&'a Name, &'a Ingress>,
}

impl<'a> Recipients<'a> {
    fn new(inputs: &'a Inputs) -> Self {
        let all = ingresses(inputs).chain(inputs.guarded.iter().map(|it| &*it.ingress));
        let by_name = all.map(|it| (&it.name, it)).collect();
        Self { inputs, by_name }
    }

    /// `None` stands for the log alone, where the Ingress is gone.
    fn of(&self, warning: &Warning) -> Vec<Option<&'a Ingress>> {
        match &warning.ingress {
            Some(name) => vec![self.by_name.get(name).copied()],
            None if self.inputs.assignment.is_none() => vec![None],
            None => ingresses(self.inputs).map(Some).collect(),
        }
    }
}

fn record_normal(ingress: &Ingress, reason: &str, message: &str) {
    info!(ingress = %ingress.name, uid = %ingress.uid, reason, "{message}");
}

fn record_warning(ingress: Option<&Ingress>, warning: &Warning) {
    let (reason, message) = (warning.reason, &warning.message);
    match ingress {
        Some(ingress) => warn!(ingress = %ingress.name, uid = %ingress.uid, reason, "{message}"),
        None => warn!("{message}"),
    }
}

fn ingresses(inputs: &Inputs) -> impl Iterator<Item = &Ingress> {
    inputs.ingresses().map(|assigned| &**assigned.ingress())
}
