//! One round of the loop: reading, deciding, and acting on the decision.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use tracing::debug;

use super::{Next, Worker};
use crate::balancer::{Observed, Status, Step, Summary};
use crate::metrics::Outcome;
use crate::plan::{Plan, Planned, Stage};
use crate::reconcile::cache::Subject;
use crate::reconcile::grace::ECHO;
use crate::reconcile::{
    Decision, Error, Haste, Inputs, Mode, State, Warning, claims, decide, patches,
};
use crate::schedule::{self, Action, Delays, next_action};

impl Worker<'_> {
    pub(super) async fn advance(&mut self, inputs: &Inputs) -> Result<Next, Error> {
        self.patch(inputs, &claims(inputs)).await;
        if let Some(next) = self.read(inputs).await? {
            return Ok(next);
        }
        let (reconciler, cloud) = (self.reconciler, self.cloud());
        let env = reconciler
            .env(&cloud, inputs, &self.executor.cache.observed)
            .await;
        let env = env.map_err(Error::Observe)?;
        (self.memory).observe(inputs, &self.executor.cache.observed, env.now);
        let reserved = reconciler.reservations.borrow().against(&self.key, inputs);
        let decision = decide(&env, &self.state(inputs, &reserved));
        reconciler
            .reservations
            .borrow_mut()
            .update(&self.key, &decision);
        if let Some(next) = self.verify(inputs, &decision).await? {
            return Ok(next);
        }

        let delays = |worker: &Self| {
            worker
                .grace
                .delays(inputs, &decision, &worker.failures, env.instant)
        };
        let patches = |worker: &Self| {
            patches(
                &env,
                &worker.state(inputs, &reserved),
                &decision,
                &delays(worker),
            )
        };
        let step = self.next_step(&decision.plan, &delays(self), env.instant);
        if step.is_some_and(|it| !self.executor.cache.supports(&it.step)) {
            return Ok(Next::Nothing);
        }
        if decision.mode != Mode::Remove {
            self.count_members_down().await;
        }
        self.record_events(inputs, &decision, &delays(self));
        // A step that takes away waits for neither the security group nor the other patches.
        if let Some(urgent) = step.filter(|it| it.urgency.takes_away()) {
            let patches = patches(self);
            self.send(inputs, &env, urgent).await;
            self.patch(inputs, &patches).await;
            return Ok(Next::Nothing);
        }
        self.open_ports(inputs, &decision, step).await;
        self.patch(inputs, &patches(self)).await;

        let (delays, observed) = (delays(self), &self.executor.cache.observed);
        Ok(
            match next_action(
                &decision.plan,
                observed,
                &self.failures,
                &self.turns,
                &delays,
                env.instant,
            ) {
                Action::Send(next) if step.is_some_and(|it| std::ptr::eq(it, next)) => {
                    self.send(inputs, &env, next).await;
                    Next::Nothing
                }
                Action::Send(_) => Next::Nothing,
                Action::Wait {
                    pending: Some(summary),
                    until,
                } => Next::Octavia(
                    summary.clone().into(),
                    haste(inputs, &decision.plan, observed),
                    until,
                ),
                Action::Wait {
                    until: Some(until), ..
                } if delays.until == Some(until) => Next::Cluster(until),
                Action::Wait { until, .. } => self.rest(inputs, &decision, until),
            },
        )
    }

    /// Completes the view. Returns what to wait for if nothing can be decided yet.
    async fn read(&mut self, inputs: &Inputs) -> Result<Option<Next>, Error> {
        if let Some(retry) = self
            .failures
            .retry_at(&schedule::Subject::Cloud, Instant::now())
        {
            return Ok(Some(Next::Resync(Some(retry))));
        }
        let (cloud, patient) = (self.cloud(), self.edited_at.is_none());
        let subject = Subject {
            identity: &self.reconciler.identity,
            key: &self.key,
            inputs,
        };
        let mut edits = self.inbox.clone();
        tokio::select! {
            read = self.executor.cache.complete(&cloud, subject, patient) => read.map_err(Error::Observe)?,
            // An edit must not queue behind a resync.
            _ = edits.changed(), if patient => return Ok(Some(Next::Nothing)),
        }
        // A read may show that our write has ended, but not whether it worked.
        if let Some(summary) = self.executor.unconfirmed() {
            return Ok(Some(Next::Octavia(summary.into(), Haste::Prompt, None)));
        }
        let served = Arc::new(inputs.served_in(&self.key, &self.executor.cache.observed));
        let is_agreed = inputs.served.as_ref() == Some(&served);
        let is_new = self.reconciler.history.send_if_modified(|history| {
            history.served.insert(self.key.clone(), Arc::clone(&served)) != Some(served)
        });
        Ok((!is_agreed)
            .then(|| Next::Cluster(Instant::now() + ECHO))
            .or(is_new.then_some(Next::Nothing)))
    }

    fn state<'s>(&'s self, inputs: &'s Inputs, reserved: &'s BTreeSet<IpAddr>) -> State<'s> {
        let cache = &self.executor.cache;
        State {
            key: &self.key,
            inputs,
            observed: &cache.observed,
            taken: cache.taken.as_deref(),
            in_flight: self.executor.in_flight(),
            failures: &self.failures,
            reserved,
            memory: &self.memory,
        }
    }

    async fn count_members_down(&mut self) {
        if let Some(listing) = self.listing.take() {
            let cloud = self.reconciler.cloud.background();
            self.health
                .update(&cloud, &listing, &self.executor.cache.observed)
                .await;
            self.reading.members_down = self.health.members_down();
        }
    }

    /// Checks a decision that caches must not settle alone. Returns what to do if it does not stand.
    async fn verify(
        &mut self,
        inputs: &Inputs,
        Decision { mode, plan, .. }: &Decision,
    ) -> Result<Option<Next>, Error> {
        let concludes = *mode == Mode::Remove || (plan.refusal.is_some() && self.listing.is_none());
        if concludes && !self.executor.cache.supports_conclusion() {
            return Ok(Some(Next::Nothing));
        }
        let dismantles = matches!(mode, Mode::Remove | Mode::Keep(_))
            && (!plan.steps.is_empty() || plan.hold.is_some());
        if dismantles && self.reconciler.is_needed(&self.key, inputs).await? {
            debug!("an Ingress may still need it");
            // Its members are unknown, so the security group keeps all that it has.
            return Ok(Some(Next::Resync(None)));
        }
        Ok(None)
    }

    fn next_step<'p>(&self, plan: &'p Plan, delays: &Delays, now: Instant) -> Option<&'p Planned> {
        match next_action(
            plan,
            &self.executor.cache.observed,
            &self.failures,
            &self.turns,
            delays,
            now,
        ) {
            Action::Send(planned) => Some(planned),
            Action::Wait { .. } => None,
        }
    }

    fn record_events(&mut self, inputs: &Inputs, decision: &Decision, delays: &Delays) {
        let Decision {
            mode,
            plan,
            translation,
            warnings,
            ..
        } = decision;
        let observed = &self.executor.cache.observed;
        let health = self.health.warnings(translation, observed);
        // What an Ingress waits for is not missing yet.
        let is_due = |it: &Warning| {
            !it.is_early(plan)
                && it
                    .ingress
                    .as_ref()
                    .is_none_or(|it| !delays.ingresses.contains(it))
        };
        self.recorder
            .lasting(inputs, warnings.iter().chain(&health), is_due);

        let is_known =
            |summary: &&Summary| !summary.status.is_pending() || plan.in_flight.is_some();
        let Some(summary) = observed
            .summary()
            .filter(is_known)
            .filter(|_| *mode == Mode::Serve)
        else {
            return;
        };
        self.recorder.served(inputs, decision, &summary.id);
        if plan.is_serving() && delays.until.is_none() && !summary.status.is_pending() {
            self.failures.serving();
            if let Some(at) = self.edited_at.take().filter(|_| self.wrote) {
                self.reconciler.metrics.change_served(at.elapsed());
            }
        }
    }

    /// Ends a run of writes. `retry` is when something that has failed is next due.
    fn rest(&mut self, inputs: &Inputs, decision: &Decision, retry: Option<Instant>) -> Next {
        if let Some(error) = self
            .executor
            .cache
            .neutron_fault()
            .cloned()
            .filter(|_| retry.is_none())
        {
            self.failed(inputs, None, &Error::Observe(error));
            return Next::Nothing;
        }
        self.edited_at = None;
        if retry.is_some() {
            return Next::Resync(retry);
        }
        self.failures.clear(&schedule::Subject::Cloud);
        let wrote = std::mem::take(&mut self.wrote);
        self.reconciler.metrics.reconciled(if wrote {
            Outcome::Changed
        } else {
            Outcome::Unchanged
        });
        match decision.mode {
            Mode::Remove if inputs.assignment.is_none() => Next::Never,
            _ => Next::Resync(None),
        }
    }
}

/// Prompt if the pending write holds up an address, a finalizer, or more than a pool's new name.
fn haste(inputs: &Inputs, plan: &Plan, observed: &Observed) -> Haste {
    let renames = |planned: &Planned| match &planned.step {
        Step::UpdatePool { id, settings, .. } => {
            (observed.pools().iter()).any(|pool| pool.id == *id && pool.settings == *settings)
        }
        _ => false,
    };
    let is_last = observed.summary().map(|summary| summary.status) == Some(Status::Updating)
        && plan.hold.is_none()
        && plan
            .steps
            .iter()
            .all(|it| it.stage == Stage::Tidy && renames(it));
    match (plan.address, &inputs.assignment) {
        (Some(address), Some(assignment)) if is_last && assignment.is_settled_at(address) => {
            Haste::Leisurely
        }
        _ => Haste::Prompt,
    }
}
