//! Drives a real controller process against a running lab. Start at [`Scenario`].
//!
//! Every failure is a panic that says what was expected. The module depends on nothing else in
//! the repository, so a benchmark can include it with `#[path]`.

// No binary uses all of the harness, and the harness reports by panicking.
#![allow(dead_code, unused_imports)]
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod access_log;
mod api_proxy;
mod certificates;
mod cleanup;
mod cloud;
mod cluster;
mod controller;
mod examples;
mod inventory;
mod lab;
mod nodes;
mod objects;
mod pods;
mod proxy;
mod scenario;
mod traffic;
mod wait;

pub use access_log::{AccessLog, Call};
pub use api_proxy::{ApiProxy, Verdict};
pub use certificates::{Authority, Certificate};
pub use cloud::{Api, Cloud, Server, User, text};
pub use cluster::{Cluster, Event};
pub use controller::{Config, Controller, Finished};
pub use inventory::Inventory;
pub use lab::{Lab, Refusal, lab};
pub use nodes::{Node, NodeBuilder, Subnet};
pub use objects::{Ingress, Manifest, PathType, Service};
pub use pods::Pod;
pub use proxy::{Fault, Injected, Proxy, Rule};
pub use scenario::Scenario;
pub use serde_json::{Value, json};
pub use traffic::{Address, Answer, Echo, Outcome, Request, Seen, Traffic};
pub use wait::{eventually, eventually_eq, eventually_within, until};
