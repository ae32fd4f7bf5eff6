//! Plans the writes to one listener, phase by phase.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::align::Alignment;
use super::builder::{PlanBuilder, StepMeta};
use super::policies::{self, Policies};
use super::pools::Pools;
use super::scope::{Scope, Unfinished};
use super::secrets::{self, Certificates};
use super::{Context, Readiness, Urgency, describe};
use crate::balancer::{
    Desired, DesiredListener, Id, ListenerConfig, ListenerProtocol, LoadBalancer, Observed, Policy,
    Port, Route, Step, is_within, mark,
};
use crate::model::Name;

pub(super) struct ListenerPlan<'a> {
    context: &'a Context<'a>,
    port: Port,
    protocol: ListenerProtocol,
    lb: &'a LoadBalancer,
    wanted: Option<&'a DesiredListener>,
    certificates: Certificates<'a>,
    /// Certificates that have to stay until the routes are done.
    departing: Vec<Id>,
    alignment: Alignment<'a>,
    /// The source that waits for this TLS listener, while it is added beside one that answers.
    built_for: Option<&'a Name>,
    /// The listener as the steps so far leave it.
    state: Option<State>,
    /// The surplus policies that the steps so far delete.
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
        lb: &'a LoadBalancer,
        certificates: &BTreeMap<Port, Certificates<'a>>,
    ) -> Vec<Self> {
        let keys: BTreeSet<_> = (lb.listeners.iter().map(|it| (it.port, it.protocol)))
            .chain(
                desired
                    .listeners
                    .iter()
                    .map(|(port, it)| (*port, it.protocol)),
            )
            .collect();
        let new = |(port, protocol): (Port, ListenerProtocol)| {
            let wanted = (desired.listeners.get(&port)).filter(|it| it.protocol == protocol);
            let existing =
                (lb.listeners.iter()).find(|it| (it.port, it.protocol) == (port, protocol));
            let certificates = wanted.and(certificates.get(&port));
            let certificates = certificates.cloned().unwrap_or_default();
            let routes = wanted.map_or(&[][..], |wanted| &wanted.routes);
            let is_added = existing.is_none_or(|it| !it.config.enabled)
                && lb.listeners.iter().any(|it| it.config.enabled);
            Self {
                context,
                port,
                protocol,
                lb,
                wanted,
                departing: Vec::new(),
                alignment: Alignment::new(routes, existing, &lb.pools),
                built_for: certificates.sources.first().copied().filter(|_| is_added),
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
        };
        let mut all: Vec<_> = keys.into_iter().map(new).collect();
        all.sort_by_key(|it| !it.terminates_tls());
        all
    }

    pub fn alignment(&self) -> (Port, &Alignment<'a>) {
        (self.port, &self.alignment)
    }

    pub fn drops_redirects(&self) -> bool {
        let mut surplus = self.alignment.surplus.iter();
        surplus.any(|policy| policy.is_live() && policy.config.action.pool().is_none())
    }

    pub fn terminates_tls(&self) -> bool {
        self.protocol.terminates_tls()
    }

    /// Keeps the certificates that are no longer wanted until the routes are done.
    pub fn keep_departing(&mut self, observed: &Observed) {
        if let (Some(wanted), Some(state)) = (self.wanted, &self.state) {
            self.departing = secrets::departing(wanted, &state.config.certificates, observed);
        }
    }

    /// Deletes the listener, before any later step, if its port is to have another protocol.
    /// Returns whether it did.
    pub fn vacate_port(&mut self, desired: &Desired, builder: &mut PlanBuilder) -> bool {
        let is_replaced = self.wanted.is_none() && desired.listeners.contains_key(&self.port);
        if is_replaced {
            let stored = builder.after_all(|it| it.step.is_for_barbican());
            self.delete(StepMeta::serve(None).after(stored), builder);
            builder.prerequisites = builder.prerequisites.max(self.written);
        }
        is_replaced
    }

    /// Sets the desired certificates before any other write. A certificate that is lost, or that
    /// HAProxy cannot load, would make those writes fail.
    pub fn replace_certificates(&mut self, builder: &mut PlanBuilder) {
        let meta = StepMeta::serve(None).with(Urgency::Close);
        let (certificates, stored) = self.wanted_certificates();
        match self.wanted {
            Some(_) => self.update(meta.after(stored), builder, |it| {
                it.certificates = certificates
            }),
            None => self.delete(meta, builder),
        }
        builder.prerequisites = builder.prerequisites.max(self.written);
    }

    /// Deletes first the surplus policies with a faulty rule: a rule that HAProxy cannot parse
    /// fails every other write. A policy that is only faulty itself still runs, and waits its turn.
    pub fn remove_broken_policies(&mut self, builder: &mut PlanBuilder) {
        let is_broken = |policy: &&&Policy| policy.rules.iter().any(|rule| rule.faulty);
        if self.state.is_some() {
            for policy in self.alignment.surplus.iter().rev().filter(is_broken) {
                let meta = StepMeta::serve(None).with(Urgency::Close);
                builder.prerequisites = policies::delete(self.port, policy, meta, builder);
                self.removed.push(&policy.id);
            }
        }
    }

    /// Rewrites a listener in ERROR at once if it has TLS, since a certificate may be the cause, or
    /// an allow-list, since HAProxy may not have received the list.
    pub fn repair(&mut self, builder: &mut PlanBuilder) {
        let Some(state) = self.state.as_ref().filter(|state| state.faulty) else {
            return;
        };
        if self.terminates_tls() {
            self.replace_certificates(builder);
        } else if state.config.enabled && !state.config.settings.allowed.is_empty() {
            self.update(StepMeta::serve(None).with(Urgency::Close), builder, |_| {});
        }
    }

    /// Creates the listener disabled, or makes the changes that new routes may depend on.
    pub fn prepare(&mut self, builder: &mut PlanBuilder) {
        let Some(wanted) = self.wanted else {
            return;
        };
        let mut settings = wanted.settings.clone();
        let (certificates, stored) = self.wanted_certificates();
        let Some(State { config, .. }) = &self.state else {
            let (id, faulty) = (builder.placeholder_id(), false);
            let config = ListenerConfig {
                enabled: false,
                settings,
                certificates,
                default_pool: None,
            };
            let step = Step::CreateListener {
                id: id.clone(),
                load_balancer: self.lb.summary.id.clone(),
                name: mark::listener_name(&self.lb.summary.name, self.port, self.protocol),
                port: self.port,
                protocol: self.protocol,
                config: Box::new(config.clone()),
            };
            let text = describe::new_listener(self.port, self.lb);
            self.created = builder.push(StepMeta::serve(self.built_for).after(stored), text, step);
            (self.written, self.state) = (self.created, Some(State { id, config, faulty }));
            return;
        };
        let allowed = &config.settings.allowed;
        let narrows = config.enabled && !is_within(allowed, &settings.allowed);
        let mut meta = StepMeta::serve(self.built_for);
        if narrows {
            builder.restrictions = builder.restrictions.max(Readiness::Waiting);
            if self.context.is_closing() && !is_within(&settings.allowed, allowed) {
                meta = meta.after(Readiness::Waiting);
            }
        } else if config.enabled {
            // More clients are let in only once the routes that are not for them are gone.
            settings.allowed.clone_from(allowed);
            meta = meta.with(Urgency::Refresh);
        }
        let gains_one = (certificates.iter()).any(|it| !config.certificates.contains(it));
        let certificates = if gains_one {
            let source = self.certificates.awaited_by.first().copied();
            meta = StepMeta::serve(source).after(meta.after.max(stored));
            secrets::normalised([&certificates[..], &self.departing].concat())
        } else {
            config.certificates.clone()
        };
        self.update(meta, builder, |config| {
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
        builder: &mut PlanBuilder,
    ) -> HashSet<Id> {
        let (Some(wanted), Some(State { id, config, .. })) = (self.wanted, &self.state) else {
            return HashSet::new();
        };
        let (disabled, had_default) = (!config.enabled, config.default_pool.is_some());
        let before = self.created.max(builder.restrictions);
        let meta = |route: &'a Route| {
            let meta = StepMeta::serve(Some(&route.source)).after(before);
            let targets = tls.iter().filter(|_| route.action.pool().is_none());
            match targets.map(|it| it.answers(route)).max() {
                Some(answers) => meta.after(answers),
                None if self.built_for.is_some() => meta.with(Urgency::Refresh),
                None => meta,
            }
        };
        let policies = Policies {
            listener: id,
            port: self.port,
            disabled,
            default_pool: config.default_pool.as_ref(),
            alignment: &self.alignment,
            meta: &meta,
        };
        let default = wanted.default_pool.as_deref();
        let same_default =
            default.map(|name| pools.existing(name)) == config.default_pool.clone().map(Some);
        if same_default
            && !disabled
            && let Some(progress) = policies.edit_lone_rule(pools, pools.filled(default), builder)
        {
            self.alignment.surplus.clear();
            self.unfinished = progress.unfinished;
            return progress.unguarded;
        }
        let progress = policies.advance(&self.removed, pools, builder);
        self.unfinished = progress.unfinished;

        let default_pool = default.and_then(|name| pools.ensure(name, Urgency::Serve, builder));
        let filled = pools.filled(default);
        let routes = self.unfinished.overlapping(&Scope::default()).max(filled);
        if disabled {
            // A route that is refused or frozen does not keep the port closed.
            let blocked = progress.unblocked.max(progress.disabling);
            let removals = self.remove_routes(pools, builder);
            let meta = StepMeta::serve(self.built_for).after(before.max(blocked).max(removals));
            let (default_pool, meta) = match routes {
                Readiness::Blocked => (None, meta),
                _ => (default_pool.clone(), meta.after(routes)),
            };
            self.update(meta, builder, |config| {
                (config.enabled, config.default_pool) = (true, default_pool)
            });
            self.enabled = self.written;
        }
        let refresh = StepMeta::serve(None).with(Urgency::Refresh);
        let meta = match default.and_then(|name| pools.source(name)) {
            Some(source) => StepMeta::serve(Some(source)).after(routes.max(before)),
            None if had_default => refresh.after(routes),
            // The cluster's default backend takes only what got a 503 so far.
            None => refresh.after(filled),
        };
        let changes =
            (self.state.as_ref()).is_some_and(|it| it.config.default_pool != default_pool);
        self.update(meta, builder, |config| config.default_pool = default_pool);
        let default = if changes { self.written } else { filled };
        self.unfinished.add(Scope::default(), default);
        progress.unguarded
    }

    /// The readiness of a redirect to this listener.
    fn answers(&self, redirect: &'a Route) -> Readiness {
        let is_neighbour = |source: &&Name| source.namespace == redirect.source.namespace;
        let certified = match self.certificates.awaited_by.iter().any(is_neighbour) {
            true => self.certified.max(self.certificates.deferred),
            false => Readiness::Ready,
        };
        let routes = self.unfinished.overlapping(&Scope::of(&redirect.rules));
        self.enabled.max(certified).max(routes)
    }

    /// Deletes the surplus policies from the bottom up, so that no request falls through to another
    /// surplus policy. Returns the readiness of a step that follows all the deletes.
    pub fn remove_routes(&mut self, pools: &Pools<'a>, builder: &mut PlanBuilder) -> Readiness {
        let surplus = std::mem::take(&mut self.alignment.surplus);
        let (Some(_), Some(state)) = (self.wanted, &self.state) else {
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
            let mut meta = StepMeta::serve(source.as_ref()).with(Urgency::Remove);
            if state.config.enabled && policy.is_live() {
                let successors = self.unfinished.overlapping(&scope);
                let is_open = pool.is_some_and(|pool| !pool.members.is_empty());
                // A full quota refuses the route's successor until the route itself has gone.
                if !(is_open && builder.obstacles.lacks_room_for_routes(meta.source)) {
                    meta = meta.after(successors);
                }
                // Its requests go on to the route behind it, which may count on a restriction.
                meta = meta.after(builder.restrictions);
                meta = meta.after(lower.overlapping(&scope));
            }
            lower.add(scope, policies::delete(self.port, policy, meta, builder));
        }
        lower.overlapping(&Scope::default())
    }

    /// Widens the allow-list and drops the certificates that are no longer used, or closes the port.
    pub fn finish(&mut self, builder: &mut PlanBuilder) {
        let meta = StepMeta::serve(None).with(Urgency::Refresh);
        let (Some(wanted), Some(State { config, .. })) = (self.wanted, &self.state) else {
            let meta = match builder.obstacles.all_frozen {
                true => meta,
                false => meta.with(Urgency::Remove),
            };
            // A port that is to close gets no guards, so it closes at once if a guard is refused.
            let after = match builder.after_all(|it| it.urgency == Urgency::Close) {
                Readiness::Blocked if self.terminates_tls() => Readiness::Ready,
                _ => builder.after_routing(),
            };
            return self.delete(meta.after(after), builder);
        };
        let (certificates, _) = self.wanted_certificates();
        let after = match config.settings == wanted.settings {
            true if self.departing.is_empty() => Readiness::Ready,
            false if self.context.is_closing() => builder.after_routing().max(Readiness::Waiting),
            _ => builder.after_routing(),
        };
        self.update(meta.after(after), builder, |config| {
            (config.settings, config.certificates) = (wanted.settings.clone(), certificates)
        });
    }

    /// The secrets that the listener is to use, and the readiness of a step that names them.
    fn wanted_certificates(&self) -> (Vec<Id>, Readiness) {
        (self.certificates.ids.clone(), self.certificates.stored)
    }

    fn update(
        &mut self,
        meta: StepMeta,
        builder: &mut PlanBuilder,
        edit: impl FnOnce(&mut ListenerConfig),
    ) {
        let Some(state) = &mut self.state else { return };
        let from = state.config.clone();
        edit(&mut state.config);
        if std::mem::take(&mut state.faulty) || from != state.config {
            let text = describe::listener(self.port, &from, &state.config);
            let (id, from, to) = (state.id.clone(), from.into(), state.config.clone().into());
            let step = Step::UpdateListener { id, from, to };
            self.written = builder.push(meta.after(self.written), text, step);
        }
    }

    fn delete(&mut self, meta: StepMeta, builder: &mut PlanBuilder) {
        if let Some(State { id, .. }) = self.state.take() {
            let text = format!("close port {}", self.port);
            self.written = builder.push(meta, text, Step::DeleteListener { id });
        }
    }
}
