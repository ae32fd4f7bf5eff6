//! Keeps requests for a protected path from reaching its Service through another Ingress.
//!
//! A guard is an allow-list, authentication or a snippet on an Ingress. Where a load balancer does
//! not enforce it, each open route to the same Service gets closed routes just ahead of it: for
//! the guarded paths, and for the spellings that nginx would normalise to them.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use ipnet::IpNet;

use super::ParsedIngress;
use super::options::Setting;
use crate::balancer::is_within;
use crate::compile::{parse_host, parse_path};
use crate::model::{Name, Path};
use crate::spec::{
    Condition, GuardedServices, Host, PathMatch, Problems, Reason, is_pattern, quote,
};

/// The most closed routes for one open route. An open route that needs more is closed whole.
const MAX_PER_ROUTE: usize = 20;
/// The same limit for all open routes of one namespace on one listener.
const MAX_PER_NAMESPACE: usize = 200;

/// How many closed routes each namespace has on one listener so far.
#[derive(Default)]
pub struct GuardCounts<'a>(HashMap<&'a str, usize>);

/// The requests of one host and path that an Ingress protects.
struct Guard<'a> {
    ingress: &'a Name,
    annotation: &'a str,
    host: Host<'a>,
    /// The match and the path as written. `None` for a guard that holds for the whole host, and so
    /// for every Service.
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
pub fn annotation<'a>(parsed: &'a ParsedIngress, allowed: &BTreeSet<IpNet>) -> Option<&'a str> {
    let allow_list = &parsed.options.allow_list;
    let admits_everyone = |it: &IpNet| it.prefix_len() == 0 && it.addr().is_ipv4();
    let is_enforced = match &allow_list.setting {
        Setting::Unset => true,
        Setting::Invalid => false,
        Setting::Set(list) => list.iter().any(admits_everyone) || is_within(allowed, list),
    };
    let guard = parsed.options.guard.as_deref();
    guard.or((!is_enforced).then_some(&allow_list.name))
}

impl<'a> Guards<'a> {
    /// Adds the guards of an Ingress whose routes are not open on this load balancer.
    pub fn add(&mut self, parsed: &'a ParsedIngress, allowed: &BTreeSet<IpNet>) {
        let Some(annotation) = annotation(parsed, allowed) else {
            return;
        };
        let ingress = &*parsed.ingress;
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
            let Ok(host) = parse_host(rule.host.as_deref()) else {
                continue;
            };
            if let Some(annotation) = parsed.options.host_guard.as_deref() {
                add(None, annotation, host, None);
                continue;
            }
            for path in rule.paths.iter().filter(|it| it.target.service().is_some()) {
                let guarded = Some((guarded_path(parsed, path), path.path.as_str()));
                add(path.target.service(), annotation, host, guarded);
            }
            // The host's other paths go to the Ingress's default backend.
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

    pub fn services(&self) -> GuardedServices<'a> {
        GuardedServices(self.0.keys().copied().collect())
    }

    /// Returns the conditions of the closed routes that must come just before `open`, and reports
    /// the guard on both Ingresses.
    pub fn close_ahead_of(
        &self,
        open: OpenRoute<'a>,
        counts: &mut GuardCounts<'a>,
        problems: &mut Problems,
    ) -> Vec<Vec<Condition<'a>>> {
        let keys = [Some(open.service), None].map(|it| (open.ingress.namespace.as_str(), it));
        let guards = keys.iter().filter_map(|key| self.0.get(key)).flatten();
        let mut by_host: BTreeMap<Host, Vec<&Guard>> = BTreeMap::new();
        for guard in guards.filter(|guard| guard.applies_to(open)) {
            by_host.entry(guard.host).or_default().push(guard);
        }

        let (mut closed, within) = (Vec::new(), Condition::Path(open.path));
        for (host, guards) in by_host {
            let on_host = match host == open.host {
                true => Condition::Host(host),
                false => Condition::HostInAnyForm(host),
            };
            let taken = guards.iter().filter_map(|guard| guard.takes_from(open));
            if taken.clone().any(|path| path.covers(open.path)) {
                closed.push(vec![on_host, within]);
            } else {
                closed.extend(taken.map(|path| match open.path.covers(path) {
                    true => vec![on_host, Condition::Path(path)],
                    false => vec![on_host, Condition::Path(path), within],
                }));
                if !open.path.is_exact() {
                    let mut paths = guards.iter().filter_map(|guard| Some(guard.path?.0.text));
                    let unnormalised = Condition::UnnormalisedPath {
                        length: paths.clone().map(str::len).max().unwrap_or_default(),
                        has_escapes: paths.any(|it| it.contains('%')),
                    };
                    closed.push(vec![on_host, unnormalised, within]);
                }
            }
            let applies = |it: &&&Guard| !open.path.is_exact() || it.takes_from(open).is_some();
            for guard in guards.iter().filter(applies).take(MAX_PER_ROUTE) {
                guard.report(open, problems);
            }
        }
        let taken = counts.0.entry(&open.ingress.namespace).or_default();
        if closed.len() > MAX_PER_ROUTE.min(MAX_PER_NAMESPACE - *taken) {
            let message = format!(
                "Some of its routes to Service {} answer 503 for every path, because guarding them would take too many policies",
                open.service
            );
            problems.add(open.ingress, Reason::LimitExceeded, message);
            return vec![vec![Condition::Host(open.host), within]];
        }
        *taken += closed.len();
        closed
    }
}

impl<'a> Guard<'a> {
    /// Whether requests for the guard's host can take the route. A narrower host has its own routes.
    fn applies_to(&self, open: OpenRoute) -> bool {
        (open.host == Host::Any || self.host.and_wildcard().any(|host| host == open.host))
            && !(self.path.is_none() && open.path.is_challenge())
    }

    /// The guard's path, if the guard's own route would win some of the open route's requests.
    fn takes_from(&self, open: OpenRoute) -> Option<PathMatch<'a>> {
        let Some((path, _)) = self.path else {
            return Some(PathMatch::ANY);
        };
        let wins = self.host != open.host || !path.yields_to(open.path);
        (wins && path.may_overlap(open.path)).then_some(path)
    }

    fn report(&self, open: OpenRoute, problems: &mut Problems) {
        let (ingress, annotation, host) = (self.ingress, self.annotation, self.host);
        let (requests, spellings) = match self.path {
            Some((_, path)) => (
                format!("the path {} of host {host}", quote(path)),
                ", in any spelling,",
            ),
            None => (format!("host {host}"), ""),
        };
        let message = format!(
            "Ingress {ingress} protects {requests} with {annotation}. Ingress {} would reach \
             Service {} without that protection, so those requests{spellings} get 503 there",
            open.ingress, open.service
        );
        problems.add(open.ingress, Reason::Guarded, &message);
        problems.add(ingress, Reason::Guarded, message);
    }
}

/// The match for a guarded path. A pattern, or a path that no rule can match, is guarded by its
/// literal start.
fn guarded_path<'a>(parsed: &ParsedIngress, Path { path, kind, .. }: &'a Path) -> PathMatch<'a> {
    let is_plain = parsed.options.patterns.is_none() && !is_pattern(path);
    let literal = parse_path(path, *kind).ok().filter(|_| is_plain);
    literal.unwrap_or_else(|| PathMatch::pattern(path))
}
