//! A Kubernetes Ingress controller for OpenStack Octavia.
pub mod cli;
pub mod config;
pub mod metrics;
pub mod server;
pub mod spelling;
