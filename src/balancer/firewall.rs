//! The cluster's security group, and the Neutron objects around it.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::Id;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub id: Id,
    pub network: Id,
    pub cidr: IpNet,
}

/// A rule that lets TCP in, to one port from one network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Opening {
    pub port: u16,
    pub from: IpNet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecurityGroup {
    pub id: Id,
    pub name: String,
    pub description: String,
    /// All its rules by id. `None` is a rule of any other shape, or for egress.
    pub rules: Vec<(Id, Option<Opening>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkPort {
    pub id: Id,
    pub network: Id,
    pub addresses: Vec<IpAddr>,
    pub groups: BTreeSet<Id>,
    /// Without port security a port takes no groups, and needs none.
    pub secured: bool,
    pub revision: Option<u64>,
}

/// One write to Neutron.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum FirewallStep {
    CreateGroup {
        name: String,
        description: String,
    },
    DeleteGroup {
        id: Id,
    },
    Open {
        group: Id,
        openings: Vec<Opening>,
    },
    DeleteRule {
        id: Id,
    },
    /// Refused if the port is no longer at `revision`.
    SetGroups {
        port: Id,
        groups: BTreeSet<Id>,
        revision: Option<u64>,
    },
}
