//! Reads the security group and its ports, and changes them to meet the requirements.

use futures::future::try_join_all;
use itertools::Itertools;
use tracing::info;

use super::requirements::Requirements;
use crate::balancer::SecurityGroupStep::{CreateGroup, MarkGroup};
use crate::balancer::{
    Identity, NetworkPort, SecurityGroup, SecurityGroupRule, SecurityGroupStep, legacy,
};
use crate::openstack::{Cloud, Error, Kind};
use crate::plan::security_group::{self, Needs};

/// The most rounds in one sync. A further round follows a create, or a lost race for a port.
const ROUNDS: usize = 5;

/// The inputs of [`security_group::plan`], as read from Neutron.
pub struct GroupState {
    needs: Needs,
    pub groups: Vec<SecurityGroup>,
    ports: Vec<NetworkPort>,
}

impl GroupState {
    pub async fn read(
        identity: &Identity,
        cloud: &Cloud,
        required: &Requirements,
    ) -> Result<Self, Error> {
        let groups = cloud.security_groups().await?;
        let is_replaced = |group: &&SecurityGroup| {
            (required.replaces.iter())
                .any(|owner| legacy::is_security_group(identity, owner, group))
        };
        let replaced = groups.iter().filter(is_replaced);
        let mut needs = Needs {
            nodes: required.nodes.clone(),
            members: required.members.clone(),
            replaced: replaced.map(|it| it.id.clone()).collect(),
            complete: !required.is_partial,
            ..Needs::default()
        };
        for (subnet, port) in &required.ports {
            let subnet = cloud.subnet(subnet).await?;
            needs.rules.insert(SecurityGroupRule {
                port: *port,
                from: subnet.cidr,
            });
            needs.networks.insert(subnet.network);
        }

        let ours = security_group::ours(identity, &groups).into_iter();
        let attached = ours.map(|group| &group.id).chain(&needs.replaced);
        let (by_address, by_group) = tokio::try_join!(
            cloud.ports_with_addresses(&needs.nodes),
            try_join_all(attached.map(|group| cloud.ports_in_group(group)))
        )?;
        let ports = by_address.into_iter().chain(by_group.into_iter().flatten());
        let ports: Vec<_> = ports.unique_by(|port| port.id.clone()).collect();

        Ok(Self {
            needs,
            groups,
            ports,
        })
    }

    pub fn steps(&self, identity: &Identity) -> Vec<SecurityGroupStep> {
        security_group::plan(identity, &self.needs, &self.groups, &self.ports)
    }
}

/// Returns whether the group now meets the requirements.
pub async fn converge(
    identity: &Identity,
    cloud: &Cloud,
    required: &Requirements,
) -> Result<bool, Error> {
    for round in 1..=ROUNDS {
        match take_steps(identity, cloud, required).await {
            Ok(false) => {}
            Err(error) if round < ROUNDS && error.kind() == Kind::Precondition => {}
            outcome => return outcome,
        }
    }
    Ok(false)
}

/// Reads, plans and writes once. Returns false if the group was only created, and needs more.
async fn take_steps(
    identity: &Identity,
    cloud: &Cloud,
    required: &Requirements,
) -> Result<bool, Error> {
    let state = GroupState::read(identity, cloud, required).await?;
    let steps = state.steps(identity);
    for step in &steps {
        info!("{step}");
        let outcome = cloud.execute_security_group(step).await;
        // The Go controller's groups, one for each Ingress, may fill the quota. One becomes ours.
        if let (Err(error), CreateGroup { name, description }) = (&outcome, step)
            && error.kind() == Kind::Quota
            && let Some(id) = state.needs.replaced.first()
        {
            let mark = MarkGroup {
                id: id.clone(),
                name: name.clone(),
                description: description.clone(),
            };
            cloud.execute_security_group(&mark).await?;
        } else {
            outcome?;
        }
    }
    Ok(!matches!(steps.first(), Some(CreateGroup { .. })))
}
