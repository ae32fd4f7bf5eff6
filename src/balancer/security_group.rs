//! The cluster's security group, and the Neutron objects around it.

use std::collections::BTreeSet;
use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use itertools::Itertools;

use super::Id;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Subnet {
    pub id: Id,
    pub network: Id,
    pub cidr: IpNet,
}

/// A rule that lets TCP in, to one port from one network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SecurityGroupRule {
    pub port: u16,
    pub from: IpNet,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SecurityGroup {
    pub id: Id,
    pub name: String,
    pub description: String,
    /// All its rules by id. `None` stands for an egress rule, or one of a shape that we never
    /// write.
    pub rules: Vec<(Id, Option<SecurityGroupRule>)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NetworkPort {
    pub id: Id,
    pub network: Id,
    pub addresses: Vec<IpAddr>,
    pub groups: BTreeSet<Id>,
    /// False if port security is off. The port then takes no groups, and needs none.
    pub secured: bool,
    pub revision: Option<u64>,
}

/// One write to Neutron.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecurityGroupStep {
    CreateGroup {
        name: String,
        description: String,
    },
    /// Makes one of the Go controller's groups ours.
    MarkGroup {
        id: Id,
        name: String,
        description: String,
    },
    DeleteGroup {
        id: Id,
    },
    CreateRules {
        group: Id,
        rules: Vec<SecurityGroupRule>,
    },
    DeleteRule {
        id: Id,
    },
    /// Sets a port's groups. Neutron refuses this if the port is no longer at `revision`.
    SetGroups {
        port: Id,
        groups: BTreeSet<Id>,
        revision: Option<u64>,
    },
}

impl fmt::Display for SecurityGroupStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::CreateGroup { name, .. } => write!(f, "create security group {name}"),
            Self::MarkGroup { id, .. } => write!(f, "take over security group {id}"),
            Self::DeleteGroup { id } => write!(f, "delete security group {id}"),
            Self::CreateRules { rules, .. } => {
                let ports = rules.iter().map(|it| format!("{} to {}", it.port, it.from));
                write!(f, "open the members' port {}", ports.format(", "))
            }
            Self::DeleteRule { id } => write!(f, "delete the unused security group rule {id}"),
            Self::SetGroups { port, groups, .. } => {
                let groups = groups.iter().format(", ");
                write!(f, "set the security groups of port {port} to [{groups}]")
            }
        }
    }
}
