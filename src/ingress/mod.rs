//! The Ingress front end. It is pure, and the only part that knows what an Ingress means.
//!
//! [`assign()`] parses each Ingress and gives it to a load balancer. [`translate()`] turns the
//! Ingresses of one load balancer into a [`crate::spec::Spec`], and [`patches()`] turns the
//! [`crate::spec::Report`] that comes back into writes to those Ingresses.

mod admission;
mod adoption;
pub mod annotations;
mod assign;
mod exposure;
mod guards;
mod host_owners;
mod http_listener;
mod limits;
mod options;
mod parsed;
mod patches;
mod pools;
mod route_table;
mod settings;
mod translate;
mod values;

pub use assign::{
    AssignedIngress, Assignment, History, Placement, Served, StateAnnotation, assign, is_needed,
};
pub use limits::{MAX_CERTIFICATES, MAX_HOSTS, MAX_ROUTES};
pub use parsed::{ParsedClass, ParsedIngress};
pub use patches::{Outcome, finalizer_patches, outcomes, patches};
pub use translate::{Defaults, Input, address, has_guard, references, translate};
