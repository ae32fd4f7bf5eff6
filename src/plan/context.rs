//! The inputs of a plan other than the desired and the observed state.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::Obstacles;
use crate::balancer::{Capabilities, CreateOptions, Id, Identity, Owner, Pool, Revocation};
use crate::model::Name;

#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub identity: &'a Identity,
    pub owner: &'a Owner,
    pub options: &'a CreateOptions,
    pub capabilities: &'a Capabilities,
    /// The addresses that are published in the statuses of its sources.
    pub published: &'a BTreeSet<IpAddr>,
    /// True if clients may depend on the existing load balancer.
    pub has_served: bool,
    /// The VIP ports of load balancers whose sources have all moved to this one.
    pub abandoned_ports: &'a [Id],
    /// The floating IPs that other load balancers are about to take.
    pub reserved: &'a BTreeSet<IpAddr>,
    /// The members that must leave at once, by pool.
    pub revocations: &'a BTreeMap<Id, Revocation>,
    /// The existing pools whose Service has a guard that this load balancer does not enforce.
    pub guarded_pools: &'a BTreeSet<Id>,
    pub obstacles: &'a Obstacles,
}

impl Context<'_> {
    /// Whether a pool is yet to be emptied. No more clients are let in before that.
    pub(super) fn is_closing(&self) -> bool {
        (self.revocations.values()).any(|it| *it == Revocation::Closed)
    }

    /// The source that a pool is for.
    pub(super) fn source_of(&self, pool: &Pool) -> Option<Name> {
        pool.source().or_else(|| self.owner.ingress())
    }
}
