//! Gives each named floating IP to one load balancer, the first that plans to attach it. Pure.
//!
//! Neutron moves an address that is attached without asking, so two would take it from each other.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use super::{Decision, Inputs};
use crate::balancer::Key;

#[derive(Debug, Default)]
pub struct Reservations(BTreeMap<Key, IpAddr>);

impl Reservations {
    /// The addresses that the load balancer `key` may not take.
    pub fn against(&self, key: &Key, inputs: &Inputs) -> BTreeSet<IpAddr> {
        let others = self
            .0
            .iter()
            .filter(|(other, _)| *other != key && !inputs.abandoned.contains_key(other));
        others
            .map(|(_, address)| address)
            .chain(&inputs.reserved)
            .copied()
            .collect()
    }

    pub fn update(&mut self, key: &Key, decision: &Decision) {
        let named = decision.compiled.desired.address;
        match decision.plan.address.filter(|it| named.names(*it)) {
            Some(address) => _ = self.0.insert(key.clone(), address),
            None => self.remove(key),
        }
    }

    pub fn remove(&mut self, key: &Key) {
        self.0.remove(key);
    }
}
