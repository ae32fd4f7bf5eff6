//! Sends one step, follows it until Octavia is done, and learns from how it fails.

use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;
use tracing::info;

use super::decide::Refusals;
use super::error::Backoff;
use super::poller::{Haste, Settled};
use super::view::View;
use super::{Error, Reconciler};
use crate::assign::Assignment;
use crate::balancer::{Capabilities, Feature, Id, Port, Status, Step, mark};
use crate::openstack::{self, Cloud, Kind};
use crate::plan::Planned;
use crate::translate;

/// How long a create whose answer was lost gets to show up before it is sent again.
const GRACE: Duration = Duration::from_secs(20);
/// How often it is looked for meanwhile.
const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// No cloud refuses a body as small as this for its size.
const SMALLEST_BODY_LIMIT: usize = 2048;

pub(super) struct Executor<'a> {
    reconciler: &'a Reconciler,
    pub view: View,
    pub refusals: Refusals,
    /// The write that Octavia is working on, and since when.
    unconfirmed: Option<(Planned, Instant)>,
    wait: Option<Wait>,
    /// A step that must not be sent before this time.
    embargo: Option<(Embargo, Instant)>,
    rebuilds: Backoff,
}

struct Wait {
    id: Id,
    status: Status,
    haste: Haste,
    settled: oneshot::Receiver<Settled>,
}

enum Embargo {
    /// This step, whose outcome is unknown.
    Repeat(Box<Planned>),
    /// Creating, as the last load balancer ended in ERROR.
    Create,
}

impl<'a> Executor<'a> {
    pub fn new(reconciler: &'a Reconciler) -> Self {
        Self {
            reconciler,
            view: View::new(),
            refusals: Refusals::default(),
            unconfirmed: None,
            wait: None,
            embargo: None,
            rebuilds: Backoff::new(Duration::from_secs(2), Duration::from_secs(300)),
        }
    }

    /// How long to pause before looking again, if this step may not be sent yet.
    pub fn embargo(&self, planned: &Planned) -> Option<Duration> {
        let (embargo, until) = self.embargo.as_ref()?;
        let left = until.checked_duration_since(Instant::now())?;
        match embargo {
            Embargo::Repeat(lost) => repeats(lost, planned).then_some(left.min(LOOK_AGAIN)),
            Embargo::Create => {
                matches!(planned.step, Step::CreateLoadBalancer { .. }).then_some(left)
            }
        }
    }

    /// Returns whether the step was accepted. If not, the next plan goes another way.
    /// With `impatient`, a certificate that keeps failing is set aside, so that the rest can go on.
    pub async fn send(
        &mut self,
        cloud: &Cloud,
        planned: &Planned,
        impatient: bool,
    ) -> Result<bool, Error> {
        info!("{}", planned.says);
        let _turn = match planned.step {
            Step::CreateLoadBalancer { .. } => self.reconciler.creates.acquire().await.ok(),
            _ => None,
        };
        let began = Instant::now();
        let sent = match self.view.obstacle(&planned.step) {
            Some(error) => Err(error.clone()),
            None => cloud.execute(&planned.step).await,
        };
        let error = match sent {
            Ok(outcome) => {
                self.accepted(planned, outcome);
                return Ok(true);
            }
            Err(error) => error,
        };
        if error.kind() == Kind::OutcomeUnknown && planned.step.would_double() {
            // A cloud that was too slow to answer may need as long again.
            let grace = GRACE.max(began.elapsed());
            self.embargo = Some((
                Embargo::Repeat(planned.clone().into()),
                Instant::now() + grace,
            ));
        }
        if self.finds_another_way(&planned.step, &error, impatient) {
            info!(%error, "the cloud refused; planning without that");
            return Ok(false);
        }
        Err(Error::Write {
            what: planned.says.clone(),
            error,
        })
    }

    fn accepted(&mut self, planned: &Planned, outcome: openstack::Outcome) {
        let head = self.view.observed.head();
        let concerns_twin = matches!(&planned.step, Step::DeleteLoadBalancer { id } if head.is_none_or(|head| head.id != *id));
        if planned.step.locks()
            && !concerns_twin
            && head.is_some_and(|head| head.status == Status::Error)
        {
            self.embargo = Some((Embargo::Create, Instant::now() + self.rebuilds.next()));
        } else if matches!(&self.embargo, Some((Embargo::Repeat(lost), _)) if repeats(lost, planned))
        {
            self.embargo = None;
        }
        let step = self.view.record(planned.step.clone(), outcome);
        if step.locks() && !concerns_twin {
            let planned = Planned {
                step,
                ..planned.clone()
            };
            (self.unconfirmed, self.wait) = (Some((planned, Instant::now())), None);
        }
    }

    fn finds_another_way(
        &mut self,
        step: &Step,
        error: &openstack::Error,
        impatient: bool,
    ) -> bool {
        let limits = &self.reconciler.limits;
        let known = limits.get();
        let populated =
            matches!(step, Step::CreateLoadBalancer { tree, .. } if !tree.listeners.is_empty());
        let batch = matches!(step, Step::SetMembers { .. });
        match (step, error.kind()) {
            (_, Kind::BatchMembersRefused | Kind::Unsupported) if batch => {
                limits.set(Capabilities {
                    batch_members: false,
                    ..known
                });
                self.view.demand_member_ids();
            }
            (_, Kind::TooLarge)
                if (populated || batch) && known.body_limit >= SMALLEST_BODY_LIMIT =>
            {
                limits.set(Capabilities {
                    body_limit: known.body_limit / 2,
                    ..known
                });
                self.view.demand_member_ids();
            }
            (_, Kind::Unsupported | Kind::Invalid) if populated => {
                self.refusals.populated_create = true
            }
            (Step::StoreSecret { certificate, .. }, kind) if impatient || is_lasting(kind) => {
                self.refusals
                    .certificates
                    .insert(certificate.fingerprint.clone(), error.to_string());
                self.view.age();
            }
            (_, Kind::CertificateUnreadable) if impatient => {
                return self.refuse_named_certificates(error);
            }
            // Some providers answer a populated create with a plain 500.
            (_, Kind::OutcomeUnknown) if populated && impatient => {
                self.refusals.populated_create =
                    error.status().is_some_and(|status| status.as_u16() == 500);
                return false;
            }
            _ => return false,
        }
        true
    }

    /// Holds back the member of a group for whose sake a step was refused, so that the others can
    /// go on. Returns whether the next plan goes another way.
    pub fn spare_the_others(
        &mut self,
        assignment: &Assignment,
        step: &Step,
        error: &Error,
    ) -> bool {
        let kind = error.cloud().map(openstack::Error::kind);
        let participants = assignment.participants();
        if participants.len() < 2
            || !matches!(kind, Some(Kind::Quota | Kind::Invalid | Kind::Unsupported))
        {
            return false;
        }
        let Refusals {
            populated_create,
            setbacks,
            ..
        } = &mut self.refusals;
        if let Step::CreateLoadBalancer { .. } = step {
            // Only single steps show who asks for too much.
            return !std::mem::replace(populated_create, true);
        }
        translate::beneficiary(step, &participants, &self.view.observed).is_some_and(|ingress| {
            setbacks
                .ingresses
                .insert(ingress.clone(), error.to_string())
                .is_none()
        })
    }

    /// Sets aside the secrets that Octavia names and is not serving yet. Returns whether there were any.
    fn refuse_named_certificates(&mut self, error: &openstack::Error) -> bool {
        let listener = self.view.observed.listener(Port::Https);
        let served = listener
            .map(|listener| listener.config.certificates.clone())
            .unwrap_or_default();
        let is_named = |id: &Id| !served.contains(id) && error.cloud_words().contains(id.as_str());
        self.refuse_certificates(is_named, &error.to_string())
    }

    fn refuse_certificates(&mut self, at_fault: impl Fn(&Id) -> bool, why: &str) -> bool {
        let refused = &mut self.refusals.certificates;
        let before = refused.len();
        let secrets = self
            .view
            .observed
            .secrets
            .iter()
            .filter(|secret| at_fault(&secret.id));
        let fingerprints = secrets.filter_map(|secret| mark::secret_fingerprint(&secret.name));
        refused.extend(fingerprints.map(|each| (each.to_owned(), why.to_owned())));
        refused.len() > before
    }

    /// Waits until the load balancer is no longer pending. May be cancelled and called again.
    pub async fn settled(&mut self, id: &Id, status: Status, haste: Haste) -> Option<Settled> {
        self.wait
            .take_if(|wait| (&wait.id, wait.status, wait.haste) != (id, status, haste));
        let wait = self.wait.get_or_insert_with(|| {
            let accepted_at = self.unconfirmed.as_ref().map(|(_, at)| *at);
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
    /// Returns whether there was one that has changed the load balancer.
    pub async fn confirm(&mut self, cloud: &Cloud, settled: Settled) -> Result<bool, Error> {
        let head = settled.map_err(Error::Observe)?;
        let ours = self.view.observed.head().map(|head| head.id.clone());
        let (Some((Planned { step, says, .. }, _)), Some(head)) = (self.unconfirmed.take(), head)
        else {
            self.view.doubt_head();
            return Ok(false);
        };
        let failed = Error::Confirm {
            what: says,
            load_balancer: head.id.clone(),
        };
        match step {
            _ if ours.as_ref() != Some(&head.id) => self.view.doubt_head(),
            Step::CreateLoadBalancer { .. } if head.status == Status::Active => {
                // Reading it back costs a call for each route and pool, so the next resync does it.
                let version = cloud.version().await.map_err(Error::Observe)?;
                match version.has(Feature::FaithfulCreate) {
                    true => self.view.settle(head),
                    false => self.view.reread(head),
                }
            }
            Step::CreateLoadBalancer { .. } => {
                // Some clouds fail only at populated creates, so every other try goes step by step.
                self.refusals.populated_create ^= true;
                return Err(failed);
            }
            Step::DeleteLoadBalancer { .. } => return Err(failed),
            _ if head.status == Status::Active
                && cloud.took_effect(&step).await.map_err(Error::Observe)? =>
            {
                // Only members that are known by id can be deleted one by one.
                let version = cloud.version().await.map_err(Error::Observe)?;
                match step {
                    Step::SetMembers { .. } if !version.has(Feature::EmptyBatches) => {
                        self.view.reread(head)
                    }
                    _ => self.view.settle(head),
                }
            }
            Step::UpdateListener { from, to, .. } if from.certificates != to.certificates => {
                let is_new =
                    |id: &Id| to.certificates.contains(id) && !from.certificates.contains(id);
                self.refuse_certificates(is_new, &failed.to_string());
                return Err(failed);
            }
            _ => return Err(failed),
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
            Error::Observe(_) | Error::Firewall(_) | Error::Cluster { .. } => true,
        };
        if without_effect {
            self.view.age()
        } else {
            self.view.doubt_all()
        }
        // If Octavia is still at work, reading its head will show that, and then its children.
        if self
            .view
            .observed
            .head()
            .is_some_and(|head| head.status.is_pending())
        {
            self.view.doubt_head();
        }
        (self.unconfirmed, self.wait) = (None, None);
    }

    /// The load balancer answers, so its next failure is a new one.
    pub fn serving(&mut self) {
        self.rebuilds.reset();
        self.refusals.populated_create = false;
    }
}

/// Stand-in ids differ from plan to plan, but the words do not. A second create doubles the load
/// balancer whatever it holds.
fn repeats(lost: &Planned, next: &Planned) -> bool {
    let creates = |planned: &Planned| matches!(planned.step, Step::CreateLoadBalancer { .. });
    lost.says == next.says || (creates(lost) && creates(next))
}

/// Whether trying again soon would meet the same answer.
pub(super) fn is_lasting(kind: Kind) -> bool {
    matches!(
        kind,
        Kind::Quota
            | Kind::Forbidden
            | Kind::Invalid
            | Kind::TooLarge
            | Kind::Unsupported
            | Kind::NoEndpoint
    )
}
