//! Counts the members of one load balancer that fail their health check.

use std::collections::BTreeMap;

use super::{Listing, Warning};
use crate::balancer::{DesiredPool, Id, Observed, PoolHealth};
use crate::compile::Compiled;
use crate::openstack::Cloud;

/// How many members are down, for the pools that have any such.
#[derive(Default)]
pub(super) struct Health(BTreeMap<Id, usize>);

impl Health {
    /// Takes in a resync. That costs a call only for a pool that is partly down, when its turn has come.
    pub async fn update(&mut self, cloud: &Cloud, listing: &Listing, observed: &Observed) {
        let Some(health) = &listing.health else {
            return;
        };
        let before = std::mem::take(&mut self.0);
        for pool in observed.pools() {
            let down = match health.get(&pool.id) {
                Some(PoolHealth::Down) => pool.members.len(),
                // At least one is down, even if the list of them cannot be had.
                Some(PoolHealth::Degraded) if listing.recounts.contains(&pool.id) => cloud
                    .members_down(&pool.id)
                    .await
                    .map_or(1, |down| down.len()),
                Some(PoolHealth::Degraded) => (before.get(&pool.id).copied())
                    .unwrap_or(1)
                    .min(pool.members.len().saturating_sub(1)),
                Some(PoolHealth::Up) | None => continue,
            };
            self.0.insert(pool.id.clone(), down);
        }
    }

    pub fn members_down(&self) -> usize {
        self.0.values().sum()
    }

    pub fn warnings(&self, compiled: &Compiled, observed: &Observed) -> Vec<Warning> {
        let dead = observed.pools().iter().filter(|pool| {
            !pool.members.is_empty() && self.0.get(&pool.id) == Some(&pool.members.len())
        });
        let warnings = dead.filter_map(|pool| {
            let DesiredPool { label, source, .. } = compiled.desired.pools.get(&pool.name)?;
            Some(Warning {
                ingress: source.clone(),
                reason: "MembersDown",
                message: format!(
                    "all members for {label} fail their health check, so its routes answer 503: \
                     check its pods, and that security groups let the load balancer in"
                ),
            })
        });
        warnings.collect()
    }
}
