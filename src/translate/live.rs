//! What the load balancer does now, as far as it bears on what it should do next.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

use ipnet::IpNet;

use super::Input;
use super::backends::{closed_pool, default_pool};
use super::plain::Plain;
use super::rules::{Host, host_in, is_for_challenges};
use crate::balancer::{
    Action, FloatingIp, Id, Listener, LoadBalancer, Observed, Origin, Owner, Policy, Pool, Port,
    StoredSecret, Tuning, legacy, mark,
};
use crate::certificate::Certificate;
use crate::model::{Ingress, Name, Tls};

pub struct Live<'a> {
    input: &'a Input<'a>,
    observed: &'a Observed,
    pools: BTreeMap<&'a str, &'a Pool>,
    /// The Ingresses that have pools, and those of them that requests can reach.
    present: HashSet<Name>,
    served: HashSet<Name>,
    incumbents: OnceCell<HashSet<(String, String)>>,
    /// The secrets that port 443 uses, that still exist and that are not refused, its default first.
    pub secrets: Vec<&'a StoredSecret>,
    pub origin: Origin,
}

impl<'a> Live<'a> {
    pub fn new(input: &'a Input<'a>, observed: &'a Observed) -> Self {
        let stored: HashMap<_, _> = observed.secrets.iter().map(|s| (&s.id, s)).collect();
        let listener = observed.listener(Port::HTTPS);
        let in_use = listener.into_iter().flat_map(|l| &l.config.certificates);
        let in_use = in_use.filter_map(|id| stored.get(id).copied());
        let pools = observed.pools().iter().rev();
        let is_group = |_: &&Pool| input.owner.ingress().is_none();
        let served = observed
            .routed_pools()
            .filter(|pool| !pool.members.is_empty());
        Self {
            input,
            observed,
            present: pools
                .clone()
                .take_while(is_group)
                .filter_map(Pool::source)
                .collect(),
            served: served
                .take_while(is_group)
                .filter_map(Pool::source)
                .collect(),
            pools: pools.map(|pool| (pool.name.as_str(), pool)).collect(),
            incumbents: OnceCell::new(),
            secrets: in_use.filter(|secret| !is_refused(input, secret)).collect(),
            origin: (observed.load_balancer.as_ref())
                .map(LoadBalancer::origin)
                .unwrap_or_default(),
        }
    }

    pub fn pool(&self, name: &str) -> Option<&'a Pool> {
        self.pools.get(name).copied()
    }

    /// Whether requests may be reaching the backends of this Ingress.
    pub fn serves(&self, ingress: &Name) -> bool {
        match self.input.owner {
            Owner::Ingress { .. } => self.observed.load_balancer.is_some(),
            _ => self.served.contains(ingress),
        }
    }

    /// Whether a listener answers. Until one does, the load balancer has no settings to keep.
    pub fn is_established(&self) -> bool {
        self.observed.is_answering()
    }

    /// Whether the Ingress has a pool on the load balancer.
    pub fn has(&self, ingress: &Ingress) -> bool {
        self.present.contains(&ingress.name)
    }

    /// Whether the Ingress's status holds the load balancer's VIP.
    pub fn has_published(&self, ingress: &Ingress) -> bool {
        let vip = self.observed.summary().and_then(|summary| summary.vip);
        vip.is_some_and(|vip| ingress.shows(vip))
    }

    pub fn attached(&self) -> Option<&'a FloatingIp> {
        self.observed.attached()
    }

    pub fn is_public(&self) -> bool {
        self.attached().is_some()
    }

    pub fn forwards_headers(&self) -> bool {
        (self.listeners()).any(|listener| !listener.config.settings.forwarded_headers.is_empty())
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
        let load_balancer = &self.observed.load_balancer.as_ref()?.summary.name;
        let source = secret.to_string();
        // A write that failed has put the certificate before it out of use, but not deleted it.
        let has_failed = self
            .observed
            .listener(Port::HTTPS)
            .is_some_and(|it| it.faulty);
        let earlier = self.observed.secrets.iter().take_while(|_| has_failed);
        let earlier = earlier.filter(|stored| !is_refused(self.input, stored));
        self.secrets.iter().copied().chain(earlier).find(|stored| {
            mark::secret_is_from(&stored.name, &source)
                || legacy::secret_source(load_balancer, &stored.name) == Some(&secret.name)
        })
    }

    /// What a secret holds, if a Kubernetes Secret holds the same or it was read back.
    pub fn contents(&self, stored: &StoredSecret) -> Option<&'a Certificate> {
        let fingerprint = mark::secret_fingerprint(&stored.name)?;
        let read_back = self
            .observed
            .certificates
            .get(&stored.id)
            .into_iter()
            .flatten();
        let mut known = read_back.chain(self.input.resources.secrets.values().flatten());
        known
            .find(|it| it.fingerprint == fingerprint)
            .map(Arc::as_ref)
    }

    /// The certificates in use that serve hosts of a group's `tls` entry that has no usable Secret.
    pub fn relied_on(
        &self,
        ingress: &Name,
        tls: &'a Tls,
    ) -> Vec<(&'a StoredSecret, &'a Certificate)> {
        let secret = tls
            .secret
            .as_ref()
            .map(|it| Name::new(&ingress.namespace, it));
        let found = secret.and_then(|secret| self.input.resources.secrets.get(&secret));
        if matches!(found, Some(Ok(_))) || self.input.owner.ingress().is_some() {
            return Vec::new();
        }
        let namespace = self
            .input
            .owner
            .namespace()
            .map_or(ingress.namespace.as_str(), |_| "");
        let routed = |host: &&String| {
            self.incumbents()
                .contains(&((*host).clone(), namespace.to_owned()))
        };
        let hosts = tls
            .hosts
            .iter()
            .filter(routed)
            .flat_map(|host| Host::named(host).and_wildcard());
        let hosts: HashSet<_> = hosts.collect();
        let known = self
            .secrets
            .iter()
            .filter_map(|it| Some((*it, self.contents(it)?)));
        (known.filter(|(_, it)| {
            it.names
                .iter()
                .any(|name| hosts.contains(&Host::named(name)))
        }))
        .collect()
    }

    /// Each host that has a policy, with the namespace that the policy is for.
    pub fn incumbents(&self) -> &HashSet<(String, String)> {
        let policies = self.listeners().flat_map(|listener| &listener.policies);
        let hosts = policies.map(|policy| (host_of(policy), policy.config.namespace.clone()));
        self.incumbents.get_or_init(|| hosts.collect())
    }

    /// The hosts that port 443 has routes for.
    pub fn secure_hosts(&self) -> HashSet<String> {
        let policies = self
            .observed
            .listener(Port::HTTPS)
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
        let Some(listener) = self.observed.listener(Port::HTTP) else {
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
        [Port::HTTPS, Port::HTTP]
            .into_iter()
            .filter_map(|port| observed.listener(port))
    }
}

fn host_of(policy: &Policy) -> String {
    host_in(policy.rules.iter().map(|stored| &stored.rule))
}

fn is_refused(input: &Input, secret: &StoredSecret) -> bool {
    mark::secret_fingerprint(&secret.name).is_some_and(|it| input.refused.contains_key(it))
}
