//! How a run of writes ends: at rest, or with a retry.

use std::time::Duration;

use tracing::debug;

use super::{Next, Worker};
use crate::metrics::Outcome;
use crate::openstack::Kind;
use crate::reconcile::{Error, Wish, execute, story};

/// After so many failures in a row, a side matter no longer holds up the routes.
const PATIENCE: u32 = 2;
const LASTING_FAILURE_PAUSE: Duration = Duration::from_secs(5);

impl Worker<'_> {
    pub(super) fn is_impatient(&self) -> bool {
        self.failures.count >= PATIENCE
    }

    /// Lets a side matter fail the run, unless it has done so too often: then it is told at the end.
    pub(super) fn tolerate(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        match outcome {
            Err(error) if self.is_impatient() => self.put_off = Some(error),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Ends a run that has no step left.
    pub(super) fn rest(&mut self) -> Result<Next, Error> {
        self.edited_at = None;
        if let Some(error) = self.put_off.take() {
            return Err(error);
        }
        let outcome = match std::mem::take(&mut self.wrote) {
            _ if !self.executor.refusals.setbacks.is_empty() => Outcome::Failed,
            true => Outcome::Changed,
            false => Outcome::Unchanged,
        };
        self.reconciler.metrics.reconciled(outcome);
        if !self.executor.refusals.certificates.is_empty() {
            return Ok(Next::Time(self.failures.next().max(LASTING_FAILURE_PAUSE)));
        }
        self.failures.reset();
        Ok(Next::Resync)
    }

    pub(super) fn failed(&mut self, wish: &Wish, error: &Error) -> Next {
        self.executor.failed(error);
        (self.put_off, self.twins_applied) = (None, false);
        self.passed_over.clear();
        let cloud = error.cloud();
        let kind = cloud.map(crate::openstack::Error::kind);
        // Someone else got there first. Reading again usually settles it.
        let raced = matches!(
            (error, kind),
            (
                Error::Write { .. },
                Some(Kind::Locked | Kind::Conflict | Kind::NotFound | Kind::ChildInError)
            )
        );
        if raced && !self.is_impatient() {
            debug!(%error, "reading again");
            self.reconciler.metrics.reconciled(Outcome::Waiting);
        } else {
            story::alarm(wish, "Failed", &format!("will retry: {error}"));
            self.reconciler.metrics.reconciled(Outcome::Failed);
        }
        let lasting = kind
            .is_some_and(execute::is_lasting)
            .then_some(LASTING_FAILURE_PAUSE);
        let asked = cloud.and_then(crate::openstack::Error::retry_after);
        Next::Time(
            self.failures
                .next()
                .max(asked.max(lasting).unwrap_or_default()),
        )
    }
}
