//! Plans the security group's steps for `plan` and `cleanup`, which run no workers.

use std::collections::BTreeMap;

use super::converge::GroupState;
use super::{Requirements, requirements};
use crate::balancer::{Identity, Key, SecurityGroup, SecurityGroupStep};
use crate::openstack::{self, Cloud};
use crate::reconcile::{Error, Inspection, Listing, Reconciler};

impl Reconciler {
    /// The steps that the workers would take on the security group. Writes nothing.
    pub async fn plan_security_group(
        &self,
        inspections: &BTreeMap<Key, Inspection>,
        listing: &Listing,
    ) -> Result<Vec<SecurityGroupStep>, Error> {
        if !self.security_group.enabled {
            return Ok(Vec::new());
        }
        let (identity, options) = (&self.identity, &self.create_options);
        let mut all = inspections
            .values()
            .fold(Requirements::default(), |all, it| {
                let (owner, decision) = (it.inputs.owner(), &it.decision);
                let observed = requirements::predicted(&it.observed, decision);
                all.merge(&Requirements::of(
                    options,
                    owner,
                    &observed,
                    it.name_taken,
                    decision,
                ))
            });
        // A load balancer has no inspection if an Ingress outside its inputs still needs it.
        all.is_partial = (listing.keys(identity).iter()).any(|it| !inspections.contains_key(it));
        let state = GroupState::read(identity, &self.cloud, &all).await;
        let mut state = state.map_err(Error::Observe)?;
        let mut steps = state.steps(identity);
        if let Some(SecurityGroupStep::CreateGroup { name, description }) = steps.first().cloned() {
            state.groups.push(SecurityGroup {
                id: (&name).into(),
                name,
                description,
                rules: Vec::new(),
            });
            steps.extend(state.steps(identity));
        }
        Ok(steps)
    }
}

/// The steps that take our security group off its ports and delete it. Writes nothing.
pub async fn security_group_removal(
    identity: &Identity,
    cloud: &Cloud,
) -> Result<Vec<SecurityGroupStep>, openstack::Error> {
    match GroupState::read(identity, cloud, &Requirements::default()).await {
        // A cloud may have no security groups at all.
        Err(error) if error.kind() == openstack::Kind::NotFound => Ok(Vec::new()),
        state => Ok(state?.steps(identity)),
    }
}
