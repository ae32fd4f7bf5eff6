//! Reads the security group and its ports, and takes the steps that fit them to a demand.

use futures::future::try_join_all;
use itertools::Itertools;
use tracing::info;

use super::Demand;
use crate::balancer::{
    Identity, NetworkPort, SecurityGroup, SecurityGroupRule, SecurityGroupStep, legacy,
};
use crate::openstack::{Cloud, Error, Kind};
use crate::plan::security_group::{self, Needs};

/// Each round follows a create or a lost race for a port. More than these is a fault.
const ROUNDS: usize = 5;

/// All that the group's steps follow from.
pub struct Situation {
    needs: Needs,
    pub groups: Vec<SecurityGroup>,
    ports: Vec<NetworkPort>,
}

impl Situation {
    pub async fn read(
        identity: &Identity,
        cloud: &Cloud,
        Demand { access, is_partial }: &Demand,
    ) -> Result<Self, Error> {
        let groups = cloud.security_groups().await?;
        let is_replaced = |group: &&SecurityGroup| {
            (access.replaces.iter()).any(|owner| legacy::is_security_group(identity, owner, group))
        };
        let mut needs = Needs {
            nodes: access.nodes.clone(),
            members: access.members.clone(),
            replaced: groups
                .iter()
                .filter(is_replaced)
                .map(|it| it.id.clone())
                .collect(),
            complete: !is_partial,
            ..Needs::default()
        };
        for (subnet, port) in &access.ports {
            let subnet = cloud.subnet(subnet).await?;
            needs.openings.insert(SecurityGroupRule {
                port: *port,
                from: subnet.cidr,
            });
            needs.networks.insert(subnet.network);
        }

        let attached = security_group::ours(identity, &groups)
            .into_iter()
            .map(|group| &group.id)
            .chain(&needs.replaced);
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

/// Returns whether the group now fits.
pub async fn converge(identity: &Identity, cloud: &Cloud, demand: &Demand) -> Result<bool, Error> {
    for round in 1..=ROUNDS {
        match take_steps(identity, cloud, demand).await {
            Ok(false) => {}
            Err(error) if round < ROUNDS && error.kind() == Kind::Precondition => {}
            outcome => return outcome,
        }
    }
    Ok(false)
}

/// Returns whether that was all.
async fn take_steps(identity: &Identity, cloud: &Cloud, demand: &Demand) -> Result<bool, Error> {
    let situation = Situation::read(identity, cloud, demand).await?;
    let steps = situation.steps(identity);
    for step in &steps {
        info!("{step}");
        match (
            cloud.execute_security_group(step).await,
            step,
            situation.needs.replaced.first(),
        ) {
            // The Go controller's groups, one for each Ingress, may be what fills the quota.
            (Err(error), SecurityGroupStep::CreateGroup { name, description }, Some(id))
                if error.kind() == Kind::Quota =>
            {
                let (id, name, description) = (id.clone(), name.clone(), description.clone());
                cloud
                    .execute_security_group(&SecurityGroupStep::MarkGroup {
                        id,
                        name,
                        description,
                    })
                    .await?;
            }
            (outcome, ..) => outcome?,
        }
    }
    Ok(!matches!(
        steps.first(),
        Some(SecurityGroupStep::CreateGroup { .. })
    ))
}
