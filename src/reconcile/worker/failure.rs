//! Records each outcome in [`crate::schedule::Failures`], and each failure as an event.

use std::time::Instant;

use tracing::{debug, warn};

use super::Worker;
use crate::metrics::Outcome;
use crate::model::Patch;
use crate::plan::Planned;
use crate::reconcile::{Error, Inputs, Warning, events};
use crate::schedule::FailureKey;

impl Worker<'_> {
    pub(super) fn record_success(&mut self, planned: &Planned) {
        (self.failures).step_succeeded(planned, &self.cache.observed, Instant::now());
    }

    /// Records the failure of `step`. Without a step, a read or the security group has failed.
    pub(super) fn record_failure(
        &mut self,
        inputs: &Inputs,
        step: Option<&Planned>,
        error: &Error,
    ) {
        let (observed, now) = (&self.cache.observed, Instant::now());
        let fault = error.fault(observed);
        let is_security_group = matches!(error, Error::SecurityGroup(_));
        let is_notable = match step {
            Some(planned) => self.failures.step_failed(planned, &fault, observed, now),
            None => {
                let subject = match is_security_group {
                    true => FailureKey::SecurityGroup,
                    false => FailureKey::Cloud,
                };
                self.failures.add(subject, &fault, now);
                true
            }
        };
        if !is_security_group {
            self.executor.reset_after(&mut self.cache, error);
        }
        if !is_notable {
            debug!(%error, "planning again");
            return self.reconciler.metrics.reconciled(Outcome::Waiting);
        }
        self.reconciler.metrics.reconciled(Outcome::Failed);
        let source = step.and_then(|it| it.source.as_ref());
        let message = if step.is_some() && source.is_none() && inputs.spans_namespaces() {
            warn!("{error}");
            error.for_all_namespaces()
        } else {
            error.to_string()
        };
        let message = format!("will retry: {message}");
        events::warning(inputs, &Warning::new(source, "Failed", message));
    }

    pub(super) fn record_patch_failure(&mut self, inputs: &Inputs, patch: &Patch, error: &Error) {
        let fault = error.fault(&self.cache.observed);
        self.failures
            .add(failure_key(patch), &fault, Instant::now());
        self.reconciler.metrics.reconciled(Outcome::Failed);
        let names: Vec<_> = match patch {
            Patch::State(ingress, _) | Patch::Status(ingress, _) => vec![&ingress.name],
            Patch::ApplyService(service) => inputs.users_of(service).map(|it| &it.name).collect(),
            Patch::DeleteService(service, _) => {
                let names = inputs.ingresses().map(|it| it.name());
                let neighbours = names.filter(|it| it.namespace == service.namespace);
                neighbours.collect()
            }
        };
        let message = format!("will retry: {error}");
        if names.is_empty() {
            warn!("{message}");
        }
        for name in names {
            events::warning(inputs, &Warning::new(Some(name), "Failed", &message));
        }
    }
}

/// What the failures of this patch are counted under.
pub(super) fn failure_key(patch: &Patch) -> FailureKey {
    match patch {
        Patch::State(ingress, _) | Patch::Status(ingress, _) => {
            FailureKey::Ingress(ingress.name.clone())
        }
        Patch::ApplyService(service) => FailureKey::Service(service.name.clone()),
        Patch::DeleteService(name, _) => FailureKey::Service(name.clone()),
    }
}
