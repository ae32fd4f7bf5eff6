//! The writes to Kubernetes, as data.

use std::net::IpAddr;
use std::sync::Arc;

use super::objects::{Ingress, ManagedService, Name, Service};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Patch {
    /// Sets the state annotation and the finalizer, or removes both.
    State(Arc<Ingress>, Option<String>),
    /// Publishes or withdraws the address.
    Status(Arc<Ingress>, Option<IpAddr>),
    ApplyService(ManagedService),
    DeleteService(Name, Arc<Service>),
}
