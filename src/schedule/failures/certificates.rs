//! Finds the certificate that makes a write fail, so that the load balancer can go on without it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use itertools::Itertools;

use super::{ATTEMPTS, Cause, Failure, FailureKey, Failures};
use crate::balancer::{Id, ListenerConfig, Observed, Step, mark};

/// How long one certificate has for its retry, which never comes if its source is left out.
const LONGEST_TRIAL: Duration = Duration::from_secs(120);
/// How many certificates are set aside on no more evidence than a listener in ERROR.
const MAX_SUSPECTS: usize = 3;
/// A listener's only certificate is suspected after this many failures, as that closes its port.
const ATTEMPTS_WITH_ONLY_CERTIFICATE: u32 = 5;

impl Failures {
    /// The certificates to leave out, by fingerprint, each with the reason. If HAProxy may have
    /// rejected several, they are retried one at a time on a healthy listener, to find the bad one.
    pub fn refused_certificates(
        &self,
        is_wanted: impl Fn(&str) -> bool,
        observed: &Observed,
        now: Instant,
    ) -> BTreeMap<String, String> {
        let all = self.by_key.iter().filter_map(|(key, failure)| match key {
            FailureKey::Certificate(fingerprint) => Some((fingerprint, failure)),
            _ => None,
        });
        let is_suspect = |failure: &Failure| failure.fault.cause == Cause::NotCarriedOut;
        let is_sound =
            !(observed.listeners().iter()).any(|it| it.protocol.terminates_tls() && it.faulty);
        let due = all.clone().filter(|(fingerprint, it)| {
            is_suspect(it) && it.retry_at <= now && is_wanted(fingerprint)
        });
        let due: Vec<_> = due
            .map(|(fingerprint, it)| (it.retry_at, fingerprint))
            .sorted()
            .collect();
        let turn = |since: Instant| (now - since).as_secs() / LONGEST_TRIAL.as_secs();
        let first = due.first().filter(|_| is_sound);
        let on_trial =
            first.and_then(|(since, _)| due.get(turn(*since) as usize % due.len()).copied());
        let refused = all.filter(|(fingerprint, failure)| match is_suspect(failure) {
            true => on_trial.is_none_or(|(_, tried)| tried != *fingerprint),
            false => failure.retry_at > now,
        });
        refused
            .map(|(fingerprint, it)| (fingerprint.clone(), it.fault.message.clone()))
            .collect()
    }

    /// The fingerprints of the certificates that may have made the step fail.
    pub(super) fn blamed_certificates<'a>(
        &self,
        step: &'a Step,
        cause: &Cause,
        observed: &'a Observed,
        failed_before: u32,
    ) -> Vec<&'a str> {
        let is_exhausted = failed_before >= ATTEMPTS;
        let served: Vec<_> = observed.used_secrets().collect();
        match (step, cause) {
            (Step::StoreSecret { certificate, .. }, _) => {
                let fingerprint = &certificate.fingerprint;
                let has_failed = self.count(&FailureKey::Certificate(fingerprint.clone())) > 0;
                let is_blamed = is_exhausted || has_failed || cause.is_lasting();
                Vec::from_iter(is_blamed.then_some(fingerprint.as_str()))
            }
            (_, Cause::Unreadable(ids)) if is_exhausted => {
                fingerprints(observed, ids.iter().filter(|id| !served.contains(id)))
            }
            (Step::CreateListener { config, .. }, Cause::NotCarriedOut) if is_exhausted => {
                fingerprints(observed, &config.certificates)
            }
            (Step::UpdateListener { from, to, .. }, Cause::NotCarriedOut) => {
                self.suspects(from, to, observed, failed_before)
            }
            _ => Vec::new(),
        }
    }

    /// The certificates that HAProxy may have rejected when a listener went from `from` to `to`.
    fn suspects<'a>(
        &self,
        from: &ListenerConfig,
        to: &ListenerConfig,
        observed: &'a Observed,
        failed_before: u32,
    ) -> Vec<&'a str> {
        // HAProxy loads no certificate of a disabled listener.
        let is_new = |id: &&Id| !(from.enabled && from.certificates.contains(id));
        let new = fingerprints(observed, to.certificates.iter().filter(is_new));
        let suspected = (self.by_key.keys()).filter(|it| matches!(it, FailureKey::Certificate(_)));
        let attempts = match observed.secrets.len() {
            ..2 => ATTEMPTS_WITH_ONLY_CERTIFICATE,
            _ => ATTEMPTS,
        };
        if !new.is_empty() || failed_before < attempts || suspected.count() >= MAX_SUSPECTS {
            return new;
        }
        // After a restart nothing shows which was added last, except Barbican's order.
        Vec::from_iter(fingerprints(observed, &to.certificates).pop())
    }

    /// Forgets the failures of the certificates that HAProxy has loaded for this listener.
    pub(super) fn clear_loaded(&mut self, listener: &ListenerConfig, observed: &Observed) {
        let loaded = listener.certificates.iter().filter(|_| listener.enabled);
        for fingerprint in fingerprints(observed, loaded) {
            self.clear(&FailureKey::Certificate(fingerprint.to_owned()));
        }
    }
}

/// The fingerprints of these secrets, the oldest first.
fn fingerprints<'a, 'b>(
    observed: &'a Observed,
    ids: impl IntoIterator<Item = &'b Id>,
) -> Vec<&'a str> {
    let ids: Vec<_> = ids.into_iter().collect();
    let secrets = observed.secrets.iter().filter(|it| ids.contains(&&it.id));
    secrets
        .filter_map(|it| mark::secret_fingerprint(&it.name))
        .collect()
}
