//! A Kubernetes Ingress controller for OpenStack Octavia.

pub mod balancer;
pub mod certificate;
pub mod cli;
pub mod cluster;
pub mod compile;
pub mod config;
pub mod ingress;
pub mod metrics;
pub mod model;
pub mod openstack;
pub mod plan;
pub mod reconcile;
pub mod schedule;
pub mod server;
pub mod spec;
pub mod spelling;
