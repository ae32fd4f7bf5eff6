//! The Ingresses of one load balancer, and what follows from their state annotations.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

use super::StateAnnotation;
use crate::balancer::{Address, Id, Observed, Origin, Owner};
use crate::ingress::{ParsedIngress, address};
use crate::model::{Ingress, Name};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub owner: Owner,
    /// The Ingresses that it serves, whether they stay or are moving away.
    pub served: Vec<AssignedIngress>,
    /// The Ingresses whose routes are to go. They are released afterwards.
    pub departed: Vec<AssignedIngress>,
    /// The Ingresses that stopped being ours through no edit of theirs, each with the reason.
    pub frozen: Vec<(AssignedIngress, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AssignedIngress {
    pub parsed: ParsedIngress,
    /// What its state annotation should say now.
    pub state: StateAnnotation,
}

impl AssignedIngress {
    pub fn ingress(&self) -> &Arc<Ingress> {
        &self.parsed.ingress
    }

    pub fn name(&self) -> &Name {
        self.parsed.name()
    }
}

impl Assignment {
    pub fn staying(&self) -> impl Iterator<Item = &AssignedIngress> {
        self.served.iter().filter(|it| !it.parsed.is_leaving)
    }

    pub fn all(&self) -> impl Iterator<Item = &AssignedIngress> + Clone {
        self.routed().chain(&self.departed)
    }

    /// Whether the whole load balancer is frozen. One frozen Ingress stops no other, unless its
    /// routes cannot be read and the others are of its own namespace.
    pub fn is_frozen(&self) -> bool {
        let is_unreadable = (self.frozen.iter()).any(|(it, _)| it.ingress().unreadable.is_some());
        !self.frozen.is_empty()
            && (self.staying().next().is_none()
                || (is_unreadable && self.owner.namespace().is_some()))
    }

    /// The Ingresses whose routes the load balancer is to have.
    pub fn routed(&self) -> impl Iterator<Item = &AssignedIngress> + Clone {
        let frozen = self.frozen.iter().map(|(assigned, _)| assigned);
        self.served.iter().chain(frozen)
    }

    /// The same Ingresses, as [`crate::ingress::translate`] takes them.
    pub fn parsed(&self) -> Vec<ParsedIngress> {
        self.routed().map(|it| it.parsed.clone()).collect()
    }

    /// This assignment without these Ingresses.
    pub fn without(&self, ingresses: &BTreeSet<Name>) -> Self {
        let mut rest = self.clone();
        let remains = |assigned: &AssignedIngress| !ingresses.contains(assigned.name());
        rest.served.retain(remains);
        rest.departed.retain(remains);
        rest.frozen.retain(|(assigned, _)| remains(assigned));
        rest
    }

    /// The ids of the load balancers that have served its Ingresses.
    pub fn served_by(&self) -> BTreeSet<Id> {
        self.all()
            .filter_map(|it| it.state.placement(&self.owner)?.load_balancer.clone())
            .collect()
    }

    /// The addresses in the statuses of its Ingresses.
    pub fn published(&self) -> BTreeSet<IpAddr> {
        let addresses = self.all().flat_map(|it| &it.ingress().addresses);
        addresses.filter_map(|it| it.parse().ok()).collect()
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
        // The Go controller wrote no state annotation, and ours can be stripped.
        let published = self.published();
        let attached = observed.attached().map(|ip| ip.address);
        let mut addresses = attached.into_iter().chain(lb.summary.vip);
        addresses.any(|address| published.contains(&address))
            || (lb.origin() != Origin::Created && !published.is_empty())
    }

    /// The address that the departed Ingresses last asked for, and whether to keep it. If their
    /// class is gone, it may have named the address, so that is left alone.
    pub fn reclaim_address(&self) -> (Address, bool) {
        let departed: Vec<_> = self.departed.iter().map(|it| it.parsed.clone()).collect();
        let (address, keep) = address(&self.owner, &departed);
        let lost_defaults = |assigned: &AssignedIngress| {
            assigned.state.ingress_class.is_some() && assigned.parsed.class.is_none()
        };
        match address {
            Address::Allocated if self.departed.iter().any(lost_defaults) => {
                (Address::Unchanged, keep)
            }
            address => (address, keep),
        }
    }

    /// When the next Ingress that is moving away may be released.
    pub fn next_retirement(&self) -> Option<Timestamp> {
        self.served
            .iter()
            .filter_map(|it| it.state.placement(&self.owner)?.until)
            .min()
    }
}
