//! Decides which hosts port 80 serves, redirects to HTTPS or keeps closed.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::ParsedIngress;
use super::annotations::FORCE_REDIRECT;
use super::options::{Field, Setting};
use super::route_table::{Destination, RouteTable};
use crate::balancer::{Action, Feature, Origin, mark};
use crate::compile::{Certificates, Coverage, Current, HttpMode, parse_host};
use crate::model::Name;
use crate::spec::{Condition, Host, ListenerSpec, PathMatch, Problems, Reason, RouteSpec, require};

const SSL_REDIRECT: Field<bool> = |it| &it.ssl_redirect;

/// The mode of each TLS host, with the Ingress that decided it. All other hosts are served.
type Decisions<'a> = BTreeMap<Host<'a>, (HttpMode, &'a Name)>;

pub struct HttpListener<'a, 's> {
    pub current: &'s Current<'a>,
    pub table: &'s RouteTable<'a>,
    pub certificates: &'s Certificates<'a>,
}

impl<'a> HttpListener<'a, '_> {
    /// The listener without its settings, or `None` if the port stays closed.
    pub fn spec(
        &self,
        ingresses: &[&'a ParsedIngress],
        problems: &mut Problems,
    ) -> Option<ListenerSpec<'a>> {
        let decisions = self.decide(ingresses, problems);
        // The Go controller left port 80 closed for an Ingress with TLS, and adoption keeps that.
        let stays_closed = self.current.origin == Origin::AdoptedWithoutHttp
            && ingresses.iter().any(|it| !it.ingress.tls.is_empty())
            && (ingresses.iter())
                .all(|it| it.is_solver || it.setting(SSL_REDIRECT).value().is_none());
        if !stays_closed {
            return Some(self.open(&decisions, problems));
        }
        let challenges = (self.table.entries()).filter(|(_, path, _)| path.is_challenge());
        let routes = self.table.routes(challenges, false, problems);
        (!routes.is_empty()).then(|| ListenerSpec {
            routes,
            ..ListenerSpec::default()
        })
    }

    fn open(&self, decisions: &Decisions<'a>, problems: &mut Problems) -> ListenerSpec<'a> {
        let table = self.table;
        let serves = |host| decisions.get(&host).is_none_or(|d| d.0 == HttpMode::Served);
        let catches = |host| table.hosts.contains_key(&host) && serves(host);
        let catches_all =
            catches(Host::Any) || (table.default_backend.is_some() && serves(Host::Any));

        let mut routes = Vec::new();
        let mut closed = Vec::new();
        for (&host, &(mode, ingress)) in decisions {
            if mode == HttpMode::Redirected {
                // HAProxy runs redirects before all forwards, so only a rule can exempt challenges.
                routes.push(RouteSpec {
                    source: ingress,
                    conditions: vec![
                        Condition::Host(host),
                        Condition::NotPath(PathMatch::CHALLENGES),
                    ],
                    action: Action::Redirect(format!("https://{host}")),
                    protects: None,
                });
            }
            // A closed route keeps the host's remaining requests from another host's application.
            let needs_closing = match mode {
                HttpMode::Served => false,
                HttpMode::Closed => host != Host::Any,
                HttpMode::Redirected => catches_all || host.wildcard().is_some_and(catches),
            };
            if needs_closing {
                closed.push((host, Destination::closed(ingress)));
            }
        }
        let served =
            (table.entries()).filter(|(host, path, _)| path.is_challenge() || serves(*host));
        let closed = closed.iter().map(|(host, to)| (*host, PathMatch::ANY, to));
        let forwards = itertools::merge_join_by(served, closed, |a, b| (a.0, a.1) <= (b.0, b.1));
        let forwards = forwards.map(|either| either.into_inner());
        routes.extend(table.routes(forwards, serves(Host::Any), problems));
        ListenerSpec {
            routes,
            default_pool: if serves(Host::Any) {
                table.default_pool.clone()
            } else {
                Some(mark::closed_pool())
            },
            ..ListenerSpec::default()
        }
    }

    /// Decides each TLS host's mode. The oldest Ingress with TLS for it decides for all its paths.
    fn decide(&self, ingresses: &[&'a ParsedIngress], problems: &mut Problems) -> Decisions<'a> {
        let before = LazyCell::new(|| self.current.http_modes());
        let mut decisions = Decisions::new();
        let mut overruled = Vec::new();
        for parsed in ingresses.iter().filter(|parsed| !parsed.is_solver) {
            let setting = parsed.setting(SSL_REDIRECT);
            let is_invalid = setting.is_invalid();
            let by_default = is_invalid || self.current.origin != Origin::AdoptedWithHttp;
            let redirects = *setting.value().unwrap_or(&by_default);
            for (host, coverage) in self.tls_hosts(parsed, problems) {
                if let Some((mode, winner)) = decisions.get(&host) {
                    if redirects && *mode == HttpMode::Served {
                        overruled.push((parsed.name(), host, *winner));
                    }
                    continue;
                }
                let present = || self.present_mode(&before, host);
                // A host that is served stays so with an invalid value or the wrong certificate.
                let is_unsafe = is_invalid || coverage == Coverage::OtherNames;
                let mode = match coverage {
                    _ if !redirects => HttpMode::Served,
                    Coverage::Nothing => present(),
                    _ if is_unsafe && present() == HttpMode::Served => HttpMode::Served,
                    _ => HttpMode::Redirected,
                };
                let mode = self.limit_to_supported(mode, parsed.name(), host, problems);
                decisions.insert(host, (mode, parsed.name()));
            }
        }
        let wants_http = |it: &&&ParsedIngress| *it.setting(SSL_REDIRECT) == Setting::Set(false);
        for parsed in ingresses
            .iter()
            .filter(wants_http)
            .filter(|it| !it.is_solver)
        {
            for host in self.hosts_of(parsed) {
                let decision = decisions.get(&host).filter(|it| it.0 != HttpMode::Served);
                overruled.extend(decision.map(|(_, winner)| (parsed.name(), host, *winner)));
            }
        }
        for (loser, host, winner) in overruled {
            let message = format!("Ingress {winner} decides whether port 80 serves host {host}");
            problems.add(loser, Reason::Conflict, message);
        }
        decisions
    }

    /// The hosts that the Ingress has routes for. [`Host::Any`] also stands for the default backend.
    fn hosts_of(&self, parsed: &'a ParsedIngress) -> BTreeSet<Host<'a>> {
        let is_ours = |host: &Host| {
            let first = self.table.hosts.get(host).and_then(|it| it.values().next());
            first.is_some_and(|to| to.ingress.namespace == parsed.name().namespace)
        };
        let default = self.table.default_backend.as_ref();
        let default = default.and_then(|it| (it.ingress == parsed.name()).then_some(Host::Any));
        parsed.hosts().filter(is_ours).chain(default).collect()
    }

    /// The hosts for which the Ingress asks for TLS, and whether they have a certificate.
    fn tls_hosts(
        &self,
        parsed: &'a ParsedIngress,
        problems: &mut Problems,
    ) -> BTreeMap<Host<'a>, Coverage> {
        let forced =
            Some(parsed.annotation(SSL_REDIRECT)).filter(|it| it.name.ends_with(FORCE_REDIRECT));
        let entries = &parsed.ingress.tls;
        if entries.is_empty() && forced.is_none() {
            return BTreeMap::new();
        }
        // The Secret for each host. An entry without hosts is for all hosts.
        let mut listed = HashMap::new();
        for tls in parsed.tls() {
            let hosts = tls.hosts.iter().flat_map(|it| parse_host(Some(it)));
            for host in hosts.chain(tls.hosts.is_empty().then_some(Host::Any)) {
                listed.entry(host).or_insert(tls.secret.clone());
            }
        }
        match forced {
            Some(entry) if self.certificates.listed.is_empty() && entries.is_empty() => {
                let message = format!(
                    "The annotation {} has no effect: the load balancer has no certificate",
                    entry.name
                );
                problems.add(parsed.name(), Reason::IgnoredAnnotation, message);
            }
            Some(_) => _ = listed.entry(Host::Any).or_default(),
            None => {}
        }

        let own = self.hosts_of(parsed);
        let around = |host: Host<'a>| host.and_wildcard().chain([Host::Any]);
        let reachable = (listed.keys()).filter(|host| around(**host).any(|it| own.contains(&it)));
        let mut hosts = BTreeMap::new();
        for &host in own.iter().chain(reachable) {
            if let Some(secret) = around(host).find_map(|name| listed.get(&name)) {
                hosts.insert(host, self.certificates.coverage(secret.as_ref(), host));
            }
        }
        for (host, _) in hosts.iter().filter(|(_, c)| **c == Coverage::OtherNames) {
            let message = format!("No certificate of the load balancer is valid for host {host}");
            problems.add(parsed.name(), Reason::CertificateMismatch, message);
        }
        hosts
    }

    /// The mode that the host has now.
    fn present_mode(&self, before: &HashMap<String, HttpMode>, host: Host) -> HttpMode {
        // A host without routes of its own was served by those of the hosts around it.
        let has_routes = self.table.hosts.contains_key(&host);
        let reach = if has_routes { 1 } else { usize::MAX };
        let mut hosts = host.and_wildcard().chain([Host::Any]).take(reach);
        let known = hosts.find_map(|host| before.get(&host.to_string()));
        known.copied().unwrap_or(HttpMode::Closed)
    }

    /// Closes a host that Octavia cannot redirect. It needs a fixed host, and Stein or later.
    fn limit_to_supported(
        &self,
        mode: HttpMode,
        ingress: &Name,
        host: Host,
        problems: &mut Problems,
    ) -> HttpMode {
        if mode != HttpMode::Redirected {
            return mode;
        }
        if !matches!(host, Host::Exact(_)) {
            return HttpMode::Closed;
        }
        let capabilities = self.current.context.capabilities;
        match require(capabilities, Feature::Redirects, "A redirect to HTTPS") {
            Ok(()) => mode,
            Err(lack) => {
                let message = format!("{lack}; port 80 answers 503 for TLS hosts");
                problems.add(ingress, Reason::Unsupported, message);
                HttpMode::Closed
            }
        }
    }
}
