//! The time between two plans.

use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Sleep, sleep_until};

use super::{Next, Worker};
use crate::balancer::Head;
use crate::metrics::Outcome;
use crate::reconcile::poller::Settled;
use crate::reconcile::{Error, Inputs, Warning, events};

/// A load balancer that has been pending for this long is reported, and then as often again.
const STUCK_AFTER: Duration = Duration::from_secs(300);

impl Worker<'_> {
    pub(super) async fn wait(&mut self, inputs: &Inputs, next: Next) {
        let mut edits = self.inbox.clone();
        match next {
            Next::Nothing | Next::Never => tokio::task::yield_now().await,
            Next::Cluster(until) => tokio::select! {
                _ = edits.changed() => {}
                () = sleep_until(until.into()) => self.executor.view.age(),
            },
            Next::Resync(retry) => {
                let surveyed = tokio::select! {
                    _ = edits.changed() => false,
                    Some(()) = timer(retry) => false,
                    Ok(()) = self.surveys.changed() => true,
                };
                self.executor.view.age();
                if surveyed {
                    self.absorb_survey(inputs);
                    self.grace.follow(inputs, inputs, Instant::now());
                }
            }
            Next::Octavia(head, haste, retry) => {
                let age = pending_for(&head);
                let report_at = self.stuck_told.map_or_else(
                    || Instant::now() + STUCK_AFTER.saturating_sub(age),
                    |at| at + STUCK_AFTER,
                );
                tokio::select! {
                    _ = edits.changed() => {}
                    Some(()) = timer(retry) => {}
                    () = sleep_until(report_at.into()) => self.report_stuck(inputs, &head),
                    Some(settled) = self.executor.settled(&head.id, head.status, haste) => self.confirm(inputs, settled).await,
                }
            }
        }
    }

    async fn confirm(&mut self, inputs: &Inputs, settled: Settled) {
        self.stuck_told = None;
        self.executor.view.age_addresses();
        let planned = self.executor.in_flight().cloned();
        // A create whose answer was lost may hide behind this write.
        let reread = self.failures.has_lost_create(Instant::now());
        match (
            self.executor.confirm(&self.cloud(), settled, reread).await,
            planned,
        ) {
            (Ok(true), Some(planned)) => self.succeeded(&planned),
            (Ok(_), _) => {}
            (Err(error @ Error::Confirm { .. }), planned) => {
                self.failed(inputs, planned.as_ref(), &error)
            }
            (Err(error), _) => self.failed(inputs, None, &error),
        }
    }

    fn report_stuck(&mut self, inputs: &Inputs, head: &Head) {
        self.stuck_told = Some(Instant::now());
        self.reconciler.metrics.reconciled(Outcome::Waiting);
        let age = SignedDuration::from_mins(
            i64::try_from(pending_for(head).as_secs() / 60).unwrap_or_default(),
        );
        let (id, status) = (&head.id, head.status.as_str());
        let message = format!(
            "load balancer {id} has been {status} for {age:#} and takes no changes until that ends; \
             if it does not, only the cloud's operator can reset it"
        );
        events::warning(inputs, &Warning::new(None, "Waiting", message));
    }
}

fn pending_for(head: &Head) -> Duration {
    let since = head.updated_at.unwrap_or(head.created_at);
    Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default()
}

/// Gives `None` at once if there is no time to wait for.
fn timer(until: Option<Instant>) -> OptionFuture<Sleep> {
    until.map(|at| sleep_until(at.into())).into()
}
