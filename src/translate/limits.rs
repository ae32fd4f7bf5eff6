//! How much one load balancer takes.

use std::collections::HashSet;

use super::applicant::Applicant;
use crate::model::Ingress;

pub const MAX_ROUTES: usize = 2_000;
pub const MAX_HOSTS: usize = 1_000;
pub const MAX_CERTIFICATES: usize = 250;
/// A batch update of this many still fits Octavia's limit on the size of a request.
pub const MAX_MEMBERS: usize = 900;

/// What the Ingresses admitted so far take up.
#[derive(Default)]
pub struct Room<'a> {
    routes: usize,
    hosts: HashSet<&'a str>,
    secrets: HashSet<(&'a str, &'a str)>,
}

impl<'a> Room<'a> {
    /// Takes room for the whole Ingress, or none, and then names the limit.
    pub fn take(&mut self, ingress: &'a Ingress) -> Result<(), String> {
        let past = |limit, what| format!("it would pass the limit of {limit} {what}");
        let routes = self.routes + routes(ingress);
        if routes > MAX_ROUTES {
            return Err(past(MAX_ROUTES, "routes"));
        }
        let of_rules = ingress.rules.iter().filter_map(|rule| rule.host.as_deref());
        let of_tls = ingress.tls.iter().flat_map(|tls| &tls.hosts);
        let hosts = of_rules.chain(of_tls.map(String::as_str));
        let hosts =
            additions(&self.hosts, hosts, MAX_HOSTS).ok_or_else(|| past(MAX_HOSTS, "hosts"))?;
        let secrets = ingress.tls.iter().filter_map(|tls| tls.secret.as_deref());
        let secrets = secrets.map(|secret| (ingress.name.namespace.as_str(), secret));
        let secrets = additions(&self.secrets, secrets, MAX_CERTIFICATES)
            .ok_or_else(|| past(MAX_CERTIFICATES, "certificates"))?;
        self.routes = routes;
        self.hosts.extend(hosts);
        self.secrets.extend(secrets);
        Ok(())
    }
}

/// The key by which applicants get room. A newcomer displaces nobody, and of those that are
/// served, the largest gives way.
pub fn turn(applicant: &Applicant, served: bool) -> usize {
    if served {
        routes(applicant.ingress)
    } else {
        usize::MAX
    }
}

fn routes(ingress: &Ingress) -> usize {
    ingress
        .rules
        .iter()
        .map(|rule| rule.paths.len().max(1))
        .sum()
}

/// The items that `held` lacks, unless they take it past `limit`.
fn additions<T: Eq + std::hash::Hash>(
    held: &HashSet<T>,
    items: impl Iterator<Item = T>,
    limit: usize,
) -> Option<HashSet<T>> {
    let mut new = HashSet::new();
    for item in items.filter(|item| !held.contains(item)) {
        new.insert(item);
        if held.len() + new.len() > limit {
            return None;
        }
    }
    Some(new)
}
