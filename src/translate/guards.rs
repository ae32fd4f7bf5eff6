//! Keeps requests for a protected path from reaching its Service through another Ingress.
//!
//! A guard is an allow-list, authentication or a snippet on an Ingress. Where a load balancer does
//! not enforce it, each open route to the same Service gets closed routes just ahead of it: for
//! the guarded paths, and for the spellings that nginx would normalise to them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ipnet::IpNet;

use super::applicant::{Applicant, Wish};
use super::problem::{Problems, Reason, quote};
use super::rules::{self, Host, PathMatch};
use super::values;
use crate::balancer::{Rule, is_within};
use crate::model::annotations::Key;
use crate::model::{Name, Path};

/// An open route that would need more closed routes than this is closed whole.
const MAX_PER_ROUTE: usize = 20;
/// So is one that would take its namespace past this many on a listener.
const MAX_PER_NAMESPACE: usize = 200;

/// How many closed routes each namespace has on one listener so far.
#[derive(Default)]
pub struct GuardRoom<'a>(HashMap<&'a str, usize>);

/// The requests of one host and path that an Ingress protects.
struct Guard<'a> {
    ingress: &'a Name,
    annotation: &'a str,
    host: Host<'a>,
    /// `None` for a guard that holds for the whole host, and so for every Service.
    path: Option<(PathMatch<'a>, &'a str)>,
}

/// The guards that this load balancer does not enforce, by namespace and Service.
#[derive(Default)]
pub struct Guards<'a>(HashMap<(&'a str, Option<&'a str>), Vec<Guard<'a>>>);

/// A route that leads to a Service.
#[derive(Clone, Copy)]
pub struct OpenRoute<'a> {
    pub ingress: &'a Name,
    pub service: &'a str,
    pub host: Host<'a>,
    pub path: PathMatch<'a>,
}

/// The annotation with which the Ingress protects its paths from clients that `allowed` admits.
/// Its class's allow-list is a setting of the load balancer, and no guard.
pub fn annotation<'a>(applicant: &Applicant<'a>, allowed: &BTreeSet<IpNet>) -> Option<&'a str> {
    let is_enforced =
        match applicant.own_wish(Key::AllowList, values::networks, &mut Problems::default()) {
            Wish::Unset => true,
            Wish::Invalid => false,
            Wish::Set(list) => {
                list.iter()
                    .any(|it| it.prefix_len() == 0 && it.addr().is_ipv4())
                    || is_within(allowed, &list)
            }
        };
    let allow_list = applicant.own.get(Key::AllowList).filter(|_| !is_enforced);
    applicant.own.guard.or(allow_list.map(|entry| entry.name))
}

impl<'a> Guards<'a> {
    /// Adds the guards of an Ingress whose routes are not open on this load balancer.
    pub fn add(&mut self, applicant: &Applicant<'a>, allowed: &BTreeSet<IpNet>) {
        let Some(annotation) = annotation(applicant, allowed) else {
            return;
        };
        let ingress = applicant.ingress;
        let mut add = |service, annotation, host, path| {
            let guards = self
                .0
                .entry((&ingress.name.namespace, service))
                .or_default();
            guards.push(Guard {
                ingress: &ingress.name,
                annotation,
                host,
                path,
            });
        };
        let default = ingress.default_backend.as_ref().and_then(|it| it.service());
        let everything = Some((PathMatch::ANY, "/"));
        for rule in &ingress.rules {
            let Ok(host) = Host::parse(rule.host.as_deref()) else {
                continue;
            };
            if let Some(annotation) = applicant.own.host_guard {
                add(None, annotation, host, None);
                continue;
            }
            for path in rule.paths.iter().filter(|it| it.target.service().is_some()) {
                let guarded = Some((guarded_path(applicant, path), path.path.as_str()));
                add(path.target.service(), annotation, host, guarded);
            }
            // The rest of its hosts goes to its default backend.
            if default.is_some() && host != Host::Any {
                add(default, annotation, host, everything);
            }
        }
        if default.is_some() {
            add(default, annotation, Host::Any, everything);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether a guard may hold for some request to this Service.
    pub fn concern(&self, Name { namespace, name }: &Name) -> bool {
        (self.0.keys()).any(|key| key.0 == namespace && key.1.is_none_or(|service| service == name))
    }

    /// The rules of the closed routes that must come just before `open`. Tells both Ingresses.
    pub fn ahead_of(
        &self,
        open: OpenRoute<'a>,
        room: &mut GuardRoom<'a>,
        problems: &mut Problems,
    ) -> Vec<Vec<Rule>> {
        let keys = [Some(open.service), None].map(|it| (open.ingress.namespace.as_str(), it));
        let guards = keys.iter().filter_map(|key| self.0.get(key)).flatten();
        let mut by_host: BTreeMap<Host, Vec<&Guard>> = BTreeMap::new();
        for guard in guards.filter(|guard| guard.bears_on(open)) {
            by_host.entry(guard.host).or_default().push(guard);
        }

        let mut closed = Vec::new();
        for (host, guards) in by_host {
            let host_rule = if host == open.host {
                host.rule()
            } else {
                host.lenient_rule()
            };
            let taken = guards.iter().filter_map(|guard| guard.takes_from(open));
            if taken.clone().any(|path| path.covers(open.path)) {
                closed.push(rules::all_of([host_rule, open.path.rule()]));
            } else {
                let mut close = |rule, within: Option<Rule>| {
                    closed.push(rules::all_of([host_rule.clone(), rule, within]));
                };
                for path in taken {
                    close(
                        path.rule(),
                        open.path.rule().filter(|_| !open.path.covers(path)),
                    );
                }
                if !open.path.is_exact() {
                    let paths = guards.iter().filter_map(|guard| Some(guard.path?.0));
                    close(Some(rules::spellings(paths)), open.path.rule());
                }
            }
            let bearing = |it: &&&Guard| !open.path.is_exact() || it.takes_from(open).is_some();
            for guard in guards.iter().filter(bearing).take(MAX_PER_ROUTE) {
                guard.report(open, problems);
            }
        }
        let taken = room.0.entry(&open.ingress.namespace).or_default();
        if closed.len() > MAX_PER_ROUTE.min(MAX_PER_NAMESPACE - *taken) {
            let message = format!(
                "Some of its routes to Service {} answer 503 for every path, because guarding them would take too many policies",
                open.service
            );
            problems.add(open.ingress, Reason::LimitExceeded, message);
            return vec![rules::matching(open.host, open.path)];
        }
        *taken += closed.len();
        closed
    }
}

impl<'a> Guard<'a> {
    /// Whether requests for its host can take the route. A narrower host is another site.
    fn bears_on(&self, open: OpenRoute) -> bool {
        (open.host == Host::Any || self.host.and_wildcard().any(|host| host == open.host))
            && !(self.path.is_none() && open.path.is_challenge())
    }

    /// Its path, if its own route would win some of the open route's requests.
    fn takes_from(&self, open: OpenRoute) -> Option<PathMatch<'a>> {
        let Some((path, _)) = self.path else {
            return Some(PathMatch::ANY);
        };
        let wins = self.host != open.host || !path.yields_to(open.path);
        (wins && path.may_overlap(open.path)).then_some(path)
    }

    fn report(&self, open: OpenRoute, problems: &mut Problems) {
        let Self {
            ingress,
            annotation,
            host,
            ..
        } = self;
        let requests = match self.path {
            Some((_, path)) => format!(
                "Requests for the path {} of host {host}, or for an encoded form of it, do not reach Service {}",
                quote(path),
                open.service
            ),
            None => format!(
                "Requests for host {host} do not reach Service {}",
                open.service
            ),
        };
        let message = format!(
            "{requests} through Ingress {}, and get 503: Ingress {ingress} protects them with \
             {annotation}, which that load balancer does not enforce",
            open.ingress
        );
        problems.add(open.ingress, Reason::Guarded, &message);
        problems.add(ingress, Reason::Guarded, message);
    }
}

/// A path that may be a pattern, or that no rule can express, is guarded by its literal start.
fn guarded_path<'a>(applicant: &Applicant, Path { path, kind, .. }: &'a Path) -> PathMatch<'a> {
    let is_plain = applicant.own.patterns.is_none() && !rules::is_pattern(path);
    let parsed = PathMatch::parse(path, *kind).ok().filter(|_| is_plain);
    parsed.unwrap_or_else(|| PathMatch::pattern(path))
}
