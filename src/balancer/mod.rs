//! A load balancer as plain data: what is wanted, what is there, and the steps between the two.
//!
//! ```text
//! load balancer ── listener ── policy ── rules
//!   │                 │           │
//!   │                 └───────────┴──> pool ── members, monitor
//!   └── floating IP          (listeners also refer to secrets in Barbican)
//! ```

mod apply;
mod capabilities;
mod desired;
mod firewall;
pub mod legacy;
pub mod mark;
mod observed;
mod parts;
mod step;

pub use capabilities::{Capabilities, Feature, Version};
pub use desired::{Address, Backend, Desired, Frontend, ListenerCertificate, Revocation, Route};
pub use firewall::{FirewallStep, NetworkPort, Opening, SecurityGroup, Subnet};
pub use mark::{Identity, Key, Mark, Origin, Owner};
pub use observed::{
    FloatingIp, Head, Listener, ListenerConfig, LoadBalancer, Member, MemberHealth, Monitor,
    Observed, Policy, PolicyConfig, Pool, PoolHealth, Status, StoredRule, StoredSecret,
};
pub use parts::{
    Action, Affinity, Algorithm, Check, Compare, Field, Id, ListenerSettings, PoolProtocol,
    PoolSettings, Port, Rule, Tuning, is_within,
};
pub use step::{Site, Step};
