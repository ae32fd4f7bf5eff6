//! Which pool stands for which backend.
//!
//! A pool is known by its members and by the routes that use it, not only by its name. So the Go
//! controller's pools are reused, and pointing routes at another Service is one member update.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;

use super::align::Alignment;
use super::scope::{Scope, Unfinished};
use super::{Context, Readiness};
use crate::balancer::{Desired, DesiredPool, Id, LoadBalancer, Pool, Port, Revocation, mark};

/// The pool of one backend.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub pool: &'a Pool,
    /// Requests reach the pool now.
    pub in_use: bool,
}

/// The pools by the names of their backends.
pub(super) fn pair<'a>(
    context: &Context<'_>,
    desired: &'a Desired,
    load_balancer: &'a LoadBalancer,
    alignments: &BTreeMap<Port, &Alignment<'a>>,
) -> BTreeMap<&'a str, Pair<'a>> {
    let traffic = Traffic::new(desired, load_balancer, alignments);
    let mut pairing = Pairing {
        desired,
        is_group: context.owner.ingress().is_none(),
        pools: &load_balancer.pools,
        paired: BTreeMap::new(),
        taken: HashSet::new(),
    };
    let by_name = |pool: &'a Pool| [pool.name.as_str()];
    let by_use = |pool: &'a Pool| traffic.wanted_by_users(pool).flatten().collect::<Vec<_>>();

    pairing.pass(by_name, same_servers);
    pairing.pass(by_use, |pool, backend| {
        !load_balancer.is_shared(&pool.id) && same_servers(pool, backend)
    });
    pairing.pass_by_members(load_balancer);
    // Once all its pods have been replaced, only its name tells a pool's Service.
    pairing.pass(by_name, |pool, _| {
        matches!(context.revocations.get(&pool.id), Some(Revocation::Stale(it)) if it.len() == pool.members.len())
    });
    pairing.pass(by_name, |pool, _| {
        traffic.wanted_by_users(pool).next().is_none()
    });
    // New members for a pool in use repoint all its routes at once. A request that is yet to move
    // to another route would meet a backend that was never meant for it.
    pairing.pass(by_use, |pool, backend| {
        let check = pool.monitor.as_ref().map(|monitor| &monitor.check);
        traffic.wanted_by_users(pool).count() == 1
            && !traffic.unsettled.contains(&pool.id)
            && !load_balancer.is_shared(&pool.id)
            && check.is_none_or(|check| backend.check.as_ref() == Some(check))
    });
    let pair = |(name, pool): (&'a str, &'a Pool)| {
        let in_use = traffic.users.contains_key(&pool.id);
        (name, Pair { pool, in_use })
    };
    pairing.paired.into_iter().map(pair).collect()
}

fn same_servers(pool: &Pool, backend: &DesiredPool) -> bool {
    (pool.members.is_empty() && backend.members.is_empty())
        || pool
            .members
            .iter()
            .any(|member| backend.members.contains_key(&member.address))
}

/// Octavia lets `tls_enabled` change, but on a reload HAProxy (2.6 at least) restores each member's
/// saved state, and goes on speaking plain text to it.
fn same_protocol(pool: &Pool, backend: &DesiredPool) -> bool {
    pool.protocol == backend.protocol && pool.settings.tls == backend.settings.tls
}

struct Pairing<'a> {
    desired: &'a Desired,
    /// In a group, a pool never passes from one Ingress to another: its name tells who is served.
    is_group: bool,
    pools: &'a [Pool],
    paired: BTreeMap<&'a str, &'a Pool>,
    taken: HashSet<&'a Id>,
}

impl<'a> Pairing<'a> {
    /// Gives each free pool to the first free backend among its `candidates` that `suits` it.
    fn pass<C: IntoIterator<Item = &'a str>>(
        &mut self,
        candidates: impl Fn(&'a Pool) -> C,
        suits: impl Fn(&Pool, &DesiredPool) -> bool,
    ) {
        for pool in self.pools {
            if self.taken.contains(&pool.id) {
                continue;
            }
            // The name of the closed pool would hide whose members it has.
            let is_closed = pool.name == mark::closed_pool();
            let backends = candidates(pool)
                .into_iter()
                .filter_map(|name| self.desired.pools.get_key_value(name));
            let mut free = backends.filter(|(name, backend)| {
                !self.paired.contains_key(name.as_str())
                    && (pool.name == **name
                        || (!self.is_group && !is_closed)
                        || (backend.source.is_some() && pool.ingress() == backend.source))
            });
            if let Some((name, _)) =
                free.find(|(_, backend)| same_protocol(pool, backend) && suits(pool, backend))
            {
                self.paired.insert(name, pool);
                self.taken.insert(&pool.id);
            }
        }
    }

    fn pass_by_members(&mut self, load_balancer: &LoadBalancer) {
        let mut by_members: HashMap<BTreeSet<SocketAddr>, Vec<&'a str>> = HashMap::new();
        for (name, backend) in &self.desired.pools {
            if !backend.members.is_empty() && !self.paired.contains_key(name.as_str()) {
                by_members
                    .entry(backend.members.keys().copied().collect())
                    .or_default()
                    .push(name);
            }
        }
        let candidates = |pool: &'a Pool| {
            by_members
                .get(&pool.addresses())
                .into_iter()
                .flatten()
                .copied()
        };
        self.pass(candidates, |pool, _| {
            pool.has_our_name() && !load_balancer.is_shared(&pool.id)
        });
    }
}

/// Where requests go now.
struct Traffic<'a> {
    /// By pool, the backends that the routes to it are to have. `None` for a route that is to go.
    users: HashMap<&'a Id, BTreeSet<Option<&'a str>>>,
    /// The pools that have requests which are about to move to another route.
    unsettled: HashSet<&'a Id>,
}

impl<'a> Traffic<'a> {
    fn new(
        desired: &'a Desired,
        load_balancer: &'a LoadBalancer,
        alignments: &BTreeMap<Port, &Alignment<'a>>,
    ) -> Self {
        let mut traffic = Self {
            users: HashMap::new(),
            unsettled: HashSet::new(),
        };
        for listener in load_balancer
            .listeners
            .iter()
            .filter(|listener| listener.config.enabled)
        {
            let frontend = desired.listeners.get(&listener.port);
            let default = frontend.and_then(|frontend| frontend.default_backend.as_deref());
            traffic.add(listener.config.default_pool.as_ref(), default);

            let Some(alignment) = alignments.get(&listener.port) else {
                continue;
            };
            traffic.find_unsettled(alignment, listener.config.default_pool.as_ref());
            for (route, policy) in alignment.live() {
                traffic.add(
                    policy.config.action.pool(),
                    route.action.pool().map(String::as_str),
                );
            }
            for policy in alignment.surplus.iter().filter(|policy| policy.is_live()) {
                traffic.add(policy.config.action.pool(), None);
            }
        }
        traffic
    }

    fn find_unsettled(&mut self, alignment: &Alignment<'a>, default: Option<&'a Id>) {
        if alignment.unsettled().next().is_none() {
            return;
        }
        let mut routes = Unfinished::default();
        for route in alignment.unsettled() {
            routes.add(Scope::of(&route.rules), Readiness::Waiting);
        }
        let losing = (alignment.live())
            .filter(|(route, _)| routes.overlapping(&Scope::of(&route.rules)) != Readiness::Ready);
        let pools = losing.filter_map(|(_, policy)| policy.config.action.pool());
        self.unsettled.extend(pools.chain(default));
    }

    fn add(&mut self, pool: Option<&'a Id>, backend: Option<&'a str>) {
        if let Some(pool) = pool {
            self.users.entry(pool).or_default().insert(backend);
        }
    }

    fn wanted_by_users(&self, pool: &Pool) -> impl Iterator<Item = Option<&'a str>> {
        self.users.get(&pool.id).into_iter().flatten().copied()
    }
}
