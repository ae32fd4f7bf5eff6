//! The routes of all Ingresses, merged in the order of their precedence.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::applicant::Applicant;
use super::backends::{Backends, closed_pool};
use super::claims::Refusals;
use super::problem::{Problems, Reason, quote};
use super::rules::{self, Host, PathMatch};
use crate::balancer::{Action, Owner, Route};
use crate::model::{HostRule, Name, Target};

pub struct Table<'a> {
    pub hosts: BTreeMap<Host<'a>, Paths<'a>>,
    /// The pool for requests that match nothing.
    pub default: Option<String>,
    /// Whose default backend that is, unless it is the cluster's.
    pub default_from: Option<&'a Name>,
    spans_namespaces: bool,
}

/// The routes of one host.
pub type Paths<'a> = BTreeMap<PathMatch<'a>, Destination<'a>>;

pub struct Destination<'a> {
    pub ingress: &'a Name,
    pub pool: String,
}

impl<'a> Table<'a> {
    pub fn merge(
        owner: &Owner,
        applicants: &[Applicant<'a>],
        refusals: &Refusals,
        backends: &mut Backends,
        problems: &mut Problems,
    ) -> Self {
        let mut table = Self {
            hosts: BTreeMap::new(),
            default: None,
            default_from: None,
            spans_namespaces: matches!(owner, Owner::ClassGroup { .. }),
        };
        let mut without_paths = Vec::new();
        for applicant in applicants {
            table.add_default(applicant, backends, problems);
            for rule in &applicant.ingress.rules {
                match table.admit_host(applicant, rule, refusals) {
                    Ok(host) if rule.paths.is_empty() => without_paths.push((applicant, host)),
                    Ok(host) => table.add_paths(applicant, host, rule, backends, problems),
                    Err((reason, message)) => problems.add(applicant.name, reason, message),
                }
            }
        }
        if let (None, Some(oldest)) = (&table.default, applicants.first()) {
            table.default = backends.cluster_default(oldest, problems);
        }
        // These come last, because they take only what no path asks for.
        for (applicant, host) in without_paths.into_iter().filter(|(_, h)| *h != Host::Any) {
            let paths = table.hosts.entry(host).or_default();
            paths.entry(PathMatch::ANY).or_insert_with(|| Destination {
                ingress: applicant.name,
                pool: match &applicant.ingress.default_backend {
                    Some(target) => backends.pool(applicant, target, problems),
                    None => table.default.clone().unwrap_or_else(closed_pool),
                },
            });
        }
        table
    }

    pub fn destinations(
        &self,
    ) -> impl Iterator<Item = (Host<'a>, PathMatch<'a>, &Destination<'a>)> {
        (self.hosts.iter())
            .flat_map(|(host, paths)| paths.iter().map(|(path, to)| (*host, *path, to)))
    }

    pub fn forward(&self, host: Host, path: PathMatch, to: &Destination) -> Route {
        Route {
            rules: rules::matching(host, path),
            action: Action::Forward(to.pool.clone()),
            namespace: self.namespace_of(to.ingress),
        }
    }

    /// For [`Route::namespace`].
    pub fn namespace_of(&self, ingress: &Name) -> String {
        if self.spans_namespaces {
            ingress.namespace.clone()
        } else {
            String::new()
        }
    }

    fn admit_host(
        &self,
        applicant: &Applicant,
        rule: &'a HostRule,
        refusals: &Refusals,
    ) -> Result<Host<'a>, (Reason, String)> {
        let host = Host::parse(rule.host.as_deref()).map_err(|why| {
            let host = quote(rule.host.as_deref().unwrap_or_default());
            (
                Reason::InvalidRoute,
                format!("The host {host} is not served: {why}"),
            )
        })?;
        if self.spans_namespaces && host == Host::Any {
            let message = "A rule without a host is refused in a group that spans namespaces";
            return Err((Reason::InvalidRoute, message.into()));
        }
        match refusals.hosts.get(&(&applicant.name.namespace, host)) {
            Some(why) => Err((
                Reason::Conflict,
                format!("The host {host} is not served: {why}"),
            )),
            None => Ok(host),
        }
    }

    fn add_paths(
        &mut self,
        applicant: &Applicant<'a>,
        host: Host<'a>,
        rule: &'a HostRule,
        backends: &mut Backends,
        problems: &mut Problems,
    ) {
        let ingress = applicant.name;
        let paths = self.hosts.entry(host).or_default();
        for path in &rule.paths {
            let (reason, why) = match PathMatch::parse(&path.path, path.kind)
                .map(|m| paths.entry(m))
            {
                Ok(Entry::Vacant(place)) => {
                    let pool = backends.pool(applicant, &path.target, problems);
                    place.insert(Destination { ingress, pool });
                    continue;
                }
                Ok(Entry::Occupied(held)) if held.get().leads_to(ingress, &path.target) => continue,
                Ok(Entry::Occupied(held)) => {
                    let winner = held.get().ingress;
                    (Reason::Conflict, format!("Ingress {winner} has it already"))
                }
                Err(why) => (Reason::InvalidRoute, why.to_string()),
            };
            let message = format!(
                "The path {} of host {host} is not served: {why}",
                quote(&path.path)
            );
            problems.add(ingress, reason, message);
        }
    }

    fn add_default(
        &mut self,
        applicant: &Applicant<'a>,
        backends: &mut Backends,
        problems: &mut Problems,
    ) {
        let Some(target) = &applicant.ingress.default_backend else {
            return;
        };
        if self.spans_namespaces {
            let message = "A default backend is refused in a group that spans namespaces, \
                           except for hosts whose rule has no http";
            problems.add(applicant.name, Reason::InvalidRoute, message);
        } else if let Some(winner) = self.default_from {
            let message =
                format!("Unmatched requests go to the default backend of Ingress {winner}");
            problems.add(applicant.name, Reason::Conflict, message);
        } else {
            self.default = Some(backends.pool(applicant, target, problems));
            self.default_from = Some(applicant.name);
        }
    }
}

impl Destination<'_> {
    fn leads_to(&self, ingress: &Name, target: &Target) -> bool {
        self.pool == super::backends::pool_name(ingress, target)
    }
}
