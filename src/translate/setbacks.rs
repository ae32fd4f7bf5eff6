//! Writes that failed for the sake of one Ingress. It waits, so that its group need not.

use std::collections::{BTreeMap, HashMap};

use super::applicant::Applicant;
use super::backends::pool_prefix;
use super::{Participant, Problem, Reason, Translation};
use crate::balancer::{Action, Backend, Id, Listener, Observed, Pool, Rule, Step};
use crate::model::{Name, Target};

/// Each with the failure's own words.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Setbacks {
    /// Those for which Octavia refused a write, as it does past a quota.
    pub ingresses: BTreeMap<Name, String>,
    /// Those whose twin could not be written.
    pub services: BTreeMap<Name, String>,
}

impl Setbacks {
    pub fn is_empty(&self) -> bool {
        self.ingresses.is_empty() && self.services.is_empty()
    }

    /// Takes out of `translation` what would be refused again, and reports why.
    pub fn apply(
        &self,
        translation: &mut Translation,
        participants: &[Participant],
        observed: &Observed,
    ) {
        if self.is_empty() {
            return;
        }
        for (ingress, why) in &self.ingresses {
            hold_back(translation, ingress, observed);
            translation.left_out.insert(ingress.clone());
            translation.problems.push(failure(ingress, why));
        }
        for applicant in Applicant::ranked(participants) {
            let failures = applicant
                .ingress
                .targets()
                .filter_map(|target| match target {
                    Target::Service { name, .. } => self.services.get(&applicant.neighbour(name)),
                    Target::Resource(_) => None,
                });
            translation
                .problems
                .extend(failures.map(|why| failure(applicant.name, why)));
        }
        translation.problems.sort();
        translation.problems.dedup();
    }
}

/// The Ingress whose pool, or whose route to one, `step` builds.
pub fn beneficiary<'a>(
    step: &Step,
    participants: &'a [Participant],
    observed: &Observed,
) -> Option<&'a Name> {
    let name_of = |id: &Id| Some(&observed.pools().iter().find(|pool| pool.id == *id)?.name);
    let pool = match step {
        Step::CreatePool { name, .. } | Step::UpdatePool { name, .. } => name,
        Step::SetMembers { pool, .. }
        | Step::CreateMember { pool, .. }
        | Step::CreateMonitor { pool, .. } => name_of(pool)?,
        Step::UpdateMonitor { id, .. } => {
            let has_it = |pool: &&Pool| pool.monitor.as_ref().is_some_and(|it| it.id == *id);
            &observed.pools().iter().find(has_it)?.name
        }
        Step::CreatePolicy { config, .. } | Step::UpdatePolicy { config, .. } => {
            name_of(config.action.pool()?)?
        }
        Step::CreateRule { policy, .. } | Step::UpdateRule { policy, .. } => {
            let listeners = &observed.load_balancer.as_ref()?.listeners;
            let mut policies = listeners.iter().flat_map(|listener| &listener.policies);
            name_of(policies.find(|it| it.id == *policy)?.config.action.pool()?)?
        }
        _ => return None,
    };
    let mut names = participants.iter().map(|it| &it.ingress.name);
    names.find(|name| pool.starts_with(&pool_prefix(name)))
}

fn failure(ingress: &Name, why: &str) -> Problem {
    Problem {
        ingress: ingress.clone(),
        reason: Reason::Failed,
        message: format!("will retry: {why}"),
    }
}

/// Leaves the Ingress the pools and routes that it has, less what it no longer asks for.
fn hold_back(translation: &mut Translation, ingress: &Name, observed: &Observed) {
    let prefix = pool_prefix(ingress);
    let is_its = |pool: &str| pool.starts_with(&prefix);
    let desired = &mut translation.desired;
    let wished: BTreeMap<_, _> = desired
        .backends
        .extract_if(.., |name, _| is_its(name))
        .collect();
    // Half-built ones stay too, or every retry would build and delete them again.
    let pools = observed.pools().iter().filter(|pool| is_its(&pool.name));
    let closed = wished.values().all(|backend| backend.members.is_empty());
    for pool in pools.clone().rev() {
        let mut backend = as_it_is(pool);
        match wished.get(&pool.name) {
            Some(wish) => {
                backend.label.clone_from(&wish.label);
                backend
                    .members
                    .retain(|member| wish.members.contains(member));
            }
            None if closed => backend.members.clear(),
            None => {}
        }
        desired.backends.insert(pool.name.clone(), backend);
    }

    let names: HashMap<_, _> = pools.map(|pool| (&pool.id, &pool.name)).collect();
    let own = |id: &Id| names.get(id).map(ToString::to_string);
    for (port, frontend) in &mut desired.frontends {
        let listener = observed.listener(*port);
        let live = listener.map(forwards).unwrap_or_default();
        frontend.routes.retain_mut(|route| match &mut route.action {
            Action::Forward(pool) if is_its(pool) => {
                let rules: Vec<_> = route.rules.iter().collect();
                live.get(&rules)
                    .and_then(|id| own(id))
                    .map(|name| *pool = name)
                    .is_some()
            }
            _ => true,
        });
        if frontend.default_backend.as_deref().is_some_and(is_its) {
            frontend.default_backend =
                listener.and_then(|it| own(it.config.default_pool.as_ref()?));
        }
    }
}

/// The pool of each live policy, by its sorted rules.
fn forwards(listener: &Listener) -> HashMap<Vec<&Rule>, &Id> {
    let live = listener.policies.iter().filter(|policy| policy.is_live());
    live.filter_map(|policy| {
        let rules = itertools::sorted(policy.rules.iter().map(|stored| &stored.rule));
        Some((rules.collect(), policy.config.action.pool()?))
    })
    .collect()
}

fn as_it_is(pool: &Pool) -> Backend {
    Backend {
        label: pool.name.clone(),
        protocol: pool.protocol,
        settings: pool.settings.clone(),
        members: pool.addresses(),
        check: pool.monitor.as_ref().map(|monitor| monitor.check.clone()),
    }
}

#[cfg(test)]
mod tests {
    use std::net::SocketAddr;

    use super::*;
    use crate::balancer::{
        Compare, Field, Frontend, ListenerConfig, LoadBalancer, Member, Policy, PolicyConfig, Port,
        Route, StoredRule,
    };
    use crate::model::Ingress;

    const OLD: &str = "kube_ingress_shop_web_old_80";
    const NEW: &str = "kube_ingress_shop_web_new_80";
    const NEIGHBOUR: &str = "kube_ingress_shop_web-2_new_80";

    fn rule(path: &str) -> Rule {
        Rule {
            field: Field::Path,
            compare: Compare::EqualTo,
            value: path.into(),
            invert: false,
        }
    }

    fn node(number: u8) -> SocketAddr {
        ([10, 0, 0, number], 30000).into()
    }

    /// `/` leads to the pool [`OLD`], which has the nodes 1 and 2.
    fn observed() -> Observed {
        let member = |number| Member {
            id: None,
            address: node(number),
            subnet: None,
            faulty: false,
        };
        let pool = Pool {
            id: "pool".into(),
            name: OLD.into(),
            members: vec![member(1), member(2)],
            ..Pool::default()
        };
        let policy = Policy {
            id: "policy".into(),
            config: PolicyConfig {
                enabled: true,
                action: Action::Forward("pool".into()),
                namespace: String::new(),
            },
            rules: vec![StoredRule {
                id: "rule".into(),
                rule: rule("/"),
                faulty: false,
            }],
            faulty: false,
        };
        let listener = Listener {
            id: "listener".into(),
            port: Port::Http,
            config: ListenerConfig::default(),
            policies: vec![policy],
            faulty: false,
        };
        let load_balancer = LoadBalancer {
            listeners: vec![listener],
            pools: vec![pool],
            ..LoadBalancer::default()
        };
        Observed {
            load_balancer: Some(load_balancer),
            ..Observed::default()
        }
    }

    /// From routes given as path, pool and nodes.
    fn wish(routes: &[(&str, &str, &[u8])]) -> Translation {
        let (mut translation, mut frontend) = (Translation::default(), Frontend::default());
        for &(path, pool, nodes) in routes {
            frontend.routes.push(Route {
                rules: vec![rule(path)],
                action: Action::Forward(pool.into()),
                namespace: String::new(),
            });
            let backend = Backend {
                label: pool.into(),
                members: nodes.iter().copied().map(node).collect(),
                ..Backend::default()
            };
            translation.desired.backends.insert(pool.into(), backend);
        }
        translation.desired.frontends.insert(Port::Http, frontend);
        translation
    }

    #[track_caller]
    fn assert_held_back(asked: &[(&str, &str, &[u8])], left: &[(&str, &str, &[u8])]) {
        let mut translation = wish(asked);
        hold_back(&mut translation, &Name::new("shop", "web"), &observed());
        assert_eq!(translation.desired, wish(left).desired);
    }

    #[test]
    fn it_keeps_the_routes_that_it_has_while_its_neighbour_gains_one() {
        assert_held_back(
            &[
                ("/new", NEW, &[3]),
                ("/next", NEIGHBOUR, &[3]),
                ("/", NEW, &[3]),
            ],
            &[("/next", NEIGHBOUR, &[3]), ("/", OLD, &[1, 2])],
        );
    }

    #[test]
    fn it_loses_members_and_gains_none() {
        assert_held_back(&[("/", OLD, &[2, 3])], &[("/", OLD, &[2])]);
    }

    #[test]
    fn closing_its_routes_does_not_wait() {
        assert_held_back(&[("/", NEW, &[])], &[("/", OLD, &[])]);
    }

    #[test]
    fn a_step_is_traced_to_the_ingress_of_its_pool() {
        let participants = ["web-2", "web"].map(|name| Participant {
            joined: None,
            ingress: Ingress {
                name: Name::new("shop", name),
                ..Ingress::default()
            }
            .into(),
            class: None,
            leaving: false,
        });
        let traced = |step| beneficiary(&step, &participants, &observed()).map(Name::to_string);
        let add_rule = Step::CreateRule {
            id: "new".into(),
            policy: "policy".into(),
            rule: rule("/"),
        };
        assert_eq!(traced(add_rule).as_deref(), Some("shop/web"));
        assert_eq!(
            traced(Step::DeleteListener {
                id: "listener".into()
            }),
            None
        );
    }
}
