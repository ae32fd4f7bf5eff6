//! One listener, through the phases of a plan.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::align::Alignment;
use super::policies::{self, Policies, Progress};
use super::pools::Pools;
use super::scope::{Scope, Unfinished};
use super::script::{Script, Terms};
use super::secrets::{self, Certificates};
use super::{Context, Readiness, Urgency, words};
use crate::balancer::{
    Desired, DesiredListener, Id, ListenerConfig, ListenerProtocol, LoadBalancer, Observed, Policy,
    Port, Route, Step, is_within, mark,
};
use crate::model::Name;

pub(super) struct ListenerPlan<'a> {
    context: &'a Context<'a>,
    port: Port,
    protocol: ListenerProtocol,
    load_balancer: &'a LoadBalancer,
    frontend: Option<&'a DesiredListener>,
    certificates: Certificates<'a>,
    /// Certificates that have to stay until the routes are done.
    departing: Vec<Id>,
    alignment: Alignment<'a>,
    /// Set while a TLS listener is added beside one that answers: the Ingress that waits for it.
    built_for: Option<&'a Name>,
    /// The listener as the steps so far leave it.
    state: Option<State>,
    /// Surplus policies that those steps have dealt with.
    removed: Vec<&'a Id>,
    /// The readiness of a step that follows the listener's create, and all its writes so far.
    created: Readiness,
    written: Readiness,
    /// The readiness of a step that counts on the listener answering, and on its new certificates.
    enabled: Readiness,
    certified: Readiness,
    unfinished: Unfinished<'a>,
}

struct State {
    id: Id,
    config: ListenerConfig,
    faulty: bool,
}

impl<'a> ListenerPlan<'a> {
    /// One plan for each listener that exists or is desired. TLS listeners come first, so that no
    /// redirect points at a port that cannot answer yet.
    pub fn all(
        context: &'a Context<'a>,
        desired: &'a Desired,
        load_balancer: &'a LoadBalancer,
        certificates: &BTreeMap<Port, Certificates<'a>>,
    ) -> Vec<Self> {
        let existing = load_balancer
            .listeners
            .iter()
            .map(|it| (it.port, it.protocol));
        let wanted = desired
            .listeners
            .iter()
            .map(|(port, it)| (*port, it.protocol));
        let new = |(port, protocol)| {
            let frontend = desired
                .listeners
                .get(&port)
                .filter(|it| it.protocol == protocol);
            let certificates = frontend
                .and(certificates.get(&port))
                .cloned()
                .unwrap_or_default();
            Self::new(
                context,
                (port, protocol),
                frontend,
                load_balancer,
                certificates,
            )
        };
        let keys: BTreeSet<_> = existing.chain(wanted).collect();
        let mut all: Vec<_> = keys.into_iter().map(new).collect();
        all.sort_by_key(|it| !it.terminates_tls());
        all
    }

    fn new(
        context: &'a Context<'a>,
        (port, protocol): (Port, ListenerProtocol),
        frontend: Option<&'a DesiredListener>,
        load_balancer: &'a LoadBalancer,
        certificates: Certificates<'a>,
    ) -> Self {
        let listeners = &load_balancer.listeners;
        let existing = listeners
            .iter()
            .find(|it| (it.port, it.protocol) == (port, protocol));
        let routes = frontend.map_or(&[][..], |frontend| &frontend.routes);
        let is_added = existing.is_none_or(|it| !it.config.enabled)
            && listeners.iter().any(|it| it.config.enabled);
        Self {
            context,
            port,
            protocol,
            load_balancer,
            frontend,
            departing: Vec::new(),
            alignment: Alignment::new(routes, existing, &load_balancer.pools),
            built_for: certificates.ingresses.first().copied().filter(|_| is_added),
            certificates,
            state: existing.map(|l| State {
                id: l.id.clone(),
                config: l.config.clone(),
                faulty: l.faulty,
            }),
            removed: Vec::new(),
            created: Readiness::Ready,
            written: Readiness::Ready,
            enabled: Readiness::Ready,
            certified: Readiness::Ready,
            unfinished: Unfinished::default(),
        }
    }

    pub fn alignment(&self) -> (Port, &Alignment<'a>) {
        (self.port, &self.alignment)
    }

    pub fn drops_redirects(&self) -> bool {
        self.alignment
            .surplus
            .iter()
            .any(|policy| policy.is_live() && policy.config.action.pool().is_none())
    }

    pub fn terminates_tls(&self) -> bool {
        self.protocol.terminates_tls()
    }

    /// Keeps the certificates that are no longer wanted until the routes are done.
    pub fn keep_departing(&mut self, observed: &Observed) {
        if let (Some(frontend), Some(state)) = (self.frontend, &self.state) {
            self.departing = secrets::departing(frontend, &state.config.certificates, observed);
        }
    }

    /// Deletes the listener, before any later step, if its port is to have another protocol.
    /// Returns whether it did.
    pub fn vacate_port(&mut self, desired: &Desired, script: &mut Script) -> bool {
        let is_replaced = self.frontend.is_none() && desired.listeners.contains_key(&self.port);
        if is_replaced {
            let stored = script.after_all(|it| it.step.is_for_barbican());
            self.delete(Terms::serve(None).after(stored), script);
            script.prerequisites = script.prerequisites.max(self.written);
        }
        is_replaced
    }

    /// Gives the listener exactly the wanted certificates, before any other write. One that is
    /// lost, or that HAProxy cannot load, would make those fail.
    pub fn replace_certificates(&mut self, script: &mut Script) {
        let terms = Terms::serve(None).with(Urgency::Close);
        let (certificates, stored) = self.wanted_certificates();
        match self.frontend {
            Some(_) => self.update(terms.after(stored), script, |it| {
                it.certificates = certificates
            }),
            None => self.delete(terms, script),
        }
        script.prerequisites = script.prerequisites.max(self.written);
    }

    /// A rule that HAProxy cannot parse fails every other write, so a surplus policy with a
    /// faulty rule goes first. One that is faulty itself is still run, and waits its turn.
    pub fn remove_poison(&mut self, script: &mut Script) {
        let is_poison = |policy: &&&Policy| policy.rules.iter().any(|rule| rule.faulty);
        if self.state.is_some() {
            for policy in self.alignment.surplus.iter().rev().filter(is_poison) {
                let terms = Terms::serve(None).with(Urgency::Close);
                script.prerequisites = policies::delete(self.port, policy, terms, script);
                self.removed.push(&policy.id);
            }
        }
    }

    /// Writes a listener in ERROR again at once: one with TLS since a certificate may be the cause, and
    /// one with an allow-list since HAProxy may not have got that list.
    pub fn repair(&mut self, script: &mut Script) {
        let Some(state) = self.state.as_ref().filter(|state| state.faulty) else {
            return;
        };
        if self.terminates_tls() {
            self.replace_certificates(script);
        } else if state.config.enabled && !state.config.settings.allowed.is_empty() {
            self.update(Terms::serve(None).with(Urgency::Close), script, |_| {});
        }
    }

    /// Creates the listener switched off, or makes the changes that new routes may count on.
    pub fn prepare(&mut self, script: &mut Script) {
        let Some(frontend) = self.frontend else {
            return;
        };
        let mut settings = frontend.settings.clone();
        let (certificates, stored) = self.wanted_certificates();
        let Some(State { config, .. }) = &self.state else {
            let (id, faulty) = (script.placeholder_id(), false);
            let config = ListenerConfig {
                enabled: false,
                settings,
                certificates,
                default_pool: None,
            };
            let step = Step::CreateListener {
                id: id.clone(),
                load_balancer: self.load_balancer.summary.id.clone(),
                name: mark::listener_name(
                    &self.load_balancer.summary.name,
                    self.port,
                    self.protocol,
                ),
                port: self.port,
                protocol: self.protocol,
                config: Box::new(config.clone()),
            };
            let says = words::new_listener(self.port, self.load_balancer);
            self.created = script.push(Terms::serve(self.built_for).after(stored), says, step);
            (self.written, self.state) = (self.created, Some(State { id, config, faulty }));
            return;
        };
        let allowed = &config.settings.allowed;
        let narrows = config.enabled && !is_within(allowed, &settings.allowed);
        let mut terms = Terms::serve(self.built_for);
        if narrows {
            script.restrictions = script.restrictions.max(Readiness::Waiting);
            if self.context.is_closing() && !is_within(&settings.allowed, allowed) {
                terms = terms.after(Readiness::Waiting);
            }
        } else if config.enabled {
            // More clients are let in only once the routes that are not for them are gone.
            settings.allowed.clone_from(allowed);
            terms = terms.with(Urgency::Refresh);
        }
        let gains_one = certificates
            .iter()
            .any(|it| !config.certificates.contains(it));
        let certificates = if gains_one {
            let source = self.certificates.awaited_by.first().copied();
            terms = Terms::serve(source).after(terms.after.max(stored));
            secrets::normalised([&certificates[..], &self.departing].concat())
        } else {
            config.certificates.clone()
        };
        self.update(terms, script, |config| {
            (config.settings, config.certificates) = (settings, certificates)
        });
        if gains_one {
            self.certified = self.written;
        }
    }

    /// Makes every route answer, then the default. Redirects follow the `tls` listeners.
    /// Returns the pools whose guard cannot be written.
    pub fn route(
        &mut self,
        pools: &mut Pools<'a>,
        tls: &[Self],
        script: &mut Script,
    ) -> HashSet<Id> {
        let (Some(frontend), Some(State { id, config, .. })) = (self.frontend, &self.state) else {
            return HashSet::new();
        };
        let (dark, had_default) = (!config.enabled, config.default_pool.is_some());
        let before = self.created.max(script.restrictions);
        let terms = |route: &'a Route| {
            let terms = Terms::serve(Some(&route.source)).after(before);
            let targets = tls.iter().filter(|_| route.action.pool().is_none());
            match targets.map(|it| it.answers(route)).max() {
                Some(answers) => terms.after(answers),
                None if self.built_for.is_some() => terms.with(Urgency::Refresh),
                None => terms,
            }
        };
        let policies = Policies {
            listener: id,
            port: self.port,
            dark,
            default_pool: config.default_pool.as_ref(),
            alignment: &self.alignment,
            terms: &terms,
        };
        let default = frontend.default_backend.as_deref();
        let same_default =
            default.map(|name| pools.existing(name)) == config.default_pool.clone().map(Some);
        if same_default
            && !dark
            && let Some(progress) = policies.edit_lone_rule(pools, pools.filled(default), script)
        {
            self.alignment.surplus.clear();
            self.unfinished = progress.unfinished;
            return progress.unguarded;
        }
        let Progress {
            unfinished,
            unblocked,
            switched_off,
            unguarded,
        } = policies.advance(&self.removed, pools, script);
        self.unfinished = unfinished;

        let default_pool = default.and_then(|name| pools.ready(name, Urgency::Serve, script));
        let routes = self
            .unfinished
            .overlapping(&Scope::default())
            .max(pools.filled(default));
        if dark {
            // A route that is refused or frozen does not keep the port closed.
            let blocked = unblocked.max(switched_off);
            let removals = self.remove_routes(pools, script);
            let terms = Terms::serve(self.built_for).after(before.max(blocked).max(removals));
            let (default_pool, terms) = match routes {
                Readiness::Blocked => (None, terms),
                _ => (default_pool.clone(), terms.after(routes)),
            };
            self.update(terms, script, |config| {
                (config.enabled, config.default_pool) = (true, default_pool)
            });
            self.enabled = self.written;
        }
        let terms = match default.and_then(|name| pools.source(name)) {
            Some(source) => Terms::serve(Some(source)).after(routes.max(before)),
            None if had_default => Terms::serve(None).with(Urgency::Refresh).after(routes),
            // The cluster's default backend takes only what got a 503 so far.
            None => Terms::serve(None)
                .with(Urgency::Refresh)
                .after(pools.filled(default)),
        };
        let changes =
            (self.state.as_ref()).is_some_and(|it| it.config.default_pool != default_pool);
        self.update(terms, script, |config| config.default_pool = default_pool);
        let default = if changes {
            self.written
        } else {
            pools.filled(default)
        };
        self.unfinished.add(Scope::default(), default);
        unguarded
    }

    /// The readiness of a redirect to this listener.
    fn answers(&self, redirect: &'a Route) -> Readiness {
        let is_neighbour = |ingress: &&Name| ingress.namespace == redirect.source.namespace;
        let certified = match self.certificates.awaited_by.iter().any(is_neighbour) {
            true => self.certified.max(self.certificates.deferred),
            false => Readiness::Ready,
        };
        let routes = self.unfinished.overlapping(&Scope::of(&redirect.rules));
        self.enabled.max(certified).max(routes)
    }

    /// From the bottom up, so that no request falls through to a route that is itself to go.
    /// Returns the readiness of a step that follows them all.
    pub fn remove_routes(&mut self, pools: &Pools<'a>, script: &mut Script) -> Readiness {
        let surplus = std::mem::take(&mut self.alignment.surplus);
        let (Some(_), Some(state)) = (self.frontend, &self.state) else {
            return Readiness::Ready;
        };
        let mut lower = Unfinished::default();
        for policy in surplus.into_iter().rev() {
            if self.removed.contains(&&policy.id) {
                continue;
            }
            let pool = pools.behind(policy);
            let source = pool.and_then(|pool| self.context.source_of(pool));
            let source = source.or_else(|| self.context.owner.ingress());
            let scope = Scope::of_policy(policy);
            let mut terms = Terms::serve(source.as_ref()).with(Urgency::Remove);
            if state.config.enabled && policy.is_live() {
                let successors = self.unfinished.overlapping(&scope);
                let is_open = pool.is_some_and(|pool| !pool.members.is_empty());
                // A full quota refuses the route's successor until the route itself has gone.
                if !(is_open && script.obstacles.lacks_room_for_routes(terms.source)) {
                    terms = terms.after(successors);
                }
                // Its requests go on to the route behind it, which may count on a restriction.
                terms = terms.after(script.restrictions);
                terms = terms.after(lower.overlapping(&scope));
            }
            lower.add(scope, policies::delete(self.port, policy, terms, script));
        }
        lower.overlapping(&Scope::default())
    }

    /// Widens the allow-list and drops the certificates that are no longer used, or closes the port.
    pub fn finish(&mut self, script: &mut Script) {
        let terms = Terms::serve(None).with(Urgency::Refresh);
        let (Some(frontend), Some(State { config, .. })) = (self.frontend, &self.state) else {
            let terms = if script.obstacles.all_frozen {
                terms
            } else {
                terms.with(Urgency::Remove)
            };
            // A port that is to close gets no guards, so it does not outlast one that is refused.
            let after = match script.after_all(|it| it.urgency == Urgency::Close) {
                Readiness::Blocked if self.terminates_tls() => Readiness::Ready,
                _ => script.after_routing(),
            };
            return self.delete(terms.after(after), script);
        };
        let (certificates, _) = self.wanted_certificates();
        let after = match config.settings == frontend.settings {
            true if self.departing.is_empty() => Readiness::Ready,
            false if self.context.is_closing() => script.after_routing().max(Readiness::Waiting),
            _ => script.after_routing(),
        };
        self.update(terms.after(after), script, |config| {
            (config.settings, config.certificates) = (frontend.settings.clone(), certificates)
        });
    }

    /// With the readiness of a step that names them.
    fn wanted_certificates(&self) -> (Vec<Id>, Readiness) {
        (self.certificates.ids.clone(), self.certificates.stored)
    }

    fn update(
        &mut self,
        terms: Terms,
        script: &mut Script,
        edit: impl FnOnce(&mut ListenerConfig),
    ) {
        let Some(state) = &mut self.state else { return };
        let from = state.config.clone();
        edit(&mut state.config);
        if std::mem::take(&mut state.faulty) || from != state.config {
            let says = words::listener(self.port, &from, &state.config);
            let step = Step::UpdateListener {
                id: state.id.clone(),
                from: Box::new(from),
                to: Box::new(state.config.clone()),
            };
            self.written = script.push(terms.after(self.written), says, step);
        }
    }

    fn delete(&mut self, terms: Terms, script: &mut Script) {
        if let Some(State { id, .. }) = self.state.take() {
            let says = format!("close port {}", self.port);
            self.written = script.push(terms, says, Step::DeleteListener { id });
        }
    }
}
