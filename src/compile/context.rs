//! All that compiling depends on besides the [`crate::spec::Spec`].

use std::collections::BTreeMap;

use ipnet::IpNet;
use jiff::Timestamp;

use super::InUse;
use crate::balancer::{Capabilities, Observed, Owner};
use crate::model::Resources;

#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub owner: &'a Owner,
    /// At least the objects that [`super::references`] names, and the [`super::candidates`]
    /// among the nodes. With endpoints, it has all nodes.
    pub resources: &'a Resources,
    pub observed: &'a Observed,
    /// The last result of [`super::Usage::in_use`].
    pub in_use: &'a InUse,
    pub capabilities: &'a Capabilities,
    pub vip_subnet: IpNet,
    pub member_subnet: Option<IpNet>,
    /// The certificates that Barbican or Octavia would not take, by fingerprint, with the reason.
    pub refused: &'a BTreeMap<String, String>,
    pub now: Timestamp,
}
