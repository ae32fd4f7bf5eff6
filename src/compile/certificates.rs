//! Chooses the certificates of a TLS listener. A Secret that is unusable keeps its last good one.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::SignedDuration;

use super::{Context, Current, HttpMode};
use crate::balancer::{Feature, ListenerCertificate, StoredSecret, mark};
use crate::certificate::Certificate;
use crate::model::Name;
use crate::spec::{Host, Problems, Reason, TlsSpec, require};

const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(14 * 24);

/// What the listener's certificates offer for a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Coverage {
    Nothing,
    /// A certificate for other names, as while cert-manager adds a host to it.
    OtherNames,
    Host,
}

/// What is served for one Secret.
#[derive(Clone, Copy)]
enum Choice<'a> {
    Current(&'a Arc<Certificate>),
    LastGood(&'a StoredSecret),
    Awaited,
}

#[derive(Default)]
pub struct Certificates<'a> {
    /// The listener's certificates. Without any, there is to be no listener.
    pub listed: Vec<ListenerCertificate>,
    /// True if some Secret has neither a usable certificate nor a last good one.
    pub awaited: bool,
    by_secret: HashMap<Name, Choice<'a>>,
    /// The names and the fingerprints in `listed`, as far as they are known.
    names: HashSet<Host<'a>>,
    fingerprints: HashSet<&'a str>,
}

impl<'a> Certificates<'a> {
    /// `conflicts` are the Secrets that may not be served, each with the reason.
    pub fn choose(
        current: &Current<'a>,
        entries: &[TlsSpec<'a>],
        conflicts: &HashMap<Name, String>,
        problems: &mut Problems,
    ) -> Self {
        let secrets = entries
            .iter()
            .filter_map(|tls| Some((tls, tls.secret.as_ref()?)));
        let secrets = secrets.unique_by(|(tls, secret)| (tls.source, *secret));
        let choose = |(tls, secret): (&'_ TlsSpec<'a>, &'_ Name)| {
            choose_one(current, conflicts, tls.source, secret, problems)
        };
        let choices: Vec<_> = secrets.clone().zip(secrets.map(choose)).collect();

        // A frozen source gets no new certificate, so one that it shares is written for another.
        let staying = choices
            .iter()
            .rev()
            .filter_map(|((tls, _), choice)| match choice {
                Choice::Current(certificate) if !tls.is_leaving => {
                    Some((&certificate.fingerprint, tls.source))
                }
                _ => None,
            });
        let staying: HashMap<_, _> = staying.collect();
        let mut chosen = Self::default();
        for &((tls, secret), choice) in &choices {
            chosen.by_secret.insert(secret.clone(), choice);
            match choice {
                Choice::Current(certificate) if chosen.add_names(certificate) => {
                    let source = staying.get(&certificate.fingerprint).unwrap_or(&tls.source);
                    chosen.listed.push(ListenerCertificate::Current {
                        secret: secret.to_string(),
                        source: (*source).clone(),
                        certificate: Arc::clone(certificate),
                    });
                }
                Choice::Current(_) => {}
                Choice::LastGood(stored) => chosen.keep(stored),
                Choice::Awaited => chosen.awaited = true,
            }
        }
        match current.context.owner.ingress() {
            Some(_) if chosen.awaited => chosen.keep_predecessors(entries, current),
            _ => chosen.keep_those_relied_on(entries, current),
        }
        chosen
    }

    /// Goes on serving a Barbican secret, unless its certificate is listed already.
    pub fn keep(&mut self, stored: &'a StoredSecret) {
        let fingerprint = mark::secret_fingerprint(&stored.name);
        if self
            .fingerprints
            .insert(fingerprint.unwrap_or(stored.id.as_str()))
        {
            self.listed
                .push(ListenerCertificate::LastGood(stored.id.clone()));
        }
    }

    /// What is served for a host that asks for the certificate in `secret`.
    pub fn coverage(&self, secret: Option<&Name>, host: Host) -> Coverage {
        match secret.and_then(|secret| self.by_secret.get(secret)) {
            _ if self.listed.is_empty() => Coverage::Nothing,
            Some(Choice::Awaited) => Coverage::Nothing,
            // The certificate was good for the host when it was stored.
            Some(Choice::LastGood(_)) => Coverage::Host,
            _ if host == Host::Any || self.has_name_for(host) => Coverage::Host,
            _ => Coverage::OtherNames,
        }
    }

    /// Notes the certificate's names, and returns whether it is yet to be listed.
    fn add_names(&mut self, certificate: &'a Certificate) -> bool {
        self.names
            .extend(certificate.names.iter().map(|it| Host::named(it)));
        self.fingerprints.insert(&certificate.fingerprint)
    }

    fn has_name_for(&self, host: Host) -> bool {
        host.and_wildcard().any(|name| self.names.contains(&name))
    }

    /// Keeps a certificate whose source has left, while it is the only one for another source's host.
    fn keep_those_relied_on(&mut self, entries: &[TlsSpec<'a>], current: &Current<'a>) {
        for tls in entries {
            for (stored, certificate) in current.relied_on(tls) {
                let is_covered = |host: &String| self.has_name_for(Host::named(host));
                let is_listed = self.fingerprints.contains(certificate.fingerprint.as_str());
                if !is_listed && !tls.hosts.iter().all(is_covered) && self.add_names(certificate) {
                    self.listed
                        .push(ListenerCertificate::LastGood(stored.id.clone()));
                }
            }
        }
    }

    /// Keeps the certificates in use while a Secret is awaited, since that Secret may replace one of
    /// another name. A group does not, as there they may belong to a source that has left.
    fn keep_predecessors(&mut self, entries: &[TlsSpec], current: &Current) {
        let (http, https) = (current.http_modes(), current.https_hosts());
        let had_tls =
            |host: &String| https.contains(host) || http.get(host) == Some(&HttpMode::Redirected);
        let needs_one = |tls: &TlsSpec| {
            self.coverage(tls.secret.as_ref(), Host::Any) == Coverage::Nothing
                && (self.listed.is_empty() || tls.hosts.is_empty() || tls.hosts.iter().any(had_tls))
        };
        if entries.iter().any(needs_one) {
            let named = self.by_secret.keys().filter_map(|it| current.last_good(it));
            let named: HashSet<_> = named.map(|stored| &stored.id).collect();
            let unnamed = current.secrets.iter().filter(|it| !named.contains(&it.id));
            (self.listed).extend(unnamed.map(|it| ListenerCertificate::LastGood(it.id.clone())));
        }
    }
}

fn choose_one<'a>(
    current: &Current<'a>,
    conflicts: &HashMap<Name, String>,
    source: &Name,
    secret: &Name,
    problems: &mut Problems,
) -> Choice<'a> {
    let fallback = || {
        current
            .last_good(secret)
            .map_or(Choice::Awaited, Choice::LastGood)
    };
    let (reason, why) = match usable(&current.context, conflicts, secret) {
        Ok(Some(certificate)) => {
            warn_of_expiry(&current.context, source, secret, certificate, problems);
            return Choice::Current(certificate);
        }
        Ok(None) => return fallback(),
        Err(fault) => fault,
    };
    let choice = fallback();
    let outcome = match choice {
        Choice::Awaited => "Its hosts wait for a certificate",
        _ => "The last good certificate goes on serving",
    };
    let message = format!("Secret {secret} cannot be used: {why}. {outcome}");
    problems.add(source, reason, message);
    choice
}

/// The Secret's certificate, or `None` until the Secret has been looked up.
fn usable<'a>(
    context: &Context<'a>,
    conflicts: &HashMap<Name, String>,
    secret: &Name,
) -> Result<Option<&'a Arc<Certificate>>, (Reason, String)> {
    let require = |feature, subject| {
        require(context.capabilities, feature, subject).map_err(|lack| (Reason::Unsupported, lack))
    };
    require(Feature::Certificates, "TLS")?;
    let certificate = match context.resources.secrets.get(secret) {
        None => return Ok(None),
        Some(Err(why)) => return Err((Reason::CertificateUnusable, why.clone())),
        Some(Ok(certificate)) => certificate,
    };
    if let Some(why) = conflicts.get(secret) {
        return Err((Reason::Conflict, why.clone()));
    }
    if let Some(why) = context.refused.get(&certificate.fingerprint) {
        return Err((Reason::CertificateUnusable, why.clone()));
    }
    if !certificate.has_common_name {
        require(
            Feature::CertificatesWithoutCommonName,
            "a certificate without a common name",
        )?;
    }
    Ok(Some(certificate))
}

fn warn_of_expiry(
    context: &Context,
    source: &Name,
    secret: &Name,
    certificate: &Certificate,
    problems: &mut Problems,
) {
    let end = certificate.not_after;
    let (reason, verb) = match end.duration_since(context.now) {
        left if left.is_negative() => (Reason::CertificateExpired, "expired"),
        left if left < EXPIRY_WARNING => (Reason::CertificateExpiring, "expires"),
        _ => return,
    };
    let message = format!("The certificate in Secret {secret} {verb} at {end}; renew it");
    problems.add(source, reason, message);
}
