//! The OpenStack edge: name resolution, the Keystone session, and the calls to Octavia, Neutron
//! and Barbican. It knows nothing of Kubernetes.
//!
//! ```text
//! typed call -> Cloud::send -> Transport -> Throttle, Resolver -> the service
//!                   |              ^
//!                   +-> Keystone --+
//! ```
//!
//! A read is retried after a transient error. A write is retried only if its token was refused:
//! otherwise the caller decides from [`Error::kind`].

mod barbican;
mod batch;
mod catalog;
mod cloud;
mod error;
mod error_response;
mod execute;
mod keystone;
mod kind;
mod neutron;
mod octavia;
mod paging;
mod redact;
mod request;
mod resolver;
#[cfg(test)]
mod tests;
mod throttle;
mod transport;

pub use cloud::Cloud;
pub use error::{Call, Error, SetupError};
pub use error_response::ErrorResponse;
pub use execute::Outcome;
pub use keystone::Identity;
pub use kind::Kind;
pub use request::Service;
pub use resolver::{Resolution, ResolveError, Resolver, Source};
pub use transport::CallHook;
