//! Keeps the cluster's security group in line with what all load balancers need.

mod converge;

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use tokio::sync::Mutex;

pub(super) use converge::Situation;

use crate::balancer::{CreateOptions, Desired, Id, Identity, Key, Observed, Owner};
use crate::openstack::{Cloud, Error};
use converge::converge;

/// What one load balancer needs, both for what it has and for what it is about to have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Access {
    /// Member ports, each with the subnet that the load balancer reaches it from.
    ports: BTreeSet<(Id, u16)>,
    nodes: BTreeSet<IpAddr>,
    members: BTreeSet<IpAddr>,
    /// The Go controller's groups for these owners are no longer needed.
    replaces: BTreeSet<Owner>,
}

impl Access {
    pub fn new(
        site: &CreateOptions,
        desired: Option<&Desired>,
        observed: &Observed,
        replaces: Option<Owner>,
    ) -> Self {
        let vip_subnet = observed
            .summary()
            .and_then(|summary| summary.vip_subnet.as_ref())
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
            .flat_map(|desired| desired.pools.values())
            .flat_map(|backend| backend.members.keys());
        Self {
            ports: (present
                .clone()
                .map(|member| source(&member.subnet, &member.address)))
            .chain(wanted.map(|member| source(&site.member_subnet, member)))
            .collect(),
            nodes: desired
                .map(|desired| desired.nodes.clone())
                .unwrap_or_default(),
            members: present.map(|member| member.address.ip()).collect(),
            replaces: replaces.into_iter().collect(),
        }
    }
}

/// What all load balancers need together.
#[derive(Default, PartialEq, Eq)]
pub struct Demand {
    access: Access,
    /// Some load balancer has not been read yet.
    is_partial: bool,
}

pub(super) struct SecurityGroupSync {
    pub enabled: bool,
    /// Each with the number of the change that set it. `None` until it has been read.
    wanted: RefCell<BTreeMap<Key, (Option<Access>, u64)>>,
    changes: Cell<u64>,
    /// The last change that the group is known to fit.
    fitted: Cell<u64>,
    /// What it was made to fit then. Held while the group is worked on.
    applied: Mutex<Option<Demand>>,
}

impl SecurityGroupSync {
    pub fn new(enabled: bool) -> Self {
        Self {
            enabled,
            wanted: RefCell::default(),
            changes: Cell::default(),
            fitted: Cell::default(),
            applied: Mutex::default(),
        }
    }

    pub fn set(&self, key: &Key, access: Option<Access>) {
        let mut wanted = self.wanted.borrow_mut();
        if wanted.get(key).is_none_or(|(old, _)| *old != access) {
            self.changes.update(|changes| changes + 1);
            wanted.insert(key.clone(), (access, self.changes.get()));
        }
    }

    /// As [`Self::set`], but takes away none of the ports and members that were set before.
    pub fn widen(&self, key: &Key, mut access: Access) {
        if let Some((Some(old), _)) = self.wanted.borrow().get(key) {
            access.ports.extend(old.ports.iter().cloned());
            access.members.extend(&old.members);
        }
        self.set(key, Some(access));
    }

    pub fn forget(&self, key: &Key) {
        self.wanted.borrow_mut().remove(key);
    }

    pub fn demand(&self) -> Demand {
        let mut demand = Demand::default();
        for (access, _) in self.wanted.borrow().values() {
            let Some(access) = access else {
                demand.is_partial = true;
                continue;
            };
            let all = &mut demand.access;
            all.ports.extend(access.ports.iter().cloned());
            all.nodes.extend(&access.nodes);
            all.members.extend(&access.members);
            all.replaces.extend(access.replaces.iter().cloned());
        }
        demand
    }

    /// Makes the group fit what was last set for `key`. Whoever does so fits it to all, so however
    /// many wait, none waits for more than two rounds of work.
    pub async fn apply(&self, key: &Key, identity: &Identity, cloud: &Cloud) -> Result<(), Error> {
        let change = self.wanted.borrow().get(key).map(|(_, change)| *change);
        let is_fitted = || change <= Some(self.fitted.get());
        if is_fitted() {
            return Ok(());
        }
        let mut applied = self.applied.lock().await;
        if is_fitted() {
            return Ok(());
        }
        self.fit(&mut applied, identity, cloud).await
    }

    /// Reads the group again, to repair what was changed by hand.
    pub async fn recheck(&self, identity: &Identity, cloud: &Cloud) -> Result<(), Error> {
        if !self.enabled {
            return Ok(());
        }
        let mut applied = self.applied.lock().await;
        *applied = None;
        self.fit(&mut applied, identity, cloud).await
    }

    async fn fit(
        &self,
        applied: &mut Option<Demand>,
        identity: &Identity,
        cloud: &Cloud,
    ) -> Result<(), Error> {
        let (demand, change) = (self.demand(), self.changes.get());
        let fits = match applied.take().as_ref() == Some(&demand) {
            true => Ok(true),
            false => converge(identity, cloud, &demand).await,
        };
        let is_done = matches!(fits, Ok(true));
        // After a failure every load balancer tries again, and tells its Ingresses.
        self.fitted.set(if is_done { change } else { 0 });
        *applied = is_done.then_some(demand);
        fits.map(drop)
    }
}
