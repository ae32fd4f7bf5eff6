//! The limits on the routes, hosts and certificates of one load balancer.

use std::collections::{BTreeSet, HashSet};

use itertools::Itertools;

use super::ParsedIngress;
use super::admission::{Admission, Admissions};
use crate::compile::Current;
use crate::model::{Ingress, Name};
use crate::spec::{Problems, Reason};

pub const MAX_ROUTES: usize = 2_000;
pub const MAX_HOSTS: usize = 1_000;
pub const MAX_CERTIFICATES: usize = 250;

/// The Ingresses that do not fit. A new Ingress displaces none that is served, and among the served
/// ones the largest is left out first.
pub fn over_limit<'a>(
    ingresses: &[&'a ParsedIngress],
    admissions: &Admissions,
    current: &Current,
    problems: &mut Problems,
) -> BTreeSet<&'a Name> {
    let queue = ingresses.iter().sorted_by_cached_key(|it| {
        let size = if current.serves(it.name()) {
            routes(&it.ingress)
        } else {
            usize::MAX
        };
        (admissions.of(it) == Admission::LeftOut, size)
    });
    let (mut totals, mut refused) = (Totals::default(), BTreeSet::new());
    for parsed in queue {
        if let Err(why) = totals.add(&parsed.ingress) {
            let message = format!("It is left out of the load balancer, where {why}");
            problems.add(parsed.name(), Reason::LimitExceeded, message);
            refused.insert(parsed.name());
        }
    }
    refused
}

/// Whether the Ingress would fit a load balancer of its own.
pub fn fits_alone(ingress: &Ingress) -> bool {
    Totals::default().add(ingress).is_ok()
}

/// What the Ingresses admitted so far take up.
#[derive(Default)]
struct Totals<'a> {
    routes: usize,
    hosts: HashSet<&'a str>,
    secrets: HashSet<(&'a str, &'a str)>,
}

impl<'a> Totals<'a> {
    /// Counts the whole Ingress, or else nothing of it and names the limit that it would pass.
    fn add(&mut self, ingress: &'a Ingress) -> Result<(), String> {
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

fn routes(ingress: &Ingress) -> usize {
    ingress
        .rules
        .iter()
        .map(|rule| rule.paths.len().max(1))
        .sum()
}

/// The items that `counted` lacks, unless they take it past `limit`.
fn additions<T: Eq + std::hash::Hash>(
    counted: &HashSet<T>,
    items: impl Iterator<Item = T>,
    limit: usize,
) -> Option<HashSet<T>> {
    let mut new = HashSet::new();
    for item in items.filter(|item| !counted.contains(item)) {
        new.insert(item);
        if counted.len() + new.len() > limit {
            return None;
        }
    }
    Some(new)
}
