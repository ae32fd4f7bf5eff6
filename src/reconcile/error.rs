//! The errors of a worker, and how the scheduler classifies them.

use std::time::Duration;

use crate::balancer::{Id, Observed};
use crate::openstack::Kind;
use crate::schedule::{Cause, Fault};
use crate::{cluster, openstack};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read the load balancer's state from OpenStack: {0}")]
    Observe(openstack::Error),
    #[error("cannot {what}: {error}")]
    Write {
        what: String,
        error: openstack::Error,
        /// How long the call took.
        took: Duration,
    },
    #[error(
        "Octavia accepted the request to {what} but failed to carry it out: \
         ask the cloud's operator to check the octavia-worker log for load balancer {id}"
    )]
    Confirm { what: String, id: Id },
    #[error("cannot update the security group: {0}")]
    SecurityGroup(openstack::Error),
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
            Self::Observe(error) | Self::Write { error, .. } | Self::SecurityGroup(error) => {
                Some(error)
            }
            Self::Confirm { .. } | Self::Cluster { .. } => None,
        }
    }

    /// Converts the error for [`crate::schedule::Failures`].
    pub(super) fn fault(&self, observed: &Observed) -> Fault {
        let cause = match (self, self.cloud()) {
            (Self::Confirm { .. }, _) => Cause::NotCarriedOut,
            (_, Some(error)) => cause(error, observed),
            (_, None) => Cause::Unavailable,
        };
        let pause = match (self, &cause) {
            // A cloud that was too slow to answer may need as long again.
            (Self::Write { took, .. }, Cause::OutcomeUnknown { .. }) => Some(*took),
            _ => self.cloud().and_then(openstack::Error::retry_after),
        };
        let message = match self {
            Self::Write { error, .. } => error.to_string(),
            _ => self.to_string(),
        };
        Fault {
            cause,
            message,
            pause: pause.unwrap_or_default(),
        }
    }

    /// The message for a group that spans namespaces. It names no host or Service.
    pub(super) fn for_all_namespaces(&self) -> String {
        let cause = match self {
            Self::Write { error, .. } => error.without_body(),
            Self::Confirm { .. } => {
                "Octavia accepted a request but failed to carry it out".to_owned()
            }
            _ => return self.to_string(),
        };
        format!(
            "cannot change the group's load balancer: {cause}. The controller's log has the details"
        )
    }
}

/// Classifies an error from the cloud.
pub(super) fn cause(error: &openstack::Error, observed: &Observed) -> Cause {
    match error.kind() {
        Kind::Locked | Kind::ChildInError | Kind::Conflict | Kind::NotFound => Cause::Raced,
        Kind::Quota => Cause::Quota,
        Kind::Forbidden | Kind::NoEndpoint => Cause::Forbidden,
        Kind::Invalid | Kind::TooLarge | Kind::Unsupported => Cause::Invalid,
        Kind::Busy
        | Kind::NotSent
        | Kind::Unavailable
        | Kind::Precondition
        | Kind::BatchMembersRefused => Cause::Unavailable,
        Kind::OutcomeUnknown => Cause::OutcomeUnknown {
            server_error: error.status().is_some_and(|it| it.as_u16() == 500),
        },
        Kind::CertificateUnreadable => {
            let ids = observed.secrets.iter().map(|it| it.id.clone());
            let named = ids.filter(|id| error.service_message().contains(id.as_str()));
            Cause::Unreadable(named.collect())
        }
    }
}
