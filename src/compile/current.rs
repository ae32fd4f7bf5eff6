//! What the load balancer serves now. A front end keeps that where a source is invalid or waits.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ipnet::IpNet;

use super::Context;
use super::rules::{host_in, is_for_challenges};
use crate::balancer::{
    Action, Id, Listener, LoadBalancer, Observed, Origin, Owner, Policy, Pool, Port, StoredSecret,
    Tuning, legacy, mark,
};
use crate::certificate::Certificate;
use crate::model::Name;
use crate::spec::{Host, TlsSpec};

/// What port 80 does for a host. Where the host's policies disagree, the greatest value counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum HttpMode {
    Closed,
    Served,
    Redirected,
}

pub struct Current<'a> {
    pub context: Context<'a>,
    pub observed: &'a Observed,
    pools: BTreeMap<&'a str, &'a Pool>,
    /// In a group, the sources that have pools.
    present: HashSet<Name>,
    /// In a group, the sources whose backends requests can reach.
    served: HashSet<Name>,
    routed_hosts: OnceCell<HashSet<(String, String)>>,
    /// The Barbican secrets that port 443 uses, the default first, without lost or refused ones.
    pub secrets: Vec<&'a StoredSecret>,
    pub origin: Origin,
}

impl<'a> Current<'a> {
    pub fn new(context: Context<'a>) -> Self {
        let observed = context.observed;
        let stored: HashMap<_, _> = observed.secrets.iter().map(|s| (&s.id, s)).collect();
        let listener = observed.listener(Port::HTTPS);
        let in_use = listener.into_iter().flat_map(|l| &l.config.certificates);
        let in_use = in_use.filter_map(|id| stored.get(id).copied());
        let secrets = in_use.filter(|it| !is_refused(&context, it)).collect();
        let pools = observed.pools().iter().rev();
        let is_group = |_: &&Pool| context.owner.ingress().is_none();
        let present = pools.clone().take_while(is_group);
        let served = observed.routed_pools().take_while(is_group);
        let served = served.filter(|pool| !pool.members.is_empty());
        let origin = observed.load_balancer.as_ref().map(LoadBalancer::origin);
        Self {
            context,
            observed,
            present: present.filter_map(Pool::source).collect(),
            served: served.filter_map(Pool::source).collect(),
            pools: pools.map(|pool| (pool.name.as_str(), pool)).collect(),
            routed_hosts: OnceCell::new(),
            secrets,
            origin: origin.unwrap_or_default(),
        }
    }

    pub fn pool(&self, name: &str) -> Option<&'a Pool> {
        self.pools.get(name).copied()
    }

    /// Whether requests may be reaching the backends of this source.
    pub fn serves(&self, source: &Name) -> bool {
        match self.context.owner.ingress() {
            Some(_) => self.observed.load_balancer.is_some(),
            None => self.served.contains(source),
        }
    }

    /// Whether the source has a pool on the group's load balancer.
    pub fn has(&self, source: &Name) -> bool {
        self.present.contains(source)
    }

    pub fn is_public(&self) -> bool {
        self.observed.attached().is_some()
    }

    pub fn forwards_headers(&self) -> bool {
        (self.listeners()).any(|listener| !listener.config.settings.forwarded_headers.is_empty())
    }

    pub fn allow_list(&self) -> Option<&'a BTreeSet<IpNet>> {
        let mut lists = self.listeners().map(|l| &l.config.settings.allowed);
        lists.find(|allowed| !allowed.is_empty())
    }

    /// The tuning of port 443 if there is one, as only that listener has all the fields.
    pub fn tuning(&self) -> Tuning {
        let listener = self.listeners().next();
        listener.map_or_else(Tuning::default, |l| l.config.settings.tuning.clone())
    }

    /// The certificate in use that was made from this Secret, by us or by the Go controller.
    pub fn last_good(&self, secret: &Name) -> Option<&'a StoredSecret> {
        let load_balancer = &self.observed.load_balancer.as_ref()?.summary.name;
        let source = secret.to_string();
        // A failed write has taken the previous certificate out of use, but not deleted it.
        let has_failed = (self.observed.listener(Port::HTTPS)).is_some_and(|it| it.faulty);
        let earlier = self.observed.secrets.iter().take_while(|_| has_failed);
        let earlier = earlier.filter(|stored| !is_refused(&self.context, stored));
        self.secrets.iter().copied().chain(earlier).find(|stored| {
            mark::secret_is_from(&stored.name, &source)
                || legacy::secret_source(load_balancer, &stored.name) == Some(&secret.name)
        })
    }

    /// The certificate in a Barbican secret, if a Kubernetes Secret has a copy or it was read back.
    pub fn contents(&self, stored: &StoredSecret) -> Option<&'a Certificate> {
        let fingerprint = mark::secret_fingerprint(&stored.name)?;
        let read_back = self.observed.certificates.get(&stored.id);
        let copies = self.context.resources.secrets.values().flatten();
        let mut known = read_back.into_iter().flatten().chain(copies);
        Some(known.find(|it| it.fingerprint == fingerprint)?)
    }

    /// In a group, the certificates in use that serve these hosts while their Secret is unusable.
    pub fn relied_on(&self, tls: &TlsSpec<'a>) -> Vec<(&'a StoredSecret, &'a Certificate)> {
        let (owner, resources) = (self.context.owner, self.context.resources);
        let found = tls.secret.as_ref().and_then(|it| resources.secrets.get(it));
        if matches!(found, Some(Ok(_))) || owner.ingress().is_some() {
            return Vec::new();
        }
        let namespace = policy_namespace(owner, tls.source);
        let is_routed =
            |host: &&String| (self.routed_hosts()).contains(&((*host).clone(), namespace.clone()));
        let hosts = tls.hosts.iter().filter(is_routed);
        let hosts = HashSet::<_>::from_iter(hosts.flat_map(|it| Host::named(it).and_wildcard()));
        let is_wanted = |name: &String| hosts.contains(&Host::named(name));
        let known = (self.secrets.iter()).filter_map(|it| Some((*it, self.contents(it)?)));
        Vec::from_iter(known.filter(|(_, it)| it.names.iter().any(is_wanted)))
    }

    /// Each host that has a policy, with the namespace that the policy is for.
    pub fn routed_hosts(&self) -> &HashSet<(String, String)> {
        let policies = self.listeners().flat_map(|listener| &listener.policies);
        let hosts = policies.map(|policy| (host_of(policy), policy.config.namespace.clone()));
        self.routed_hosts.get_or_init(|| hosts.collect())
    }

    /// The hosts that port 443 has routes for.
    pub fn https_hosts(&self) -> HashSet<String> {
        let listener = self.observed.listener(Port::HTTPS);
        let policies = listener.into_iter().flat_map(|it| &it.policies);
        policies.filter(|it| it.is_live()).map(host_of).collect()
    }

    /// What port 80 does for each host that it knows, ACME challenges aside.
    pub fn http_modes(&self) -> HashMap<String, HttpMode> {
        let mut hosts = HashMap::new();
        let Some(listener) = self.observed.listener(Port::HTTP) else {
            return hosts;
        };
        let shared = [mark::closed_pool(), mark::default_pool()];
        let shared: Vec<&Pool> = shared.iter().filter_map(|n| self.pool(n)).collect();
        let forwarding = |pool: &Id| {
            if listener.config.enabled && shared.iter().all(|other| other.id != *pool) {
                HttpMode::Served
            } else {
                HttpMode::Closed
            }
        };
        if let Some(pool) = &listener.config.default_pool {
            hosts.insert(Host::Any.to_string(), forwarding(pool));
        }
        for policy in listener.policies.iter().filter(|policy| policy.is_live()) {
            let mode = match &policy.config.action {
                _ if policy.rules.iter().any(|r| is_for_challenges(&r.rule)) => continue,
                Action::Redirect(_) | Action::OtherRedirect => HttpMode::Redirected,
                Action::Forward(pool) => forwarding(pool),
                Action::Reject => HttpMode::Closed,
            };
            let known = hosts.entry(host_of(policy)).or_insert(mode);
            *known = mode.max(*known);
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

/// [`crate::balancer::Route::namespace`] for a route of this source.
pub fn policy_namespace(owner: &Owner, source: &Name) -> String {
    match owner.namespace() {
        Some(_) => String::new(),
        None => source.namespace.clone(),
    }
}

fn host_of(policy: &Policy) -> String {
    host_in(policy.rules.iter().map(|stored| &stored.rule))
}

fn is_refused(context: &Context, secret: &StoredSecret) -> bool {
    mark::secret_fingerprint(&secret.name).is_some_and(|it| context.refused.contains_key(it))
}
