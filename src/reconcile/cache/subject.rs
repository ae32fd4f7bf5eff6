//! Whose objects a view is of, and how to tell them from the project's others.

use crate::assign::Assignment;
use crate::balancer::{FloatingIp, Identity, Key, Observed, Summary};
use crate::plan::{self, Choice};
use crate::reconcile::Inputs;

#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub identity: &'a Identity,
    pub key: &'a Key,
    pub inputs: &'a Inputs,
}

impl Subject<'_> {
    pub(super) fn name(&self) -> Option<String> {
        Some(
            self.identity
                .load_balancer_name(&self.inputs.assignment.as_ref()?.owner),
        )
    }

    pub(super) fn choose(&self, summaries: Vec<Summary>) -> Choice {
        let assignment = self.inputs.assignment.as_ref();
        let served_by = assignment.map(Assignment::served_by).unwrap_or_default();
        let published = assignment.map(Assignment::published).unwrap_or_default();
        plan::choose(
            self.identity,
            self.key,
            assignment.map(|a| &a.owner),
            (&served_by, &published),
            summaries,
        )
    }

    pub(super) fn is_removal(&self) -> bool {
        (self.inputs.assignment.as_ref()).is_none_or(|it| it.routed().next().is_none())
    }

    /// Whether the load balancer is that of one Ingress. Only the children of any other show whom
    /// it serves.
    pub(super) fn is_lone(&self) -> bool {
        self.inputs.owner().is_some_and(|it| it.ingress().is_some())
    }

    /// Of a project's many floating IPs, those worth remembering.
    pub(super) fn concerns(&self, ip: &FloatingIp, observed: &Observed) -> bool {
        let address = ip.address.to_string();
        let claims = self.inputs.assignment.iter().flat_map(Assignment::claims);
        let mut annotations = claims.flat_map(|claim| {
            let defaults = claim
                .participant
                .class
                .iter()
                .flat_map(|class| class.annotations.values());
            claim.ingress().annotations.values().chain(defaults)
        });
        ip.description.contains(self.key.as_str())
            || ip
                .port
                .as_ref()
                .is_some_and(|port| observed.has_vip_port(port))
            || self
                .inputs
                .claims()
                .any(|it| it.record.address == Some(ip.address))
            || annotations.any(|value| value.contains(&address))
    }
}
