//! The Kubernetes objects that matter here, trimmed, and free of API versions.

mod objects;

pub use objects::*;
