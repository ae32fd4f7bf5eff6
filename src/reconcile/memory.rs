//! What a worker remembers of its load balancer, for the time when either the load balancer or
//! the cluster is being rebuilt. Pure.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};

use super::Inputs;
use crate::balancer::Observed;
use crate::model::Name;

/// How long a load balancer waits for its Ingresses to be restored, in a cluster that was rebuilt.
const KEPT_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Debug, Default)]
pub struct Memory {
    /// The Ingresses that had routes when the load balancer was first read, and have not been seen.
    unseen: BTreeSet<Name>,
    /// Until when those Ingresses are waited for. `None` before the first read.
    until: Option<Timestamp>,
    /// True once an Ingress of this cluster has had routes on the load balancer.
    has_had_ingress: bool,
    /// The settings of a group's load balancer when it last answered.
    former: Option<Observed>,
}

impl Memory {
    /// Takes in a read. `inputs` must agree with it, as for [`super::State`].
    pub fn observe(&mut self, inputs: &Inputs, observed: &Observed, now: Timestamp) {
        if self.until.is_none() {
            self.until = Some(now.saturating_add(KEPT_FOR).unwrap_or(Timestamp::MAX));
            self.unseen = inputs.in_use().keys().cloned().collect();
        }
        for assigned in inputs.ingresses() {
            self.unseen.remove(assigned.name());
            self.has_had_ingress |= inputs.in_use().contains_key(assigned.name());
        }
        let is_group = inputs.owner().is_some_and(|it| it.ingress().is_none());
        if !(is_group && inputs.has_routes()) {
            self.former = None;
        } else if observed.is_answering() {
            self.former = Some(observed.settings());
        }
    }

    /// Until when the load balancer waits for Ingresses, if the cluster may have been rebuilt.
    pub(super) fn waits_until(&self, now: Timestamp) -> Option<Timestamp> {
        let is_waiting = !self.has_had_ingress || !self.unseen.is_empty();
        self.until.filter(|until| is_waiting && now < *until)
    }

    pub(super) fn unseen(&self) -> &BTreeSet<Name> {
        &self.unseen
    }

    pub(super) fn former(&self) -> Option<&Observed> {
        self.former.as_ref()
    }
}
