use std::time::Duration;

use itertools::Itertools;

use super::overlay;
use crate::model::Name;

/// A failed Kubernetes call. The message includes the causes. A `call` is a method and a path.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot set up the Kubernetes client: {0}")]
    Configure(String),
    #[error("the Kubernetes API server serves no Ingress API")]
    NoIngressApi,
    #[error("{call}: cannot reach the Kubernetes API server: {cause}")]
    Send { call: String, cause: String },
    #[error("{call}: the Kubernetes API server did not answer within {limit:?}")]
    Wait { call: String, limit: Duration },
    #[error("{call}: the Kubernetes API server answered {status}: {message}")]
    Refused {
        call: String,
        status: u16,
        message: String,
    },
    #[error("{call}: cannot read the Kubernetes API server's answer: {cause}")]
    Decode { call: String, cause: String },
    #[error("{0:?} is not a valid name in Kubernetes")]
    BadName(String),
    #[error("the Service {0} has the name of a managed Service, but is not ours: rename it")]
    NotManaged(Name),
    #[error(transparent)]
    Manifests(overlay::Error),
}

impl Error {
    /// True if the config is at fault, so that a retry cannot help.
    pub fn is_config(&self) -> bool {
        matches!(self, Self::Configure(_))
    }

    /// True if the object has changed since it was read.
    pub fn is_conflict(&self) -> bool {
        self.status() == Some(409)
    }

    /// The HTTP status of a refusal.
    pub fn status(&self) -> Option<u16> {
        match self {
            Self::Refused { status, .. } => Some(*status),
            _ => None,
        }
    }

    /// The reason, if we may not read the objects. `None` for a fault that may pass.
    pub(super) fn denial(&self) -> Option<String> {
        match self {
            Self::Refused {
                status: 400 | 403,
                message,
                ..
            } => Some(message.clone()),
            Self::BadName(_) => Some(self.to_string()),
            _ => None,
        }
    }
}

/// Turns a 404 into `None`.
pub(super) fn found<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.status() == Some(404) => Ok(None),
        other => other.map(Some),
    }
}

/// Joins an error and its causes. kube's errors quote their cause too, so repeats are left out.
pub(super) fn error_chain(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .map(ToString::to_string)
        .coalesce(|outer, inner| match outer.contains(&inner) {
            true => Ok(outer),
            false => Err((outer, inner)),
        })
        .join(": ")
}
