//! One round of a worker's loop: read, decide, report, and send at most one step.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use tracing::debug;

use super::{Next, Worker};
use crate::balancer::Summary;
use crate::metrics::Outcome;
use crate::plan::Plan;
use crate::reconcile::cache::{Lookup, Part};
use crate::reconcile::grace::WATCH_DELAY;
use crate::reconcile::{
    Decision, Environment, Error, Inputs, Mode, State, Warning, decide, finalizer_patches, patches,
};
use crate::schedule::{Action, Delays, FailureKey, next_action};

impl Worker<'_> {
    pub(super) async fn round(&mut self, inputs: &Inputs) -> Result<Next, Error> {
        // 1. Add the finalizers, and read what the cache lacks.
        self.patch(inputs, &finalizer_patches(inputs)).await;
        if let Some(next) = self.read(inputs).await? {
            return Ok(next);
        }

        // 2. Plan from the cache, and pick the next step.
        let (reconciler, cloud) = (self.reconciler, self.cloud());
        let env = reconciler.env(&cloud, inputs, &self.cache.observed).await;
        let env = &env.map_err(Error::Observe)?;
        self.memory.observe(inputs, &self.cache.observed, env.now);
        let reserved = reconciler.reservations.borrow().against(&self.key, inputs);
        let decision = &decide(env, &self.state(inputs, &reserved));
        (reconciler.reservations.borrow_mut()).update(&self.key, decision);
        let delays = self.delays(env, inputs, decision);
        let step = match self.next_action(env, &decision.plan, &delays) {
            Action::Send(planned) => Some(planned),
            Action::Wait { .. } => None,
        };

        // 3. Act only on fresh data. Otherwise drop this plan, read, and plan again.
        if let Some(next) = self.verify(inputs, decision).await? {
            return Ok(next);
        }
        if let Some(stale) = step.and_then(|it| self.cache.stale(self.cache.parts_for(&it.step))) {
            return Ok(Next::Refresh(stale));
        }

        // 4. Report.
        if decision.mode != Mode::Remove {
            self.count_members_down().await;
        }
        self.record_events(inputs, decision, &delays);
        if self.is_serving(decision, &delays) {
            self.finish_edit();
        }

        // 5. Write. A step that takes away waits for neither the security group nor the patches.
        if let Some(urgent) = step.filter(|it| it.urgency.takes_away()) {
            let patches = patches(env, &self.state(inputs, &reserved), decision, &delays);
            self.send(inputs, env, urgent).await;
            self.patch(inputs, &patches).await;
            return Ok(Next::Replan);
        }
        // Each of these two writes can delay what follows it, so the delays are computed anew.
        self.sync_security_group(inputs, decision, step).await;
        let delays = self.delays(env, inputs, decision);
        let patches = patches(env, &self.state(inputs, &reserved), decision, &delays);
        self.patch(inputs, &patches).await;
        let delays = self.delays(env, inputs, decision);
        Ok(match self.next_action(env, &decision.plan, &delays) {
            Action::Send(planned) => {
                // Only `step` was checked for fresh data. Any other step needs another round.
                if step.is_some_and(|it| std::ptr::eq(it, planned)) {
                    self.send(inputs, env, planned).await;
                }
                Next::Replan
            }
            Action::Wait { pending, until } => match (pending, until) {
                (Some(summary), _) => Next::Octavia(summary.clone().into(), until),
                (None, Some(at)) if delays.until == until => Next::Cluster(at),
                (None, _) => self.go_idle(inputs, decision, until),
            },
        })
    }

    /// Fills the cache. Returns `None` if the round can go on to plan.
    async fn read(&mut self, inputs: &Inputs) -> Result<Option<Next>, Error> {
        if let Some(retry) = self.failures.retry_at(&FailureKey::Cloud, Instant::now()) {
            return Ok(Some(Next::Idle(Some(retry))));
        }
        let (cloud, background) = (self.cloud(), self.edited_at.is_none());
        let lookup = Lookup::new(&self.reconciler.identity, &self.key, inputs);
        let mut edits = self.updates.clone();
        tokio::select! {
            read = self.cache.fill(&cloud, lookup, background) => read.map_err(Error::Observe)?,
            // An edit must not queue behind a resync.
            _ = edits.changed(), if background => return Ok(Some(Next::Replan)),
        }
        // A read may show that our write has ended, but not whether it worked.
        if let Some(summary) = self.executor.unconfirmed(&self.cache.observed) {
            return Ok(Some(Next::Octavia(summary.into(), None)));
        }
        // The inputs must cover all that the load balancer serves. If they do not, the dispatcher
        // sees the change in the history and sends new ones.
        let served = Arc::new(inputs.served_in(&self.key, &self.cache.observed));
        let is_agreed = inputs.served.as_ref() == Some(&served);
        let is_new = self.reconciler.history.send_if_modified(|history| {
            history.served.insert(self.key.clone(), Arc::clone(&served)) != Some(served)
        });
        Ok(match is_agreed {
            true => is_new.then_some(Next::Replan),
            false => Some(Next::Cluster(Instant::now() + WATCH_DELAY)),
        })
    }

    fn state<'s>(&'s self, inputs: &'s Inputs, reserved: &'s BTreeSet<IpAddr>) -> State<'s> {
        State {
            key: &self.key,
            inputs,
            observed: &self.cache.observed,
            taken: self.cache.taken.as_deref(),
            in_flight: self.executor.in_flight(&self.cache.observed),
            failures: &self.failures,
            reserved,
            memory: &self.memory,
        }
    }

    fn delays(&self, env: &Environment, inputs: &Inputs, decision: &Decision) -> Delays {
        (self.grace).delays(inputs, decision, &self.failures, env.instant)
    }

    fn next_action<'p>(
        &self,
        env: &Environment,
        plan: &'p Plan,
        delays: &Delays,
    ) -> Action<'p, '_> {
        let (observed, now) = (&self.cache.observed, env.instant);
        next_action(plan, observed, &self.failures, &self.turns, delays, now)
    }

    /// Checks the decisions that must not rest on a cache: a removal, and that a floating IP is
    /// unavailable. Returns `None` if the decision stands.
    async fn verify(&self, inputs: &Inputs, decision: &Decision) -> Result<Option<Next>, Error> {
        let Decision { mode, plan, .. } = decision;
        // A resync has just listed the floating IPs if `listing` is set.
        if (*mode == Mode::Remove || (plan.address_error.is_some() && self.listing.is_none()))
            && let Some(stale) = self.cache.stale(&Part::ALL)
        {
            return Ok(Some(Next::Refresh(stale)));
        }
        let deletes = matches!(mode, Mode::Remove | Mode::Keep)
            && (!plan.steps.is_empty() || plan.hold.is_some());
        if deletes && self.reconciler.is_needed(&self.key, inputs).await? {
            debug!("keeping the load balancer, because an Ingress may still need it");
            // The round ends before the security group is synced, so the group loses nothing.
            return Ok(Some(Next::Idle(None)));
        }
        Ok(None)
    }

    async fn count_members_down(&mut self) {
        if let Some(listing) = self.listing.take() {
            let (cloud, observed) = (self.reconciler.cloud.background(), &self.cache.observed);
            self.health.update(&cloud, &listing, observed).await;
            self.reading.members_down = self.health.members_down();
        }
    }

    fn record_events(&mut self, inputs: &Inputs, decision: &Decision, delays: &Delays) {
        let (observed, plan) = (&self.cache.observed, &decision.plan);
        let health = self.health.warnings(&decision.compiled, observed);
        // An Ingress gets no warning while it waits for an object that may be about to appear.
        let is_due = |it: &Warning| {
            !it.is_early(plan) && !it.ingress.iter().any(|it| delays.sources.contains(it))
        };
        let warnings = decision.warnings.iter().chain(&health);
        self.recorder.lasting_warnings(inputs, warnings, is_due);

        // Another client's pending write may be changing anything.
        if let Some(summary) = observed.summary()
            && decision.mode == Mode::Serve
            && (!summary.status.is_pending() || plan.in_flight.is_some())
        {
            self.recorder.served(inputs, decision, &summary.id);
        }
    }

    /// Whether every route answers as it should, and no write is pending or delayed.
    fn is_serving(&self, decision: &Decision, delays: &Delays) -> bool {
        let is_settled = |it: &Summary| !it.status.is_pending();
        decision.mode == Mode::Serve
            && self.cache.observed.summary().is_some_and(is_settled)
            && decision.plan.is_serving()
            && delays.until.is_none()
    }

    /// Resets the failures of a rebuild, and measures how long the edit took to be served.
    fn finish_edit(&mut self) {
        self.failures.serving();
        if let Some(at) = self.edited_at.take().filter(|_| self.wrote) {
            self.reconciler.metrics.change_served(at.elapsed());
        }
    }

    /// Ends a series of writes. `retry` is when a failed call is next due.
    fn go_idle(&mut self, inputs: &Inputs, decision: &Decision, retry: Option<Instant>) -> Next {
        // A failed read of Neutron is reported last, so that it holds up no step in Octavia.
        if let (Some(error), None) = (self.cache.neutron_error.clone(), retry) {
            self.record_failure(inputs, None, &Error::Observe(error));
            return Next::Replan;
        }
        self.edited_at = None;
        if retry.is_some() {
            return Next::Idle(retry);
        }
        self.failures.clear(&FailureKey::Cloud);
        let outcome = match std::mem::take(&mut self.wrote) {
            true => Outcome::Changed,
            false => Outcome::Unchanged,
        };
        self.reconciler.metrics.reconciled(outcome);
        match decision.mode {
            Mode::Remove if inputs.assignment.is_none() => Next::Exit,
            _ => Next::Idle(None),
        }
    }
}
