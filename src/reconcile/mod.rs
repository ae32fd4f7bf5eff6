//! The control loop: reads the cloud, sends the planned writes, waits for them and reports.
//!
//! Its rules are pure functions, which the simulation runs too: [`Inputs::of_all`], [`decide`],
//! [`patches`] and [`crate::schedule::next_action`]. Start reading at `worker/mod.rs`.
//!
//! ```text
//! watches --> dispatch -Inputs-> worker (one for each load balancer) --> Octavia, Neutron, Barbican
//!                ^                 ^   \--> poller, security group (shared)
//!                +---- resync -----+        (a few lists for all load balancers)
//! ```
//!
//! Everything runs inside one future, so dropping that future stops every write at once.

mod cache;
mod decide;
mod dispatch;
mod error;
mod events;
mod execute;
mod gauges;
mod grace;
mod health;
mod inputs;
mod inspect;
mod memory;
mod patches;
mod poll_schedule;
mod poller;
mod reservations;
mod resync;
mod security_group;
mod shared;
mod warning;
mod worker;
mod writer;

pub use cache::Lookup;
pub use decide::{Decision, Environment, Mode, State, decide};
pub use error::Error;
pub use grace::Grace;
pub use inputs::{Inputs, watched};
pub use inspect::Inspection;
pub use memory::Memory;
pub use patches::{final_report, finalizer_patches, patches, service_patches};
pub use poller::Poller;
pub use reservations::Reservations;
pub use resync::Listing;
pub use security_group::dry_run::security_group_removal;
pub use shared::Reconciler;
pub use warning::Warning;
