//! What one load balancer is to serve ([`Spec`]), and how far that has got ([`Report`]).
//!
//! These types are the seam between a front end, such as [`crate::ingress`], and the core. Each
//! part names its source: the Kubernetes object that asks for it, and that gets the Events about it.

mod load_balancer;
mod matches;
mod problem;
mod report;

pub use load_balancer::{
    BackendRef, GuardedServices, ListenerSpec, PoolSpec, RouteSpec, Spec, TargetType, TlsSpec,
};
pub use matches::{CHALLENGES, Condition, Host, NamedValue, PathMatch, is_pattern};
pub use problem::{Problem, Problems, Reason, quote, require};
pub use report::{Removal, Report, SourceReport};
