//! The routes of all Ingresses, merged in the order of their precedence.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use itertools::Itertools;

use super::ParsedIngress;
use super::admission::{Admission, Admissions};
use super::guards::{GuardCounts, Guards, OpenRoute};
use super::host_owners::Conflicts;
use super::pools::{self, Pools};
use crate::balancer::{Action, mark};
use crate::compile::{Context, parse_host, parse_path};
use crate::model::{HostRule, Name, PortRef, Target};
use crate::spec::{Condition, Host, PathMatch, Problems, Reason, RouteSpec, quote};

pub struct RouteTable<'a> {
    pub hosts: BTreeMap<Host<'a>, BTreeMap<PathMatch<'a>, Destination<'a>>>,
    /// The pool for requests that match nothing.
    pub default_pool: Option<String>,
    /// The default backend behind that pool, unless it is the cluster's.
    pub default_backend: Option<Destination<'a>>,
    pub pools: Pools<'a>,
    guards: Guards<'a>,
    spans_namespaces: bool,
}

/// Where the requests of one route go.
#[derive(Clone)]
pub struct Destination<'a> {
    pub ingress: &'a Name,
    pool: String,
    /// The Service that answers, unless the route is closed.
    service: Option<&'a str>,
}

/// One Ingress while its routes are added.
type Adding<'a> = (&'a ParsedIngress, Admission);

impl<'a> RouteTable<'a> {
    pub fn new(context: &Context<'a>, guards: Guards<'a>) -> Self {
        Self {
            hosts: BTreeMap::new(),
            default_pool: None,
            default_backend: None,
            pools: Pools::new(context.capabilities),
            guards,
            spans_namespaces: context.owner.namespace().is_none(),
        }
    }

    /// Adds the routes of these Ingresses. Of two equal routes, that of the earlier Ingress wins.
    pub fn add_all(
        &mut self,
        ingresses: &[&'a ParsedIngress],
        admissions: &Admissions,
        conflicts: &Conflicts,
        cluster_default: Option<&'a (Name, PortRef)>,
        problems: &mut Problems,
    ) {
        let mut without_paths = Vec::new();
        // An Ingress that is left out loses every conflict, and gets no Event for that.
        let unreported = &mut Problems::default();
        let all = ingresses.iter().map(|it| (*it, admissions.of(it)));
        for adding @ (parsed, admission) in all.sorted_by_key(|it| it.1 == Admission::LeftOut) {
            let problems = if admission == Admission::LeftOut {
                &mut *unreported
            } else {
                self.add_default(adding, problems);
                &mut *problems
            };
            for rule in &parsed.ingress.rules {
                match self.host_of(parsed.name(), rule, conflicts) {
                    Ok(host) if rule.paths.is_empty() => without_paths.push((adding, host)),
                    Ok(host) => self.add_paths(adding, host, rule, problems),
                    Err((reason, message)) => problems.add(parsed.name(), reason, message),
                }
            }
        }
        if let (None, Some(oldest), Some(service)) =
            (&self.default_pool, ingresses.first(), cluster_default)
        {
            self.default_pool = Some(
                self.pools
                    .add_default(pools::default_backend(oldest, service)),
            );
        }
        // Rules without paths come last, because they take only what no path asks for.
        for (adding @ (parsed, admission), host) in
            without_paths.into_iter().filter(|it| it.1 != Host::Any)
        {
            let rest = || match (&parsed.ingress.default_backend, &self.default_pool) {
                (Some(target), _) => Destination::new(adding, target, &mut self.pools, problems),
                (None, Some(pool)) if admission == Admission::Open => Destination {
                    ingress: parsed.name(),
                    pool: pool.clone(),
                    service: self.default_backend.as_ref().and_then(|it| it.service),
                },
                (None, _) => Destination::closed(parsed.name()),
            };
            let paths = self.hosts.entry(host).or_default();
            paths.entry(PathMatch::ANY).or_insert_with(rest);
        }
    }

    pub fn entries(&self) -> impl Iterator<Item = (Host<'a>, PathMatch<'a>, &Destination<'a>)> {
        (self.hosts.iter())
            .flat_map(|(host, paths)| paths.iter().map(|(path, to)| (*host, *path, to)))
    }

    /// The routes for these entries, each behind the closed routes that guards need. With
    /// `has_default`, the listener also leads to the default backend.
    pub fn routes<'d>(
        &self,
        entries: impl Iterator<Item = (Host<'a>, PathMatch<'a>, &'d Destination<'a>)>,
        has_default: bool,
        problems: &mut Problems,
    ) -> Vec<RouteSpec<'a>>
    where
        'a: 'd,
    {
        let counts = &mut GuardCounts::default();
        let mut guards = |host, path, to: &Destination<'a>, routes: &mut Vec<_>| {
            let Some(service) = to.service.filter(|_| !self.guards.is_empty()) else {
                return;
            };
            let open = OpenRoute {
                ingress: to.ingress,
                service,
                host,
                path,
            };
            let closed = self.guards.close_ahead_of(open, counts, problems);
            routes.extend(closed.into_iter().map(|conditions| RouteSpec {
                protects: Some(to.pool.clone()),
                ..Destination::closed(to.ingress).route(conditions)
            }));
        };
        let mut routes = Vec::new();
        for (host, path, to) in entries {
            guards(host, path, to, &mut routes);
            routes.push(to.route(vec![Condition::Host(host), Condition::Path(path)]));
        }
        if let Some(to) = self.default_backend.as_ref().filter(|_| has_default) {
            guards(Host::Any, PathMatch::ANY, to, &mut routes);
        }
        routes
    }

    /// The rule's host, or why the Ingress may not have it.
    fn host_of(
        &self,
        ingress: &Name,
        rule: &'a HostRule,
        conflicts: &Conflicts,
    ) -> Result<Host<'a>, (Reason, String)> {
        let host = parse_host(rule.host.as_deref()).map_err(|why| {
            let host = quote(rule.host.as_deref().unwrap_or_default());
            let message = format!("The host {host} is not served: {why}");
            (Reason::InvalidRoute, message)
        })?;
        if self.spans_namespaces && host == Host::Any {
            let message = "A rule without a host is refused in a group that spans namespaces";
            return Err((Reason::InvalidRoute, message.into()));
        }
        if let Some(why) = conflicts.hosts.get(&(&ingress.namespace, host)) {
            let message =
                format!("The host {host} is not served for this Ingress: {why}. Use another host");
            return Err((Reason::Conflict, message));
        }
        Ok(host)
    }

    fn add_paths(
        &mut self,
        adding @ (parsed, admission): Adding<'a>,
        host: Host<'a>,
        rule: &'a HostRule,
        problems: &mut Problems,
    ) {
        let (ingress, paths) = (parsed.name(), self.hosts.entry(host).or_default());
        for path in &rule.paths {
            if let Some(annotation) = parsed.pattern_annotation(path) {
                let place = paths.entry(PathMatch::pattern(&path.path));
                place.or_insert_with(|| Destination::closed(ingress));
                if admission == Admission::Open {
                    let message = format!(
                        "The path {} of host {host} stays closed and answers 503, because \
                         {annotation} makes it a pattern, and Octavia cannot rewrite paths",
                        quote(&path.path)
                    );
                    problems.add(ingress, Reason::RoutesClosed, message);
                }
                continue;
            }
            let target = &path.target;
            let (reason, why) = match parse_path(&path.path, path.kind).map(|it| paths.entry(it)) {
                Ok(Entry::Vacant(place)) => {
                    place.insert(Destination::new(adding, target, &mut self.pools, problems));
                    continue;
                }
                Ok(Entry::Occupied(it)) if it.get().pool == pools::pool_name(parsed, target) => {
                    continue;
                }
                Ok(Entry::Occupied(it)) => {
                    let winner = it.get().ingress;
                    (Reason::Conflict, format!("Ingress {winner} has it already"))
                }
                Err(why) => (Reason::InvalidRoute, why.to_string()),
            };
            let path = quote(&path.path);
            let message = format!("The path {path} of host {host} is not served: {why}");
            problems.add(ingress, reason, message);
        }
    }

    fn add_default(&mut self, adding @ (parsed, _): Adding<'a>, problems: &mut Problems) {
        let Some(target) = &parsed.ingress.default_backend else {
            return;
        };
        if self.spans_namespaces {
            let message = "A default backend is refused in a group that spans namespaces, \
                           except for hosts whose rule has no http";
            problems.add(parsed.name(), Reason::InvalidRoute, message);
        } else if let Some(winner) = self.default_backend.as_ref().map(|it| it.ingress) {
            let message =
                format!("Unmatched requests go to the default backend of Ingress {winner}");
            problems.add(parsed.name(), Reason::Conflict, message);
        } else {
            let default = Destination::new(adding, target, &mut self.pools, problems);
            (self.default_pool, self.default_backend) = (Some(default.pool.clone()), Some(default));
        }
    }
}

impl<'a> Destination<'a> {
    fn new(
        (parsed, admission): Adding<'a>,
        target: &'a Target,
        pools: &mut Pools<'a>,
        problems: &mut Problems,
    ) -> Self {
        Self {
            ingress: parsed.name(),
            pool: pools.add(parsed, admission, target, problems),
            service: target.service().filter(|_| admission == Admission::Open),
        }
    }

    /// A destination that answers 503.
    pub fn closed(ingress: &'a Name) -> Self {
        Self {
            ingress,
            pool: mark::closed_pool(),
            service: None,
        }
    }

    fn route(&self, conditions: Vec<Condition<'a>>) -> RouteSpec<'a> {
        RouteSpec {
            source: self.ingress,
            conditions,
            action: Action::Forward(self.pool.clone()),
            protects: None,
        }
    }
}
