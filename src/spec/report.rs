//! What the core tells a front end about each source.

use std::collections::BTreeMap;
use std::net::IpAddr;

use crate::balancer::Id;
use crate::model::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub load_balancer: Option<Id>,
    /// The address at which the programmed sources answer.
    pub address: Option<IpAddr>,
    /// A source is missing while nothing is certain about it.
    pub sources: BTreeMap<Name, SourceReport>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceReport {
    /// True if the source's routes are in place.
    pub is_programmed: bool,
    pub removal: Removal,
}

/// How far the routes of a source that has left are from being gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal {
    Pending,
    /// Routes are left, and the load balancer takes no write that would remove them.
    Stalled,
    Done,
}
