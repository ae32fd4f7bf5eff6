//! The controller against real servers, judged by real traffic. See docs/development.md.
//!
//! A scenario's name picks its labs: with `pike` in it, Kubernetes 1.18 and Octavia Pike; with
//! `every_lab`, those and the current releases; otherwise the current releases alone. A name that
//! starts with `exclusive_` runs before the others, and one with `endurance_` only in
//! `make test-endurance`.

// Clippy exempts only `#[test]` functions, not their helpers.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod harness;

mod access;
mod addresses;
mod adoption;
mod backends;
mod cert_manager;
mod check;
mod commands;
mod counts;
mod default_backend;
mod drop_in;
mod edits;
mod examples;
mod failures;
mod faults;
mod groups;
mod keystone;
mod lab;
mod lifecycle;
mod monitoring;
mod nodes;
mod options;
mod routing;
mod security_groups;
mod sharing;
mod soak;
mod tls;
mod upgrade;
mod writes;
