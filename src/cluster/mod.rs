//! The Kubernetes edge: every request to the API server, and no decisions.
//!
//! Nothing here needs more than Kubernetes 1.18. kube supplies the connection, the credentials and
//! the watcher. kube logs a body that it cannot decode, and that body may be a Secret, so its log
//! records must stay filtered out, as `cli::logging` does.

mod api;
mod collection;
mod connect;
mod error;
pub mod events;
mod lease;
pub mod overlay;
mod permissions;
mod read;
mod reflector;
#[cfg(test)]
mod tests;
mod watch;
mod watch_checks;
mod wire;
mod write;

pub use self::connect::Cluster;
pub use self::error::Error;
pub use self::permissions::{PERMISSIONS, Permission, Scope};
pub use self::watch::Watch;
