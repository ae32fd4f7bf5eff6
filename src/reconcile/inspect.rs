//! The reads that a decision needs besides the load balancer itself, and the dry run of `plan`.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::time::Instant;

use super::cache::{Cache, Subject};
use super::{
    Decision, Environment, Error, Inputs, Listing, Memory, Reconciler, Reservations, State, decide,
    interest,
};
use crate::assign::{self, History};
use crate::balancer::{Capabilities, Key, Observed};
use crate::model::Snapshot;
use crate::openstack::{self, Cloud};
use crate::schedule::Failures;

/// The inputs of a dry run agree with the cloud after fewer rounds than this.
const ROUNDS: usize = 6;

/// One load balancer as the controller would find it now.
#[derive(Debug, Default)]
pub struct Inspection {
    pub inputs: Inputs,
    pub observed: Observed,
    pub decision: Decision,
}

impl Reconciler {
    /// Reads each load balancer and plans for it. Writes nothing.
    pub async fn inspect(
        &self,
        snapshot: &mut Snapshot,
        listing: &Listing,
    ) -> Result<BTreeMap<Key, Inspection>, Error> {
        let (identity, now) = (&self.identity, Timestamp::now());
        let (mut history, mut views, mut all) =
            (History::default(), BTreeMap::new(), BTreeMap::new());
        for _ in 0..ROUNDS {
            let inputs_in = |snapshot: &_| {
                Inputs::of_all(
                    identity,
                    &self.settings,
                    snapshot,
                    &history,
                    listing.keys(identity),
                    now,
                )
            };
            let interest = interest(inputs_in(snapshot).values());
            let looked_up = self
                .cluster
                .look_up(&interest, &mut snapshot.resources)
                .await;
            looked_up.map_err(Error::cluster("read Secrets and endpoints"))?;
            all = inputs_in(snapshot);

            // All at once, so that they share lists. The cloud's throttle bounds the calls.
            let reads = all.iter().map(|(key, inputs)| {
                self.read(
                    Subject {
                        identity,
                        key,
                        inputs,
                    },
                    views.remove(key),
                    listing,
                )
            });
            views = all
                .keys()
                .cloned()
                .zip(try_join_all(reads).await?)
                .collect();
            let served = all
                .iter()
                .zip(views.values())
                .map(|((key, inputs), cache)| {
                    (
                        key.clone(),
                        Arc::new(inputs.served_in(key, &cache.observed)),
                    )
                });
            let served = served.collect();
            if std::mem::replace(&mut history.served, served) == history.served {
                break;
            }
        }

        let (mut inspections, mut reservations) = (BTreeMap::new(), Reservations::default());
        for ((key, inputs), cache) in all.into_iter().zip(views.into_values()) {
            if inputs.assignment.is_none()
                && assign::is_needed(identity, snapshot, &history, &key, now)
            {
                continue;
            }
            let env = self.env(&self.cloud, &inputs, &cache.observed).await;
            let mut memory = Memory::default();
            memory.observe(&inputs, &cache.observed, now);
            let state = State {
                key: &key,
                inputs: &inputs,
                observed: &cache.observed,
                taken: cache.taken.as_deref(),
                in_flight: None,
                failures: &Failures::default(),
                reserved: &reservations.against(&key, &inputs),
                memory: &memory,
            };
            let decision = decide(&env.map_err(Error::Observe)?, &state);
            reservations.update(&key, &decision);
            let observed = cache.observed;
            inspections.insert(
                key,
                Inspection {
                    inputs,
                    observed,
                    decision,
                },
            );
        }
        Ok(inspections)
    }

    async fn read(
        &self,
        subject: Subject<'_>,
        known: Option<Cache>,
        listing: &Listing,
    ) -> Result<Cache, Error> {
        let mut cache = known.unwrap_or_else(|| {
            let mut cache = Cache::new();
            cache.absorb(listing, subject);
            cache
        });
        let read = cache.complete(&self.cloud, subject, false).await;
        read.map(|()| cache).map_err(Error::Observe)
    }

    /// Each of these reads is made once, and then remembered.
    pub(super) async fn env(
        &self,
        cloud: &Cloud,
        inputs: &Inputs,
        observed: &Observed,
    ) -> Result<Environment<'_>, openstack::Error> {
        let vip_subnet = observed
            .summary()
            .and_then(|summary| summary.vip_subnet.as_ref());
        let subnets = [vip_subnet.unwrap_or(&self.site.subnet)]
            .into_iter()
            .chain(&self.site.member_subnet);
        // A load balancer can be deleted after its subnet.
        let has_routes = inputs
            .assignment
            .as_ref()
            .is_some_and(|it| it.routed().next().is_some());
        let subnets = try_join_all(subnets.filter(|_| has_routes).map(|id| cloud.subnet(id)));
        let (version, user, subnets) =
            tokio::try_join!(cloud.version(), cloud.identity(), subnets)?;
        let mut subnets = subnets.iter().map(|subnet| subnet.cidr);
        Ok(Environment {
            identity: &self.identity,
            settings: &self.settings,
            site: &self.site,
            retire_after: self.retire_after,
            inherits_cluster_id: self.inherits_cluster_id().await,
            project: user.project_id,
            capabilities: Capabilities {
                version,
                ..self.limits.get()
            },
            vip_subnet: subnets.next().unwrap_or_default(),
            member_subnet: subnets.next(),
            now: Timestamp::now(),
            instant: Instant::now().into_std(),
        })
    }

    /// True also if the cluster's own id cannot be read, since that keeps more.
    async fn inherits_cluster_id(&self) -> bool {
        let Some(configured) = &self.configured_cluster_id else {
            return false;
        };
        let read = async || match self.cluster.cluster_id().await {
            Err(error) if error.status() == Some(403) => Ok(String::new()),
            read => read,
        };
        self.own_cluster_id.get_or_try_init(read).await.ok() != Some(configured)
    }

    /// Asks the API server itself, not the cache, whether an Ingress still needs the load balancer.
    pub(super) async fn is_needed(&self, key: &Key, inputs: &Inputs) -> Result<bool, Error> {
        let namespace = inputs.owner().and_then(|owner| owner.namespace());
        let now = self.cluster.ingresses_now(namespace).await;
        let snapshot = now.map_err(Error::cluster("confirm that the load balancer is unused"))?;
        let history = self.history.borrow();
        Ok(assign::is_needed(
            &self.identity,
            &snapshot,
            &history,
            key,
            Timestamp::now(),
        ))
    }
}
