//! Pools, their members and their monitors.

use std::collections::{BTreeMap, HashSet};
use std::mem::discriminant;

use super::{Context, Script, Stage, create, words};
use crate::balancer::{Backend, Desired, Feature, Id, LoadBalancer, Member, Monitor, Pool, Step};

/// Room for what surrounds the members in a batch update.
const BATCH_ENVELOPE_BYTES: usize = 20;

pub(super) struct Pools<'a> {
    context: &'a Context<'a>,
    desired: &'a Desired,
    load_balancer: &'a LoadBalancer,
    paired: BTreeMap<&'a str, &'a Pool>,
    created: BTreeMap<&'a str, Id>,
}

impl<'a> Pools<'a> {
    /// Brings the members of the `paired` pools up to date.
    pub fn new(
        context: &'a Context<'a>,
        desired: &'a Desired,
        load_balancer: &'a LoadBalancer,
        paired: BTreeMap<&'a str, &'a Pool>,
        script: &mut Script,
    ) -> Self {
        let pools = Self {
            context,
            desired,
            load_balancer,
            paired,
            created: BTreeMap::new(),
        };
        for (name, backend) in &desired.backends {
            if let Some(pool) = pools.paired.get(name.as_str()) {
                // A pool in ERROR takes no members.
                if pool.faulty {
                    update(pool, name, backend, Stage::Serve, script);
                }
                pools.members(&pool.id, &pool.members, backend, script);
            }
        }
        pools
    }

    pub fn existing(&self, name: &str) -> Option<Id> {
        self.paired.get(name).map(|pool| pool.id.clone())
    }

    /// The pool of this backend. It is created only now, so that routes answer one by one.
    pub fn ready(&mut self, name: &str, script: &mut Script) -> Option<Id> {
        if let Some(id) = self
            .existing(name)
            .or_else(|| self.created.get(name).cloned())
        {
            return Some(id);
        }
        let (name, backend) = self.desired.backends.get_key_value(name)?;
        let id = script.stand_in();
        let step = Step::CreatePool {
            id: id.clone(),
            load_balancer: self.load_balancer.head.id.clone(),
            name: name.clone(),
            protocol: backend.protocol,
            settings: backend.settings.clone(),
        };
        script.push(
            Stage::Serve,
            format!("create a pool for {}", backend.label),
            step,
        );
        self.members(&id, &[], backend, script);
        self.created.insert(name, id.clone());
        Some(id)
    }

    pub fn label(&self, name: &'a str) -> &'a str {
        self.desired
            .backends
            .get(name)
            .map_or(name, |backend| &backend.label)
    }

    pub fn tidy(self, script: &mut Script) {
        // First, as it frees quota for the monitors.
        let needed: HashSet<_> = self.paired.values().map(|pool| &pool.id).collect();
        for pool in &self.load_balancer.pools {
            if pool.has_our_name() && !pool.borrowed && !needed.contains(&pool.id) {
                let says = format!("delete the unused pool {}", pool.name);
                script.push(
                    Stage::Tidy,
                    says,
                    Step::DeletePool {
                        id: pool.id.clone(),
                    },
                );
            }
        }
        for (name, backend) in &self.desired.backends {
            if let Some(id) = self.created.get(name.as_str()) {
                monitor(id, None, backend, script);
            } else if let Some(pool) = self.paired.get(name.as_str()) {
                monitor(&pool.id, pool.monitor.as_ref(), backend, script);
                if !pool.faulty && (pool.name != *name || pool.settings != backend.settings) {
                    update(pool, name, backend, Stage::Tidy, script);
                }
            }
        }
    }

    fn members(&self, pool: &Id, members: &[Member], backend: &Backend, script: &mut Script) {
        let is_wanted = |member: &Member| backend.members.contains(&member.address);
        if members.len() == backend.members.len()
            && members.iter().all(|m| is_wanted(m) && !m.faulty)
        {
            return;
        }
        let Context {
            site, capabilities, ..
        } = self.context;
        let (label, subnet) = (&backend.label, &site.member_subnet);
        let bytes = create::members_bytes(&backend.members, site) + BATCH_ENVELOPE_BYTES;
        let expressible = !backend.members.is_empty() || capabilities.has(Feature::EmptyBatches);
        if capabilities.batch_members && expressible && bytes <= capabilities.body_limit {
            let members = backend.members.iter().copied().collect();
            let step = Step::SetMembers {
                pool: pool.clone(),
                members,
                subnet: subnet.clone(),
            };
            return script.push(Stage::Serve, words::members(backend), step);
        }

        // Additions first, so that the pool is never empty on the way.
        let present: HashSet<_> = members.iter().map(|member| member.address).collect();
        for &address in backend
            .members
            .iter()
            .filter(|address| !present.contains(address))
        {
            let step = Step::CreateMember {
                id: script.stand_in(),
                pool: pool.clone(),
                address,
                subnet: subnet.clone(),
            };
            script.push(
                Stage::Serve,
                format!("add member {address} for {label}"),
                step,
            );
        }
        for member in members {
            let (Some(id), pool) = (member.id.clone(), pool.clone()) else {
                continue;
            };
            let (verb, step) = match (is_wanted(member), member.faulty) {
                (false, _) => ("remove", Step::DeleteMember { id, pool }),
                (true, true) => ("repair", Step::RepairMember { id, pool }),
                (true, false) => continue,
            };
            script.push(
                Stage::Serve,
                format!("{verb} member {} for {label}", member.address),
                step,
            );
        }
    }
}

fn update(pool: &Pool, name: &str, backend: &Backend, stage: Stage, script: &mut Script) {
    let verb = match pool {
        Pool { faulty: true, .. } => "repair",
        Pool { settings, .. } if *settings == backend.settings => "rename",
        _ => "change the settings of",
    };
    let step = Step::UpdatePool {
        id: pool.id.clone(),
        name: name.to_owned(),
        settings: backend.settings.clone(),
    };
    script.push(stage, format!("{verb} the pool of {}", backend.label), step);
}

fn monitor(pool: &Id, current: Option<&Monitor>, backend: &Backend, script: &mut Script) {
    let says = |verb: &str| format!("{verb} the health check of {}", backend.label);
    match (current, backend.check.clone()) {
        (Some(current), Some(check)) if discriminant(&current.check) == discriminant(&check) => {
            if current.faulty || current.check != check {
                script.push(
                    Stage::Tidy,
                    says("update"),
                    Step::UpdateMonitor {
                        id: current.id.clone(),
                        check,
                    },
                );
            }
        }
        (current, check) => {
            if let Some(current) = current {
                script.push(
                    Stage::Tidy,
                    says("remove"),
                    Step::DeleteMonitor {
                        id: current.id.clone(),
                    },
                );
            }
            if let Some(check) = check {
                let step = Step::CreateMonitor {
                    id: script.stand_in(),
                    pool: pool.clone(),
                    check,
                };
                script.push(Stage::Tidy, says("add"), step);
            }
        }
    }
}
