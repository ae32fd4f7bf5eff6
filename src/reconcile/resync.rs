//! The resync: a few lists that cover the whole fleet.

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

/// Load balancers take turns to be read in full, whether or not they seem to have changed. A turn
/// comes round no sooner than this.
const RESYNCS_PER_FULL_READ: usize = 60;
/// Pike's lists can take minutes and gigabytes, so most resyncs there read by id.
const RESYNCS_PER_COSTLY_LIST: usize = 30;
const RECOUNTS_PER_RESYNC: usize = 4;

/// Most load balancers do without Barbican, so a resync does not wait long for it.
const BARBICAN_LIMIT: Duration = Duration::from_secs(20);

pub(super) type Listings = watch::Receiver<Option<Rc<Listing>>>;

/// A part is `None` if it could not be read, or was not.
pub struct Listing {
    /// Whatever was learnt after this is newer.
    pub(super) started: Instant,
    pub(super) ended: Instant,
    /// The load balancer that is to be read in full.
    pub(super) turn: Option<Key>,
    /// The load balancers that have a mark.
    summaries: Option<BTreeMap<Key, Vec<Summary>>>,
    pub(super) floating_ips: Option<Vec<FloatingIp>>,
    pub(super) secrets: Option<Vec<StoredSecret>>,
    pub health: Option<BTreeMap<Id, PoolHealth>>,
    /// The pools whose failing members are to be counted.
    pub(super) recounts: Vec<Id>,
}

impl Listing {
    /// For a command, which needs no health and must not take a failed list for an empty one.
    pub async fn take(identity: &Identity, cloud: &Cloud) -> Result<Self, openstack::Error> {
        let started = Instant::now();
        let secrets = async { Ok(our_secrets(identity, cloud).await) };
        let (summaries, floating_ips, secrets) =
            tokio::try_join!(cloud.load_balancers(), cloud.floating_ips(), secrets)?;
        Ok(Self {
            started,
            ended: Instant::now(),
            turn: None,
            summaries: Some(by_key(summaries)),
            floating_ips: Some(floating_ips),
            secrets,
            health: None,
            recounts: Vec::new(),
        })
    }

    async fn of_round(identity: &Identity, cloud: &Cloud, round: usize) -> Self {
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
        let (summaries, health) = noted(octavia).unwrap_or_default();
        Self {
            started,
            ended: Instant::now(),
            turn: None,
            summaries,
            floating_ips: noted(floating_ips),
            secrets,
            recounts: Vec::new(),
            health,
        }
    }

    /// The load balancers for which the cloud holds something of ours that is not kept on purpose.
    pub fn keys(&self, identity: &Identity) -> BTreeSet<Key> {
        let summaries = self.summaries.iter().flat_map(BTreeMap::values).flatten();
        let idle = self
            .floating_ips
            .iter()
            .flatten()
            .filter(|ip| ip.port.is_none());
        let descriptions = summaries
            .map(|summary| &summary.description)
            .chain(idle.map(|ip| &ip.description));
        let marks = descriptions
            .filter_map(|description| Mark::in_description(description))
            .chain(
                self.secrets
                    .iter()
                    .flatten()
                    .filter_map(|secret| Mark::in_secret_name(&secret.name)),
            );
        marks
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
    let (mut round, mut listings, mut roster) = (0, 0, Vec::new());
    loop {
        let mut listing = Listing::of_round(identity, &cloud, round).await;
        if let Some(summaries) = &listing.summaries {
            roster = summaries.keys().cloned().collect();
            listing.recounts = recounts(listing.health.iter().flatten(), listings);
            listings += 1;
        }
        listing.turn = whose_turn(&roster, round).cloned();
        // The first round finds the garbage, so it is repeated until it has worked.
        round += usize::from(round > 0 || listing.summaries.is_some());
        publisher.send_replace(Some(Rc::new(listing)));
        if let Err(error) = reconciler
            .firewall
            .recheck(identity, &reconciler.cloud)
            .await
        {
            warn!(%error, "cannot check the security group");
            // Woken, the workers try again and tell their Ingresses.
            publisher.send_modify(|_| {});
        }
        sleep(reconciler.resync_interval).await;
    }
}

/// One at most, so that a resync costs no more for a large fleet.
fn whose_turn<T>(roster: &[T], round: usize) -> Option<&T> {
    let since_first = round.checked_sub(RESYNCS_PER_FULL_READ)?;
    roster.get(since_first % roster.len().max(RESYNCS_PER_FULL_READ))
}

/// A few of those that are partly down, in turn. One failing node does that to every pool.
fn recounts<'a>(health: impl Iterator<Item = (&'a Id, &'a PoolHealth)>, round: usize) -> Vec<Id> {
    let degraded = health.filter(|(_, health)| **health == PoolHealth::Degraded);
    let degraded = degraded.map(|(pool, _)| pool.clone()).collect_vec();
    let mut turns = degraded.chunks(RECOUNTS_PER_RESYNC);
    let turn = round.checked_rem(turns.len()).and_then(|at| turns.nth(at));
    turn.unwrap_or_default().to_vec()
}

/// Only TLS Ingresses need Barbican, and they report its failures themselves.
async fn our_secrets(identity: &Identity, cloud: &Cloud) -> Option<Vec<StoredSecret>> {
    let secrets = cloud.secrets(&identity.secret_pattern(None)).await;
    secrets
        .inspect_err(|error| debug!(%error, "cannot list secrets"))
        .ok()
}

fn by_key(summaries: Vec<Summary>) -> BTreeMap<Key, Vec<Summary>> {
    let marked = summaries
        .into_iter()
        .filter_map(|summary| Some((summary.mark()?.key, summary)));
    marked.into_group_map().into_iter().collect()
}

fn noted<T>(read: Result<T, openstack::Error>) -> Option<T> {
    read.inspect_err(|error| warn!(%error, "the resync cannot read the cloud"))
        .ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_load_balancer_has_its_turn_at_every_sixtieth_resync_or_once_the_others_have() {
        for (size, period) in [(1, 60), (60, 60), (100, 100)] {
            let roster: Vec<usize> = (0..size).collect();
            let turns = (0..60 + 2 * period).filter_map(|at| Some((whose_turn(&roster, at)?, at)));
            let turns = turns.into_group_map();
            for number in &roster {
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
