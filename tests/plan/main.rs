//! The planner, driven by real translations and judged by where requests would go.

#![allow(clippy::unwrap_used, clippy::panic)]

mod addresses;
mod firewall;
#[path = "../support/haproxy.rs"]
mod haproxy;
mod obstacles;
mod properties;
#[path = "../support/reference.rs"]
mod reference;
mod world;
mod writes;
