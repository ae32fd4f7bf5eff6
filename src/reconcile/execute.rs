//! Sends one step, and follows it until Octavia is done.

use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::info;

use super::cache::Cache;
use super::poller::{Haste, Settled};
use super::{Error, Reconciler};
use crate::balancer::{Capabilities, Feature, Id, Status, Step, Summary};
use crate::openstack::{self, Cloud, Kind};
use crate::plan::Planned;

/// No cloud refuses a body as small as this for its size.
const SMALLEST_BODY_LIMIT: usize = 2048;

pub(super) struct Executor<'a> {
    reconciler: &'a Reconciler,
    pub cache: Cache,
    /// The write that Octavia is working on, and since when.
    in_flight: Option<(Planned, Instant)>,
    wait: Option<Wait>,
}

/// What became of a step that did not fail.
pub(super) enum Sent {
    Done,
    /// Octavia is working on it: see [`Executor::confirm`].
    InFlight,
    /// The cloud lacks something that it needs, and the next plan does without.
    Superseded,
}

struct Wait {
    id: Id,
    status: Status,
    haste: Haste,
    settled: oneshot::Receiver<Settled>,
}

impl<'a> Executor<'a> {
    pub fn new(reconciler: &'a Reconciler) -> Self {
        Self {
            reconciler,
            cache: Cache::new(),
            in_flight: None,
            wait: None,
        }
    }

    pub fn in_flight(&self) -> Option<&Planned> {
        let in_flight = self.in_flight.as_ref().map(|(planned, _)| planned);
        in_flight.filter(|_| self.cache.observed.summary().is_some())
    }

    /// The load balancer as it was before a read showed the write in flight to have ended.
    pub fn unconfirmed(&self) -> Option<Summary> {
        let summary = self
            .cache
            .observed
            .summary()
            .filter(|it| !it.status.is_pending());
        let summary = summary.filter(|_| self.in_flight.is_some())?.clone();
        Some(Summary {
            status: Status::Updating,
            ..summary
        })
    }

    pub async fn send(&mut self, cloud: &Cloud, planned: &Planned) -> Result<Sent, Error> {
        info!("{}", planned.description);
        let step = planned.as_next();
        let _turn = match step {
            Step::CreateLoadBalancer { .. } => self.reconciler.creates.acquire().await.ok(),
            _ => None,
        };
        let began = Instant::now();
        let sent = match self.cache.obstacle(&step) {
            Some(error) => Err(error.clone()),
            None => cloud.execute(&step).await,
        };
        let error = match sent {
            Ok(outcome) => return Ok(self.accepted(planned, step, outcome)),
            Err(error) => error,
        };
        let Some(limits) = lowered(self.reconciler.limits.get(), &step, error.kind()) else {
            let (what, took) = (planned.description.clone(), began.elapsed());
            return Err(Error::Write { what, error, took });
        };
        info!(%error, "the cloud refused; planning without that");
        self.reconciler.limits.set(limits);
        self.cache.demand_member_ids();
        Ok(Sent::Superseded)
    }

    fn accepted(&mut self, planned: &Planned, step: Step, outcome: openstack::Outcome) -> Sent {
        let summary = self.cache.observed.summary();
        let concerns_twin = matches!(&step, Step::DeleteLoadBalancer { id } if summary.is_none_or(|summary| summary.id != *id));
        let step = self.cache.record(step, outcome);
        if !step.locks() || concerns_twin {
            return Sent::Done;
        }
        let mut planned = planned.clone();
        planned.step = step;
        (self.in_flight, self.wait) = (Some((planned, Instant::now())), None);
        Sent::InFlight
    }

    /// Waits until the load balancer is no longer pending. May be cancelled and called again.
    pub async fn settled(&mut self, id: &Id, status: Status, haste: Haste) -> Option<Settled> {
        self.wait
            .take_if(|wait| (&wait.id, wait.status, wait.haste) != (id, status, haste));
        let wait = self.wait.get_or_insert_with(|| {
            let accepted_at = self.in_flight.as_ref().map(|(_, at)| *at);
            let settled = self
                .reconciler
                .poller
                .watch(id.clone(), status, accepted_at, haste);
            Wait {
                id: id.clone(),
                status,
                haste,
                settled,
            }
        });
        let settled = (&mut wait.settled).await.ok();
        self.wait = None;
        settled
    }

    /// Checks that the last write worked: a failed one leaves the load balancer ACTIVE all the same.
    /// Returns whether there was one, and it did. With `reread`, the children are read again.
    pub async fn confirm(
        &mut self,
        cloud: &Cloud,
        settled: Settled,
        reread: bool,
    ) -> Result<bool, Error> {
        let summary = settled.map_err(Error::Observe)?;
        let ours = self.cache.observed.summary().map(|summary| &summary.id);
        let in_flight = self.in_flight.take();
        let is_gone = summary.is_none();
        let (
            Some((
                Planned {
                    step,
                    description: says,
                    ..
                },
                _,
            )),
            Some(summary),
        ) = (&in_flight, summary.filter(|it| Some(&it.id) == ours))
        else {
            self.cache.doubt_head();
            return Ok(is_gone
                && in_flight
                    .is_some_and(|(it, _)| matches!(it.step, Step::DeleteLoadBalancer { .. })));
        };
        let took_effect = summary.status == Status::Active
            && match step {
                Step::CreateLoadBalancer { .. } => true,
                Step::DeleteLoadBalancer { .. } => false,
                _ => cloud.took_effect(step).await.map_err(Error::Observe)?,
            };
        if !took_effect {
            let (what, load_balancer) = (says.clone(), summary.id);
            return Err(Error::Confirm {
                what,
                load_balancer,
            });
        }
        let version = cloud.version().await.map_err(Error::Observe)?;
        let is_known = match step {
            // Reading it back costs a call for each route and pool, so the next resync does it.
            Step::CreateLoadBalancer { .. } => version.has(Feature::FaithfulCreate),
            // Only members that are known by id can be deleted one by one.
            Step::SetMembers { .. } => version.has(Feature::EmptyBatches),
            _ => true,
        };
        match is_known && !reread {
            true => self.cache.settle(summary),
            false => self.cache.reread(summary),
        }
        Ok(true)
    }

    /// Forgets what a failure has put in doubt.
    pub fn failed(&mut self, error: &Error) {
        let without_effect = match error {
            Error::Confirm { .. } => false,
            Error::Write { error, .. } => matches!(
                error.kind(),
                Kind::Quota | Kind::Forbidden | Kind::Busy | Kind::NotSent
            ),
            Error::Observe(_) | Error::SecurityGroup(_) | Error::Cluster { .. } => true,
        };
        if without_effect {
            self.cache.age()
        } else {
            self.cache.doubt_all()
        }
        // If Octavia is still at work, reading its head will show that, and then its children.
        if self
            .cache
            .observed
            .summary()
            .is_some_and(|summary| summary.status.is_pending())
        {
            self.cache.doubt_head();
        }
        (self.in_flight, self.wait) = (None, None);
    }
}

/// The limits within which the cloud may take what it has just refused with `kind`.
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
