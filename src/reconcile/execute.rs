//! Sends one step, and follows it until Octavia is done.

use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::info;

use super::cache::{Cache, Part};
use super::poller::Settled;
use super::{Error, Reconciler};
use crate::balancer::{Capabilities, Feature, Id, Observed, Status, Step, Summary};
use crate::openstack::{Cloud, Kind};
use crate::plan::Planned;

/// The body limit is not lowered further below this size, which every cloud accepts.
const SMALLEST_BODY_LIMIT: usize = 2048;

pub(super) struct Executor<'a> {
    reconciler: &'a Reconciler,
    /// The write that Octavia is working on, and when it was accepted.
    in_flight: Option<(Planned, Instant)>,
    wait: Option<Wait>,
}

/// The result of a step that did not fail.
pub(super) enum Sent {
    Done,
    /// Octavia is working on the step: see [`Executor::confirm`].
    InFlight,
    /// The cloud refused a batch or a large body. The next plan stays within the lowered limits.
    Superseded,
}

/// A registration with the poller, kept across rounds.
struct Wait {
    id: Id,
    status: Status,
    settled: oneshot::Receiver<Settled>,
}

impl<'a> Executor<'a> {
    pub fn new(reconciler: &'a Reconciler) -> Self {
        Self {
            reconciler,
            in_flight: None,
            wait: None,
        }
    }

    /// The write that Octavia is working on, unless the load balancer is gone.
    pub fn in_flight(&self, observed: &Observed) -> Option<&Planned> {
        let in_flight = self.in_flight.as_ref().map(|(planned, _)| planned);
        in_flight.filter(|_| observed.summary().is_some())
    }

    /// A pending summary to wait on, if a read shows that the write in flight has ended but
    /// [`Self::confirm`] has not checked it yet.
    pub fn unconfirmed(&self, observed: &Observed) -> Option<Summary> {
        let has_ended = |it: &&Summary| self.in_flight.is_some() && !it.status.is_pending();
        let mut summary = observed.summary().filter(has_ended)?.clone();
        summary.status = Status::Updating;
        Some(summary)
    }

    pub async fn send(
        &mut self,
        cloud: &Cloud,
        cache: &mut Cache,
        planned: &Planned,
    ) -> Result<Sent, Error> {
        info!("{}", planned.description);
        let step = planned.as_next();
        let _permit = match step {
            Step::CreateLoadBalancer { .. } => self.reconciler.creates.acquire().await.ok(),
            _ => None,
        };
        let began = Instant::now();
        let sent = match cache.blocking_error(&step) {
            Some(error) => Err(error.clone()),
            None => cloud.execute(&step).await,
        };
        let (limits, took) = (&self.reconciler.limits, began.elapsed());
        let outcome = match sent {
            Ok(outcome) => outcome,
            Err(error) => {
                let Some(lower) = lowered(limits.get(), &step, error.kind()) else {
                    let what = planned.description.clone();
                    return Err(Error::Write { what, error, took });
                };
                info!(%error, "the cloud refused the request; planning smaller requests");
                limits.set(lower);
                cache.require_member_ids();
                return Ok(Sent::Superseded);
            }
        };
        let ours = cache.observed.summary().map(|summary| &summary.id);
        let is_duplicate = matches!(&step, Step::DeleteLoadBalancer { id } if ours != Some(id));
        let step = cache.apply_write(step, outcome);
        if !step.is_for_octavia() || is_duplicate {
            return Ok(Sent::Done);
        }
        let mut planned = planned.clone();
        planned.step = step;
        (self.in_flight, self.wait) = (Some((planned, Instant::now())), None);
        Ok(Sent::InFlight)
    }

    /// Waits until the load balancer is no longer pending. May be cancelled and called again.
    pub async fn wait_until_settled(&mut self, summary: &Summary) -> Option<Settled> {
        let (id, status) = (&summary.id, summary.status);
        (self.wait).take_if(|wait| (&wait.id, wait.status) != (id, status));
        let accepted_at = self.in_flight.as_ref().map(|(_, at)| *at);
        let wait = self.wait.get_or_insert_with(|| Wait {
            id: id.clone(),
            status,
            settled: (self.reconciler.poller).watch(id.clone(), status, accepted_at),
        });
        let settled = (&mut wait.settled).await.ok();
        self.wait = None;
        settled
    }

    /// Checks that the write in flight worked, because a failed write also leaves the load balancer
    /// ACTIVE. Returns that write, if there was one. `reread` invalidates the children.
    pub async fn confirm(
        &mut self,
        cloud: &Cloud,
        cache: &mut Cache,
        settled: Settled,
        reread: bool,
    ) -> Result<Option<Planned>, Error> {
        let summary = settled.map_err(Error::Observe)?;
        let ours = cache.observed.summary().map(|summary| &summary.id);
        let in_flight = self.in_flight.take().map(|(planned, _)| planned);
        let is_gone = summary.is_none();
        let summary = summary.filter(|it| Some(&it.id) == ours);
        let (Some(planned), Some(summary)) = (&in_flight, summary) else {
            cache.invalidate(&[Part::Summary]);
            let is_delete =
                |it: &Planned| is_gone && matches!(it.step, Step::DeleteLoadBalancer { .. });
            return Ok(in_flight.filter(is_delete));
        };
        let step = &planned.step;
        let took_effect = summary.status == Status::Active
            && match step {
                Step::CreateLoadBalancer { .. } => true,
                Step::DeleteLoadBalancer { .. } => false,
                _ => cloud.took_effect(step).await.map_err(Error::Observe)?,
            };
        if !took_effect {
            let (what, id) = (planned.description.clone(), summary.id);
            return Err(Error::Confirm { what, id });
        }
        let version = cloud.version().await.map_err(Error::Observe)?;
        let is_known = match step {
            // Reading it back costs a call for each route and pool, so that waits for the resync.
            Step::CreateLoadBalancer { .. } => version.has(Feature::FaithfulCreate),
            // Only members that are known by id can be deleted one by one.
            Step::SetMembers { .. } => version.has(Feature::EmptyBatches),
            _ => true,
        };
        cache.set_summary(summary);
        if reread || !is_known {
            cache.invalidate_children();
        }
        Ok(in_flight)
    }

    /// Drops the write in flight, and invalidates whatever the failure may have changed.
    pub fn reset_after(&mut self, cache: &mut Cache, error: &Error) {
        let without_effect = match error {
            Error::Confirm { .. } => false,
            Error::Write { error, .. } => matches!(
                error.kind(),
                Kind::Quota | Kind::Forbidden | Kind::Busy | Kind::NotSent
            ),
            Error::Observe(_) | Error::SecurityGroup(_) | Error::Cluster { .. } => true,
        };
        match without_effect {
            true => cache.expire(),
            false => cache.invalidate_all(),
        }
        // Octavia may still be working. A new summary shows that, and invalidates the children.
        if (cache.observed.summary()).is_some_and(|it| it.status.is_pending()) {
            cache.invalidate(&[Part::Summary]);
        }
        (self.in_flight, self.wait) = (None, None);
    }
}

/// Lower limits that avoid this refusal of `step`, or `None` if limits are not its cause.
fn lowered(mut limits: Capabilities, step: &Step, kind: Kind) -> Option<Capabilities> {
    let populated =
        matches!(step, Step::CreateLoadBalancer { tree, .. } if !tree.listeners.is_empty());
    let batch = matches!(step, Step::SetMembers { .. });
    match kind {
        Kind::BatchMembersRefused | Kind::Unsupported if batch => limits.batch_members = false,
        Kind::TooLarge if (populated || batch) && limits.body_limit >= SMALLEST_BODY_LIMIT => {
            limits.body_limit /= 2
        }
        _ => return None,
    }
    Some(limits)
}
