//! The worker's writes: to the load balancer, to Kubernetes and to the security group.

use std::time::Instant;

use super::Worker;
use super::failure::failure_key;
use crate::balancer::{Status, Step};
use crate::model::Patch;
use crate::plan::{Planned, Stage};
use crate::reconcile::execute::Sent;
use crate::reconcile::security_group::Requirements;
use crate::reconcile::{Decision, Environment, Error, Inputs, Mode, events};
use crate::schedule::FailureKey;

impl Worker<'_> {
    /// Sends one step, and records its outcome and its event.
    pub(super) async fn send(&mut self, inputs: &Inputs, env: &Environment<'_>, planned: &Planned) {
        let before = self.cache.observed.summary();
        let adopts = before.is_some_and(|summary| summary.mark().is_none());
        let replaces = before.is_some_and(|summary| summary.status == Status::Error);
        let cloud = self.cloud();
        match self.executor.send(&cloud, &mut self.cache, planned).await {
            Ok(Sent::Superseded) => return,
            Ok(Sent::Done) => self.record_success(planned),
            Ok(Sent::InFlight) => {}
            Err(error) => {
                self.turns.record(planned);
                return self.record_failure(inputs, Some(planned), &error);
            }
        }
        self.turns.record(planned);
        self.wrote = true;
        let started = || format!("started to {}", planned.description);
        match planned.step {
            Step::CreateLoadBalancer { .. } => {
                self.recorder.creating(inputs, &planned.description);
                if !self.failures.has(&FailureKey::Rebuild) {
                    events::warn_of_new_address(inputs, &env.project);
                }
            }
            Step::DeleteLoadBalancer { .. } => {
                if replaces {
                    self.failures.rebuilding(Instant::now());
                }
                events::normal(inputs, "Deleting", &started());
            }
            Step::MarkLoadBalancer { .. } if adopts => {
                events::normal(inputs, "Adopted", &started())
            }
            _ if planned.stage == Stage::Tidy => {}
            _ => self.recorder.step(planned),
        }
    }

    /// Sends the patches that are due. A failed patch does not stop the others.
    pub(super) async fn patch(&mut self, inputs: &Inputs, patches: &[Patch]) {
        for patch in patches {
            let subject = failure_key(patch);
            let is_written = matches!(patch, Patch::ApplyService(service) if self.grace.shown_by(service).is_some());
            if is_written || self.failures.retry_at(&subject, Instant::now()).is_some() {
                continue;
            }
            match (self.writer.write(patch).await, patch) {
                (Err(error), _) => {
                    self.record_patch_failure(inputs, patch, &error);
                    continue;
                }
                (Ok(()), Patch::ApplyService(service)) => self.grace.wrote(service, Instant::now()),
                (Ok(()), _) => {}
            }
            self.failures.clear(&subject);
        }
    }

    /// Opens the members' ports before they get traffic, and while a new load balancer builds.
    pub(super) async fn sync_security_group(
        &mut self,
        inputs: &Inputs,
        decision: &Decision,
        next: Option<&Planned>,
    ) {
        let (reconciler, observed, plan) = (self.reconciler, &self.cache.observed, &decision.plan);
        let (group, options) = (&reconciler.security_group, &reconciler.create_options);
        let is_due = match decision.mode {
            Mode::Remove => decision.is_removed(),
            Mode::Serve if plan.hold.is_none() => {
                observed.summary().is_some() && next.is_none_or(|it| it.stage != Stage::Prepare)
            }
            _ => true,
        };
        if !group.enabled || !is_due {
            return;
        }
        let name_taken = self.cache.taken.is_some();
        let required = Requirements::of(options, inputs.owner(), observed, name_taken, decision);
        // Until Octavia is done, a pool may still use members that the cache shows as removed.
        match observed.summary().map(|summary| summary.status) {
            Some(Status::Updating) => group.widen(&self.key, required),
            _ => group.set(&self.key, required),
        }
        let subject = FailureKey::SecurityGroup;
        if self.failures.retry_at(&subject, Instant::now()).is_none() {
            let applied = group.apply(&self.key, &reconciler.identity, &reconciler.cloud);
            match applied.await {
                Ok(()) => self.failures.clear(&subject),
                Err(error) => self.record_failure(inputs, None, &Error::SecurityGroup(error)),
            }
        }
    }
}
