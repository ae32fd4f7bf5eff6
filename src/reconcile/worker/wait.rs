//! The time between two plans.

use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Sleep, sleep_until};

use super::{Next, Worker};
use crate::balancer::Summary;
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
                () = sleep_until(until.into()) => self.executor.cache.age(),
            },
            Next::Resync(retry) => {
                let surveyed = tokio::select! {
                    _ = edits.changed() => false,
                    Some(()) = timer(retry) => false,
                    Ok(()) = self.listings.changed() => true,
                };
                self.executor.cache.age();
                if surveyed {
                    self.absorb_survey(inputs);
                    self.grace.follow(inputs, inputs, Instant::now());
                }
            }
            Next::Octavia(summary, haste, retry) => {
                let age = pending_for(&summary);
                let report_at = self.stuck_told.map_or_else(
                    || Instant::now() + STUCK_AFTER.saturating_sub(age),
                    |at| at + STUCK_AFTER,
                );
                tokio::select! {
                    _ = edits.changed() => {}
                    Some(()) = timer(retry) => {}
                    () = sleep_until(report_at.into()) => self.report_stuck(inputs, &summary),
                    Some(settled) = self.executor.settled(&summary.id, summary.status, haste) => self.confirm(inputs, settled).await,
                }
            }
        }
    }

    async fn confirm(&mut self, inputs: &Inputs, settled: Settled) {
        self.stuck_told = None;
        self.executor.cache.age_addresses();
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

    fn report_stuck(&mut self, inputs: &Inputs, summary: &Summary) {
        self.stuck_told = Some(Instant::now());
        self.reconciler.metrics.reconciled(Outcome::Waiting);
        let age = SignedDuration::from_mins(
            i64::try_from(pending_for(summary).as_secs() / 60).unwrap_or_default(),
        );
        let (id, status) = (&summary.id, summary.status.as_str());
        let message = format!(
            "load balancer {id} has been {status} for {age:#} and takes no changes until that ends; \
             if it does not, only the cloud's operator can reset it"
        );
        events::warning(inputs, &Warning::new(None, "Waiting", message));
    }
}

fn pending_for(summary: &Summary) -> Duration {
    let since = summary.updated_at.unwrap_or(summary.created_at);
    Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default()
}

/// Gives `None` at once if there is no time to wait for.
fn timer(until: Option<Instant>) -> OptionFuture<Sleep> {
    until.map(|at| sleep_until(at.into())).into()
}
