//! Hands each outcome to [`crate::schedule::Failures`], and tells the Ingresses that it concerns.

use std::time::Instant;

use tracing::{debug, warn};

use super::Worker;
use crate::metrics::Outcome;
use crate::plan::Planned;
use crate::reconcile::{Error, Inputs, Patch, Warning, events};
use crate::schedule::Subject;

impl Worker<'_> {
    pub(super) fn succeeded(&mut self, planned: &Planned) {
        (self.failures).step_succeeded(planned, &self.executor.cache.observed, Instant::now());
    }

    /// Takes in the failure of `step`, or else of a read or of the security group.
    pub(super) fn failed(&mut self, inputs: &Inputs, step: Option<&Planned>, error: &Error) {
        let (observed, now) = (&self.executor.cache.observed, Instant::now());
        let fault = error.fault(observed);
        let is_notable = match (step, error) {
            (Some(planned), _) => self.failures.step_failed(planned, &fault, observed, now),
            (None, error) => {
                let is_firewall = matches!(error, Error::SecurityGroup(_));
                let subject = if is_firewall {
                    Subject::SecurityGroup
                } else {
                    Subject::Cloud
                };
                self.failures.add(subject, &fault, now);
                true
            }
        };
        if !matches!(error, Error::SecurityGroup(_)) {
            self.executor.failed(error);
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
        events::warning(
            inputs,
            &Warning::new(source, "Failed", format!("will retry: {message}")),
        );
    }

    pub(super) fn patch_failed(&mut self, inputs: &Inputs, patch: &Patch, error: &Error) {
        let fault = error.fault(&self.executor.cache.observed);
        self.failures.add(patch.subject(), &fault, Instant::now());
        self.reconciler.metrics.reconciled(Outcome::Failed);
        let names: Vec<_> = match patch {
            Patch::State(ingress, _) | Patch::Status(ingress, _) => vec![&ingress.name],
            Patch::ApplyService(twin) => inputs.users_of(twin).map(|it| &it.name).collect(),
            Patch::DeleteService(service, _) => {
                let names = inputs.claims().map(|it| &it.ingress().name);
                names
                    .filter(|it| it.namespace == service.namespace)
                    .collect()
            }
        };
        if names.is_empty() {
            warn!("will retry: {error}");
        }
        for name in names {
            events::warning(
                inputs,
                &Warning::new(Some(name), "Failed", format!("will retry: {error}")),
            );
        }
    }
}
