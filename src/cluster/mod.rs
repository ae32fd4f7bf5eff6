//! The Kubernetes edge.

pub mod overlay;
pub mod selector;
pub mod wire;
