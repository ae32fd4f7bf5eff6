//! Adds up what each worker knows into the metrics that describe the whole fleet.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::Inputs;
use crate::balancer::{Key, Status};
use crate::metrics::{BalancerState, CertificateExpiry, Metrics};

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
        let old = self
            .readings
            .borrow_mut()
            .insert(key.clone(), reading.clone());
        if old.as_ref() != Some(reading) {
            self.publish();
        }
    }

    pub fn forget(&self, key: &Key) {
        self.readings.borrow_mut().remove(key);
        self.publish();
    }

    fn publish(&self) {
        let readings = self.readings.borrow();
        let all = || readings.values();
        self.metrics
            .set_queue_depth(all().filter(|reading| reading.busy).count());
        self.metrics
            .set_members_down(all().map(|reading| reading.members_down).sum());
        self.metrics
            .set_certificates(all().flat_map(|reading| reading.certificates.iter().cloned()));
        self.metrics
            .set_load_balancers(all().filter_map(|reading| reading.status).map(
                |status| match status {
                    Status::Active => BalancerState::Active,
                    Status::Error => BalancerState::Error,
                    Status::Creating | Status::Updating | Status::Deleting => {
                        BalancerState::Pending
                    }
                },
            ));
    }
}

pub(super) fn certificates(inputs: &Inputs) -> Vec<CertificateExpiry> {
    let usable = inputs
        .resources
        .secrets
        .iter()
        .filter_map(|(name, secret)| Some((name, secret.as_ref().ok()?)));
    let expiries = usable.map(|(name, certificate)| CertificateExpiry {
        not_after: certificate.not_after,
        namespace: name.namespace.clone(),
        secret: name.name.clone(),
    });
    expiries.collect()
}
