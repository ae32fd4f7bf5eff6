//! The periodic resync: a few lists that cover all load balancers.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use itertools::Itertools;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::Reconciler;
use crate::balancer::{FloatingIp, Id, Identity, Key, Mark, PoolHealth, StoredSecret, Summary};
use crate::openstack::{self, Cloud};

/// The fewest resyncs between two full reads of one load balancer. Load balancers take turns to be
/// read in full, whether or not they seem to have changed.
const RESYNCS_PER_FULL_READ: usize = 60;
/// Pike's lists can take minutes and gigabytes, so most resyncs there read by id.
const RESYNCS_PER_COSTLY_LIST: usize = 30;
/// The most degraded pools whose failing members are counted in one resync.
const RECOUNTS_PER_RESYNC: usize = 4;

/// How long a resync waits for Barbican, which most load balancers do not need.
const BARBICAN_LIMIT: Duration = Duration::from_secs(20);

pub(super) type Listings = watch::Receiver<Option<Rc<Listing>>>;

/// The lists of one resync. A list is `None` if it failed or was skipped.
pub struct Listing {
    /// When the lists were requested. A cache that was updated later ignores them.
    pub(super) started: Instant,
    pub(super) ended: Instant,
    /// The load balancer that is to be read in full.
    pub(super) full_read: Option<Key>,
    /// The load balancers that have a mark.
    summaries: Option<BTreeMap<Key, Vec<Summary>>>,
    pub(super) floating_ips: Option<Vec<FloatingIp>>,
    pub(super) secrets: Option<Vec<StoredSecret>>,
    pub health: Option<BTreeMap<Id, PoolHealth>>,
    /// The pools whose failing members are to be counted.
    pub(super) recounts: Vec<Id>,
}

impl Listing {
    /// Lists for a command: without health, and with an error if Octavia or Neutron fails.
    pub async fn take(identity: &Identity, cloud: &Cloud) -> Result<Self, openstack::Error> {
        let started = Instant::now();
        let secrets = async { Ok(our_secrets(identity, cloud).await) };
        let (summaries, floating_ips, secrets) =
            tokio::try_join!(cloud.load_balancers(), cloud.floating_ips(), secrets)?;
        Ok(Self {
            started,
            ended: Instant::now(),
            full_read: None,
            summaries: Some(by_key(summaries)),
            floating_ips: Some(floating_ips),
            secrets,
            health: None,
            recounts: Vec::new(),
        })
    }

    async fn for_resync(identity: &Identity, cloud: &Cloud, round: usize) -> Self {
        let started = Instant::now();
        let octavia = async {
            let cheap = cloud.has_cheap_lists().await?;
            if !cheap && !round.is_multiple_of(RESYNCS_PER_COSTLY_LIST) {
                return Ok((None, None));
            }
            let (summaries, health) =
                tokio::try_join!(cloud.load_balancers(), cloud.pool_health())?;
            Ok((Some(by_key(summaries)), Some(health)))
        };
        let secrets = timeout(BARBICAN_LIMIT, our_secrets(identity, cloud));
        let (octavia, floating_ips, secrets) = tokio::join!(octavia, cloud.floating_ips(), secrets);
        let secrets = secrets.unwrap_or_default();
        let (summaries, health) = ok_or_warn("load balancers", octavia).unwrap_or_default();
        Self {
            started,
            ended: Instant::now(),
            full_read: None,
            summaries,
            floating_ips: ok_or_warn("floating IPs", floating_ips),
            secrets,
            recounts: Vec::new(),
            health,
        }
    }

    /// The keys in the marks of our cloud objects, except for floating IPs that are kept on purpose.
    pub fn keys(&self, identity: &Identity) -> BTreeSet<Key> {
        let summaries = self.summaries.iter().flat_map(BTreeMap::values).flatten();
        let floating_ips = self.floating_ips.iter().flatten();
        let detached = floating_ips.filter(|ip| ip.port.is_none());
        let secrets = self.secrets.iter().flatten();
        (summaries.filter_map(Summary::mark))
            .chain(detached.filter_map(|ip| Mark::in_description(&ip.description)))
            .chain(secrets.filter_map(|secret| Mark::in_secret_name(&secret.name)))
            .filter(|mark| identity.wrote(mark) && !mark.is_kept())
            .map(|mark| mark.key)
            .collect()
    }

    pub(super) fn summaries(&self, key: &Key) -> Option<&[Summary]> {
        Some(self.summaries.as_ref()?.get(key).map_or(&[], Vec::as_slice))
    }
}

pub(super) async fn run(reconciler: &Reconciler, publisher: watch::Sender<Option<Rc<Listing>>>) {
    let (identity, cloud) = (&reconciler.identity, reconciler.cloud.background());
    let (mut round, mut listings, mut keys) = (0, 0, Vec::new());
    loop {
        let mut listing = Listing::for_resync(identity, &cloud, round).await;
        if let Some(summaries) = &listing.summaries {
            keys = summaries.keys().cloned().collect();
            listing.recounts = recounts(listing.health.iter().flatten(), listings);
            listings += 1;
        }
        listing.full_read = next_full_read(&keys, round).cloned();
        // The first round finds the garbage, so it is repeated until it has worked.
        round += usize::from(round > 0 || listing.summaries.is_some());
        publisher.send_replace(Some(Rc::new(listing)));
        let group = &reconciler.security_group;
        if let Err(error) = group.resync(identity, &reconciler.cloud).await {
            warn!(%error, "cannot check the security group");
            // This wakes the workers, which retry and record an event on their Ingresses.
            publisher.send_modify(|_| {});
        }
        sleep(reconciler.resync_interval).await;
    }
}

/// The load balancer to read in full. There is at most one, so that a resync has a fixed cost.
fn next_full_read<T>(keys: &[T], round: usize) -> Option<&T> {
    let since_first = round.checked_sub(RESYNCS_PER_FULL_READ)?;
    keys.get(since_first % keys.len().max(RESYNCS_PER_FULL_READ))
}

/// The next few degraded pools. Not all of them, because one failing node degrades every pool.
fn recounts<'a>(health: impl Iterator<Item = (&'a Id, &'a PoolHealth)>, round: usize) -> Vec<Id> {
    let degraded = health.filter(|(_, health)| **health == PoolHealth::Degraded);
    let degraded = degraded.map(|(pool, _)| pool.clone()).collect_vec();
    let mut turns = degraded.chunks(RECOUNTS_PER_RESYNC);
    let turn = round.checked_rem(turns.len()).and_then(|at| turns.nth(at));
    turn.unwrap_or_default().to_vec()
}

/// Lists our Barbican secrets. A failure is only logged: the workers that need Barbican report it.
async fn our_secrets(identity: &Identity, cloud: &Cloud) -> Option<Vec<StoredSecret>> {
    let secrets = cloud.secrets(&identity.secret_pattern(None)).await;
    (secrets.inspect_err(|error| debug!(%error, "cannot list secrets"))).ok()
}

fn by_key(summaries: Vec<Summary>) -> BTreeMap<Key, Vec<Summary>> {
    let keyed = |summary: Summary| Some((summary.mark()?.key, summary));
    let marked = summaries.into_iter().filter_map(keyed);
    marked.into_group_map().into_iter().collect()
}

fn ok_or_warn<T>(what: &str, read: Result<T, openstack::Error>) -> Option<T> {
    let warn = |error: &openstack::Error| warn!(%error, "cannot list the {what}; the next resync tries again");
    read.inspect_err(warn).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_load_balancer_has_its_turn_at_every_sixtieth_resync_or_once_the_others_have() {
        for (size, period) in [(1, 60), (60, 60), (100, 100)] {
            let keys: Vec<usize> = (0..size).collect();
            let turns =
                (0..60 + 2 * period).filter_map(|at| Some((next_full_read(&keys, at)?, at)));
            let turns = turns.into_group_map();
            for number in &keys {
                assert_eq!(turns[number], [60, 60 + period].map(|at| at + *number));
            }
        }
    }

    #[test]
    fn a_few_pools_that_are_partly_down_are_recounted_at_each_resync() {
        let mut health = BTreeMap::from([("up".into(), PoolHealth::Up)]);
        assert_eq!(recounts(health.iter(), 0), []);
        health.extend((0..6).map(|n| (n.to_string().into(), PoolHealth::Degraded)));
        let rounds = [0, 1, 2].map(|round| recounts(health.iter(), round).iter().join(""));
        assert_eq!(rounds, ["0123", "45", "0123"]);
    }
}
