//! A Kubernetes Ingress controller for OpenStack Octavia.
pub mod spelling;
