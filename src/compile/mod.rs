//! Turns a [`Spec`] into the [`Desired`] load balancer: conditions become rules, and Services
//! become members. It is pure, and knows no Ingress.
//!
//! A front end also uses three parts directly, because its routes depend on them: [`Current`],
//! [`Certificates`], and the `parse_` functions, which tell what a rule can match.

mod certificates;
mod context;
mod current;
mod managed_services;
mod members;
mod nodes;
mod rules;
mod usage;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

pub use certificates::{Certificates, Coverage};
pub use context::Context;
pub use current::{Current, HttpMode};
pub use members::MAX_MEMBERS;
pub use nodes::{candidates, why_ineligible};
pub use rules::{parse_host, parse_named_value, parse_path};
pub use usage::{InUse, Usage, Via};

use crate::balancer::{Desired, DesiredListener, DesiredPool, Id, Owner, Revocation, Route};
use crate::model::{ManagedService, Name, Resources, WatchedObjects};
use crate::spec::{BackendRef, ListenerSpec, PoolSpec, Problem, Spec};
use members::{Members, TargetMode};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Compiled {
    pub desired: Desired,
    /// The problems of the front end and of compiling, sorted.
    pub problems: Vec<Problem>,
    /// [`Spec::left_out`].
    pub left_out: BTreeSet<Name>,
    /// The managed Services that are needed.
    pub services: Vec<ManagedService>,
    /// Those of `services` that are missing or differ.
    pub stale_services: Vec<ManagedService>,
    /// The members that must leave each existing pool at once.
    pub revocations: BTreeMap<Id, Revocation>,
    /// The existing pools whose Service has a guard that this load balancer does not enforce.
    pub guarded_pools: BTreeSet<Id>,
}

pub fn compile(spec: Spec, current: &Current) -> Compiled {
    let context = &current.context;
    let usage = Usage {
        owner: context.owner,
        backends: &spec.backends,
        resources: context.resources,
        observed: context.observed,
        known: context.in_use,
    };
    // The routes of a source that is past a limit are unknown, so a guard closes them whole.
    let revocations = usage.revocations(spec.default_service, |source, service| {
        spec.closed.contains(source)
            || (spec.over_limit.contains(source)
                && service.is_some_and(|it| spec.guarded.contains(it)))
    });
    let guarded_pools = match spec.guarded.0.is_empty() {
        true => BTreeSet::new(),
        false => usage.pools_of(|service| spec.guarded.contains(service)),
    };

    let listeners = spec.listeners.into_iter();
    let listeners: BTreeMap<_, _> =
        (listeners.map(|(port, it)| (port, listener(it, context.owner)))).collect();
    let routed = listeners.values().flat_map(|listener| {
        let routed = listener.routes.iter().filter_map(|it| it.action.pool());
        routed.chain(&listener.default_pool)
    });
    let routed: HashSet<_> = routed.collect();
    let (mut members, mut problems) = (Members::new(current), spec.problems);
    let pools = spec
        .pools
        .into_iter()
        .filter_map(|(name, pool): (String, PoolSpec)| {
            let pool = DesiredPool {
                members: members.of_pool(&name, &pool.backends, &mut problems),
                label: pool.label,
                source: pool.source.cloned(),
                protocol: pool.protocol,
                settings: pool.settings,
                check: pool.check,
            };
            routed.contains(&name).then_some((name, pool))
        });
    let pools = pools.collect();
    let (services, stale_services) = members.managed_services.finish(context.observed.pools());
    Compiled {
        desired: Desired {
            listeners,
            pools,
            oversized: spec.sources.is_empty() && !spec.over_limit.is_empty(),
            sources: spec.sources,
            address: spec.address,
            allowed: spec.allowed,
            keep_address: spec.keep_address,
            flavor_id: spec.flavor_id,
            replace_on_error: spec.replace_on_error,
            awaits_certificate: spec.awaits_certificate,
            objection: spec.objection,
            nodes: members.node_addresses,
        },
        problems: problems.into_sorted(),
        left_out: spec.left_out,
        services,
        stale_services,
        revocations,
        guarded_pools,
    }
}

/// The Services, managed ones included, that these backends need and that the pools `in_use`
/// lead to, and the Services whose endpoints must be watched.
pub fn references<'a>(
    owner: &Owner,
    backends: impl IntoIterator<Item = BackendRef<'a>>,
    in_use: &InUse,
    resources: &Resources,
) -> (BTreeSet<Name>, WatchedObjects) {
    let (key, mut services, mut watched) =
        (owner.key(), BTreeSet::new(), WatchedObjects::default());
    for BackendRef {
        service: name,
        port,
        target_type,
        ..
    } in backends
    {
        let found = resources.services.get(&name).zip(target_type);
        match found.and_then(|(service, it)| TargetMode::of(service, port, it).ok()) {
            Some((TargetMode::Pods | TargetMode::LocalNodes(_), _)) => {
                watched.endpoints.extend([name.clone()])
            }
            Some((TargetMode::ManagedService, _)) => {
                services.extend([managed_services::name(&key, &name)])
            }
            Some((TargetMode::Nodes(_), _)) | None => {}
        }
        services.insert(name);
    }
    for (service, via) in in_use.values().flatten() {
        services.insert(service.clone());
        watched
            .endpoints
            .extend((*via == Via::Endpoints).then(|| service.clone()));
    }
    (services, watched)
}

/// Of several routes with the same rules, only the first would take requests. So only that one
/// is kept, and it protects the pools that the others would.
fn listener(spec: ListenerSpec, owner: &Owner) -> DesiredListener {
    let (mut routes, mut places) = (Vec::<Route>::new(), HashMap::new());
    for route in spec.routes {
        let rules = rules::encode(&route.conditions);
        let place = *places
            .entry((route.action.phase(), rules.clone()))
            .or_insert(routes.len());
        match routes.get_mut(place) {
            Some(first) => first.protects.extend(route.protects),
            None => routes.push(Route {
                rules,
                action: route.action,
                namespace: current::policy_namespace(owner, route.source),
                source: route.source.clone(),
                protects: route.protects.into_iter().collect(),
            }),
        }
    }
    DesiredListener {
        protocol: spec.protocol,
        settings: spec.settings,
        certificates: spec.certificates,
        routes,
        default_pool: spec.default_pool,
    }
}
