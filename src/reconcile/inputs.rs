//! The part of the cluster that one load balancer depends on. While it is unchanged, the
//! worker has nothing to do.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::IpAddr;
use std::sync::Arc;

use itertools::Itertools;
use jiff::Timestamp;

use crate::balancer::{Id, Identity, Key, Observed, Owner, Pool};
use crate::compile::{self, InUse, Usage};
use crate::ingress::{
    self, AssignedIngress, Assignment, Defaults, History, ParsedClass, ParsedIngress, Served,
};
use crate::model::{
    Ingress, ManagedService, Name, Node, Resources, Service, Snapshot, WatchedObjects,
};
use crate::spec::BackendRef;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Inputs {
    /// The load balancer's Ingresses, if it has any.
    pub assignment: Option<Assignment>,
    /// The Ingresses on other load balancers whose guards may apply to this one.
    pub guarded: Vec<ParsedIngress>,
    pub resources: Resources,
    pub watched: WatchedObjects,
    /// The load balancer's entry in the [`History`] that these inputs were made with.
    pub served: Option<Arc<Served>>,
    /// The load balancers that all their Ingresses have left, some of them for this one, each with
    /// its VIP port.
    pub abandoned: BTreeMap<Key, Option<Id>>,
    /// The floating IPs that IngressClasses name for other groups.
    pub reserved: BTreeSet<IpAddr>,
}

impl Inputs {
    /// The inputs of each load balancer that has an Ingress, and of the `others`.
    pub fn of_all(
        identity: &Identity,
        defaults: &Defaults,
        snapshot: &Snapshot,
        history: &History,
        others: impl IntoIterator<Item = Key>,
        now: Timestamp,
    ) -> BTreeMap<Key, Self> {
        let assignments = ingress::assign(identity, snapshot, history, now);
        let index = Index::new(identity, snapshot, &assignments);
        let unassigned = others
            .into_iter()
            .filter(|key| !assignments.contains_key(key));
        let unassigned: Vec<_> = unassigned.map(|key| (key, None)).collect();
        let assigned = assignments.into_iter().map(|(key, it)| (key, Some(it)));
        let all = assigned.chain(unassigned).map(|(key, assignment)| {
            let inputs = index.inputs(&key, assignment, defaults, history);
            (key, inputs)
        });
        all.collect()
    }

    /// Whether every Secret and every Service's endpoints have been looked up.
    pub fn is_complete(&self) -> bool {
        self.resources.secrets.len() == self.watched.secrets.len()
            && self.resources.endpoints.len() == self.watched.endpoints.len()
    }

    pub fn ingresses(&self) -> impl Iterator<Item = &AssignedIngress> + Clone {
        self.assignment.iter().flat_map(Assignment::all)
    }

    pub fn owner(&self) -> Option<&Owner> {
        self.assignment.as_ref().map(|it| &it.owner)
    }

    /// Whether some Ingress is to have routes on the load balancer.
    pub(super) fn has_routes(&self) -> bool {
        (self.assignment.iter()).any(|it| it.routed().next().is_some())
    }

    /// Whether the load balancer is that of a group that spans namespaces.
    pub fn spans_namespaces(&self) -> bool {
        self.owner().is_some_and(|it| it.namespace().is_none())
    }

    /// The Ingresses that have routes on the load balancer.
    pub fn in_use(&self) -> &InUse {
        const NONE: &InUse = &InUse::new();
        self.served.as_ref().map_or(NONE, |served| &served.in_use)
    }

    /// What the load balancer serves. Nothing may be decided until [`Self::served`] says the same:
    /// only then do the inputs have every Ingress and Service that it leads to.
    pub fn served_in(&self, key: &Key, observed: &Observed) -> Served {
        let Some(summary) = observed.summary() else {
            return Served::default();
        };
        let named = || Owner::in_name(&summary.name, key);
        let owner = self.owner().cloned().or_else(named);
        let floating_ip = observed.attached().map(|ip| ip.address);
        let routed = self.assignment.iter().flat_map(Assignment::routed);
        let backends: Vec<_> = routed.flat_map(|it| it.parsed.backends()).collect();
        let in_use = (owner.as_ref()).map(|it| self.usage(it, &backends, observed).in_use());
        Served {
            owner,
            vip_port: summary.vip_port.clone(),
            addresses: floating_ip.into_iter().chain(summary.vip).collect(),
            in_use: in_use.unwrap_or_default(),
        }
    }

    pub(super) fn usage<'a>(
        &'a self,
        owner: &'a Owner,
        backends: &'a [BackendRef<'a>],
        observed: &'a Observed,
    ) -> Usage<'a> {
        Usage {
            owner,
            backends,
            resources: &self.resources,
            observed,
            known: self.in_use(),
        }
    }

    /// The Ingresses that are new since `old`, or ask for something else.
    pub fn edited_since(&self, old: &Self) -> Vec<Name> {
        let before: HashMap<_, _> = old.ingresses().map(|it| (it.name(), &it.parsed)).collect();
        let is_edited = |now: &&ParsedIngress| {
            (before.get(now.name())).is_none_or(|then| !asks_the_same(then, now))
        };
        let edited = self.ingresses().map(|it| &it.parsed).filter(is_edited);
        edited.map(|it| it.ingress.name.clone()).collect()
    }

    /// Whether anything besides its Ingresses and our own bookkeeping has changed since `old`.
    pub fn has_new_resources(&self, old: &Self) -> bool {
        let mut guards = self.guarded.iter().zip(&old.guarded);
        self.resources != old.resources
            || self.guarded.len() != old.guarded.len()
            || !guards.all(|(now, then)| asks_the_same(then, now))
    }

    /// The Ingresses that the managed Service is for.
    pub fn users_of<'a>(
        &'a self,
        managed: &ManagedService,
    ) -> impl Iterator<Item = &'a Arc<Ingress>> + use<'a> {
        let original = Name::new(&managed.name.namespace, &managed.original.0);
        let ingresses = self.ingresses().map(AssignedIngress::ingress);
        ingresses.filter(move |ingress| ingress.services().contains(&original))
    }

    /// The Services that we keep for this load balancer and that are neither `needed` nor in one
    /// of these `pools`. A node port that is freed may go to anyone's Service.
    pub fn unused_services<'a>(
        &'a self,
        key: &'a Key,
        needed: &'a [ManagedService],
        pools: &'a [Pool],
    ) -> impl Iterator<Item = (&'a Name, &'a Arc<Service>)> {
        let members = pools.iter().flat_map(|pool| &pool.members);
        let in_use = move |port| members.clone().any(|it| it.address.port() == port);
        (self.resources.services.iter()).filter(move |(name, service)| {
            service.managed_for.as_deref() == Some(key.as_str())
                && needed.iter().all(|managed| managed.name != **name)
                && !service
                    .ports
                    .iter()
                    .flat_map(|it| it.node_port)
                    .any(&in_use)
        })
    }
}

/// All objects that these inputs need watched.
pub fn watched<'a>(all_inputs: impl IntoIterator<Item = &'a Inputs>) -> WatchedObjects {
    let mut all = WatchedObjects::default();
    for Inputs { watched, .. } in all_inputs {
        all.secrets.extend(watched.secrets.iter().cloned());
        all.endpoints.extend(watched.endpoints.iter().cloned());
    }
    all
}

/// The lookups from which the inputs of all load balancers are picked.
struct Index<'a> {
    resources: &'a Resources,
    candidates: Arc<Vec<Node>>,
    /// The managed Services, by the key of their load balancer.
    managed_services: HashMap<&'a str, Vec<&'a Name>>,
    /// The Ingresses that have a guard, by namespace.
    guarded: HashMap<String, Vec<ParsedIngress>>,
    /// The load balancers on which no Ingress stays.
    unwanted: BTreeSet<Owner>,
    class_addresses: Vec<(Owner, IpAddr)>,
}

impl<'a> Index<'a> {
    fn new(
        identity: &Identity,
        snapshot: &'a Snapshot,
        assignments: &BTreeMap<Key, Assignment>,
    ) -> Self {
        let resources = &snapshot.resources;
        let services = resources.services.iter();
        let managed = services.filter_map(|(name, it)| Some((it.managed_for.as_deref()?, name)));
        let routed = assignments.values().flat_map(Assignment::routed);
        let guarded = routed.filter(|it| ingress::has_guard(&it.parsed));
        let guarded = guarded.unique_by(|it| it.name()).map(|it| ParsedIngress {
            is_leaving: false,
            ..it.parsed.clone()
        });
        let unwanted = (assignments.values())
            .filter(|it| it.staying().next().is_none() && it.frozen.is_empty());
        let ours = (snapshot.classes.values()).filter(|it| it.controller == identity.controller);
        let class_addresses = ours.filter_map(|it| ParsedClass::new(it).address());
        Self {
            resources,
            candidates: compile::candidates(&resources.nodes),
            managed_services: managed.into_group_map(),
            guarded: guarded.into_group_map_by(|it| it.name().namespace.clone()),
            unwanted: unwanted.map(|it| it.owner.clone()).collect(),
            class_addresses: class_addresses.collect(),
        }
    }

    fn inputs(
        &self,
        key: &Key,
        assignment: Option<Assignment>,
        defaults: &Defaults,
        history: &History,
    ) -> Inputs {
        let (all, mut services) = (self.resources, BTreeSet::new());
        let mut inputs = Inputs {
            served: history.served.get(key).cloned(),
            ..Inputs::default()
        };
        if let Some(assignment) = &assignment {
            let (owner, ingresses) = (&assignment.owner, &assignment.parsed());
            (services, inputs.watched) =
                ingress::references(owner, ingresses, defaults, inputs.in_use(), all);
            inputs.guarded = self.guarded(ingresses, &services);
            inputs.abandoned = self.abandoned(assignment, history);
            inputs.reserved = self.reserved(owner);
            // Pods may run on any node.
            inputs.resources.nodes = Arc::clone(match inputs.watched.endpoints.is_empty() {
                true => &self.candidates,
                false => &all.nodes,
            });
        }
        let managed = self.managed_services.get(key.as_str());
        services.extend(managed.into_iter().flatten().copied().cloned());
        inputs.resources.services = pick(&all.services, &services);
        inputs.resources.secrets = pick(&all.secrets, &inputs.watched.secrets);
        inputs.resources.endpoints = pick(&all.endpoints, &inputs.watched.endpoints);
        inputs.assignment = assignment;
        inputs
    }

    /// The other Ingresses whose guards may hold for one of `services`.
    fn guarded(
        &self,
        ingresses: &[ParsedIngress],
        services: &BTreeSet<Name>,
    ) -> Vec<ParsedIngress> {
        let names: HashSet<_> = ingresses.iter().map(|it| &it.ingress.name).collect();
        let namespaces = ingresses.iter().map(|it| &it.name().namespace).unique();
        let neighbours = namespaces.filter_map(|it| self.guarded.get(it)).flatten();
        let applying = neighbours.filter(|it| {
            !names.contains(it.name())
                && (it.options.host_guard.is_some()
                    || it.ingress.services().any(|it| services.contains(&it)))
        });
        applying.cloned().collect()
    }

    fn abandoned(&self, assignment: &Assignment, history: &History) -> BTreeMap<Key, Option<Id>> {
        let mut abandoned = BTreeMap::new();
        for assigned in assignment.staying() {
            let owners = assigned.state.placements.iter().map(|it| &it.owner);
            for key in owners
                .filter(|it| self.unwanted.contains(it))
                .map(Owner::key)
            {
                // A tenant can write any placement, so the cloud has to confirm it.
                let served = history.served.get(&key);
                if let Some(served) = served.filter(|it| it.in_use.contains_key(assigned.name())) {
                    abandoned.insert(key, served.vip_port.clone());
                }
            }
        }
        abandoned
    }

    fn reserved(&self, owner: &Owner) -> BTreeSet<IpAddr> {
        let is_own = |address: &IpAddr| self.class_addresses.contains(&(owner.clone(), *address));
        let addresses = self.class_addresses.iter().map(|(_, address)| *address);
        addresses.filter(|it| !is_own(it)).collect()
    }
}

fn pick<T: Clone>(all: &BTreeMap<Name, T>, names: &BTreeSet<Name>) -> BTreeMap<Name, T> {
    let entry = |name: &Name| Some((name.clone(), all.get(name)?.clone()));
    names.iter().filter_map(entry).collect()
}

fn asks_the_same(a: &ParsedIngress, b: &ParsedIngress) -> bool {
    fn manifest(it: &Ingress) -> impl PartialEq {
        let spec = (&it.rules, &it.default_backend, &it.tls);
        (&it.uid, it.deleting, &it.annotations, spec)
    }
    a.class == b.class
        && (Arc::ptr_eq(&a.ingress, &b.ingress) || manifest(&a.ingress) == manifest(&b.ingress))
}
