//! The time between two plans.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::{Next, Worker};
use crate::balancer::Head;
use crate::metrics::Outcome;
use crate::reconcile::{Error, Wish, story};

/// A load balancer that has been pending for this long is reported, and then as often again.
const STUCK_AFTER: Duration = Duration::from_secs(300);
const SETBACK_PAUSE: Duration = Duration::from_secs(15);

impl Worker<'_> {
    pub(super) async fn wait(&mut self, wish: &Wish, next: Next) -> Result<(), Error> {
        let mut edits = self.inbox.clone();
        match next {
            Next::Nothing | Next::Never => tokio::task::yield_now().await,
            Next::Time(pause) => {
                if timeout(pause, edits.changed()).await.is_err() {
                    self.executor.refusals.certificates.clear();
                }
                self.executor.view.age();
                // A failure that lasts must not hide drift.
                if self.surveys.has_changed().unwrap_or_default() {
                    self.absorb_survey(wish);
                }
            }
            Next::Resync => {
                let set_back = !self.executor.refusals.setbacks.is_empty();
                if set_back {
                    self.forget_setbacks();
                }
                let surveyed = tokio::select! {
                    _ = edits.changed() => false,
                    () = sleep(SETBACK_PAUSE), if set_back => false,
                    Ok(()) = self.surveys.changed() => true,
                };
                self.executor.view.age();
                if surveyed {
                    self.absorb_survey(wish);
                }
            }
            Next::Octavia(head, haste) => {
                let age = pending_for(&head);
                let report_at = self.stuck_told.map_or_else(
                    || Instant::now() + STUCK_AFTER.saturating_sub(age),
                    |at| at + STUCK_AFTER,
                );
                tokio::select! {
                    _ = edits.changed() => {}
                    () = sleep_until(report_at) => self.report_stuck(wish, &head),
                    Some(settled) = self.executor.settled(&head.id, head.status, haste) => {
                        self.stuck_told = None;
                        self.executor.view.age_addresses();
                        let confirmed = self.executor.confirm(&self.cloud(), settled).await?;
                        if confirmed && self.put_off.is_none() && self.executor.refusals.certificates.is_empty() {
                            self.failures.reset();
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn report_stuck(&mut self, wish: &Wish, head: &Head) {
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
        story::alarm(wish, "Waiting", &message);
    }
}

fn pending_for(head: &Head) -> Duration {
    let since = head.updated_at.unwrap_or(head.created_at);
    Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default()
}
