//! Sums the workers' values into the gauges that cover all load balancers.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::Inputs;
use crate::balancer::{Key, Status};
use crate::metrics::{BalancerState, CertificateExpiry, Metrics};

/// One worker's share of the gauges.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Reading {
    pub busy: bool,
    pub status: Option<Status>,
    pub members_down: usize,
    pub certificates: Vec<CertificateExpiry>,
}

pub(super) struct Gauges {
    metrics: Metrics,
    readings: RefCell<BTreeMap<Key, Reading>>,
}

impl Gauges {
    pub fn new(metrics: Metrics) -> Self {
        Self {
            metrics,
            readings: RefCell::default(),
        }
    }

    pub fn set(&self, key: &Key, reading: &Reading) {
        let old = (self.readings.borrow_mut()).insert(key.clone(), reading.clone());
        if old.as_ref() != Some(reading) {
            self.publish();
        }
    }

    pub fn forget(&self, key: &Key) {
        self.readings.borrow_mut().remove(key);
        self.publish();
    }

    fn publish(&self) {
        let (readings, metrics) = (self.readings.borrow(), &self.metrics);
        let all = || readings.values();
        let state = |status| match status {
            Status::Active => BalancerState::Active,
            Status::Error => BalancerState::Error,
            Status::Creating | Status::Updating | Status::Deleting => BalancerState::Pending,
        };
        metrics.set_queue_depth(all().filter(|it| it.busy).count());
        metrics.set_members_down(all().map(|it| it.members_down).sum());
        metrics.set_certificates(all().flat_map(|it| it.certificates.iter().cloned()));
        metrics.set_load_balancers(all().filter_map(|it| it.status).map(state));
    }
}

/// The expiry of each usable TLS Secret in the inputs.
pub(super) fn certificates(inputs: &Inputs) -> Vec<CertificateExpiry> {
    let secrets = inputs.resources.secrets.iter();
    let usable = secrets.filter_map(|(name, secret)| Some((name, secret.as_ref().ok()?)));
    let expiries = usable.map(|(name, certificate)| CertificateExpiry {
        not_after: certificate.not_after,
        namespace: name.namespace.clone(),
        secret: name.name.clone(),
    });
    expiries.collect()
}
