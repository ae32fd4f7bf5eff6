//! The Kubernetes objects that matter here, trimmed, and free of API versions.

pub mod annotations;
mod objects;
pub mod selector;

pub use objects::*;
