//! Shares one load balancer's writes among its namespaces and sources.

use std::collections::{HashMap, HashSet, VecDeque};

use crate::model::Name;
use crate::plan::{Planned, Stage, StepKey, Urgency};

/// How many writes are remembered. A load balancer has fewer objects than this.
const REMEMBERED: usize = 4096;
/// After this many urgent writes in a row, a namespace lets one ordinary write pass.
const LONGEST_URGENT_RUN: usize = 8;

#[derive(Debug, Default)]
pub struct Turns {
    /// The recent writes to Octavia, the newest first.
    recent: VecDeque<Turn>,
    /// The sources that have had a write to Barbican since the last of them.
    at_barbican: HashSet<Option<Name>>,
}

#[derive(Debug)]
struct Turn {
    key: StepKey,
    source: Option<Name>,
    urgency: Urgency,
}

impl Turns {
    /// Notes a step that was sent. Only a write to Octavia takes a turn.
    pub fn record(&mut self, planned: &Planned) {
        if planned.step.is_for_barbican() {
            self.at_barbican.insert(planned.source.clone());
        } else if planned.step.is_for_octavia() {
            self.at_barbican.clear();
            self.recent.truncate(REMEMBERED - 1);
            self.recent.push_front(Turn {
                key: planned.key.clone(),
                source: planned.source.clone(),
                urgency: planned.urgency,
            });
        }
    }

    /// Picks the step to send. `steps` are in the order of their plan.
    pub(super) fn pick<'a>(&self, steps: &[&'a Planned]) -> Option<&'a Planned> {
        let steps = steps.iter().copied();
        let urgent = steps.clone().filter(|it| it.urgency.takes_away());
        // No request waits for tidying, so it is no reason to leave a route open.
        let is_closing = urgent.clone().any(|it| it.urgency == Urgency::Close);
        let ordinary = steps
            .filter(|it| !(it.urgency.takes_away() || (is_closing && it.stage == Stage::Tidy)));
        self.least_recent(urgent.clone().filter(|it| !self.must_yield(it)), true)
            .or_else(|| ordinary.clone().find(|it| self.needs_no_turn(it)))
            .or_else(|| {
                self.least_recent(
                    ordinary.clone().filter(|it| it.step.is_for_octavia()),
                    false,
                )
            })
            .or_else(|| ordinary.clone().next())
            .or_else(|| self.least_recent(urgent, true))
    }

    /// Whether an ordinary step needs no turn: every source waits for it, or it is a quick write
    /// outside Octavia. A source gets one Barbican write at a time, as its Secret may keep
    /// changing.
    fn needs_no_turn(&self, planned: &Planned) -> bool {
        match planned.step.is_for_octavia() {
            true => planned.source.is_none() && planned.urgency == Urgency::Serve,
            false => planned.step.is_for_neutron() || !self.at_barbican.contains(&planned.source),
        }
    }

    /// Whether an urgent step has to let an ordinary one pass. Pods that never stop changing make
    /// the same step urgent again after each write, and would take every turn.
    fn must_yield(&self, planned: &Planned) -> bool {
        // A removal that was let through also ends the run of the steps that are more urgent.
        let last = planned.urgency.max(Urgency::Drop);
        let run = self.recent.iter().take_while(|turn| turn.urgency <= last);
        let mut own = run
            .filter(|turn| {
                namespace(&turn.source) == namespace(&planned.source)
                    && turn.urgency == planned.urgency
            })
            .enumerate();
        own.any(|(count, turn)| turn.key == planned.key || count + 1 >= LONGEST_URGENT_RUN)
    }

    /// The step of the namespace, and then the source, whose last turn of this kind is longest ago.
    fn least_recent<'a>(
        &self,
        steps: impl Iterator<Item = &'a Planned>,
        urgent: bool,
    ) -> Option<&'a Planned> {
        let mut steps = steps.peekable();
        steps.peek()?;
        let (mut namespaces, mut sources, mut keys) =
            (HashMap::new(), HashMap::new(), HashMap::new());
        let turns = self.recent.iter().rev();
        let turns = turns.filter(|turn| turn.urgency.takes_away() == urgent);
        for (at, turn) in turns.enumerate() {
            namespaces.insert(namespace(&turn.source), at);
            sources.insert(&turn.source, at);
            keys.insert(&turn.key, at);
        }
        steps.min_by_key(|planned| {
            (
                urgent.then_some(planned.urgency),
                namespaces.get(&namespace(&planned.source)).copied(),
                sources.get(&planned.source).copied(),
                planned.urgency,
                // The steps that make a route answer keep the plan's order, which finishes one
                // route before it starts the next.
                keys.get(&planned.key)
                    .copied()
                    .filter(|_| planned.urgency != Urgency::Serve),
            )
        })
    }
}

fn namespace(source: &Option<Name>) -> Option<&str> {
    source.as_ref().map(|it| it.namespace.as_str())
}
