//! Why a load balancer could not be moved on, and how long to wait before the next try.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::balancer::Id;
use crate::{cluster, openstack};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the cloud: {0}")]
    Observe(openstack::Error),
    #[error("cannot {what}: {error}")]
    Write {
        what: String,
        error: openstack::Error,
    },
    #[error(
        "Octavia accepted the request to {what} but failed to carry it out: \
         see its worker's log for load balancer {load_balancer}"
    )]
    Confirm { what: String, load_balancer: Id },
    #[error("cannot update the security group: {0}")]
    Firewall(openstack::Error),
    #[error("cannot {what}: {error}")]
    Cluster {
        what: &'static str,
        error: Box<cluster::Error>,
    },
}

impl Error {
    pub(super) fn cluster(what: &'static str) -> impl Fn(cluster::Error) -> Self {
        move |error| Self::Cluster {
            what,
            error: Box::new(error),
        }
    }

    pub(super) fn cloud(&self) -> Option<&openstack::Error> {
        match self {
            Self::Observe(error) | Self::Write { error, .. } | Self::Firewall(error) => Some(error),
            Self::Confirm { .. } | Self::Cluster { .. } => None,
        }
    }
}

/// Pauses that double up to a cap, with jitter, and never run out.
pub(super) struct Backoff {
    shape: ExponentialBuilder,
    pauses: ExponentialBackoff,
    longest: Duration,
    /// Pauses given out since the last reset.
    pub count: u32,
}

impl Backoff {
    /// Jitter adds up to as much again.
    pub fn new(shortest: Duration, longest: Duration) -> Self {
        let shape = ExponentialBuilder::new()
            .with_min_delay(shortest)
            .with_max_delay(longest)
            .with_jitter()
            .without_max_times();
        Self {
            shape,
            pauses: shape.build(),
            longest,
            count: 0,
        }
    }

    pub fn next(&mut self) -> Duration {
        self.count = self.count.saturating_add(1);
        self.pauses.next().unwrap_or(self.longest)
    }

    pub fn reset(&mut self) {
        (self.pauses, self.count) = (self.shape.build(), 0);
    }
}
