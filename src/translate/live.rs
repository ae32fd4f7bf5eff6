//! What the load balancer does now, as far as it bears on what it should do next.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ipnet::IpNet;

use super::backends::{closed_pool, default_pool, pool_prefix};
use super::plain::Plain;
use super::rules::{Host, host_in, is_for_challenges};
use crate::balancer::{
    Action, Id, Listener, LoadBalancer, Observed, Origin, Owner, Policy, Pool, Port, StoredSecret,
    Tuning, legacy, mark,
};
use crate::model::Name;

pub struct Live<'a> {
    owner: &'a Owner,
    observed: &'a Observed,
    pools: BTreeMap<&'a str, &'a Pool>,
    /// The pools that requests can reach.
    routed: HashSet<&'a Id>,
    /// The secrets that port 443 uses and that still exist, its default first.
    pub secrets: Vec<&'a StoredSecret>,
    pub origin: Origin,
}

impl<'a> Live<'a> {
    pub fn new(owner: &'a Owner, observed: &'a Observed) -> Self {
        let stored: HashMap<_, _> = observed.secrets.iter().map(|s| (&s.id, s)).collect();
        let listener = observed.listener(Port::Https);
        let in_use = listener.into_iter().flat_map(|l| &l.config.certificates);
        let load_balancer = observed.load_balancer.as_ref();
        let pools = observed.pools().iter().rev();
        let listeners = load_balancer.into_iter().flat_map(|lb| &lb.listeners);
        let routed = listeners.flat_map(|listener| {
            let live = listener.policies.iter().filter(|policy| policy.is_live());
            live.filter_map(|policy| policy.config.action.pool())
                .chain(&listener.config.default_pool)
        });
        Self {
            owner,
            observed,
            routed: routed.collect(),
            pools: pools.map(|pool| (pool.name.as_str(), pool)).collect(),
            secrets: in_use.filter_map(|id| stored.get(id).copied()).collect(),
            origin: load_balancer.map(LoadBalancer::origin).unwrap_or_default(),
        }
    }

    pub fn pool(&self, name: &str) -> Option<&'a Pool> {
        self.pools.get(name).copied()
    }

    /// Whether requests may be reaching the backends of this Ingress.
    pub fn serves(&self, ingress: &Name) -> bool {
        if matches!(self.owner, Owner::Ingress { .. }) {
            return self.observed.load_balancer.is_some();
        }
        let prefix = pool_prefix(ingress);
        (self.pools.range(prefix.as_str()..))
            .take_while(|(name, _)| name.starts_with(&prefix))
            .any(|(_, pool)| !pool.members.is_empty() && self.routed.contains(&pool.id))
    }

    pub fn is_public(&self) -> bool {
        let load_balancer = self.observed.load_balancer.as_ref();
        let vip_port = load_balancer.and_then(|lb| lb.head.vip_port.as_ref());
        let mut attached = self.observed.floating_ips.iter().flat_map(|ip| &ip.port);
        attached.any(|port| Some(port) == vip_port)
    }

    pub fn allow_list(&self) -> Option<&'a BTreeSet<IpNet>> {
        let mut lists = self.listeners().map(|l| &l.config.settings.allowed);
        lists.find(|allowed| !allowed.is_empty())
    }

    /// That of port 443 if there is one, as it has all the fields.
    pub fn tuning(&self) -> Tuning {
        let listener = self.listeners().next();
        listener.map_or_else(Tuning::default, |l| l.config.settings.tuning.clone())
    }

    /// The certificate in use that was made from this Secret, by us or by the Go controller.
    pub fn last_good(&self, secret: &Name) -> Option<&'a StoredSecret> {
        let load_balancer = &self.observed.load_balancer.as_ref()?.head.name;
        let source = secret.to_string();
        self.secrets.iter().copied().find(|stored| {
            mark::secret_is_from(&stored.name, &source)
                || legacy::secret_source(load_balancer, &stored.name) == Some(&secret.name)
        })
    }

    /// Each host that has a policy, with the namespace that the policy is for.
    pub fn incumbents(&self) -> HashSet<(String, &'a str)> {
        let policies = self.listeners().flat_map(|listener| &listener.policies);
        policies
            .map(|policy| (host_of(policy), policy.config.namespace.as_str()))
            .collect()
    }

    /// The hosts that port 443 has routes for.
    pub fn secure_hosts(&self) -> HashSet<String> {
        let policies = self
            .observed
            .listener(Port::Https)
            .into_iter()
            .flat_map(|l| &l.policies);
        policies
            .filter(|policy| policy.is_live())
            .map(host_of)
            .collect()
    }

    /// What port 80 does for each host that it knows, ACME challenges aside.
    pub fn plain_hosts(&self) -> HashMap<String, Plain> {
        let mut hosts = HashMap::new();
        let Some(listener) = self.observed.listener(Port::Http) else {
            return hosts;
        };
        let placeholders = [closed_pool(), default_pool()];
        let placeholders: Vec<&Pool> = placeholders.iter().filter_map(|n| self.pool(n)).collect();
        let forwarding = |pool: &Id| {
            if listener.config.enabled && placeholders.iter().all(|other| other.id != *pool) {
                Plain::Served
            } else {
                Plain::Closed
            }
        };
        if let Some(pool) = &listener.config.default_pool {
            hosts.insert(Host::Any.to_string(), forwarding(pool));
        }
        for policy in listener.policies.iter().filter(|policy| policy.is_live()) {
            let plain = match &policy.config.action {
                _ if policy.rules.iter().any(|r| is_for_challenges(&r.rule)) => continue,
                Action::Redirect(_) | Action::OtherRedirect => Plain::Redirected,
                Action::Forward(pool) => forwarding(pool),
                Action::Reject => Plain::Closed,
            };
            let known = hosts.entry(host_of(policy)).or_insert(plain);
            *known = plain.max(*known);
        }
        hosts
    }

    fn listeners(&self) -> impl Iterator<Item = &'a Listener> + use<'a> {
        let observed = self.observed;
        [Port::Https, Port::Http]
            .into_iter()
            .filter_map(|port| observed.listener(port))
    }
}

fn host_of(policy: &Policy) -> String {
    host_in(policy.rules.iter().map(|stored| &stored.rule))
}
