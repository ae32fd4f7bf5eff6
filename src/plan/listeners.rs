//! One listener, through the phases of a plan.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::align::Alignment;
use super::policies::{self, Policies};
use super::pools::Pools;
use super::{Script, Stage, secrets, words};
use crate::balancer::{Desired, Frontend, Head, Id, ListenerConfig, LoadBalancer, Port, Step};

pub(super) struct ListenerPlan<'a> {
    port: Port,
    head: &'a Head,
    frontend: Option<&'a Frontend>,
    certificates: Vec<Id>,
    /// Certificates that have to stay until the routes are done.
    departing: Vec<Id>,
    alignment: Alignment<'a>,
    /// The listener as the steps so far leave it.
    state: Option<State>,
    /// Surplus policies that those steps have dealt with.
    removed: Vec<&'a Id>,
}

struct State {
    id: Id,
    config: ListenerConfig,
    faulty: bool,
}

impl<'a> ListenerPlan<'a> {
    pub fn new(
        port: Port,
        desired: &'a Desired,
        load_balancer: &'a LoadBalancer,
        certificates: &[Id],
    ) -> Self {
        let frontend = desired.frontends.get(&port);
        let listener = load_balancer
            .listeners
            .iter()
            .find(|listener| listener.port == port);
        Self {
            port,
            head: &load_balancer.head,
            frontend,
            certificates: if port == Port::Https {
                certificates.to_vec()
            } else {
                Vec::new()
            },
            departing: Vec::new(),
            alignment: Alignment::new(frontend.map_or(&[], |frontend| &frontend.routes), listener),
            state: listener.map(|l| State {
                id: l.id.clone(),
                config: l.config.clone(),
                faulty: l.faulty,
            }),
            removed: Vec::new(),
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

    pub fn keep_departing(&mut self, certificates: Vec<Id>) {
        self.departing = certificates;
    }

    pub fn replace_lost_certificates(&mut self, script: &mut Script) {
        let certificates = self.certificates_on_the_way();
        match self.frontend {
            Some(_) => self.update(script, |config| config.certificates = certificates),
            None => self.delete(script),
        }
    }

    /// A rule that HAProxy cannot parse fails every other write, so a surplus policy with a
    /// faulty rule goes first. One that is faulty itself is still run, and waits its turn.
    pub fn remove_poison(&mut self, script: &mut Script) {
        if self.state.is_some() {
            for policy in self
                .alignment
                .surplus
                .iter()
                .rev()
                .filter(|policy| policy.rules.iter().any(|rule| rule.faulty))
            {
                policies::delete(self.port, policy, script);
                self.removed.push(&policy.id);
            }
        }
    }

    /// Creates the listener switched off, or makes the changes that new routes may count on.
    pub fn prepare(&mut self, script: &mut Script) {
        let Some(frontend) = self.frontend else {
            return;
        };
        let mut settings = frontend.settings.clone();
        let Some(State { config, .. }) = &self.state else {
            let (id, certificates) = (script.stand_in(), self.certificates.clone());
            let config = ListenerConfig {
                enabled: false,
                settings,
                certificates,
                default_pool: None,
            };
            let step = Step::CreateListener {
                id: id.clone(),
                load_balancer: self.head.id.clone(),
                name: self.head.name.clone(),
                port: self.port,
                config: Box::new(config.clone()),
            };
            script.push(
                Stage::Serve,
                format!("create the listener on port {}", self.port.number()),
                step,
            );
            self.state = Some(State {
                id,
                config,
                faulty: false,
            });
            return;
        };
        // More clients are let in only once the routes that are not for them are gone.
        if config.enabled && admits_all_of(&settings.allowed, &config.settings.allowed) {
            settings.allowed.clone_from(&config.settings.allowed);
        }
        let gains_one = self
            .certificates
            .iter()
            .any(|id| !config.certificates.contains(id));
        let certificates = if gains_one {
            self.certificates_on_the_way()
        } else {
            config.certificates.clone()
        };
        self.update(script, |config| {
            (config.settings, config.certificates) = (settings, certificates)
        });
    }

    /// Makes every route answer, then the default.
    pub fn route(&mut self, pools: &mut Pools<'a>, script: &mut Script) {
        let (Some(frontend), Some(State { id, config, .. })) = (self.frontend, &self.state) else {
            return;
        };
        let dark = !config.enabled;
        let policies = Policies {
            listener: id,
            port: self.port,
            dark,
            alignment: &self.alignment,
        };
        let default = frontend.default_backend.as_deref();
        let same_default =
            default.map(|name| pools.existing(name)) == config.default_pool.clone().map(Some);
        if same_default && !dark && policies.edit_lone_rule(pools, script).is_some() {
            self.alignment.surplus.clear();
            return;
        }
        policies.advance(&self.removed, pools, script);
        let default_pool = default.and_then(|name| pools.ready(name, script));
        if dark {
            self.remove_routes(script);
        }
        self.update(script, |config| {
            (config.enabled, config.default_pool) = (true, default_pool)
        });
    }

    /// From the bottom up, so that no request falls through to a route that is itself to go.
    pub fn remove_routes(&mut self, script: &mut Script) {
        let surplus = std::mem::take(&mut self.alignment.surplus);
        if self.frontend.is_some() {
            for policy in surplus
                .into_iter()
                .rev()
                .filter(|policy| !self.removed.contains(&&policy.id))
            {
                policies::delete(self.port, policy, script);
            }
        }
    }

    pub fn finish(&mut self, script: &mut Script) {
        let Some(frontend) = self.frontend else {
            return self.delete(script);
        };
        let wanted = (frontend.settings.clone(), self.certificates.clone());
        self.update(script, |config| {
            (config.settings, config.certificates) = wanted
        });
    }

    fn certificates_on_the_way(&self) -> Vec<Id> {
        secrets::normalised([&self.certificates[..], &self.departing].concat())
    }

    fn update(&mut self, script: &mut Script, edit: impl FnOnce(&mut ListenerConfig)) {
        let Some(state) = &mut self.state else { return };
        let from = state.config.clone();
        edit(&mut state.config);
        if std::mem::take(&mut state.faulty) || from != state.config {
            let says = words::listener(self.port, &from, &state.config);
            let (id, to) = (state.id.clone(), Box::new(state.config.clone()));
            script.push(
                Stage::Serve,
                says,
                Step::UpdateListener {
                    id,
                    from: Box::new(from),
                    to,
                },
            );
        }
    }

    fn delete(&mut self, script: &mut Script) {
        if let Some(State { id, .. }) = self.state.take() {
            let says = format!("close port {}", self.port.number());
            script.push(Stage::Serve, says, Step::DeleteListener { id });
        }
    }
}

fn admits_all_of(wider: &BTreeSet<IpNet>, narrower: &BTreeSet<IpNet>) -> bool {
    let covered = |net: &IpNet| wider.iter().any(|wide| wide.contains(net));
    wider.is_empty() || (!narrower.is_empty() && narrower.iter().all(covered))
}
