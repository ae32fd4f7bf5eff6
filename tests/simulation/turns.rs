//! Promises 4 and 5 as bounds on waiting: what takes away goes first, and everyone gets a turn.

use std::collections::BTreeMap;

use octavia_ingress_controller::balancer::{Id, Observed, Step};

use crate::cloud::pool_of;
use crate::cluster::NAMESPACES;
use crate::promises::{Write, first_breach, lacks_address, unanswered};
use crate::tenants::PER_NAMESPACE;
use crate::traffic::{Outcome, Request, ingress_of, outcome};
use crate::world::{Checked, World, broken};

/// How many ordinary writes of one namespace another waits for.
const ORDINARY_WRITES: usize = 2;
/// How often one pool is written while a namespace waits: once for each turn of the others.
const WRITES_TO_A_POOL: usize = NAMESPACES.len() + 1;

/// The recent writes to one load balancer.
#[derive(Default)]
pub struct Waits {
    /// True if the last write was an ordinary one, while there was something to take away.
    has_yielded: bool,
    /// For each namespace, the others' writes since its own last one.
    passed: [Passed; NAMESPACES.len()],
}

#[derive(Default)]
struct Passed {
    ordinary: [usize; NAMESPACES.len()],
    by_pool: BTreeMap<Id, usize>,
}

impl Waits {
    /// Starts the namespaces' waits anew, since what they ask for has changed.
    pub fn restart(&mut self) {
        self.passed = Default::default();
    }

    pub fn check(&mut self, write: &Write, after: &Observed, world: &World) -> Checked {
        let pool = pool_of(write.step, write.observed).or(pool_of(write.step, after));
        let writer = pool.and_then(ingress_of).map(|it| it / PER_NAMESPACE);
        let is_ordinary = writer.is_some() && is_ordinary(write, after, world);

        // Another's guard does not hasten a route that is being replaced: it goes after its successor.
        let is_urgent = |request: &Request, it: Outcome| {
            let tenant = it.ingress.map(|it| &world.tenants[&it]);
            it.is_stale
                || tenant.is_some_and(|tenant| {
                    tenant.has_guard() || tenant.asks_for(request, it.answer.services())
                })
        };
        let breach = is_ordinary.then(|| first_breach(&write.expected, write.before, is_urgent));
        let breach = breach.flatten();
        if let Some(breach) = breach.as_ref().filter(|_| self.has_yielded) {
            return broken(4, format!("a second ordinary write goes while {breach}"));
        }
        self.has_yielded = breach.is_some();

        let Some((writer, pool)) = writer.zip(pool).filter(|_| !write.is_hindered) else {
            self.restart();
            return Ok(());
        };
        self.passed[writer] = Passed::default();
        for (namespace, passed) in self.passed.iter_mut().enumerate() {
            passed.ordinary[writer] += usize::from(is_ordinary);
            let to_pool = passed.by_pool.entry(pool.id.clone()).or_default();
            *to_pool += usize::from(matches!(write.step, Step::SetMembers { .. }));
            if passed.ordinary[writer] > ORDINARY_WRITES || *to_pool > WRITES_TO_A_POOL {
                *passed = Passed::default();
                if let Some(wait) = wait_of(namespace, write, world) {
                    let writer = NAMESPACES[writer];
                    return broken(5, format!("{writer} takes every turn while {wait}"));
                }
            }
        }
        Ok(())
    }
}

/// Whether the write is certain to take nothing away, nor to lead up to that.
fn is_ordinary(write: &Write, after: &Observed, world: &World) -> bool {
    let pools = pool_of(write.step, write.observed).zip(pool_of(write.step, after));
    let members = pools.map(|(old, new)| [old, new].map(|it| outcome(it, &world.cluster)));
    match write.step {
        Step::SetMembers { .. } | Step::CreateMember { .. } => {
            members.is_some_and(|[old, new]| !old.is_stale && new.answer.services() != 0)
        }
        Step::CreatePool { .. } | Step::DeletePool { .. } | Step::CreateMonitor { .. } => true,
        _ => false,
    }
}

/// What an Ingress of the namespace is waiting for.
fn wait_of(namespace: usize, write: &Write, world: &World) -> Option<String> {
    let (expected, traffic) = (&write.expected, write.before);
    let own = expected
        .ingresses()
        .filter(|it| it.namespace() == namespace);
    own.clone().next()?;
    if traffic.allowed.is_empty() || own.clone().any(|it| !it.is_ours(&world.cluster)) {
        return None;
    }
    // A port that is being built, and a floating IP, wait for the routes of all.
    let is_due = |it: &Request| it.namespace == namespace && traffic.allowed.contains_key(&it.port);
    let is_exposed = traffic.floating_ip.is_some() == expected.ingresses().any(|it| it.is_public());
    let is_built =
        expected.ingresses().all(|it| it.manifest.tls.is_none()) || traffic.allowed.len() == 2;
    let is_named = expected
        .ingresses()
        .any(|it| it.named(expected.owner).is_some());
    unanswered(expected, traffic, is_due).or_else(|| {
        let mut own = own.filter(|_| is_exposed && is_built && !is_named);
        let waiting = own.find(|it| lacks_address(world, it, expected.owner, traffic))?;
        Some(format!("{} has no address", waiting.name))
    })
}
