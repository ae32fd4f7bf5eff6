//! Keeps the cluster's security group in line with what all load balancers need.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use futures::future::try_join_all;
use itertools::Itertools;
use tokio::sync::Mutex;
use tracing::info;

use crate::balancer::{
    Desired, FirewallStep, Id, Identity, Key, NetworkPort, Observed, Opening, Owner, SecurityGroup,
    Site, legacy,
};
use crate::openstack::{Cloud, Error, Kind};
use crate::plan::firewall::{self, Needs};

/// Each round follows a create or a lost race for a port. More than these is a fault.
const ROUNDS: usize = 5;

/// What one load balancer needs, both for what it has and for what it is about to have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Access {
    /// Member ports, each with the subnet that the load balancer reaches it from.
    ports: BTreeSet<(Id, u16)>,
    machines: BTreeSet<IpAddr>,
    members: BTreeSet<IpAddr>,
    /// The Go controller's group for this owner is no longer needed.
    replaces: Option<Owner>,
}

impl Access {
    pub fn new(
        site: &Site,
        desired: Option<&Desired>,
        observed: &Observed,
        replaces: Option<Owner>,
    ) -> Self {
        let vip_subnet = observed
            .head()
            .and_then(|head| head.vip_subnet.as_ref())
            .unwrap_or(&site.subnet);
        let source = |subnet: &Option<Id>, member: &SocketAddr| {
            (subnet.as_ref().unwrap_or(vip_subnet).clone(), member.port())
        };
        let present = observed
            .pools()
            .iter()
            .filter(|pool| pool.has_our_name())
            .flat_map(|pool| &pool.members);
        let wanted = desired
            .iter()
            .flat_map(|desired| desired.backends.values())
            .flat_map(|backend| &backend.members);
        Self {
            ports: (present
                .clone()
                .map(|member| source(&member.subnet, &member.address)))
            .chain(wanted.map(|member| source(&site.member_subnet, member)))
            .collect(),
            machines: desired
                .map(|desired| desired.machines.clone())
                .unwrap_or_default(),
            members: present.map(|member| member.address.ip()).collect(),
            replaces,
        }
    }
}

type Accesses = BTreeMap<Key, Option<Access>>;

pub(super) struct Firewall {
    pub enabled: bool,
    /// `None` for a load balancer that has not been read yet.
    wanted: RefCell<Accesses>,
    /// What the group was last made to fit. Whoever waits for it finds their own needs met too.
    applied: Mutex<Option<Accesses>>,
}

impl Firewall {
    pub fn new(enabled: bool) -> Self {
        Self {
            enabled,
            wanted: RefCell::default(),
            applied: Mutex::default(),
        }
    }

    pub fn set(&self, key: &Key, access: Option<Access>) {
        self.wanted.borrow_mut().insert(key.clone(), access);
    }

    pub fn wanted(&self) -> Accesses {
        self.wanted.borrow().clone()
    }

    pub fn forget(&self, key: &Key) {
        self.wanted.borrow_mut().remove(key);
    }

    /// Makes the group fit, unless it already does as far as we know.
    pub async fn apply(&self, identity: &Identity, cloud: &Cloud) -> Result<(), Error> {
        let mut applied = self.applied.lock().await;
        if !self.enabled || applied.as_ref() == Some(&self.wanted.borrow()) {
            return Ok(());
        }
        let wanted = self.wanted();
        *applied = None;
        for round in 1..=ROUNDS {
            match converge(identity, cloud, &wanted).await {
                Ok(false) => {}
                Ok(true) => {
                    *applied = Some(wanted);
                    break;
                }
                Err(error) if round < ROUNDS && error.kind() == Kind::Precondition => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// Reads the group again, to repair what was changed by hand.
    pub async fn recheck(&self, identity: &Identity, cloud: &Cloud) -> Result<(), Error> {
        *self.applied.lock().await = None;
        self.apply(identity, cloud).await
    }
}

/// All that the group's steps follow from.
pub(super) struct Situation {
    needs: Needs,
    pub groups: Vec<SecurityGroup>,
    ports: Vec<NetworkPort>,
}

impl Situation {
    pub async fn read(
        identity: &Identity,
        cloud: &Cloud,
        wanted: &Accesses,
    ) -> Result<Self, Error> {
        let groups = cloud.security_groups().await?;
        let mut needs = Needs {
            complete: wanted.values().all(Option::is_some),
            ..Needs::default()
        };
        for access in wanted.values().flatten() {
            for (subnet, port) in &access.ports {
                let subnet = cloud.subnet(subnet).await?;
                needs.openings.insert(Opening {
                    port: *port,
                    from: subnet.cidr,
                });
                needs.networks.insert(subnet.network);
            }
            needs.machines.extend(&access.machines);
            needs.members.extend(&access.members);
            if let Some(owner) = &access.replaces {
                let replaced = groups
                    .iter()
                    .filter(|group| legacy::is_security_group(identity, owner, group));
                needs
                    .replaced
                    .extend(replaced.map(|group| group.id.clone()));
            }
        }

        let attached = firewall::ours(identity, &groups)
            .into_iter()
            .map(|group| &group.id)
            .chain(&needs.replaced);
        let (by_address, by_group) = tokio::try_join!(
            cloud.ports_with_addresses(&needs.machines),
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

    pub fn steps(&self, identity: &Identity) -> Vec<FirewallStep> {
        firewall::plan(identity, &self.needs, &self.groups, &self.ports)
    }
}

/// Returns whether the group now fits.
async fn converge(identity: &Identity, cloud: &Cloud, wanted: &Accesses) -> Result<bool, Error> {
    let situation = Situation::read(identity, cloud, wanted).await?;
    let steps = situation.steps(identity);
    for step in &steps {
        info!("{step}");
        match (
            cloud.execute_firewall(step).await,
            step,
            situation.needs.replaced.first(),
        ) {
            // The Go controller's groups, one for each Ingress, may be what fills the quota.
            (Err(error), FirewallStep::CreateGroup { name, description }, Some(id))
                if error.kind() == Kind::Quota =>
            {
                let (id, name, description) = (id.clone(), name.clone(), description.clone());
                cloud
                    .execute_firewall(&FirewallStep::MarkGroup {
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
        Some(FirewallStep::CreateGroup { .. })
    ))
}
