//! Applies a step to the observed state, so that the cloud need not be read after each write.

use std::net::Ipv4Addr;

use super::{
    FloatingIp, Id, Listener, LoadBalancer, Member, Monitor, Observed, Policy, Pool, Step,
    StoredRule, StoredSecret,
};

impl Observed {
    /// Records that `step` succeeded. A step on an object that does not exist changes nothing.
    pub fn apply(&mut self, step: Step) {
        match step {
            Step::CreateLoadBalancer { tree, .. } => self.load_balancer = Some(*tree),
            Step::DeleteLoadBalancer { id } => self.forget(&id),
            Step::AllocateFloatingIp {
                id,
                port,
                description,
                ..
            } => {
                // Only the cloud's answer has the address.
                let (address, port) = (Ipv4Addr::UNSPECIFIED.into(), Some(port));
                self.floating_ips.push(FloatingIp {
                    id,
                    address,
                    description,
                    port,
                });
            }
            Step::AttachFloatingIp { id, port } => {
                self.edit_address(&id, |ip| ip.port = Some(port))
            }
            Step::DetachFloatingIp { id } => self.edit_address(&id, |ip| ip.port = None),
            Step::MarkFloatingIp { id, description } => {
                self.edit_address(&id, |ip| ip.description = description);
            }
            Step::ReleaseFloatingIp { id } => self.floating_ips.retain(|ip| ip.id != id),
            Step::StoreSecret { id, name, .. } => self.secrets.push(StoredSecret { id, name }),
            Step::DeleteSecret { id } => self.secrets.retain(|secret| secret.id != id),
            step => {
                if let Some(load_balancer) = &mut self.load_balancer {
                    load_balancer.apply(step);
                }
            }
        }
    }

    fn edit_address(&mut self, id: &Id, edit: impl FnOnce(&mut FloatingIp)) {
        if let Some(ip) = self.floating_ips.iter_mut().find(|ip| ip.id == *id) {
            edit(ip);
        }
    }

    /// Removes a load balancer. Its VIP port is deleted too, which detaches the floating IP.
    fn forget(&mut self, id: &Id) {
        let main = self.load_balancer.take_if(|lb| lb.summary.id == *id);
        let duplicates = self.duplicates.extract_if(.., |it| it.id == *id);
        for summary in duplicates.chain(main.map(|lb| lb.summary)) {
            for ip in &mut self.floating_ips {
                ip.port.take_if(|it| summary.vip_port.as_ref() == Some(it));
            }
        }
    }
}

impl LoadBalancer {
    fn apply(&mut self, step: Step) -> Option<()> {
        let faulty = false;
        match step {
            Step::MarkLoadBalancer {
                name, description, ..
            } => {
                (self.summary.name, self.summary.description) = (name, description);
            }
            Step::CreateListener {
                id,
                port,
                protocol,
                config,
                ..
            } => {
                let (config, policies) = (*config, Vec::new());
                self.listeners.push(Listener {
                    id,
                    port,
                    protocol,
                    config,
                    policies,
                    faulty,
                });
            }
            Step::UpdateListener { id, to, .. } => {
                let listener = self.listener(&id)?;
                (listener.config, listener.faulty) = (*to, faulty);
            }
            Step::DeleteListener { id } => self.listeners.retain(|listener| listener.id != id),
            Step::CreatePool {
                id,
                name,
                protocol,
                settings,
                ..
            } => {
                self.pools.push(Pool {
                    id,
                    name,
                    protocol,
                    settings,
                    ..Pool::default()
                });
            }
            Step::UpdatePool { id, name, settings } => {
                let pool = self.pool(&id)?;
                (pool.name, pool.settings, pool.faulty) = (name, settings, faulty);
            }
            Step::DeletePool { id } => self.pools.retain(|pool| pool.id != id),
            Step::SetMembers {
                pool,
                members,
                subnet,
            } => {
                let member = |(address, weight)| Member {
                    id: None,
                    address,
                    weight,
                    subnet: subnet.clone(),
                    faulty,
                };
                self.pool(&pool)?.members = members.into_iter().map(member).collect();
            }
            Step::CreateMember {
                id,
                pool,
                address,
                weight,
                subnet,
            } => {
                self.pool(&pool)?.members.push(Member {
                    id: Some(id),
                    address,
                    weight,
                    subnet,
                    faulty,
                });
            }
            Step::UpdateMember { id, pool, weight } => {
                let mut members = self.pool(&pool)?.members.iter_mut();
                let member = members.find(|member| member.id.as_ref() == Some(&id))?;
                (member.weight, member.faulty) = (weight, faulty);
            }
            Step::DeleteMember { id, pool } => {
                let members = &mut self.pool(&pool)?.members;
                members.retain(|member| member.id.as_ref() != Some(&id));
            }
            Step::CreateMonitor { id, pool, check } => {
                self.pool(&pool)?.monitor = Some(Monitor { id, check, faulty });
            }
            Step::UpdateMonitor { id, check } => {
                let monitor = self.monitor(&id)?;
                *monitor = Some(Monitor { id, check, faulty });
            }
            Step::DeleteMonitor { id } => *self.monitor(&id)? = None,
            Step::CreatePolicy {
                id,
                listener,
                index,
                config,
            } => {
                let policies = &mut self.listener(&listener)?.policies;
                let policy = Policy {
                    id,
                    config,
                    rules: Vec::new(),
                    faulty,
                };
                policies.insert(index.min(policies.len()), policy);
            }
            Step::UpdatePolicy { id, index, config } => {
                let (policies, at) = self.place_of(&id)?;
                let policy = Policy {
                    config,
                    faulty,
                    ..policies.remove(at)
                };
                policies.insert(index.unwrap_or(at).min(policies.len()), policy);
            }
            Step::DeletePolicy { id } => {
                let (policies, at) = self.place_of(&id)?;
                policies.remove(at);
            }
            Step::CreateRule { id, policy, rule } => {
                self.rules(&policy)?.push(StoredRule { id, rule, faulty });
            }
            Step::UpdateRule { id, policy, rule } => {
                let stored = self.rules(&policy)?.iter_mut().find(|it| it.id == id)?;
                *stored = StoredRule { id, rule, faulty };
            }
            _ => {}
        }
        Some(())
    }

    fn listener(&mut self, id: &Id) -> Option<&mut Listener> {
        self.listeners.iter_mut().find(|it| it.id == *id)
    }

    fn pool(&mut self, id: &Id) -> Option<&mut Pool> {
        self.pools.iter_mut().find(|pool| pool.id == *id)
    }

    fn monitor(&mut self, id: &Id) -> Option<&mut Option<Monitor>> {
        let mut monitors = self.pools.iter_mut().map(|pool| &mut pool.monitor);
        monitors.find(|monitor| monitor.as_ref().is_some_and(|monitor| monitor.id == *id))
    }

    fn place_of(&mut self, policy: &Id) -> Option<(&mut Vec<Policy>, usize)> {
        self.listeners.iter_mut().find_map(|listener| {
            let at = listener.policies.iter().position(|it| it.id == *policy)?;
            Some((&mut listener.policies, at))
        })
    }

    fn rules(&mut self, policy: &Id) -> Option<&mut Vec<StoredRule>> {
        let (policies, at) = self.place_of(policy)?;
        Some(&mut policies.get_mut(at)?.rules)
    }
}
