//! Pairs each desired pool with an existing pool.
//!
//! A pool is known by its members and by the routes that use it, not only by its name. So the Go
//! controller's pools are reused, and pointing routes at another Service is one member update.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::net::SocketAddr;

use super::align::Alignment;
use super::scope::{Scope, Unfinished};
use super::{Context, Readiness};
use crate::balancer::{Desired, DesiredPool, Id, LoadBalancer, Pool, Port, Revocation, mark};

/// The existing pool that is paired with a desired one.
#[derive(Clone, Copy)]
pub(super) struct Pair<'a> {
    pub pool: &'a Pool,
    /// True if requests reach the pool now.
    pub in_use: bool,
}

/// Returns the pairs, by the name of the desired pool.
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

    pairing.pass(by_name, shares_a_member);
    pairing.pass(by_use, |pool, wanted| {
        !load_balancer.is_shared(&pool.id) && shares_a_member(pool, wanted)
    });
    pairing.pass_by_members(load_balancer);
    // Once all its pods have been replaced, only a pool's name identifies its Service.
    pairing.pass(by_name, |pool, _| {
        matches!(context.revocations.get(&pool.id), Some(Revocation::Stale(it)) if it.len() == pool.members.len())
    });
    pairing.pass(by_name, |pool, _| {
        traffic.wanted_by_users(pool).next().is_none()
    });
    // New members for a pool in use repoint all its routes at once. A request that is yet to move
    // to another route would then reach a backend that was never meant for it.
    pairing.pass(by_use, |pool, wanted| {
        let check = pool.monitor.as_ref().map(|monitor| &monitor.check);
        traffic.wanted_by_users(pool).count() == 1
            && !traffic.unsettled.contains(&pool.id)
            && !load_balancer.is_shared(&pool.id)
            && check.is_none_or(|check| wanted.check.as_ref() == Some(check))
    });
    let pair = |(name, pool): (&'a str, &'a Pool)| {
        let in_use = traffic.users.contains_key(&pool.id);
        (name, Pair { pool, in_use })
    };
    pairing.paired.into_iter().map(pair).collect()
}

fn shares_a_member(pool: &Pool, wanted: &DesiredPool) -> bool {
    (pool.members.is_empty() && wanted.members.is_empty())
        || (pool.members.iter()).any(|it| wanted.members.contains_key(&it.address))
}

/// Whether the protocol and TLS setting match. Octavia lets `tls_enabled` change, but on a reload
/// HAProxy (2.6 at least) restores each member's saved state, and goes on speaking plain text.
fn same_protocol(pool: &Pool, wanted: &DesiredPool) -> bool {
    pool.protocol == wanted.protocol && pool.settings.tls == wanted.settings.tls
}

struct Pairing<'a> {
    desired: &'a Desired,
    /// True for a group. A pool then never changes source, as its name records who is served.
    is_group: bool,
    pools: &'a [Pool],
    paired: BTreeMap<&'a str, &'a Pool>,
    taken: HashSet<&'a Id>,
}

impl<'a> Pairing<'a> {
    /// Pairs each free pool with the first free desired pool among its `candidates` that `suits`
    /// it.
    fn pass<C: IntoIterator<Item = &'a str>>(
        &mut self,
        candidates: impl Fn(&'a Pool) -> C,
        suits: impl Fn(&Pool, &DesiredPool) -> bool,
    ) {
        for pool in self.pools {
            if self.taken.contains(&pool.id) {
                continue;
            }
            // Members in a pool with the closed pool's name could not be traced to a source.
            let is_closed = pool.name == mark::closed_pool();
            let named = candidates(pool)
                .into_iter()
                .filter_map(|name| self.desired.pools.get_key_value(name));
            let mut free = named.filter(|(name, wanted)| {
                !self.paired.contains_key(name.as_str())
                    && (pool.name == **name
                        || (!self.is_group && !is_closed)
                        || (wanted.source.is_some() && pool.source() == wanted.source))
            });
            if let Some((name, _)) =
                free.find(|(_, wanted)| same_protocol(pool, wanted) && suits(pool, wanted))
            {
                self.paired.insert(name, pool);
                self.taken.insert(&pool.id);
            }
        }
    }

    fn pass_by_members(&mut self, load_balancer: &LoadBalancer) {
        let mut by_members: HashMap<BTreeSet<SocketAddr>, Vec<&'a str>> = HashMap::new();
        for (name, wanted) in &self.desired.pools {
            if !wanted.members.is_empty() && !self.paired.contains_key(name.as_str()) {
                let addresses = wanted.members.keys().copied().collect();
                by_members.entry(addresses).or_default().push(name);
            }
        }
        let candidates = |pool: &Pool| by_members.get(&pool.addresses()).cloned();
        let is_ours = |pool: &Pool| pool.has_our_name() && !load_balancer.is_shared(&pool.id);
        self.pass(|it| candidates(it).unwrap_or_default(), |it, _| is_ours(it));
    }
}

/// Where requests go now.
struct Traffic<'a> {
    /// By pool, the desired pools of the routes that use it. `None` is a route to be deleted.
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
        let listeners = load_balancer.listeners.iter();
        for listener in listeners.filter(|listener| listener.config.enabled) {
            let wanted = desired.listeners.get(&listener.port);
            let default = wanted.and_then(|wanted| wanted.default_pool.as_deref());
            traffic.add(listener.config.default_pool.as_ref(), default);

            let Some(alignment) = alignments.get(&listener.port) else {
                continue;
            };
            traffic.find_unsettled(alignment, listener.config.default_pool.as_ref());
            for (route, policy) in alignment.live() {
                let wanted = route.action.pool().map(String::as_str);
                traffic.add(policy.config.action.pool(), wanted);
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

    fn add(&mut self, pool: Option<&'a Id>, wanted: Option<&'a str>) {
        if let Some(pool) = pool {
            self.users.entry(pool).or_default().insert(wanted);
        }
    }

    fn wanted_by_users(&self, pool: &Pool) -> impl Iterator<Item = Option<&'a str>> {
        self.users.get(&pool.id).into_iter().flatten().copied()
    }
}
