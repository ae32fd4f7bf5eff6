//! Finds one load balancer's objects among the others in the project.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use crate::balancer::{FloatingIp, Id, Identity, Key, Observed, Summary};
use crate::ingress::Assignment;
use crate::openstack::{Cloud, Error};
use crate::plan::{self, Choice};
use crate::reconcile::Inputs;

/// Identifies one load balancer, by its key and by its Ingresses.
#[derive(Clone, Copy)]
pub struct Lookup<'a> {
    pub(super) identity: &'a Identity,
    pub(super) key: &'a Key,
    pub(super) inputs: &'a Inputs,
}

impl<'a> Lookup<'a> {
    pub fn new(identity: &'a Identity, key: &'a Key, inputs: &'a Inputs) -> Self {
        Self {
            identity,
            key,
            inputs,
        }
    }

    /// Finds the load balancer by `ids` and the ids in the state annotations, or else by name.
    /// Makes no call if given a `list` of all load balancers in the project.
    pub async fn find(
        &self,
        cloud: &Cloud,
        mut ids: BTreeSet<Id>,
        list: Option<&[Summary]>,
    ) -> Result<Choice, Error> {
        ids.extend(
            self.inputs
                .assignment
                .iter()
                .flat_map(Assignment::served_by),
        );
        let listed = |is_match: &dyn Fn(&&Summary) -> bool| {
            list.map(|list| list.iter().filter(is_match).cloned().collect())
        };
        let by_id = match listed(&|it| ids.contains(&it.id)) {
            Some(found) => found,
            None => {
                let found = try_join_all(ids.iter().map(|id| cloud.load_balancer(id))).await?;
                found.into_iter().flatten().collect()
            }
        };
        let name = match (self.choose(by_id), self.name()) {
            (Choice::Absent, Some(name)) => name,
            (choice, _) => return Ok(choice),
        };
        Ok(self.choose(match listed(&|it| it.name == name) {
            Some(found) => found,
            None => cloud.load_balancers_named(&name).await?,
        }))
    }

    pub(super) fn name(&self) -> Option<String> {
        Some(self.identity.load_balancer_name(self.inputs.owner()?))
    }

    pub(super) fn choose(&self, summaries: Vec<Summary>) -> Choice {
        let assignment = self.inputs.assignment.as_ref();
        let served_by = assignment.map(Assignment::served_by).unwrap_or_default();
        let published = assignment.map(Assignment::published).unwrap_or_default();
        let (owner, in_use) = (self.inputs.owner(), (&served_by, &published));
        plan::choose(self.identity, self.key, owner, in_use, summaries)
    }

    /// Whether no Ingress is to have routes on the load balancer.
    pub(super) fn is_removal(&self) -> bool {
        !self.inputs.has_routes()
    }

    /// Whether the load balancer belongs to a single Ingress. For any other load balancer, only
    /// its children show which Ingresses it serves.
    pub(super) fn is_ungrouped(&self) -> bool {
        self.inputs.owner().is_some_and(|it| it.ingress().is_some())
    }

    /// Whether to cache this floating IP: it has our key, is on our VIP port, or an Ingress or its
    /// class names the address.
    pub(super) fn concerns(&self, ip: &FloatingIp, observed: &Observed) -> bool {
        ip.description.contains(self.key.as_str())
            || ip.port.iter().any(|port| observed.has_vip_port(port))
            || (self.inputs.ingresses())
                .any(|it| it.state.address == Some(ip.address) || it.parsed.names(ip.address))
    }
}
