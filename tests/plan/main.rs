//! The planner, driven by real translations and judged by where requests would go.

#![allow(clippy::unwrap_used, clippy::panic)]

mod addresses;
#[path = "../support/haproxy.rs"]
mod haproxy;
mod listeners;
mod obstacles;
mod properties;
#[path = "../support/reference.rs"]
mod reference;
mod security_group;
mod world;
mod writes;
