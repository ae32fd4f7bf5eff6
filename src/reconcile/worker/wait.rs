//! Waits between two rounds, and confirms a write once Octavia has finished it.

use std::time::{Duration, Instant};

use futures::future::OptionFuture;
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Sleep, sleep_until};

use super::{Next, Worker};
use crate::balancer::Summary;
use crate::metrics::Outcome;
use crate::reconcile::cache::Part;
use crate::reconcile::poller::Settled;
use crate::reconcile::{Error, Inputs, Warning, events};

/// A load balancer that is pending for this long gets a warning, which repeats at this interval.
const STUCK_AFTER: Duration = Duration::from_secs(300);

impl Worker<'_> {
    pub(super) async fn wait(&mut self, inputs: &Inputs, next: Next) {
        let mut edits = self.updates.clone();
        match next {
            Next::Replan | Next::Exit => tokio::task::yield_now().await,
            Next::Refresh(stale) => {
                self.cache.invalidate(&stale);
                tokio::task::yield_now().await;
            }
            Next::Cluster(until) => tokio::select! {
                _ = edits.changed() => {}
                () = sleep_until(until.into()) => self.cache.expire(),
            },
            Next::Idle(retry) => {
                let is_resync = tokio::select! {
                    _ = edits.changed() => false,
                    Some(()) = timer(retry) => false,
                    Ok(()) = self.listings.changed() => true,
                };
                self.cache.expire();
                // No step can be sent to make the next round read, and the object may have appeared.
                if self.failures.has_lost_create(Instant::now()) {
                    self.cache.invalidate(&Part::ALL);
                }
                if is_resync {
                    self.apply_listing(inputs);
                    self.grace.follow(inputs, inputs, Instant::now());
                }
            }
            Next::Octavia(summary, retry) => {
                let first = Instant::now() + STUCK_AFTER.saturating_sub(pending_for(&summary));
                let report_at = self.stuck_reported_at.map_or(first, |at| at + STUCK_AFTER);
                tokio::select! {
                    _ = edits.changed() => {}
                    Some(()) = timer(retry) => {}
                    () = sleep_until(report_at.into()) => self.report_stuck(inputs, &summary),
                    Some(settled) = self.executor.wait_until_settled(&summary) => self.confirm(inputs, settled).await,
                }
            }
        }
    }

    async fn confirm(&mut self, inputs: &Inputs, settled: Settled) {
        self.stuck_reported_at = None;
        self.cache.expire_floating_ips();
        let planned = self.executor.in_flight(&self.cache.observed).cloned();
        // A create whose answer was lost may have taken effect meanwhile.
        let (cloud, reread) = (self.cloud(), self.failures.has_lost_create(Instant::now()));
        let confirmed = (self.executor).confirm(&cloud, &mut self.cache, settled, reread);
        match confirmed.await {
            Ok(Some(done)) => self.record_success(&done),
            Ok(None) => {}
            Err(error) => {
                // Any other error is a failed read, which says nothing about the step.
                let step = planned.filter(|_| matches!(error, Error::Confirm { .. }));
                self.record_failure(inputs, step.as_ref(), &error);
            }
        }
    }

    fn report_stuck(&mut self, inputs: &Inputs, summary: &Summary) {
        self.stuck_reported_at = Some(Instant::now());
        self.reconciler.metrics.reconciled(Outcome::Waiting);
        let minutes = pending_for(summary).as_secs() / 60;
        let age = SignedDuration::from_mins(minutes.try_into().unwrap_or_default());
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

/// Sleeps until the given time. Without one, gives `None` at once.
fn timer(until: Option<Instant>) -> OptionFuture<Sleep> {
    until.map(|at| sleep_until(at.into())).into()
}
