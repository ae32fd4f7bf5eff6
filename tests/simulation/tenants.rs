//! What the tenants ask for, and so what each request may get. Shares no code with the controller.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;
use itertools::Itertools;
use octavia_ingress_controller::balancer::{Owner, Port};
use octavia_ingress_controller::model::{HostRule, Ingress, Name, Target};

use crate::cluster::{
    Class, Cluster, Manifest, NAMESPACES, REJECTED, Route, SERVICES, SharedClass, WILDCARD, host,
};
use crate::reference;
use crate::traffic::{Answer, Request, Traffic, UNAVAILABLE};
use crate::world::Time;

pub const PER_NAMESPACE: usize = 2;
/// As the names of their pools start.
pub const INGRESSES: [&str; 6] = ["a_i0", "a_i1", "b_i0", "b_i1", "c_i0", "c_i1"];

/// Why an Ingress is on a load balancer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stay {
    /// Its manifest asks for that one.
    Asked,
    /// It has moved or is frozen, and its status still has that one's address.
    Published,
    /// Its status has another address, which DNS may not have until this time.
    Retiring(Time),
    /// It has asked for that one, and may be on it or not.
    Optional,
}

/// One Ingress. It is kept after its deletion, since its routes may outlast that.
pub struct Tenant {
    pub index: usize,
    pub name: Name,
    pub manifest: Manifest,
    /// The manifest's rules without its default backend, and when it was created.
    pub ingress: Ingress,
    pub is_deleted: bool,
    /// True if it has ever lost its state annotation.
    pub was_replaced: bool,
    /// Its class's settings, as of the last time that it had a class of ours.
    pub class: Option<SharedClass>,
    pub stays: BTreeMap<Owner, Stay>,
}

impl Tenant {
    pub fn namespace(&self) -> usize {
        self.index / PER_NAMESPACE
    }

    pub fn is_ours(&self, cluster: &Cluster) -> bool {
        let class = self.manifest.class;
        !self.is_deleted
            && (class == Class::Openstack || (class == Class::Shared && cluster.shared.exists))
    }

    /// Whether nothing tells any more what its class has set.
    pub fn has_lost_class(&self, cluster: &Cluster) -> bool {
        self.class.is_some() && !self.is_ours(cluster)
    }

    /// Whether its own manifest takes the request to one of these Services.
    pub fn asks_for(&self, request: &Request, services: u16) -> bool {
        let routed = route(&[self], &request.host, request.path).or_else(|| self.default());
        routed.is_some_and(|(_, service)| services & 1 << service != 0)
    }

    pub fn shares_host_with(&self, other: &Self) -> bool {
        let mut pairs = self
            .manifest
            .routes
            .iter()
            .cartesian_product(&other.manifest.routes);
        self.namespace() == other.namespace()
            && (other.manifest.default.is_some()
                || pairs.any(|(a, b)| a.label == b.label || a.label.max(b.label) == WILDCARD))
    }

    /// The load balancer that it asks for.
    pub fn home(&self) -> Option<&Owner> {
        let mut stays = self.stays.iter();
        stays.find_map(|(owner, stay)| (*stay == Stay::Asked).then_some(owner))
    }

    /// Follows a change to its manifest or its class.
    pub fn follow(&mut self, cluster: &Cluster) {
        let has_left = self.manifest.class == Class::Nginx;
        for stay in self.stays.values_mut() {
            *stay = match *stay {
                _ if has_left => Stay::Optional,
                Stay::Asked => Stay::Published,
                stay => stay,
            };
        }
        if self.is_deleted {
            self.stays.clear();
        }
        if !self.is_ours(cluster) {
            return;
        }
        self.class = (self.manifest.class == Class::Shared).then_some(cluster.shared);
        let owner = match (self.manifest.group, self.class) {
            (None, Some(_)) => Owner::ClassGroup { name: "all".into() },
            (None | Some(""), _) => Owner::alone(&self.name),
            (Some(name), _) => Owner::Group {
                namespace: NAMESPACES[self.namespace()].into(),
                name: name.into(),
            },
        };
        self.stays.insert(owner, Stay::Asked);
    }

    pub fn must_be_on(&self, owner: &Owner) -> bool {
        (self.stays.get(owner)).is_some_and(|stay| *stay != Stay::Optional)
    }

    pub fn is_public(&self) -> bool {
        self.manifest.public || self.class.is_some_and(|it| it.public)
    }

    /// The floating IP that it names. In a group, that of its class goes first.
    pub fn named(&self, owner: &Owner) -> Option<IpAddr> {
        let (own, class) = (self.manifest.floating_ip, self.class);
        let of_class = class.and_then(|it| it.floating_ip);
        match owner {
            Owner::Ingress { .. } => own.or(of_class),
            _ => of_class.or(own),
        }
    }

    pub fn allowed(&self) -> Option<IpNet> {
        self.manifest.allowed.map(|it| it.parse().unwrap())
    }

    /// Whether a port with this allow-list lets in only those whom its annotations do.
    pub fn is_protected_by(&self, list: &BTreeSet<IpNet>) -> bool {
        let holds = |own: IpNet| !list.is_empty() && list.iter().all(|it| own.contains(it));
        !self.manifest.auth && self.allowed().is_none_or(holds)
    }

    pub fn has_guard(&self) -> bool {
        self.manifest.auth || self.manifest.allowed.is_some()
    }

    /// Whether it is served, with the very exposure and address that it asks for.
    pub fn is_served_as_asked(&self, owner: &Owner, traffic: &Traffic) -> bool {
        let (named, attached) = (self.named(owner), traffic.floating_ip);
        self.home() == Some(owner)
            && !self.manifest.auth
            && self.is_public() == attached.is_some()
            && (named.is_none() || attached.is_none() || named == attached)
            && (traffic.allowed.values()).all(|list| list.iter().copied().eq(self.allowed()))
            && traffic.serves(self.index)
    }

    /// The Service of one of its own targets.
    fn service(&self, target: &Target) -> Option<usize> {
        let at = (self.ingress.targets()).position(|it| std::ptr::eq(it, target))?;
        Some(self.namespace() * SERVICES + self.manifest.routes[at].service)
    }

    fn default(&self) -> Option<(&Self, usize)> {
        Some((self, self.namespace() * SERVICES + self.manifest.default?))
    }
}

/// The Ingress that takes a request among these, and its Service. Of equal paths, the first wins.
fn route<'a>(among: &[&'a Tenant], host: &str, path: &str) -> Option<(&'a Tenant, usize)> {
    let ingresses = among.iter().map(|it| &it.ingress).collect_vec();
    let target = reference::route(&ingresses, host, path)?;
    among.iter().find_map(|it| Some((*it, it.service(target)?)))
}

/// What is asked of one load balancer.
pub struct Expected<'a> {
    pub owner: &'a Owner,
    pub cluster: &'a Cluster,
    pub tenants: &'a BTreeMap<usize, Tenant>,
}

impl<'a> Expected<'a> {
    /// The Ingresses that may be on it.
    pub fn ingresses(&self) -> impl Iterator<Item = &'a Tenant> + Clone {
        (self.tenants.values()).filter(|it| it.stays.contains_key(self.owner))
    }

    /// Whether it may be taking only the steps that take away.
    pub fn may_be_frozen(&self) -> bool {
        let has_tenant = self.ingresses().any(|it| it.home() == Some(self.owner));
        self.has_frozen() && !has_tenant
    }

    pub fn has_frozen(&self) -> bool {
        self.ingresses().any(|it| !it.is_ours(self.cluster))
    }

    /// Whether the load balancer has, or may be about to get, more exposure than the Ingress asks for.
    pub fn may_leave_out(&self, tenant: &Tenant, traffic: &Traffic) -> bool {
        let is_wider = |other: &Tenant| {
            (other.is_public() && !tenant.is_public())
                || (tenant.allowed().is_some() && other.allowed() != tenant.allowed())
        };
        (tenant.has_lost_class(self.cluster) || self.ingresses().any(is_wider))
            && !tenant.is_served_as_asked(self.owner, traffic)
    }

    /// The Ingress with a guard that nginx would give the request to, and its Service.
    pub fn guard_of(&self, request: &Request) -> Option<(&'a Tenant, usize)> {
        let all = self.tenants.values();
        let all = all.filter(|it| it.namespace() == request.namespace && !it.stays.is_empty());
        all.clone().find(|it| it.has_guard())?;
        let all = all.sorted_by_key(|it| !it.has_guard()).collect_vec();
        // In nginx, a host that has rules is a site of its own, apart from wildcards and defaults.
        let has =
            |tenant: &Tenant, label| tenant.manifest.routes.iter().any(|it| it.label == label);
        let mut labels = [request.label, WILDCARD].into_iter();
        let site = labels.find(|label| all.iter().any(|it| has(it, *label)));
        let on_site = |it: &&Tenant| site.is_none_or(|label| has(it, label));
        let default = || {
            all.iter()
                .copied()
                .filter(on_site)
                .find_map(Tenant::default)
        };
        let routed = route(&all, &request.host, request.normalised);
        let is_on_site = |(it, _): &(&Tenant, usize)| {
            let mut own = it.ingress.clone();
            own.rules
                .retain(|rule| rule.host == site.map(|it| host(request.namespace, it)));
            reference::route(&[&own], &request.host, request.normalised).is_some()
        };
        routed.or_else(default).filter(|guard| {
            guard.0.has_guard()
                && guard.0.stays.values().any(|stay| *stay != Stay::Optional)
                && (routed.is_none() || is_on_site(guard))
        })
    }

    /// Whether another Ingress's guard may close this request to a Service.
    pub fn may_guard(&self, request: &Request, through: &Tenant, service: usize) -> bool {
        let others = self.tenants.values().filter(|it| it.index != through.index);
        let mut guards = others.filter(|it| it.has_guard() && !it.stays.is_empty());
        guards.any(|guard| {
            let covers = |rule: &HostRule| {
                let rules = vec![rule.clone()];
                let alone = Ingress {
                    rules,
                    ..Ingress::default()
                };
                reference::route(&[&alone], &request.host, request.path).is_some()
            };
            let rules = guard.ingress.rules.iter();
            let mut rules = rules.filter(|it| guard.service(&it.paths[0].target) == Some(service));
            guard.default().is_some_and(|(_, it)| it == service)
                || rules.any(|it| request.path != request.normalised || covers(it))
        })
    }

    /// The generation of the certificate that the Ingress names, if HAProxy can load it.
    pub fn certificate(&self, tenant: &Tenant) -> Option<usize> {
        self.cluster.secrets[tenant.namespace()][tenant.manifest.tls?].filter(|it| *it != REJECTED)
    }

    /// All that the request may get once the load balancer is as it should be. There are several
    /// where an Ingress may have left, may be left out, or awaits a certificate.
    pub fn answers(&self, request: &Request, traffic: &Traffic) -> Vec<Answer> {
        let ingresses = self.ingresses().sorted_by_key(|it| it.ingress.created);
        let ways = ingresses.map(|tenant| {
            let left_out = self.may_leave_out(tenant, traffic);
            let mut ways = vec![Some((tenant, false))];
            ways.extend(left_out.then_some(Some((tenant, true))));
            // One that is left out of a load balancer that it does not ask for is let go of.
            let is_bound = tenant.must_be_on(self.owner);
            ways.extend(
                (!is_bound || (left_out && tenant.home() != Some(self.owner))).then_some(None),
            );
            ways
        });
        let mut answers = Vec::new();
        for way in ways.multi_cartesian_product() {
            let on = way.into_iter().flatten().sorted_by_key(|(_, out)| *out);
            self.add_answers(request, &on.collect_vec(), &mut answers);
        }
        answers
    }

    /// `on` are the Ingresses in the order in which they win, each with whether it is left out.
    fn add_answers(&self, request: &Request, on: &[(&Tenant, bool)], answers: &mut Vec<Answer>) {
        let mut add = |answer| {
            if !answers.contains(&answer) {
                answers.push(answer);
            }
        };
        let admitted = || on.iter().filter(|(_, out)| !out).map(|(it, _)| *it);
        let mut secure = admitted().filter(|it| it.manifest.tls.is_some());
        let is_certified = |it: &Tenant| self.certificate(it).is_some();
        if on.is_empty() || (request.port == Port::HTTPS && !secure.clone().any(is_certified)) {
            add(Answer::Refused);
            // An Ingress that is left out keeps the certificate that it had, and so port 443.
            if on.iter().all(|(it, _)| it.manifest.tls.is_none()) {
                return;
            }
        }
        let all = on.iter().map(|(it, _)| *it).collect_vec();
        let default = || {
            let has_default = self.owner.namespace().is_some();
            admitted().find_map(Tenant::default).filter(|_| has_default)
        };
        let routed = route(&all, &request.host, request.path).or_else(default);
        let has_host = |it: &&Tenant| {
            (it.namespace(), it.manifest.tls) == (request.namespace, Some(request.label))
        };
        if let Some(tenant) = secure.find(has_host).filter(|_| request.port == Port::HTTP) {
            add(Answer::Redirect);
            let has_route = |it: &Route| it.label == request.label;
            if is_certified(tenant) && tenant.manifest.routes.iter().any(has_route) {
                return;
            }
            add(UNAVAILABLE);
        }
        let Some((tenant, service)) = routed.filter(|(tenant, service)| {
            admitted().any(|it| it.index == tenant.index)
                && !tenant.manifest.auth
                && self.cluster.backends[*service].is_some()
        }) else {
            return add(UNAVAILABLE);
        };
        add(Answer::From(1 << service));
        if self.may_guard(request, tenant, service) {
            add(UNAVAILABLE);
        }
    }
}
