//! Picks the next write to one load balancer, without any I/O.
//!
//! Octavia takes one write at a time, and each takes seconds. So the steps that take away go first,
//! and the rest take turns: by namespace, then by source, then by object. A step that fails waits
//! for its retry, and holds up only the steps that must follow it.

mod failures;
#[cfg(test)]
mod tests;
mod turns;

use std::collections::BTreeSet;
use std::time::Instant;

pub use failures::{Cause, FailureKey, Failures, Fault};
pub use turns::Turns;

use crate::balancer::{Observed, Summary};
use crate::model::Name;
use crate::plan::{Hold, Plan, Planned, Readiness, Stage};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action<'p, 'o> {
    /// Send [`Planned::as_next`].
    Send(&'p Planned),
    /// Plan again when the inputs change, or sooner as the fields say.
    Wait {
        /// A load balancer whose pending state is to end.
        pending: Option<&'o Summary>,
        until: Option<Instant>,
    },
}

/// The sources whose steps wait briefly for an expected change in the cluster. A step that takes
/// away never waits.
#[derive(Clone, Debug, Default)]
pub struct Delays {
    pub sources: BTreeSet<Name>,
    /// True if the steps of all sources wait.
    pub all: bool,
    pub until: Option<Instant>,
}

impl Delays {
    pub fn add(&mut self, sources: impl IntoIterator<Item = Name>, until: Instant) {
        self.sources.extend(sources);
        self.until = Some(self.until.map_or(until, |sooner| sooner.min(until)));
    }

    pub fn add_all(&mut self, until: Instant) {
        self.all = true;
        self.add([], until);
    }

    pub fn include(&self, source: &Name) -> bool {
        self.all || self.sources.contains(source)
    }

    fn hold_up(&self, planned: &Planned, summary: Option<&Summary>) -> bool {
        !planned.urgency.takes_away()
            && match &planned.source {
                Some(source) => self.include(source),
                // A create holds the routes of all sources.
                None => self.all || (summary.is_none() && !self.sources.is_empty()),
            }
    }
}

pub fn next_action<'p, 'o>(
    plan: &'p Plan,
    observed: &'o Observed,
    failures: &Failures,
    turns: &Turns,
    delays: &Delays,
    now: Instant,
) -> Action<'p, 'o> {
    let summary = observed.summary();
    let can_go = |planned: &&Planned| {
        planned.readiness == Readiness::Ready
            && summary.is_none_or(|summary| takes_now(summary, planned))
            && failures.allow(planned, now)
            && !delays.hold_up(planned, summary)
    };
    let steps: Vec<_> = plan.steps.iter().filter(can_go).collect();
    if let Some(planned) = turns.pick(&steps) {
        return Action::Send(planned);
    }
    let is_held_by = |it: &&Summary| matches!(&plan.hold, Some(Hold::Busy(id)) if *id == it.id);
    let mut summaries = observed.duplicates.iter().filter(is_held_by).chain(summary);
    let retry = failures.next_retry(plan, now);
    Action::Wait {
        pending: summaries.find(|summary| summary.status.is_pending()),
        until: retry.into_iter().chain(delays.until).min(),
    }
}

fn takes_now(summary: &Summary, planned: &Planned) -> bool {
    // Pike names the VIP port only once it has built the load balancer.
    planned.stage.runs_during(summary.status)
        && (planned.stage != Stage::Expose || summary.vip_port.is_some())
}
