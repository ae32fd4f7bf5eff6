//! Which namespace a host belongs to, on a load balancer that spans namespaces.
//!
//! A rule claims its host, and a certificate all its names, because HAProxy serves it for them
//! whatever `tls.hosts` says. What the load balancer already has is claimed first, then the rest
//! from the oldest Ingress on. A claim that overlaps another namespace's is refused.

use std::collections::{HashMap, HashSet};

use super::Input;
use super::applicant::{Applicant, Standing};
use super::live::Live;
use super::rules::Host;
use crate::balancer::{Owner, mark};
use crate::certificate::Certificate;
use crate::model::Name;

/// The refused claims, each with its cause.
#[derive(Default)]
pub struct Refusals<'a> {
    /// By namespace and host.
    pub hosts: HashMap<(&'a str, Host<'a>), String>,
    /// By Secret.
    pub secrets: HashMap<Name, String>,
}

struct Claim<'a> {
    ingress: &'a Name,
    subject: Subject<'a>,
}

enum Subject<'a> {
    Host(Host<'a>),
    /// With its Secret, unless it is served without one.
    Certificate(Option<Name>, &'a Certificate),
}

pub fn settle<'a>(
    input: &Input<'a>,
    live: &Live<'a>,
    applicants: &[Applicant<'a>],
) -> Refusals<'a> {
    let mut refusals = Refusals::default();
    if !matches!(input.owner, Owner::ClassGroup { .. }) {
        return refusals;
    }
    let names = live.secrets.iter().map(|stored| stored.name.as_str());
    let in_use: HashSet<_> = names.filter_map(mark::secret_fingerprint).collect();
    let claims = claims_in_turn(input, live, &in_use, applicants);
    let mut register = Register::new(&claims);
    for Claim { ingress, subject } in claims {
        match subject {
            Subject::Host(host) => {
                if let Err(why) = register.claim_host(ingress, host) {
                    refusals.hosts.insert((&ingress.namespace, host), why);
                }
            }
            Subject::Certificate(secret, certificate) => {
                let served = in_use.contains(certificate.fingerprint.as_str());
                if let Err(why) = register.claim_names(ingress, certificate, served) {
                    refusals.secrets.extend(secret.map(|secret| (secret, why)));
                }
            }
        }
    }
    refusals
}

fn claims_in_turn<'a>(
    input: &Input<'a>,
    live: &Live<'a>,
    in_use: &HashSet<&str>,
    applicants: &[Applicant<'a>],
) -> Vec<Claim<'a>> {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
    enum Turn {
        LiveHost,
        LiveCertificate,
        Renewal,
        New,
        Solver,
    }
    let incumbents = live.incumbents();
    let mut claims = Vec::new();
    for applicant in applicants {
        let ingress = applicant.name;
        let mut claim = |turn, subject| claims.push((turn, Claim { ingress, subject }));
        let rules = applicant.ingress.rules.iter();
        let hosts = rules.filter_map(|rule| Host::parse(rule.host.as_deref()).ok());
        for host in hosts.filter(|host| *host != Host::Any) {
            let turn = match incumbents.contains(&(host.to_string(), ingress.namespace.clone())) {
                true => Turn::LiveHost,
                false if applicant.solver => Turn::Solver,
                false => Turn::New,
            };
            claim(turn, Subject::Host(host));
        }
        let last_good = applicant
            .ingress
            .secrets()
            .filter_map(|it| live.contents(live.last_good(&it)?));
        let relied_on = applicant
            .ingress
            .tls
            .iter()
            .flat_map(|tls| live.relied_on(ingress, tls));
        for certificate in last_good.chain(relied_on.map(|(_, certificate)| certificate)) {
            claim(
                Turn::LiveCertificate,
                Subject::Certificate(None, certificate),
            );
        }
        if applicant.standing == Standing::LeftOut {
            continue;
        }
        for secret in applicant.ingress.secrets() {
            if let Some(Ok(certificate)) = input.resources.secrets.get(&secret) {
                let turn = match live.last_good(&secret) {
                    _ if in_use.contains(certificate.fingerprint.as_str()) => Turn::LiveCertificate,
                    Some(_) => Turn::Renewal,
                    None => Turn::New,
                };
                claim(turn, Subject::Certificate(Some(secret), certificate));
            }
        }
    }
    claims.sort_by_key(|(turn, _)| *turn);
    claims.into_iter().map(|(_, claim)| claim).collect()
}

/// The granted claims.
#[derive(Default)]
struct Register<'a> {
    hosts: ByName<'a, &'a Name>,
    /// With the certificate's fingerprint.
    names: ByName<'a, (&'a Name, &'a str)>,
    granted: HashSet<&'a str>,
    /// Namespaces that hold one certificate and its key, as is usual with a wildcard, do not
    /// take its names from each other.
    holders: HashSet<(&'a str, &'a str)>,
}

impl<'a> Register<'a> {
    fn new(claims: &[Claim<'a>]) -> Self {
        let holder = |claim: &Claim<'a>| match claim.subject {
            Subject::Certificate(_, held) if held.key_proven => {
                Some((claim.ingress.namespace.as_str(), held.fingerprint.as_str()))
            }
            _ => None,
        };
        Self {
            holders: claims.iter().filter_map(holder).collect(),
            ..Self::default()
        }
    }

    fn claim_host(&mut self, ingress: &'a Name, host: Host<'a>) -> Result<(), String> {
        let is_foreign = |other: &Name| other.namespace != ingress.namespace;
        if self.hosts.at(host).any(|(_, other)| !is_foreign(other)) {
            return Ok(());
        }
        if let Some((name, other)) = self.hosts.overlapping(host).find(|(_, o)| is_foreign(o)) {
            return Err(format!("{name} belongs to Ingress {other}"));
        }
        let covering = (self.names.overlapping(host))
            .find(|(_, (other, held))| is_foreign(other) && !self.holds(ingress, held));
        if let Some((name, (other, _))) = covering {
            return Err(format!("{name} is in the certificate of Ingress {other}"));
        }
        self.hosts.insert(host, ingress);
        Ok(())
    }

    /// Whoever has the key of a certificate that is `served` already takes nothing by keeping it.
    fn claim_names(
        &mut self,
        ingress: &'a Name,
        certificate: &'a Certificate,
        served: bool,
    ) -> Result<(), String> {
        let fingerprint = certificate.fingerprint.as_str();
        if self.granted.contains(fingerprint) && certificate.key_proven {
            return Ok(());
        }
        let names = certificate.names.iter().map(|name| Host::named(name));
        let mut rivals = names.clone().flat_map(|name| {
            let certified = self
                .names
                .overlapping(name)
                .map(|(name, (other, _))| (name, other));
            self.hosts.overlapping(name).chain(certified)
        });
        let taken = rivals.find(|(_, other)| {
            other.namespace != ingress.namespace
                && !(certificate.key_proven && (served || self.holds(other, fingerprint)))
        });
        drop(rivals);
        if let Some((host, other)) = taken {
            return Err(format!(
                "its certificate covers {host}, which belongs to Ingress {other}"
            ));
        }
        self.granted.insert(fingerprint);
        names.for_each(|name| self.names.insert(name, (ingress, fingerprint)));
        Ok(())
    }

    fn holds(&self, ingress: &Name, fingerprint: &str) -> bool {
        self.holders
            .contains(&(ingress.namespace.as_str(), fingerprint))
    }
}

/// Values by host, which can be found from every host that overlaps theirs.
struct ByName<'a, T> {
    at: HashMap<Host<'a>, Vec<(Host<'a>, T)>>,
    /// The exact hosts again, by the wildcard that covers them.
    under: HashMap<Host<'a>, Vec<(Host<'a>, T)>>,
}

impl<T> Default for ByName<'_, T> {
    fn default() -> Self {
        Self {
            at: HashMap::new(),
            under: HashMap::new(),
        }
    }
}

impl<'a, T: Copy> ByName<'a, T> {
    fn insert(&mut self, host: Host<'a>, value: T) {
        self.at.entry(host).or_default().push((host, value));
        if let Some(wildcard) = host.wildcard() {
            self.under.entry(wildcard).or_default().push((host, value));
        }
    }

    fn at(&self, host: Host<'a>) -> impl Iterator<Item = (Host<'a>, T)> {
        self.at.get(&host).into_iter().flatten().copied()
    }

    fn overlapping(&self, host: Host<'a>) -> impl Iterator<Item = (Host<'a>, T)> {
        let covered = self.under.get(&host).into_iter().flatten().copied();
        host.and_wildcard()
            .flat_map(|host| self.at(host))
            .chain(covered)
    }
}
