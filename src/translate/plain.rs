//! Port 80: which hosts it serves, redirects or keeps closed.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Input;
use super::applicant::{Applicant, Wish};
use super::backends::closed_pool;
use super::certificates::{Certificates, Cover};
use super::live::Live;
use super::problem::{Problems, Reason, require};
use super::rules::{self, Host, PathMatch};
use super::table::{Destination, Table};
use super::values;
use crate::balancer::{Action, DesiredListener, Feature, Origin, Route};
use crate::model::annotations::Key;
use crate::model::{Name, Tls};

/// What port 80 does for a host. Where its policies disagree, the last of these prevails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Plain {
    Closed,
    Served,
    Redirected,
}

/// The TLS hosts, each with the Ingress that decided. All other hosts are served.
type Decisions<'a> = BTreeMap<Host<'a>, (Plain, &'a Name)>;

pub struct PlainPort<'a> {
    pub input: &'a Input<'a>,
    pub live: &'a Live<'a>,
    pub table: &'a Table<'a>,
    pub certificates: &'a Certificates<'a>,
}

impl<'a> PlainPort<'a> {
    /// Its routes and default backend, or `None` if the port stays closed.
    pub fn frontend(
        &self,
        applicants: &[Applicant<'a>],
        problems: &mut Problems,
    ) -> Option<DesiredListener> {
        let decisions = self.decide(applicants, problems);
        let stays_closed = self.live.origin == Origin::AdoptedWithoutHttp
            && applicants.iter().any(|a| !a.ingress.tls.is_empty())
            && applicants
                .iter()
                .all(|a| a.solver || redirect_wish(a, problems).value().is_none());
        if !stays_closed {
            return Some(self.open_frontend(&decisions, problems));
        }
        let challenges = (self.table.destinations()).filter(|(_, path, _)| path.is_challenge());
        let routes = self.table.forwards(challenges, false, problems);
        (!routes.is_empty()).then(|| DesiredListener {
            routes,
            ..DesiredListener::default()
        })
    }

    fn open_frontend(&self, decisions: &Decisions<'a>, problems: &mut Problems) -> DesiredListener {
        let table = self.table;
        let serves = |host| decisions.get(&host).is_none_or(|d| d.0 == Plain::Served);
        let catches = |host| table.hosts.contains_key(&host) && serves(host);
        let catches_all = catches(Host::Any) || (table.default_from.is_some() && serves(Host::Any));

        let mut routes = Vec::new();
        let mut barriers = Vec::new();
        for (&host, &(plain, ingress)) in decisions {
            if plain == Plain::Redirected {
                routes.push(Route {
                    rules: rules::matching_all_but_challenges(host),
                    action: Action::Redirect(format!("https://{host}")),
                    namespace: table.namespace_of(ingress),
                    source: ingress.clone(),
                    protects: BTreeSet::new(),
                });
            }
            // What a redirect exempts must not reach another host's application either.
            let needs_barrier = match plain {
                Plain::Served => false,
                Plain::Closed => host != Host::Any,
                Plain::Redirected => catches_all || host.wildcard().is_some_and(catches),
            };
            if needs_barrier {
                barriers.push((host, Destination::closed(ingress)));
            }
        }
        let served =
            (table.destinations()).filter(|(host, path, _)| path.is_challenge() || serves(*host));
        let barriers = barriers
            .iter()
            .map(|(host, to)| (*host, PathMatch::ANY, to));
        let forwards = itertools::merge_join_by(served, barriers, |a, b| (a.0, a.1) <= (b.0, b.1));
        let forwards = forwards.map(|either| either.into_inner());
        routes.extend(table.forwards(forwards, serves(Host::Any), problems));
        DesiredListener {
            routes,
            default_pool: if serves(Host::Any) {
                table.default.clone()
            } else {
                Some(closed_pool())
            },
            ..DesiredListener::default()
        }
    }

    /// The oldest Ingress that has TLS for a host decides for all its paths.
    fn decide(&self, applicants: &[Applicant<'a>], problems: &mut Problems) -> Decisions<'a> {
        let before = LazyCell::new(|| self.live.plain_hosts());
        let mut decisions = Decisions::new();
        let mut objectors = Vec::new();
        for applicant in applicants.iter().filter(|applicant| !applicant.solver) {
            let wish = redirect_wish(applicant, problems);
            let unreadable = wish.is_invalid();
            let redirects = wish
                .value()
                .unwrap_or(unreadable || self.live.origin != Origin::AdoptedWithHttp);
            for (host, cover) in self.tls_hosts(applicant, problems) {
                if let Some((plain, winner)) = decisions.get(&host) {
                    if redirects && *plain == Plain::Served {
                        objectors.push((applicant.name, host, *winner));
                    }
                    continue;
                }
                let plain = match cover {
                    _ if !redirects => Plain::Served,
                    _ if unreadable && self.as_before(&before, host) == Plain::Served => {
                        Plain::Served
                    }
                    Cover::Nothing => self.as_before(&before, host),
                    Cover::OtherNames if self.as_before(&before, host) == Plain::Served => {
                        Plain::Served
                    }
                    _ => Plain::Redirected,
                };
                let plain = self.as_far_as_possible(plain, applicant.name, host, problems);
                decisions.insert(host, (plain, applicant.name));
            }
        }
        for applicant in applicants.iter().filter(|applicant| !applicant.solver) {
            if redirect_wish(applicant, problems) == Wish::Set(false) {
                for host in self.hosts_of(applicant) {
                    if let Some((Plain::Closed | Plain::Redirected, winner)) = decisions.get(&host)
                    {
                        objectors.push((applicant.name, host, winner));
                    }
                }
            }
        }
        for (loser, host, winner) in objectors {
            let message = format!("Ingress {winner} decides whether port 80 serves host {host}");
            problems.add(loser, Reason::Conflict, message);
        }
        decisions
    }

    /// The hosts that the Ingress has routes for. [`Host::Any`] also stands for the default backend.
    fn hosts_of(&self, applicant: &Applicant<'a>) -> BTreeSet<Host<'a>> {
        let is_ours = |host: &Host| {
            let mut paths = self
                .table
                .hosts
                .get(host)
                .into_iter()
                .flat_map(|p| p.values());
            paths
                .next()
                .is_some_and(|to| to.ingress.namespace == applicant.name.namespace)
        };
        let rules = applicant.ingress.rules.iter();
        let hosts = rules.filter_map(|rule| Host::parse(rule.host.as_deref()).ok());
        let default = self.table.default_from.as_ref();
        let default = default
            .filter(|it| it.ingress == applicant.name)
            .map(|_| Host::Any);
        hosts.filter(is_ours).chain(default).collect()
    }

    fn tls_hosts(
        &self,
        applicant: &Applicant<'a>,
        problems: &mut Problems,
    ) -> BTreeMap<Host<'a>, Cover> {
        let forced = applicant
            .entry(Key::SslRedirect)
            .filter(|e| e.forces_redirect());
        let entries = &applicant.ingress.tls;
        if entries.is_empty() && forced.is_none() {
            return BTreeMap::new();
        }
        // An entry without hosts is for all of them.
        let mut listed = HashMap::new();
        for tls in entries {
            let hosts = tls
                .hosts
                .iter()
                .filter_map(|host| Host::parse(Some(host)).ok());
            for host in hosts.chain(tls.hosts.is_empty().then_some(Host::Any)) {
                listed.entry(host).or_insert(tls);
            }
        }
        let any_certificate = Tls::default();
        match forced {
            Some(entry) if self.certificates.listed.is_empty() && entries.is_empty() => {
                let message = format!(
                    "The annotation {} has no effect: the load balancer has no certificate",
                    entry.name
                );
                problems.add(applicant.name, Reason::IgnoredAnnotation, message);
            }
            Some(_) => _ = listed.entry(Host::Any).or_insert(&any_certificate),
            None => {}
        }

        let own = self.hosts_of(applicant);
        let around = |host: Host<'a>| host.and_wildcard().chain([Host::Any]);
        let reachable = listed
            .keys()
            .filter(|host| around(**host).any(|h| own.contains(&h)));
        let mut hosts = BTreeMap::new();
        for &host in own.iter().chain(reachable) {
            if let Some(tls) = around(host).find_map(|name| listed.get(&name)) {
                hosts.insert(host, self.certificates.cover(applicant, tls, host));
            }
        }
        for (host, _) in hosts.iter().filter(|(_, c)| **c == Cover::OtherNames) {
            let message = format!("No certificate of the load balancer is valid for host {host}");
            problems.add(applicant.name, Reason::CertificateMismatch, message);
        }
        hosts
    }

    fn as_before(&self, before: &HashMap<String, Plain>, host: Host) -> Plain {
        // A host without routes of its own was served by those of the hosts around it.
        let reach = if self.table.hosts.contains_key(&host) {
            1
        } else {
            usize::MAX
        };
        let mut hosts = host.and_wildcard().chain([Host::Any]).take(reach);
        let known = hosts.find_map(|host| before.get(&host.to_string()));
        known.copied().unwrap_or(Plain::Closed)
    }

    /// Octavia redirects only to a fixed host, and only since Stein.
    fn as_far_as_possible(
        &self,
        plain: Plain,
        ingress: &Name,
        host: Host,
        problems: &mut Problems,
    ) -> Plain {
        if plain != Plain::Redirected {
            return plain;
        }
        if !matches!(host, Host::Exact(_)) {
            return Plain::Closed;
        }
        match require(
            self.input.capabilities,
            Feature::Redirects,
            "A redirect to HTTPS",
        ) {
            Ok(()) => plain,
            Err(lack) => {
                let message = format!("{lack}; port 80 answers 503 for TLS hosts");
                problems.add(ingress, Reason::Unsupported, message);
                Plain::Closed
            }
        }
    }
}

fn redirect_wish(applicant: &Applicant, problems: &mut Problems) -> Wish<bool> {
    applicant.wish(Key::SslRedirect, values::boolean, problems)
}
