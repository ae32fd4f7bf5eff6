//! The worker's writes: to the load balancer, to Kubernetes and to the security group.

use std::time::Instant;

use super::Worker;
use crate::balancer::{Origin, Status, Step};
use crate::plan::{Planned, Stage};
use crate::reconcile::execute::Sent;
use crate::reconcile::security_group::Access;
use crate::reconcile::{Decision, Environment, Error, Inputs, Mode, Patch, Reconciler, events};
use crate::schedule::Subject;

impl Worker<'_> {
    pub(super) async fn send(&mut self, inputs: &Inputs, env: &Environment<'_>, planned: &Planned) {
        let before = self.executor.cache.observed.summary();
        let adopts = before.is_some_and(|summary| summary.mark().is_none());
        let replaces = before.is_some_and(|summary| summary.status == Status::Error);
        let sent = self.executor.send(&self.cloud(), planned).await;
        match sent {
            Ok(Sent::Superseded) => return,
            Ok(Sent::Done) => self.succeeded(planned),
            Ok(Sent::InFlight) => {}
            Err(error) => {
                self.turns.record(planned);
                return self.failed(inputs, Some(planned), &error);
            }
        }
        self.turns.record(planned);
        self.wrote = true;
        match planned.step {
            Step::CreateLoadBalancer { .. } => {
                self.recorder.creating(inputs, &planned.description);
                if !self.failures.has(&Subject::Rebuild) {
                    events::warn_of_new_address(inputs, &env.project);
                }
            }
            Step::DeleteLoadBalancer { .. } => {
                if replaces {
                    self.failures.rebuilding(Instant::now());
                }
                events::normal(inputs, "Deleting", &planned.description);
            }
            Step::MarkLoadBalancer { .. } if adopts => {
                events::normal(inputs, "Adopted", &planned.description)
            }
            _ if planned.stage == Stage::Tidy => {}
            _ => self.recorder.step(planned),
        }
    }

    /// One patch that fails stops no other.
    pub(super) async fn patch(&mut self, inputs: &Inputs, patches: &[Patch]) {
        for patch in patches {
            let subject = patch.subject();
            let is_written =
                matches!(patch, Patch::ApplyService(twin) if self.grace.echo_of(twin).is_some());
            if is_written || self.failures.retry_at(&subject, Instant::now()).is_some() {
                continue;
            }
            match (self.writer.write(patch).await, patch) {
                (Err(error), _) => {
                    self.patch_failed(inputs, patch, &error);
                    continue;
                }
                (Ok(()), Patch::ApplyService(twin)) => self.grace.wrote(twin, Instant::now()),
                (Ok(()), _) => {}
            }
            self.failures.clear(&subject);
        }
    }

    /// Opens the members' ports before they get traffic, and while a new load balancer builds.
    pub(super) async fn open_ports(
        &mut self,
        inputs: &Inputs,
        decision: &Decision,
        next: Option<&Planned>,
    ) {
        let Reconciler {
            firewall,
            identity,
            site,
            cloud,
            ..
        } = self.reconciler;
        let (cache, plan) = (&self.executor.cache, &decision.plan);
        let is_due = match decision.mode {
            Mode::Remove => plan.steps.is_empty() && plan.hold.is_none(),
            Mode::Serve if plan.hold.is_none() => {
                cache.observed.summary().is_some()
                    && next.is_none_or(|it| it.stage != Stage::Prepare)
            }
            _ => true,
        };
        if !firewall.enabled || !is_due {
            return;
        }
        let taken_over = match cache.observed.summary() {
            Some(summary) => summary
                .mark()
                .is_some_and(|it| it.origin() != Origin::Created),
            None => cache.taken.is_none() && decision.elsewhere.is_empty(),
        };
        let replaces = inputs.owner().filter(|_| taken_over).cloned();
        let has_finalizer = plan.hold.as_ref().is_some_and(|it| !it.is_passing());
        let desired = (decision.mode == Mode::Serve && !has_finalizer)
            .then_some(&decision.translation.desired);
        let access = Access::new(site, desired, &cache.observed, replaces);
        // Until Octavia is done, a pool may still use members that it is seen to have lost.
        match cache.observed.summary().map(|summary| summary.status) {
            Some(Status::Updating) => firewall.widen(&self.key, access),
            _ => firewall.set(&self.key, Some(access)),
        }
        let subject = Subject::SecurityGroup;
        if self.failures.retry_at(&subject, Instant::now()).is_none() {
            match firewall.apply(&self.key, identity, cloud).await {
                Ok(()) => self.failures.clear(&subject),
                Err(error) => self.failed(inputs, None, &Error::SecurityGroup(error)),
            }
        }
    }
}
