//! The routes of all Ingresses, merged in the order of their precedence.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use itertools::Itertools;

use super::applicant::{Applicant, Standing};
use super::backends::{Backends, closed_pool};
use super::claims::Refusals;
use super::guards::{GuardRoom, Guards, OpenRoute};
use super::problem::{Problems, Reason, quote};
use super::rules::{self, Host, PathMatch};
use crate::balancer::{Action, Owner, Route, Rule};
use crate::model::{HostRule, Name, Target};

pub struct Table<'a> {
    pub hosts: BTreeMap<Host<'a>, Paths<'a>>,
    /// The pool for requests that match nothing.
    pub default: Option<String>,
    /// That default backend, unless it is the cluster's.
    pub default_from: Option<Destination<'a>>,
    guards: Guards<'a>,
    /// Some route stands for a pattern, and so may have the same rules as another.
    has_patterns: bool,
    spans_namespaces: bool,
}

/// The routes of one host.
pub type Paths<'a> = BTreeMap<PathMatch<'a>, Destination<'a>>;

#[derive(Clone)]
pub struct Destination<'a> {
    pub ingress: &'a Name,
    pub pool: String,
    /// The Service that answers, unless the route is closed.
    service: Option<&'a str>,
}

impl<'a> Table<'a> {
    pub fn merge(
        owner: &Owner,
        applicants: &[Applicant<'a>],
        guards: Guards<'a>,
        refusals: &Refusals,
        backends: &mut Backends,
        problems: &mut Problems,
    ) -> Self {
        let mut table = Self {
            hosts: BTreeMap::new(),
            default: None,
            default_from: None,
            guards,
            has_patterns: false,
            spans_namespaces: matches!(owner, Owner::ClassGroup { .. }),
        };
        let mut without_paths = Vec::new();
        // Those that are left out lose every conflict, and are told only that they are left out.
        let is_left_out = |applicant: &&Applicant| applicant.standing == Standing::LeftOut;
        let unreported = &mut Problems::default();
        for applicant in applicants.iter().sorted_by_key(is_left_out) {
            let problems = if is_left_out(&applicant) {
                &mut *unreported
            } else {
                table.add_default(applicant, backends, problems);
                &mut *problems
            };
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
            let ingress = applicant.name;
            let rest = || match (&applicant.ingress.default_backend, &table.default) {
                (Some(target), _) => Destination::new(applicant, target, backends, problems),
                (None, Some(pool)) if applicant.standing == Standing::Open => Destination {
                    ingress,
                    pool: pool.clone(),
                    service: table.default_from.as_ref().and_then(|it| it.service),
                },
                (None, _) => Destination::closed(ingress),
            };
            paths.entry(PathMatch::ANY).or_insert_with(rest);
        }
        table
    }

    pub fn destinations(
        &self,
    ) -> impl Iterator<Item = (Host<'a>, PathMatch<'a>, &Destination<'a>)> {
        (self.hosts.iter())
            .flat_map(|(host, paths)| paths.iter().map(|(path, to)| (*host, *path, to)))
    }

    /// The routes for these `destinations`, each behind the closed routes that guards need. With
    /// `has_default`, the listener also leads to the default backend.
    pub fn forwards<'d>(
        &self,
        destinations: impl Iterator<Item = (Host<'a>, PathMatch<'a>, &'d Destination<'a>)>,
        has_default: bool,
        problems: &mut Problems,
    ) -> Vec<Route>
    where
        'a: 'd,
    {
        let (mut routes, room) = (Vec::new(), &mut GuardRoom::default());
        for (host, path, to) in destinations {
            routes.extend(self.guards_ahead_of(host, path, to, room, problems));
            routes.push(self.route(rules::matching(host, path), to));
        }
        if let Some(to) = self.default_from.as_ref().filter(|_| has_default) {
            routes.extend(self.guards_ahead_of(Host::Any, PathMatch::ANY, to, room, problems));
        }
        match self.has_patterns || !self.guards.is_empty() {
            true => without_repeats(routes),
            false => routes,
        }
    }

    fn guards_ahead_of(
        &self,
        host: Host<'a>,
        path: PathMatch<'a>,
        to: &Destination<'a>,
        room: &mut GuardRoom<'a>,
        problems: &mut Problems,
    ) -> Vec<Route> {
        let Some(service) = to.service.filter(|_| !self.guards.is_empty()) else {
            return Vec::new();
        };
        let ingress = to.ingress;
        let open = OpenRoute {
            ingress,
            service,
            host,
            path,
        };
        let closed = |rules| Route {
            protects: [to.pool.clone()].into(),
            ..self.route(rules, &Destination::closed(ingress))
        };
        self.guards
            .ahead_of(open, room, problems)
            .into_iter()
            .map(closed)
            .collect()
    }

    fn route(&self, rules: Vec<Rule>, to: &Destination) -> Route {
        Route {
            rules,
            action: Action::Forward(to.pool.clone()),
            namespace: self.namespace_of(to.ingress),
            source: to.ingress.clone(),
            protects: BTreeSet::new(),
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
            if let Some(annotation) = applicant.pattern_annotation(path) {
                self.has_patterns = true;
                let place = paths.entry(PathMatch::pattern(&path.path));
                place.or_insert_with(|| Destination::closed(ingress));
                if applicant.standing == Standing::Open {
                    let message = format!(
                        "The path {} of host {host} stays closed and answers 503, because \
                         {annotation} makes it a pattern, and Octavia cannot rewrite paths",
                        quote(&path.path)
                    );
                    problems.add(ingress, Reason::RoutesClosed, message);
                }
                continue;
            }
            let (reason, why) = match PathMatch::parse(&path.path, path.kind)
                .map(|m| paths.entry(m))
            {
                Ok(Entry::Vacant(place)) => {
                    place.insert(Destination::new(
                        applicant,
                        &path.target,
                        backends,
                        problems,
                    ));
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
        } else if let Some(winner) = self.default_from.as_ref().map(|it| it.ingress) {
            let message =
                format!("Unmatched requests go to the default backend of Ingress {winner}");
            problems.add(applicant.name, Reason::Conflict, message);
        } else {
            let default = Destination::new(applicant, target, backends, problems);
            (self.default, self.default_from) = (Some(default.pool.clone()), Some(default));
        }
    }
}

/// Of routes with the same rules, only the first takes requests. It protects what the others would.
fn without_repeats(routes: Vec<Route>) -> Vec<Route> {
    let (mut distinct, mut places) = (Vec::<Route>::new(), HashMap::new());
    for route in routes {
        let place = *places.entry(route.rules.clone()).or_insert(distinct.len());
        match distinct.get_mut(place) {
            Some(first) => first.protects.extend(route.protects),
            None => distinct.push(route),
        }
    }
    distinct
}

impl<'a> Destination<'a> {
    fn new(
        applicant: &Applicant<'a>,
        target: &'a Target,
        backends: &mut Backends,
        problems: &mut Problems,
    ) -> Self {
        Self {
            ingress: applicant.name,
            pool: backends.pool(applicant, target, problems),
            service: target
                .service()
                .filter(|_| applicant.standing == Standing::Open),
        }
    }

    /// Answers 503.
    pub fn closed(ingress: &'a Name) -> Self {
        Self {
            ingress,
            pool: closed_pool(),
            service: None,
        }
    }

    fn leads_to(&self, ingress: &Name, target: &Target) -> bool {
        self.pool == super::backends::pool_name(ingress, target)
    }
}
