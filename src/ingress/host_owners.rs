//! Which namespace a host belongs to, on a load balancer that spans namespaces.
//!
//! A rule claims its host, and a certificate all its names, because HAProxy serves it for them
//! whatever `tls.hosts` says. What the load balancer already has is claimed first, then the rest
//! from the oldest Ingress on. A claim that overlaps another namespace's is refused.

use std::collections::{HashMap, HashSet};

use super::ParsedIngress;
use super::admission::{Admission, Admissions};
use crate::balancer::mark;
use crate::certificate::Certificate;
use crate::compile::Current;
use crate::model::Name;
use crate::spec::Host;

/// The claims that are refused, each with its cause.
#[derive(Default)]
pub struct Conflicts<'a> {
    /// The refused hosts, each with the namespace that asked for it.
    pub hosts: HashMap<(&'a str, Host<'a>), String>,
    /// The Secrets whose certificates are refused.
    pub secrets: HashMap<Name, String>,
}

struct Claim<'a> {
    ingress: &'a Name,
    claimed: Claimed<'a>,
}

enum Claimed<'a> {
    Host(Host<'a>),
    /// A certificate with its Secret, unless it is served without one.
    Certificate(Option<Name>, &'a Certificate),
}

pub fn conflicts<'a>(
    current: &Current<'a>,
    ingresses: &[&'a ParsedIngress],
    admissions: &Admissions,
) -> Conflicts<'a> {
    let mut conflicts = Conflicts::default();
    if current.context.owner.namespace().is_some() {
        return conflicts;
    }
    let names = current.secrets.iter().map(|stored| stored.name.as_str());
    let in_use: HashSet<_> = names.filter_map(mark::secret_fingerprint).collect();
    let claims = claims_in_order(current, &in_use, ingresses, admissions);
    let mut owners = Owners::new(&claims);
    for Claim { ingress, claimed } in claims {
        match claimed {
            Claimed::Host(host) => {
                if let Err(why) = owners.claim_host(ingress, host) {
                    conflicts.hosts.insert((&ingress.namespace, host), why);
                }
            }
            Claimed::Certificate(secret, certificate) => {
                let served = in_use.contains(certificate.fingerprint.as_str());
                if let Err(why) = owners.claim_names(ingress, certificate, served) {
                    conflicts.secrets.extend(secret.map(|secret| (secret, why)));
                }
            }
        }
    }
    conflicts
}

/// The claims of all Ingresses, in the order in which they are granted.
fn claims_in_order<'a>(
    current: &Current<'a>,
    in_use: &HashSet<&str>,
    ingresses: &[&'a ParsedIngress],
    admissions: &Admissions,
) -> Vec<Claim<'a>> {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Clone, Copy)]
    enum Priority {
        ServedHost,
        ServedCertificate,
        Renewal,
        New,
        Solver,
    }
    let routed_hosts = current.routed_hosts();
    let mut claims = Vec::new();
    for parsed in ingresses {
        let ingress = parsed.name();
        let mut claim = |priority, claimed| claims.push((priority, Claim { ingress, claimed }));
        for host in parsed.hosts().filter(|host| *host != Host::Any) {
            let is_served = routed_hosts.contains(&(host.to_string(), ingress.namespace.clone()));
            let priority = match is_served {
                true => Priority::ServedHost,
                false if parsed.is_solver => Priority::Solver,
                false => Priority::New,
            };
            claim(priority, Claimed::Host(host));
        }
        let secrets = parsed.ingress.secrets();
        let last_good = secrets.filter_map(|it| current.contents(current.last_good(&it)?));
        let relied_on = parsed.tls().flat_map(|tls| current.relied_on(&tls));
        for it in last_good.chain(relied_on.map(|(_, certificate)| certificate)) {
            claim(Priority::ServedCertificate, Claimed::Certificate(None, it));
        }
        if admissions.of(parsed) == Admission::LeftOut {
            continue;
        }
        for secret in parsed.ingress.secrets() {
            if let Some(Ok(certificate)) = current.context.resources.secrets.get(&secret) {
                let priority = match current.last_good(&secret) {
                    _ if in_use.contains(certificate.fingerprint.as_str()) => {
                        Priority::ServedCertificate
                    }
                    Some(_) => Priority::Renewal,
                    None => Priority::New,
                };
                claim(priority, Claimed::Certificate(Some(secret), certificate));
            }
        }
    }
    claims.sort_by_key(|(priority, _)| *priority);
    claims.into_iter().map(|(_, claim)| claim).collect()
}

/// The granted claims.
#[derive(Default)]
struct Owners<'a> {
    hosts: ByName<'a, &'a Name>,
    /// The names in certificates, each with its Ingress and the certificate's fingerprint.
    names: ByName<'a, (&'a Name, &'a str)>,
    /// The fingerprints of the granted certificates.
    granted: HashSet<&'a str>,
    /// Each namespace with the fingerprints whose keys it holds. Namespaces that hold the same
    /// certificate, as is usual with a wildcard, share its names.
    holders: HashSet<(&'a str, &'a str)>,
}

impl<'a> Owners<'a> {
    fn new(claims: &[Claim<'a>]) -> Self {
        let holder = |claim: &Claim<'a>| match claim.claimed {
            Claimed::Certificate(_, held) if held.key_proven => {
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

    /// Claims the names in a certificate. A namespace that has the key of one that is `served`
    /// already may keep it, as that takes no request from anyone.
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
        let mut others = names.clone().flat_map(|name| {
            let certified = self
                .names
                .overlapping(name)
                .map(|(name, (other, _))| (name, other));
            self.hosts.overlapping(name).chain(certified)
        });
        let taken = others.find(|(_, other)| {
            other.namespace != ingress.namespace
                && !(certificate.key_proven && (served || self.holds(other, fingerprint)))
        });
        drop(others);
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
