//! Records what has failed for one load balancer, and when each failure may be retried.

mod certificates;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBuilder};
use itertools::Itertools;

use crate::balancer::{Id, Observed, Pool, Step};
use crate::model::Name;
use crate::plan::{Plan, Planned, Readiness, RefusedStep, StepKey};

/// After this many failures in a row, the plan goes around what fails.
const ATTEMPTS: u32 = 2;
const LASTING_PAUSE: Duration = Duration::from_secs(5);
/// How long a create whose answer was lost gets to show up before it is sent again.
const LOST_CREATE_PAUSE: Duration = Duration::from_secs(20);
/// How often the cloud is read for that object meanwhile.
const LOOK_AGAIN: Duration = Duration::from_secs(2);
/// A failure that has not come again this long after its retry was due is forgotten.
const MEMORY: Duration = Duration::from_secs(1800);

/// Identifies something that can fail, and that has a backoff of its own.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FailureKey {
    /// The whole load balancer, which pauses after a failed read and after a step's first failure
    /// that is not lasting.
    Cloud,
    /// A step, with its source.
    Step(StepKey, Option<Name>),
    /// A load balancer that ended in ERROR and is to be built again.
    Rebuild,
    /// A certificate, by its fingerprint.
    Certificate(String),
    SecurityGroup,
    /// A write to this Ingress.
    Ingress(Name),
    /// A write to this managed NodePort Service.
    Service(Name),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// Someone else changed the object first. Reading again usually settles it.
    Raced,
    /// The service is down or busy, and the call had no effect.
    Unavailable,
    /// The write may have taken effect, or may yet.
    OutcomeUnknown {
        server_error: bool,
    },
    Quota,
    /// The request is not one that this cloud takes.
    Invalid,
    /// The user may not do it, or the cloud lacks the service.
    Forbidden,
    /// Octavia could not fetch these secrets from Barbican.
    Unreadable(Vec<Id>),
    /// Octavia accepted the write, and failed to carry it out.
    NotCarriedOut,
}

impl Cause {
    /// Whether trying again soon would meet the same answer.
    pub fn is_lasting(&self) -> bool {
        matches!(self, Self::Quota | Self::Invalid | Self::Forbidden)
    }
}

/// One failed attempt.
#[derive(Clone, Debug)]
pub struct Fault {
    pub cause: Cause,
    /// The error's text, for events and logs. No decision depends on it.
    pub message: String,
    /// The least pause before a retry: `Retry-After`, or how long an unanswered call took.
    pub pause: Duration,
}

#[derive(Debug)]
struct Failure {
    fault: Fault,
    /// The number of failed attempts in a row.
    count: u32,
    retry_at: Instant,
    /// True if an early retry could create an object twice.
    may_double: bool,
}

#[derive(Debug, Default)]
pub struct Failures {
    by_key: HashMap<FailureKey, Failure>,
    /// True if the next load balancer is to be built step by step.
    builds_step_by_step: bool,
    /// The seed of the jitter, which keeps load balancers from all retrying at once.
    seed: u64,
}

impl Failures {
    pub fn with_seed(seed: u64) -> Self {
        Self {
            seed,
            ..Self::default()
        }
    }

    /// Notes a failed attempt, and returns how many there have been in a row.
    pub fn add(&mut self, key: FailureKey, fault: &Fault, now: Instant) -> u32 {
        self.by_key.retain(|_, it| now < it.retry_at + MEMORY);
        let count = self.count(&key).saturating_add(1);
        let lasting = fault.cause.is_lasting().then_some(LASTING_PAUSE);
        let pause = self.backoff(&key, fault, count).max(fault.pause);
        let failure = Failure {
            fault: fault.clone(),
            count,
            retry_at: now + pause.max(lasting.unwrap_or_default()),
            may_double: false,
        };
        self.by_key.insert(key, failure);
        count
    }

    pub fn clear(&mut self, key: &FailureKey) {
        self.by_key.remove(key);
    }

    /// Notes a step that failed. Returns whether that is worth a warning: it is not if the next
    /// plan simply goes another way.
    pub fn step_failed(
        &mut self,
        planned: &Planned,
        fault: &Fault,
        observed: &Observed,
        now: Instant,
    ) -> bool {
        let key = FailureKey::of(planned);
        let has_failed_twice = self.count(&key) >= ATTEMPTS;
        if self.refuse_populated_create(&planned.step, &fault.cause, has_failed_twice) {
            return false;
        }
        let blamed =
            self.blamed_certificates(&planned.step, &fault.cause, observed, self.count(&key));
        for fingerprint in &blamed {
            self.add(FailureKey::Certificate(fingerprint.to_string()), fault, now);
        }
        let is_lost =
            matches!(fault.cause, Cause::OutcomeUnknown { .. }) && planned.step.would_double();
        if !blamed.is_empty() && !is_lost {
            self.clear(&key);
            return fault.cause == Cause::NotCarriedOut;
        }
        let count = self.add(key.clone(), fault, now);
        if let Some(failure) = self.by_key.get_mut(&key).filter(|_| is_lost) {
            failure.retry_at = failure.retry_at.max(now + LOST_CREATE_PAUSE);
            failure.may_double = true;
        }
        // One step that keeps failing says nothing more about the cloud, and must not slow the rest.
        if count == 1 && !fault.cause.is_lasting() {
            let mut fault = fault.clone();
            fault.pause = Duration::ZERO;
            self.add(FailureKey::Cloud, &fault, now);
        }
        has_failed_twice || fault.cause != Cause::Raced
    }

    /// Notes a step that the cloud has carried out.
    pub fn step_succeeded(&mut self, planned: &Planned, observed: &Observed, now: Instant) {
        self.clear(&FailureKey::of(planned));
        self.clear(&FailureKey::Cloud);
        match &planned.step {
            Step::StoreSecret { certificate, .. } => {
                let key = FailureKey::Certificate(certificate.fingerprint.clone());
                let is_barbicans = |it: &Failure| {
                    !matches!(it.fault.cause, Cause::NotCarriedOut | Cause::Unreadable(_))
                };
                if self.by_key.get(&key).is_some_and(is_barbicans) {
                    self.clear(&key);
                }
            }
            Step::UpdateListener { to, .. } => self.clear_loaded(to, observed),
            Step::CreateLoadBalancer { tree, .. } => {
                for listener in &tree.listeners {
                    self.clear_loaded(&listener.config, observed);
                }
            }
            step if step.deletes_child() => {
                self.retry_now(now, |key, cause| {
                    matches!(key, FailureKey::Step(..)) && *cause == Cause::Quota
                });
            }
            _ => {}
        }
    }

    /// Notes that a load balancer in ERROR is being deleted. The next one waits, longer each time.
    pub fn rebuilding(&mut self, now: Instant) {
        let fault = Fault {
            cause: Cause::NotCarriedOut,
            message: String::new(),
            pause: Duration::ZERO,
        };
        self.add(FailureKey::Rebuild, &fault, now);
    }

    /// Notes that the load balancer answers, so that its next failure is a new one.
    pub fn serving(&mut self) {
        self.clear(&FailureKey::Rebuild);
        self.builds_step_by_step = false;
    }

    /// Retries at once the failures that an edit of these sources may have fixed. Any edit ends the
    /// backoff of the whole load balancer, since the edit may be urgent.
    pub fn edited(&mut self, sources: &[Name], now: Instant) {
        self.retry_now(now, |key, _| match key {
            FailureKey::Cloud => true,
            FailureKey::Step(_, Some(source)) | FailureKey::Ingress(source) => {
                sources.contains(source)
            }
            FailureKey::Step(_, None) => !sources.is_empty(),
            _ => false,
        });
    }

    /// When `key` may be tried again, unless it may be now.
    pub fn retry_at(&self, key: &FailureKey, now: Instant) -> Option<Instant> {
        Some(self.by_key.get(key)?.retry_at).filter(|at| *at > now)
    }

    pub fn has(&self, key: &FailureKey) -> bool {
        self.by_key.contains_key(key)
    }

    /// Whether `key` has failed too often for anything else to wait for it.
    pub fn is_exhausted(&self, key: &FailureKey) -> bool {
        self.by_key.get(key).is_some_and(Failure::is_exhausted)
    }

    /// Whether a create whose answer was lost may still take effect.
    pub fn has_lost_create(&self, now: Instant) -> bool {
        self.not_yet_due(now).any(|(_, failure)| failure.may_double)
    }

    pub fn refuses_populated_create(&self) -> bool {
        self.builds_step_by_step
    }

    /// The steps that the plan has to go around.
    pub fn refused_steps(&self, now: Instant) -> Vec<RefusedStep> {
        let exhausted = self.not_yet_due(now).filter(|(_, it)| it.is_exhausted());
        let refused = exhausted.filter_map(|(key, failure)| match key {
            FailureKey::Step(step, source) => Some(RefusedStep {
                key: step.clone(),
                source: source.clone(),
                for_quota: failure.fault.cause == Cause::Quota,
            }),
            _ => None,
        });
        refused.collect()
    }

    /// Whether the step may be sent now.
    pub(super) fn allow(&self, planned: &Planned, now: Instant) -> bool {
        let creates = matches!(planned.step, Step::CreateLoadBalancer { .. });
        let mut keys = [FailureKey::Cloud, FailureKey::of(planned)]
            .into_iter()
            .chain(creates.then_some(FailureKey::Rebuild));
        keys.all(|key| self.retry_at(&key, now).is_none())
    }

    /// When to plan again in order to retry a failure.
    pub(super) fn next_retry(&self, plan: &Plan, now: Instant) -> Option<Instant> {
        // A quota that refused one step blocks others too.
        let is_blocked = (plan.steps.iter()).any(|it| it.readiness == Readiness::Blocked);
        let is_planned = |key: &StepKey| is_blocked || plan.steps.iter().any(|it| it.key == *key);
        let retries = self
            .not_yet_due(now)
            .filter_map(|(key, failure)| match key {
                FailureKey::Step(step, _) if !is_planned(step) => None,
                _ if failure.may_double => Some(failure.retry_at.min(now + LOOK_AGAIN)),
                _ => Some(failure.retry_at),
            });
        retries.min()
    }

    /// Switches to building step by step if that may help. Returns true if it settles the failure.
    fn refuse_populated_create(
        &mut self,
        step: &Step,
        cause: &Cause,
        has_failed_twice: bool,
    ) -> bool {
        let Step::CreateLoadBalancer { tree, .. } = step else {
            return false;
        };
        let is_populated = !tree.listeners.is_empty();
        let is_shared = !tree.pools.iter().filter_map(Pool::source).all_equal();
        match cause {
            // Some clouds fail only at populated creates, so every other try goes step by step.
            Cause::NotCarriedOut => self.builds_step_by_step ^= true,
            // Some providers answer a populated create with a plain 500.
            Cause::OutcomeUnknown { server_error } if is_populated && has_failed_twice => {
                self.builds_step_by_step = *server_error
            }
            // Only single steps show which source asks for too much.
            Cause::Invalid | Cause::Quota
                if is_shared || (is_populated && *cause == Cause::Invalid) =>
            {
                self.builds_step_by_step = true;
                return true;
            }
            _ => {}
        }
        false
    }

    fn count(&self, key: &FailureKey) -> u32 {
        self.by_key.get(key).map_or(0, |it| it.count)
    }

    /// The failures whose retry is not due yet.
    fn not_yet_due(&self, now: Instant) -> impl Iterator<Item = (&FailureKey, &Failure)> {
        self.by_key.iter().filter(move |(_, it)| it.retry_at > now)
    }

    fn retry_now(&mut self, now: Instant, applies: impl Fn(&FailureKey, &Cause) -> bool) {
        for (key, failure) in &mut self.by_key {
            if !failure.may_double && applies(key, &failure.fault.cause) {
                failure.retry_at = failure.retry_at.min(now);
            }
        }
    }

    /// The pause after the `count`th failure in a row. Jitter adds up to as much again.
    fn backoff(&self, key: &FailureKey, fault: &Fault, count: u32) -> Duration {
        let (shortest_ms, factor, longest_s) = match (key, &fault.cause) {
            // Each try puts the listener in ERROR, and costs everyone two writes.
            (FailureKey::Certificate(_), Cause::NotCarriedOut) => (5000, 4.0, 1800),
            (FailureKey::Certificate(_), _) => (5000, 2.0, 30),
            (FailureKey::Rebuild, _) => (2000, 2.0, 300),
            _ => (500, 2.0, 30),
        };
        let longest = Duration::from_secs(longest_s);
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(shortest_ms))
            .with_factor(factor)
            .with_max_delay(longest)
            .with_jitter()
            .with_jitter_seed(self.seed.wrapping_add(count.into()))
            .without_max_times();
        let pauses = pauses.build().take(count.min(16) as usize);
        pauses.last().unwrap_or(longest)
    }
}

impl Failure {
    fn is_exhausted(&self) -> bool {
        self.count >= ATTEMPTS || self.fault.cause.is_lasting()
    }
}

impl FailureKey {
    fn of(planned: &Planned) -> Self {
        Self::Step(planned.key.clone(), planned.source.clone())
    }
}
