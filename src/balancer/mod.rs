//! A load balancer as plain data: its desired state, its observed state, and the steps between.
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
pub mod legacy;
pub mod mark;
mod observed;
mod parts;
mod security_group;
mod step;

pub use capabilities::{Capabilities, Feature, Version};
pub use desired::{
    Address, Desired, DesiredListener, DesiredPool, ListenerCertificate, Revocation, Route,
};
pub use mark::{Identity, Key, Mark, Origin, Owner};
pub use observed::{
    FloatingIp, ForeignListener, Listener, ListenerConfig, LoadBalancer, Member, MemberHealth,
    Monitor, Observed, Policy, PolicyConfig, Pool, PoolHealth, Status, StoredRule, StoredSecret,
    Summary,
};
pub use parts::{
    Action, Affinity, Algorithm, Compare, Field, HealthCheck, Id, ListenerProtocol,
    ListenerSettings, PoolProtocol, PoolSettings, Port, Rule, Tuning, Weight, is_within,
};
pub use security_group::{
    NetworkPort, SecurityGroup, SecurityGroupRule, SecurityGroupStep, Subnet,
};
pub use step::{CreateOptions, Step};
