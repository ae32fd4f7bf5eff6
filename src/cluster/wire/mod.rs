//! Converts the API server's objects to the model. API versions end here.
//!
//! Decoding takes two steps. An [`Object`] keeps the parts that some kind needs as plain JSON, and
//! skips the rest (managed fields, a Node's images). Those parts are then decoded by kind, so an
//! unexpected value fails only its own object, and not the whole list.

mod endpoints;
mod ingress;
mod node;
mod object;
mod secret;
mod service;

pub use self::endpoints::{SERVICE_NAME_LABEL, endpoint_slice, endpoints, merge_endpoints};
pub use self::ingress::{class, ingress};
pub use self::node::node;
pub use self::object::{Metadata, Object, Watched};
pub use self::secret::{KeyPair, key_pair};
pub use self::service::{MANAGED_FOR_LABEL, service};
