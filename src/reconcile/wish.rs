//! The part of the cluster that one load balancer depends on. If it is unchanged, nothing is to do.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;

use crate::assign::{self, Assignment};
use crate::balancer::{Id, Identity, Key, Pool};
use crate::model::{Interest, Name, Resources, Service, Snapshot, Twin};
use crate::translate::{self, Settings};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Wish {
    /// `None` if no Ingress has to do with it.
    pub assignment: Option<Assignment>,
    pub resources: Resources,
    pub interest: Interest,
    /// Load balancers that all their Ingresses have left, some of them for this one.
    pub abandoned: BTreeMap<Id, Key>,
}

impl Wish {
    /// For a load balancer that no Ingress has to do with.
    pub fn garbage(key: &Key, snapshot: &Snapshot) -> Self {
        let twins = snapshot
            .resources
            .services
            .iter()
            .filter(|(_, service)| is_twin(service, key));
        let services = twins
            .map(|(name, service)| (name.clone(), Arc::clone(service)))
            .collect();
        Self {
            resources: Resources {
                services,
                ..Resources::default()
            },
            ..Self::default()
        }
    }

    /// Whether every Secret and every Service's endpoints have been looked up.
    pub fn is_complete(&self) -> bool {
        self.resources.secrets.len() == self.interest.secrets.len()
            && self.resources.endpoints.len() == self.interest.endpoints.len()
    }

    /// The Services that we keep for this load balancer and that are neither `needed` nor in one
    /// of these `pools`. A node port that is freed may go to anyone's Service.
    pub fn unused_twins<'a>(
        &'a self,
        key: &'a Key,
        needed: &'a [Twin],
        pools: &'a [Pool],
    ) -> impl Iterator<Item = (&'a Name, &'a Arc<Service>)> {
        let in_use = |port| {
            pools
                .iter()
                .flat_map(|pool| &pool.members)
                .any(|member| member.address.port() == port)
        };
        self.resources
            .services
            .iter()
            .filter(move |(name, service)| {
                is_twin(service, key)
                    && needed.iter().all(|twin| twin.name != **name)
                    && !service
                        .ports
                        .iter()
                        .filter_map(|port| port.node_port)
                        .any(in_use)
            })
    }
}

fn is_twin(service: &Service, key: &Key) -> bool {
    service.twin_for.as_deref() == Some(key.as_str())
}

pub fn wishes(
    identity: &Identity,
    settings: &Settings,
    snapshot: &Snapshot,
    now: Timestamp,
) -> BTreeMap<Key, Wish> {
    let all = &snapshot.resources;
    let assignments = assign::assign(identity, snapshot, now);
    let deserted: BTreeSet<_> = (assignments.values())
        .filter(|assignment| assignment.staying().next().is_none() && assignment.frozen.is_empty())
        .map(|assignment| assignment.owner.clone())
        .collect();
    let twins: Vec<_> = all
        .services
        .iter()
        .filter(|(_, service)| service.twin_for.is_some())
        .collect();

    let candidates = translate::candidates(&all.nodes);

    let wish = |(key, assignment): (Key, Assignment)| {
        let participants = assignment.participants();
        let (mut services, interest) =
            translate::references(&assignment.owner, &participants, settings, &all.services);
        services.extend(
            twins
                .iter()
                .filter(|(_, twin)| is_twin(twin, &key))
                .map(|(name, _)| (*name).clone()),
        );
        let resources = Resources {
            services: pick(&all.services, &services),
            // Pods may run on any node.
            nodes: Arc::clone(match interest.endpoints.is_empty() {
                true => &candidates,
                false => &all.nodes,
            }),
            secrets: pick(&all.secrets, &interest.secrets),
            endpoints: pick(&all.endpoints, &interest.endpoints),
        };
        let abandoned = (assignment.staying())
            .flat_map(|claim| &claim.record.placements)
            .filter(|placement| deserted.contains(&placement.owner))
            .filter_map(|placement| Some((placement.load_balancer.clone()?, placement.owner.key())))
            .collect();
        (
            key,
            Wish {
                assignment: Some(assignment),
                resources,
                interest,
                abandoned,
            },
        )
    };
    assignments.into_iter().map(wish).collect()
}

/// All that these wishes need looked up.
pub fn interest<'a>(wishes: impl IntoIterator<Item = &'a Wish>) -> Interest {
    let mut all = Interest::default();
    for Wish { interest, .. } in wishes {
        all.secrets.extend(interest.secrets.iter().cloned());
        all.endpoints.extend(interest.endpoints.iter().cloned());
    }
    all
}

fn pick<T: Clone>(all: &BTreeMap<Name, T>, names: &BTreeSet<Name>) -> BTreeMap<Name, T> {
    names
        .iter()
        .filter_map(|name| Some((name.clone(), all.get(name)?.clone())))
        .collect()
}
