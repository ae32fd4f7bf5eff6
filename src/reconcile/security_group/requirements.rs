//! Works out what a load balancer requires of the security group. Pure.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};

use crate::balancer::{CreateOptions, Id, Observed, Origin, Owner, Step};
use crate::reconcile::{Decision, Mode};

/// What one load balancer requires, or several together. Covers present and desired members.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requirements {
    /// The members' ports, each with the subnet that the load balancer connects from.
    pub ports: BTreeSet<(Id, u16)>,
    /// The addresses of the nodes that the desired members are on.
    pub nodes: BTreeSet<IpAddr>,
    /// The addresses of the present members.
    pub members: BTreeSet<IpAddr>,
    /// The owners whose security groups, made by the Go controller, can be deleted.
    pub replaces: BTreeSet<Owner>,
    /// True if a load balancer has not been read yet. Nothing is then removed from our group.
    pub is_partial: bool,
}

impl Requirements {
    /// The requirements of a load balancer that has not been read yet.
    pub fn unknown() -> Self {
        Self {
            is_partial: true,
            ..Self::default()
        }
    }

    /// The requirements of the load balancer as it is `observed`.
    pub fn of(
        options: &CreateOptions,
        owner: Option<&Owner>,
        observed: &Observed,
        name_taken: bool,
        decision: &Decision,
    ) -> Self {
        // The Go controller's group goes once its load balancer is adopted, or no longer exists.
        let replaces = match observed.summary() {
            Some(summary) => (summary.mark()).is_some_and(|it| it.origin() != Origin::Created),
            None => !name_taken && decision.in_other_project.is_empty(),
        };
        let is_held = decision.plan.hold.iter().any(|it| !it.is_temporary());
        let is_served = decision.mode == Mode::Serve && !is_held;
        let desired = is_served.then_some(&decision.compiled.desired);

        let vip_subnet = observed.summary().and_then(|it| it.vip_subnet.as_ref());
        let port = |subnet: &Option<Id>, member: &SocketAddr| {
            let subnet = subnet.as_ref().or(vip_subnet).unwrap_or(&options.subnet);
            (subnet.clone(), member.port())
        };
        let pools = observed.pools().iter().filter(|pool| pool.has_our_name());
        let present = pools.flat_map(|pool| &pool.members);
        let pools = desired.iter().flat_map(|desired| desired.pools.values());
        let wanted = pools.flat_map(|pool| pool.members.keys());
        Self {
            ports: (present.clone().map(|it| port(&it.subnet, &it.address)))
                .chain(wanted.map(|member| port(&options.member_subnet, member)))
                .collect(),
            nodes: desired.map(|it| it.nodes.clone()).unwrap_or_default(),
            members: present.map(|member| member.address.ip()).collect(),
            replaces: owner.filter(|_| replaces).into_iter().cloned().collect(),
            is_partial: false,
        }
    }

    pub fn merge(mut self, other: &Self) -> Self {
        self.ports.extend(other.ports.iter().cloned());
        self.nodes.extend(&other.nodes);
        self.members.extend(&other.members);
        self.replaces.extend(other.replaces.iter().cloned());
        self.is_partial |= other.is_partial;
        self
    }
}

/// The load balancer once the plan has created, adopted or removed it. That is when a worker calls
/// [`Requirements::of`], so a dry run passes this in place of `observed`.
pub fn predicted(observed: &Observed, decision: &Decision) -> Observed {
    if decision.mode == Mode::Remove {
        return Observed::default();
    }
    let mut observed = observed.clone();
    for step in decision.plan.steps.iter().map(|it| &it.step) {
        if let Step::CreateLoadBalancer { .. } | Step::MarkLoadBalancer { .. } = step {
            observed.apply(step.clone());
        }
    }
    observed
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::balancer::{DesiredPool, Identity, LoadBalancer};
    use crate::plan::{self, Hold};

    fn identity() -> Identity {
        Identity::new("prod", "id", "openstack")
    }

    fn owner() -> Owner {
        Owner::alone(&crate::model::Name::new("shop", "web"))
    }

    /// A load balancer with a mark of this origin, or else the Go controller's.
    fn built(origin: Option<Origin>) -> Observed {
        let mut lb = LoadBalancer::default();
        let mark = origin.map(|it| identity().load_balancer_description(&owner(), it));
        lb.summary.description = mark.unwrap_or_default();
        Observed {
            load_balancer: Some(lb),
            ..Observed::default()
        }
    }

    /// A decision that wants one member.
    fn decision(mode: Mode, hold: Option<Hold>) -> Decision {
        let (mut decision, mut pool) = (Decision::default(), DesiredPool::default());
        let member = ([10, 0, 0, 1], 30080).into();
        pool.members.insert(member, Default::default());
        (decision.compiled.desired.pools).insert("web".into(), pool);
        (decision.mode, decision.plan.hold) = (mode, hold);
        decision
    }

    /// Whether a dry run opens the member's port, and whether it deletes the Go controller's group.
    fn effects(observed: &Observed, name_taken: bool, decision: &Decision) -> (bool, bool) {
        let (options, observed) = (CreateOptions::default(), predicted(observed, decision));
        let it = Requirements::of(&options, Some(&owner()), &observed, name_taken, decision);
        (!it.ports.is_empty(), !it.replaces.is_empty())
    }

    #[test]
    fn the_go_controllers_group_is_deleted_only_if_its_load_balancer_is_adopted() {
        let held = decision(Mode::Serve, Some(Hold::Unadopted("")));
        assert_eq!(effects(&built(None), false, &held), (false, false));

        let mut serve = decision(Mode::Serve, None);
        let [created, adopted] = [Origin::Created, Origin::AdoptedWithHttp]
            .map(Some)
            .map(built);
        assert_eq!(effects(&created, false, &serve), (true, false));
        assert_eq!(effects(&adopted, false, &serve), (true, true));

        // Any planned step will do to carry the ones under test.
        serve.plan = plan::removal(&identity(), &owner().key(), None, &created);
        let (id, name) = Default::default();
        let description = adopted.summary().unwrap().description.clone();
        serve.plan.steps[0].step = Step::MarkLoadBalancer {
            id,
            name,
            description,
        };
        assert_eq!(effects(&built(None), false, &serve), (true, true));
        let (tree, options) = (created.load_balancer.unwrap().into(), Default::default());
        serve.plan.steps[0].step = Step::CreateLoadBalancer { tree, options };
        assert_eq!(effects(&Observed::default(), false, &serve), (true, false));
    }

    #[test]
    fn a_removal_keeps_the_go_controllers_group_if_the_name_is_taken() {
        let remove = decision(Mode::Remove, None);
        assert_eq!(effects(&built(None), false, &remove), (false, true));
        assert_eq!(effects(&Observed::default(), true, &remove), (false, false));
    }
}
