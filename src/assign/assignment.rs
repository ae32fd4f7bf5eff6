//! The Ingresses of one load balancer, and what follows from their records.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::StateAnnotation;
use crate::balancer::{Address, Id, Observed, Origin, Owner};
use crate::model::{Ingress, Name};
use crate::translate::{self, ParsedIngress};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub owner: Owner,
    /// Those that it serves, whether they stay or are moving away.
    pub served: Vec<AssignedIngress>,
    /// Those whose routes are to go, and that are let go of afterwards.
    pub departed: Vec<AssignedIngress>,
    /// Those that are no longer ours through no edit of theirs, each with the reason.
    pub frozen: Vec<(AssignedIngress, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignedIngress {
    pub participant: ParsedIngress,
    /// What its record should say now.
    pub record: StateAnnotation,
}

impl AssignedIngress {
    pub fn ingress(&self) -> &Arc<Ingress> {
        &self.participant.ingress
    }
}

impl Assignment {
    pub fn staying(&self) -> impl Iterator<Item = &AssignedIngress> {
        self.served
            .iter()
            .filter(|claim| !claim.participant.leaving)
    }

    pub fn claims(&self) -> impl Iterator<Item = &AssignedIngress> + Clone {
        self.routed().chain(&self.departed)
    }

    /// Whether the whole load balancer is frozen. One frozen Ingress stops no other, unless its
    /// routes cannot be read and the others are of its own namespace.
    pub fn is_frozen(&self) -> bool {
        let is_unreadable = self
            .frozen
            .iter()
            .any(|(it, _)| it.ingress().unreadable.is_some());
        !self.frozen.is_empty()
            && (self.staying().next().is_none()
                || (is_unreadable && self.owner.namespace().is_some()))
    }

    /// The Ingresses whose routes the load balancer is to have.
    pub fn routed(&self) -> impl Iterator<Item = &AssignedIngress> + Clone {
        let frozen = self.frozen.iter().map(|(claim, _)| claim);
        self.served.iter().chain(frozen)
    }

    pub fn participants(&self) -> Vec<ParsedIngress> {
        self.routed().map(|it| it.participant.clone()).collect()
    }

    /// The same, without these Ingresses.
    pub fn without(&self, ingresses: &BTreeSet<Name>) -> Self {
        let mut rest = self.clone();
        let remains = |claim: &AssignedIngress| !ingresses.contains(&claim.ingress().name);
        rest.served.retain(remains);
        rest.departed.retain(remains);
        rest.frozen.retain(|(claim, _)| remains(claim));
        rest
    }

    /// The load balancers that its Ingresses have answered on.
    pub fn served_by(&self) -> BTreeSet<Id> {
        self.claims()
            .filter_map(|claim| claim.record.placement(&self.owner)?.load_balancer.clone())
            .collect()
    }

    pub fn published(&self) -> BTreeSet<IpAddr> {
        let addresses = self.claims().flat_map(|claim| &claim.ingress().addresses);
        addresses
            .filter_map(|address| address.parse().ok())
            .collect()
    }

    /// Whether all its Ingresses show this address, and none waits to be let go of.
    pub fn is_settled_at(&self, address: IpAddr) -> bool {
        let shows_it = |claim: &AssignedIngress| claim.ingress().shows(address);
        self.departed.is_empty() && self.staying().all(shows_it)
    }

    /// Whether clients may depend on the load balancer that is there.
    pub fn has_served(&self, observed: &Observed) -> bool {
        let Some(lb) = &observed.load_balancer else {
            return false;
        };
        let recorded = self.served_by();
        if !recorded.is_empty() {
            return recorded.contains(&lb.summary.id);
        }
        // The Go controller kept no record, and ours can be lost.
        let published = self.published();
        let attached = observed
            .floating_ips
            .iter()
            .filter(|ip| observed.is_attached(ip));
        let mut addresses = attached.map(|ip| ip.address).chain(lb.summary.vip);
        addresses.any(|address| published.contains(&address))
            || (lb.origin() != Origin::Created && !published.is_empty())
    }

    /// What the departed last wished for their floating IP, and whether to keep it.
    pub fn reclaim_address(&self) -> (Address, bool) {
        let participants: Vec<_> = self
            .departed
            .iter()
            .map(|claim| claim.participant.clone())
            .collect();
        let (address, keep) = translate::address(&self.owner, &participants);
        let lost_defaults = |claim: &AssignedIngress| {
            claim.record.ingress_class.is_some() && claim.participant.class.is_none()
        };
        match address {
            Address::Allocated if self.departed.iter().any(lost_defaults) => {
                (Address::Unchanged, keep)
            }
            address => (address, keep),
        }
    }

    /// When the next of those that are moving away may be let go.
    pub fn next_retirement(&self) -> Option<Timestamp> {
        self.served
            .iter()
            .filter_map(|claim| claim.record.placement(&self.owner)?.until)
            .min()
    }
}
