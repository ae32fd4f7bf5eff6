use std::io;
use std::path::PathBuf;
use std::time::Duration;

use crate::balancer::Id;
use crate::openstack::Service;
use crate::{cluster, config, openstack, reconcile, server};

/// Why a command could not do its job.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Tls(#[from] openstack::SetupError),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Cloud(#[from] openstack::Error),
    #[error(transparent)]
    Serve(#[from] server::Error),
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
    #[error("cannot write to standard output: {0}")]
    Print(io::Error),
    #[error("{service} gave no answer within {limit:?}")]
    Reach { service: Service, limit: Duration },
    #[error("{}: {cause}", path.display())]
    ReadManifests { path: PathBuf, cause: String },
    #[error(transparent)]
    Plan(#[from] reconcile::Error),
    #[error(
        "the controller {0} holds the Lease, and would undo this: stop it first, \
         as the manual says under Uninstalling"
    )]
    StillRunning(String),
    #[error("load balancer {id} is {status}: see the log of Octavia's worker")]
    Delete { id: Id, status: &'static str },
    #[error("the command did not finish: fix the errors above, and run the command again")]
    Unfinished,
}
