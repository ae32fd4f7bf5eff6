//! Compiled, from manifests to the desired load balancer, without a cluster or a cloud.

#![cfg(test)]

mod adoption;
mod annotations;
mod certificate;
mod golden;
mod guards;
#[path = "../support/haproxy.rs"]
mod haproxy;
mod limits;
mod properties;
#[path = "../support/reference.rs"]
mod reference;
mod render;
mod world;
