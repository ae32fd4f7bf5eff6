//! The Kubernetes objects that matter here, trimmed, and free of API versions.

pub mod annotations;
mod objects;
mod patch;
pub mod selector;

pub use objects::*;
pub use patch::Patch;
