//! The certificates of port 443.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use itertools::Itertools;
use jiff::SignedDuration;

use super::Input;
use super::applicant::Applicant;
use super::claims::Refusals;
use super::live::Live;
use super::plain::Plain;
use super::problem::{Problems, Reason, require};
use super::rules::Host;
use crate::balancer::{Feature, ListenerCertificate, Owner, StoredSecret, mark};
use crate::certificate::Certificate;
use crate::model::{Name, Tls};

const EXPIRY_WARNING: SignedDuration = SignedDuration::from_hours(14 * 24);

/// What port 443 has to offer for a host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cover {
    Nothing,
    /// A certificate for other names, as while cert-manager adds a host to it.
    OtherNames,
    Host,
}

#[derive(Clone, Copy)]
enum Choice<'a> {
    Current(&'a Arc<Certificate>),
    LastGood(&'a StoredSecret),
    Awaited,
}

#[derive(Default)]
pub struct Certificates<'a> {
    /// Empty if there is to be no port 443.
    pub listed: Vec<ListenerCertificate>,
    pub awaited: bool,
    by_secret: HashMap<Name, Choice<'a>>,
    names: HashSet<Host<'a>>,
    /// Those of `listed`.
    fingerprints: HashSet<&'a str>,
}

impl<'a> Certificates<'a> {
    pub fn choose(
        input: &Input<'a>,
        live: &Live<'a>,
        applicants: &[Applicant<'a>],
        refusals: &Refusals,
        problems: &mut Problems,
    ) -> Self {
        let mut choices = Vec::new();
        for applicant in applicants {
            for secret in applicant
                .ingress
                .tls
                .iter()
                .flat_map(|tls| &tls.secret)
                .unique()
            {
                let secret = applicant.neighbour(secret);
                let choice = choose_one(input, live, refusals, applicant.name, &secret, problems);
                choices.push((applicant, secret, choice));
            }
        }
        let mut chosen = Self::list(choices);
        match input.owner {
            Owner::Ingress { .. } if chosen.awaited => chosen.bridge(applicants, live),
            _ => chosen.keep_those_relied_on(applicants, live),
        }
        let without_secret = |a: &&Applicant| a.ingress.tls.iter().any(|tls| tls.secret.is_none());
        for applicant in applicants.iter().filter(without_secret) {
            if chosen.listed.is_empty() {
                chosen.awaited = true;
                let message =
                    "A tls entry has no secretName, and the load balancer has no other certificate";
                problems.add(applicant.name, Reason::CertificateUnusable, message);
            }
        }
        chosen
    }

    /// Keeps the certificates in use of Ingresses that are left out. Their clients then get the 503
    /// and no other's certificate, and a last good one is still there when they return.
    pub fn keep_served(&mut self, left_out: &[Applicant], live: &Live<'a>) {
        let secrets = left_out.iter().flat_map(|it| it.ingress.secrets());
        for stored in secrets.filter_map(|it| live.last_good(&it)) {
            let identity = mark::secret_fingerprint(&stored.name).unwrap_or(stored.id.as_str());
            if self.fingerprints.insert(identity) {
                self.listed
                    .push(ListenerCertificate::LastGood(stored.id.clone()));
            }
        }
    }

    pub fn cover(&self, applicant: &Applicant, tls: &Tls, host: Host) -> Cover {
        let secret = tls.secret.as_ref().map(|name| applicant.neighbour(name));
        match secret.and_then(|secret| self.by_secret.get(&secret)) {
            _ if self.listed.is_empty() => Cover::Nothing,
            Some(Choice::Awaited) => Cover::Nothing,
            // It was good for them when it was stored.
            Some(Choice::LastGood(_)) => Cover::Host,
            _ if host == Host::Any => Cover::Host,
            _ if self.has_name_for(host) => Cover::Host,
            _ => Cover::OtherNames,
        }
    }

    /// Keeps a certificate whose Ingress has left, while it is the only one for another's host.
    fn keep_those_relied_on(&mut self, applicants: &[Applicant<'a>], live: &Live<'a>) {
        for applicant in applicants {
            for tls in &applicant.ingress.tls {
                for (stored, certificate) in live.relied_on(applicant.name, tls) {
                    let is_covered = |host: &String| self.has_name_for(Host::named(host));
                    let kept = ListenerCertificate::LastGood(stored.id.clone());
                    if !tls.hosts.iter().all(is_covered)
                        && self.fingerprints.insert(&certificate.fingerprint)
                    {
                        self.names
                            .extend(certificate.names.iter().map(|it| Host::named(it)));
                        self.listed.push(kept);
                    }
                }
            }
        }
    }

    fn has_name_for(&self, host: Host) -> bool {
        host.and_wildcard().any(|name| self.names.contains(&name))
    }

    /// An awaited Secret may replace one of another name, whose certificate then serves until it
    /// arrives. Not so in a group, where that may be the certificate of an Ingress that has left.
    fn bridge(&mut self, applicants: &[Applicant], live: &Live) {
        let (plain, secure) = (live.plain_hosts(), live.secure_hosts());
        let was_secure =
            |host: &String| secure.contains(host) || plain.get(host) == Some(&Plain::Redirected);
        let needs_one = |applicant: &Applicant| {
            applicant.ingress.tls.iter().any(|tls| {
                self.cover(applicant, tls, Host::Any) == Cover::Nothing
                    && (self.listed.is_empty()
                        || tls.hosts.is_empty()
                        || tls.hosts.iter().any(was_secure))
            })
        };
        if applicants.iter().any(needs_one) {
            let named = self.by_secret.keys().filter_map(|s| live.last_good(s));
            let named: HashSet<_> = named.map(|stored| &stored.id).collect();
            let unnamed = live.secrets.iter().filter(|s| !named.contains(&s.id));
            (self.listed).extend(unnamed.map(|s| ListenerCertificate::LastGood(s.id.clone())));
        }
    }

    fn list(choices: Vec<(&Applicant, Name, Choice<'a>)>) -> Self {
        let mut chosen = Self {
            awaited: choices.iter().any(|(.., c)| matches!(c, Choice::Awaited)),
            ..Self::default()
        };
        // A frozen Ingress gets no new certificate, so one that it shares is written for another.
        let staying = choices.iter().rev().filter(|(it, ..)| !it.leaving);
        let staying: HashMap<_, _> = staying
            .filter_map(|(applicant, _, choice)| match choice {
                Choice::Current(certificate) => Some((&certificate.fingerprint, applicant.name)),
                _ => None,
            })
            .collect();
        for (applicant, secret, choice) in &choices {
            let (identity, listed) = match *choice {
                Choice::Current(certificate) => {
                    let current = ListenerCertificate::Current {
                        secret: secret.to_string(),
                        source: staying
                            .get(&certificate.fingerprint)
                            .copied()
                            .unwrap_or(applicant.name)
                            .clone(),
                        certificate: Arc::clone(certificate),
                    };
                    (chosen.names).extend(certificate.names.iter().map(|name| Host::named(name)));
                    (certificate.fingerprint.as_str(), current)
                }
                Choice::LastGood(stored) => (
                    mark::secret_fingerprint(&stored.name).unwrap_or(stored.id.as_str()),
                    ListenerCertificate::LastGood(stored.id.clone()),
                ),
                Choice::Awaited => continue,
            };
            if chosen.fingerprints.insert(identity) {
                chosen.listed.push(listed);
            }
        }
        chosen.by_secret = choices
            .into_iter()
            .map(|(_, secret, it)| (secret, it))
            .collect();
        chosen
    }
}

fn choose_one<'a>(
    input: &Input<'a>,
    live: &Live<'a>,
    refusals: &Refusals,
    ingress: &Name,
    secret: &Name,
    problems: &mut Problems,
) -> Choice<'a> {
    let fallback = || {
        live.last_good(secret)
            .map_or(Choice::Awaited, Choice::LastGood)
    };
    let (reason, why) = match usable(input, refusals, secret) {
        Ok(Some(certificate)) => {
            warn_of_expiry(input, ingress, secret, certificate, problems);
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
    problems.add(ingress, reason, message);
    choice
}

/// `None` until the Secret has been looked up.
fn usable<'a>(
    input: &Input<'a>,
    refusals: &Refusals,
    secret: &Name,
) -> Result<Option<&'a Arc<Certificate>>, (Reason, String)> {
    let require = |feature, subject| {
        require(input.capabilities, feature, subject).map_err(|lack| (Reason::Unsupported, lack))
    };
    require(Feature::Certificates, "TLS")?;
    let certificate = match input.resources.secrets.get(secret) {
        None => return Ok(None),
        Some(Err(why)) => return Err((Reason::CertificateUnusable, why.clone())),
        Some(Ok(certificate)) => certificate,
    };
    if let Some(why) = refusals.secrets.get(secret) {
        return Err((Reason::Conflict, why.clone()));
    }
    if let Some(why) = input.refused.get(&certificate.fingerprint) {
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
    input: &Input,
    ingress: &Name,
    secret: &Name,
    certificate: &Certificate,
    problems: &mut Problems,
) {
    let end = certificate.not_after;
    let (reason, verb) = match end.duration_since(input.now) {
        left if left.is_negative() => (Reason::CertificateExpired, "expired"),
        left if left < EXPIRY_WARNING => (Reason::CertificateExpiring, "expires"),
        _ => return,
    };
    let message = format!("The certificate in Secret {secret} {verb} at {end}");
    problems.add(ingress, reason, message);
}
