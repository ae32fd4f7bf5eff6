//! The security group's steps, for commands that run no workers.

use super::security_group::{Access, Situation};
use super::{Error, Inspection, Mode, Reconciler};
use crate::balancer::{Identity, Key, Observed, Origin, SecurityGroup, SecurityGroupStep};
use crate::openstack::{self, Cloud};

impl Reconciler {
    /// Notes what this load balancer will need of the security group once its steps are taken.
    pub fn foresee_access(&self, key: &Key, inspection: &Inspection) {
        let Inspection {
            inputs,
            observed,
            decision,
        } = inspection;
        let owner = inputs.owner().cloned();
        let access = match decision.mode {
            Mode::Serve => {
                let existing = observed.load_balancer.as_ref();
                let ours_from_birth = existing.is_some_and(|it| it.origin() == Origin::Created);
                let replaces = owner.filter(|_| !ours_from_birth);
                Access::new(
                    &self.site,
                    Some(&decision.translation.desired),
                    observed,
                    replaces,
                )
            }
            Mode::Remove => Access::new(&self.site, None, &Observed::default(), owner),
            _ => Access::new(&self.site, None, observed, None),
        };
        self.firewall.set(key, Some(access));
    }

    /// The steps that fit the group to all that [`Self::foresee_access`] was told. Writes nothing.
    pub async fn foresee_firewall(&self) -> Result<Vec<SecurityGroupStep>, Error> {
        if !self.firewall.enabled {
            return Ok(Vec::new());
        }
        let demand = self.firewall.demand();
        let situation = Situation::read(&self.identity, &self.cloud, &demand).await;
        let mut situation = situation.map_err(Error::Observe)?;
        let mut steps = situation.steps(&self.identity);
        if let Some(SecurityGroupStep::CreateGroup { name, description }) = steps.first().cloned() {
            situation.groups.push(SecurityGroup {
                id: (&name).into(),
                name,
                description,
                rules: Vec::new(),
            });
            steps.extend(situation.steps(&self.identity));
        }
        Ok(steps)
    }
}

/// The steps that take our security group off its ports and delete it. Writes nothing.
pub async fn security_group_removal(
    identity: &Identity,
    cloud: &Cloud,
) -> Result<Vec<SecurityGroupStep>, openstack::Error> {
    match Situation::read(identity, cloud, &Default::default()).await {
        // A cloud may have no security groups at all.
        Err(error) if error.kind() == openstack::Kind::NotFound => Ok(Vec::new()),
        situation => Ok(situation?.steps(identity)),
    }
}
