//! One write to the cloud.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;

use super::{
    HealthCheck, Id, ListenerConfig, ListenerProtocol, LoadBalancer, PolicyConfig, PoolProtocol,
    PoolSettings, Port, Rule, Weight,
};
use crate::certificate::Certificate;

/// The settings that apply when a load balancer or a member is created.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CreateOptions {
    pub subnet: Id,
    pub member_subnet: Option<Id>,
    pub floating_network: Option<Id>,
    pub provider: Option<String>,
    pub flavor_id: Option<String>,
    pub availability_zone: Option<String>,
}

/// One write. It holds all that its request needs, so the executor decides nothing.
///
/// In a step that creates something, `id` is a placeholder that later steps of the plan refer to,
/// until [`Step::created_as`] replaces it with the cloud's id.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Creates the load balancer with all the children in `tree`.
    CreateLoadBalancer {
        tree: Box<LoadBalancer>,
        options: CreateOptions,
    },
    MarkLoadBalancer {
        id: Id,
        name: String,
        description: String,
    },
    /// Deletes the load balancer with all its children.
    DeleteLoadBalancer {
        id: Id,
    },

    CreateListener {
        id: Id,
        load_balancer: Id,
        name: String,
        port: Port,
        protocol: ListenerProtocol,
        config: Box<ListenerConfig>,
    },
    /// Sends `enabled`, and whatever else differs.
    UpdateListener {
        id: Id,
        from: Box<ListenerConfig>,
        to: Box<ListenerConfig>,
    },
    DeleteListener {
        id: Id,
    },

    CreatePool {
        id: Id,
        load_balancer: Id,
        name: String,
        protocol: PoolProtocol,
        settings: PoolSettings,
    },
    UpdatePool {
        id: Id,
        name: String,
        settings: PoolSettings,
    },
    DeletePool {
        id: Id,
    },

    /// Replaces all members in one write. Before Octavia 15, a member that is named twice leaves
    /// the load balancer pending for good.
    SetMembers {
        pool: Id,
        members: BTreeMap<SocketAddr, Weight>,
        subnet: Option<Id>,
    },
    CreateMember {
        id: Id,
        pool: Id,
        address: SocketAddr,
        weight: Weight,
        subnet: Option<Id>,
    },
    /// Sets the weight and enables the member.
    UpdateMember {
        id: Id,
        pool: Id,
        weight: Weight,
    },
    DeleteMember {
        id: Id,
        pool: Id,
    },

    CreateMonitor {
        id: Id,
        pool: Id,
        check: HealthCheck,
    },
    UpdateMonitor {
        id: Id,
        check: HealthCheck,
    },
    DeleteMonitor {
        id: Id,
    },

    /// `index` counts from 0, where Octavia's positions count from 1.
    CreatePolicy {
        id: Id,
        listener: Id,
        index: usize,
        config: PolicyConfig,
    },
    UpdatePolicy {
        id: Id,
        index: Option<usize>,
        config: PolicyConfig,
    },
    DeletePolicy {
        id: Id,
    },

    CreateRule {
        id: Id,
        policy: Id,
        rule: Rule,
    },
    UpdateRule {
        id: Id,
        policy: Id,
        rule: Rule,
    },

    AllocateFloatingIp {
        id: Id,
        network: Id,
        port: Id,
        description: String,
    },
    AttachFloatingIp {
        id: Id,
        port: Id,
    },
    DetachFloatingIp {
        id: Id,
    },
    MarkFloatingIp {
        id: Id,
        description: String,
    },
    ReleaseFloatingIp {
        id: Id,
    },

    StoreSecret {
        id: Id,
        name: String,
        certificate: Arc<Certificate>,
    },
    DeleteSecret {
        id: Id,
    },
}

impl Step {
    /// Whether it is a write to Octavia, which leaves a load balancer pending.
    pub fn is_for_octavia(&self) -> bool {
        !self.is_for_neutron() && !self.is_for_barbican()
    }

    pub fn is_for_neutron(&self) -> bool {
        matches!(
            self,
            Self::AllocateFloatingIp { .. }
                | Self::AttachFloatingIp { .. }
                | Self::DetachFloatingIp { .. }
                | Self::MarkFloatingIp { .. }
                | Self::ReleaseFloatingIp { .. }
        )
    }

    pub fn is_for_barbican(&self) -> bool {
        matches!(self, Self::StoreSecret { .. } | Self::DeleteSecret { .. })
    }

    /// Whether it deletes a child of a load balancer, which frees some of Octavia's quota.
    pub fn deletes_child(&self) -> bool {
        matches!(
            self,
            Self::DeleteListener { .. }
                | Self::DeletePool { .. }
                | Self::DeletePolicy { .. }
                | Self::DeleteMember { .. }
                | Self::DeleteMonitor { .. }
        )
    }

    /// Whether sending it twice would leave two objects.
    pub fn would_double(&self) -> bool {
        matches!(
            self,
            Self::CreateLoadBalancer { .. }
                | Self::CreatePool { .. }
                | Self::CreatePolicy { .. }
                | Self::CreateRule { .. }
                | Self::AllocateFloatingIp { .. }
                | Self::StoreSecret { .. }
        )
    }

    /// The same step, with the id that the cloud gave to what it created.
    pub fn created_as(mut self, real: Id) -> Self {
        if let Self::CreateListener { id, .. }
        | Self::CreatePool { id, .. }
        | Self::CreateMember { id, .. }
        | Self::CreateMonitor { id, .. }
        | Self::CreatePolicy { id, .. }
        | Self::CreateRule { id, .. }
        | Self::AllocateFloatingIp { id, .. }
        | Self::StoreSecret { id, .. } = &mut self
        {
            *id = real;
        }
        self
    }
}
