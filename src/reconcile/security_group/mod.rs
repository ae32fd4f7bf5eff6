//! Keeps the cluster's security group in line with the requirements of all load balancers.

mod converge;
pub(super) mod dry_run;
mod requirements;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use tokio::sync::Mutex;

pub(super) use requirements::Requirements;

use crate::balancer::{Identity, Key};
use crate::openstack::{Cloud, Error};
use converge::converge;

#[derive(Default)]
pub(super) struct SecurityGroupSync {
    pub enabled: bool,
    /// Each load balancer's requirements, with the generation in which they last changed.
    required: RefCell<BTreeMap<Key, (Requirements, u64)>>,
    generation: Cell<u64>,
    /// The last generation that the group is known to meet.
    synced_generation: Cell<u64>,
    /// The requirements of the last successful sync. The lock is held during a sync.
    applied: Mutex<Option<Requirements>>,
}

impl SecurityGroupSync {
    pub fn new(enabled: bool) -> Self {
        Self {
            enabled,
            ..Self::default()
        }
    }

    pub fn set(&self, key: &Key, new: Requirements) {
        let mut required = self.required.borrow_mut();
        if required.get(key).is_none_or(|(old, _)| *old != new) {
            self.generation.update(|it| it + 1);
            required.insert(key.clone(), (new, self.generation.get()));
        }
    }

    /// As [`Self::set`], but keeps the ports and members that were set before.
    pub fn widen(&self, key: &Key, mut new: Requirements) {
        if let Some((old, _)) = self.required.borrow().get(key) {
            new.ports.extend(old.ports.iter().cloned());
            new.members.extend(&old.members);
        }
        self.set(key, new);
    }

    pub fn forget(&self, key: &Key) {
        self.required.borrow_mut().remove(key);
    }

    /// Makes the group meet the requirements of `key`. The worker that holds the lock applies every
    /// worker's requirements, so each waits for two syncs at most.
    pub async fn apply(&self, key: &Key, identity: &Identity, cloud: &Cloud) -> Result<(), Error> {
        let generation = self.required.borrow().get(key).map(|(_, it)| *it);
        let is_synced = || generation <= Some(self.synced_generation.get());
        if is_synced() {
            return Ok(());
        }
        let mut applied = self.applied.lock().await;
        if is_synced() {
            return Ok(());
        }
        self.sync(&mut applied, identity, cloud).await
    }

    /// Reads the group again, to repair what was changed by hand.
    pub async fn resync(&self, identity: &Identity, cloud: &Cloud) -> Result<(), Error> {
        if !self.enabled {
            return Ok(());
        }
        let mut applied = self.applied.lock().await;
        *applied = None;
        self.sync(&mut applied, identity, cloud).await
    }

    async fn sync(
        &self,
        applied: &mut Option<Requirements>,
        identity: &Identity,
        cloud: &Cloud,
    ) -> Result<(), Error> {
        let merge = |all: Requirements, (one, _): &(_, _)| all.merge(one);
        let all = (self.required.borrow().values()).fold(Requirements::default(), merge);
        let generation = self.generation.get();
        let outcome = match applied.take().as_ref() == Some(&all) {
            true => Ok(true),
            false => converge(identity, cloud, &all).await,
        };
        let is_done = matches!(outcome, Ok(true));
        // After a failure, every worker tries again and records an event on its Ingresses.
        (self.synced_generation).set(if is_done { generation } else { 0 });
        *applied = is_done.then_some(all);
        outcome.map(drop)
    }
}
