//! The dry run of `plan`, and the reads that a decision needs besides the load balancer itself.

use std::collections::BTreeMap;
use std::iter::once;
use std::sync::Arc;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::time::Instant;

use super::cache::{Cache, Lookup};
use super::{
    Decision, Environment, Error, Inputs, Listing, Memory, Reconciler, Reservations, State, decide,
    watched,
};
use crate::balancer::{Capabilities, Key, Observed};
use crate::ingress::{self, History};
use crate::model::Snapshot;
use crate::openstack::{self, Cloud};
use crate::schedule::Failures;

/// More rounds than a dry run needs for its inputs to be complete and to agree with the cloud.
const ROUNDS: usize = 12;

/// One load balancer as the controller would find it now.
#[derive(Debug, Default)]
pub struct Inspection {
    pub inputs: Inputs,
    pub observed: Observed,
    /// True if the load balancer's name belongs to a load balancer that is not ours.
    pub name_taken: bool,
    pub decision: Decision,
}

impl Reconciler {
    /// Reads each load balancer and plans for it. Writes nothing.
    pub async fn inspect(
        &self,
        snapshot: &mut Snapshot,
        listing: &Listing,
    ) -> Result<BTreeMap<Key, Inspection>, Error> {
        let (identity, defaults, now) = (&self.identity, &self.defaults, Timestamp::now());
        let mut history = History::default();
        let mut found: BTreeMap<Key, (Inputs, Cache)> = BTreeMap::new();
        for _ in 0..ROUNDS {
            let keys = listing.keys(identity);
            let all = Inputs::of_all(identity, defaults, snapshot, &history, keys, now);
            if !all.values().all(Inputs::is_complete) {
                let missing = watched(all.values());
                let looked_up = self.cluster.look_up(&missing, &mut snapshot.resources);
                (looked_up.await).map_err(Error::cluster("read Secrets and endpoints"))?;
                continue;
            }
            // The reads run together so that they share lists. The throttle bounds the calls.
            let reads = all.into_iter().map(|(key, inputs)| {
                let known = found.remove(&key).map(|(_, cache)| cache);
                async move {
                    let lookup = Lookup::new(identity, &key, &inputs);
                    let cache = self.read(lookup, known, listing).await;
                    cache.map(|cache| (key, (inputs, cache)))
                }
            });
            found = try_join_all(reads).await?.into_iter().collect();
            let served = found.iter().map(|(key, (inputs, cache))| {
                let served = inputs.served_in(key, &cache.observed);
                (key.clone(), Arc::new(served))
            });
            if std::mem::replace(&mut history.served, served.collect()) == history.served {
                break;
            }
        }

        let (mut inspections, mut reservations) = (BTreeMap::new(), Reservations::default());
        for (key, (inputs, cache)) in found {
            if inputs.assignment.is_none()
                && ingress::is_needed(identity, snapshot, &history, &key, now)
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
            let inspection = Inspection {
                inputs,
                observed: cache.observed,
                name_taken: cache.taken.is_some(),
                decision,
            };
            inspections.insert(key, inspection);
        }
        Ok(inspections)
    }

    async fn read(
        &self,
        lookup: Lookup<'_>,
        known: Option<Cache>,
        listing: &Listing,
    ) -> Result<Cache, Error> {
        let mut cache = known.unwrap_or_else(|| {
            let mut cache = Cache::default();
            cache.apply_listing(listing, lookup);
            cache
        });
        let read = cache.fill(&self.cloud, lookup, false).await;
        read.map(|()| cache).map_err(Error::Observe)
    }

    /// Gathers the [`Environment`]. The clients cache each read, so only the first call costs any.
    pub(super) async fn env(
        &self,
        cloud: &Cloud,
        inputs: &Inputs,
        observed: &Observed,
    ) -> Result<Environment<'_>, openstack::Error> {
        let options = &self.create_options;
        let vip_subnet = observed.summary().and_then(|it| it.vip_subnet.as_ref());
        let subnets = once(vip_subnet.unwrap_or(&options.subnet)).chain(&options.member_subnet);
        // A removal reads no subnet, because the subnet may have been deleted first.
        let has_routes = inputs.has_routes();
        let subnets = try_join_all(subnets.filter(|_| has_routes).map(|id| cloud.subnet(id)));
        let (version, user, subnets) =
            tokio::try_join!(cloud.version(), cloud.identity(), subnets)?;
        let mut subnets = subnets.iter().map(|subnet| subnet.cidr);
        Ok(Environment {
            identity: &self.identity,
            defaults: &self.defaults,
            create_options: options,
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

    /// Whether `cluster-id` names another cluster. Also true if this cluster's id cannot be read,
    /// because load balancers are then kept for longer.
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
        let list = self.cluster.ingresses_now(namespace).await;
        let snapshot = list.map_err(Error::cluster("confirm that the load balancer is unused"))?;
        let (identity, history, now) = (&self.identity, self.history.borrow(), Timestamp::now());
        Ok(ingress::is_needed(identity, &snapshot, &history, key, now))
    }
}
