//! The resync: a few lists that cover the whole fleet.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use itertools::Itertools;
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, warn};

use super::Reconciler;
use crate::balancer::{
    Feature, FloatingIp, Head, Id, Identity, Key, Mark, PoolHealth, StoredSecret,
};
use crate::openstack::{self, Cloud};

/// Every so many resyncs, load balancers are read in full whether or not they seem to have changed.
const RESYNCS_PER_FULL_READ: u64 = 60;
/// Pike's lists can take minutes and gigabytes, so most resyncs there read by id.
const RESYNCS_PER_COSTLY_LIST: u64 = 30;

/// Most load balancers do without Barbican, so a resync does not wait long for it.
const BARBICAN_LIMIT: Duration = Duration::from_secs(20);

pub(super) type Surveys = watch::Receiver<Option<Rc<Survey>>>;

/// A part is `None` if it could not be read, or was not.
pub struct Survey {
    /// Whatever was learnt after this is newer.
    pub(super) started: Instant,
    round: u64,
    /// The load balancers that have a mark.
    heads: Option<BTreeMap<Key, Vec<Head>>>,
    pub(super) floating_ips: Option<Vec<FloatingIp>>,
    pub(super) secrets: Option<Vec<StoredSecret>>,
    pub health: Option<BTreeMap<Id, PoolHealth>>,
}

impl Survey {
    /// For a command, which needs no health and must not take a failed list for an empty one.
    pub async fn take(identity: &Identity, cloud: &Cloud) -> Result<Self, openstack::Error> {
        let started = Instant::now();
        let secrets = async { Ok(our_secrets(identity, cloud).await) };
        let (heads, floating_ips, secrets) =
            tokio::try_join!(cloud.load_balancers(), cloud.floating_ips(), secrets)?;
        Ok(Self {
            started,
            round: 0,
            heads: Some(by_key(heads)),
            floating_ips: Some(floating_ips),
            secrets,
            health: None,
        })
    }

    async fn of_round(identity: &Identity, cloud: &Cloud, round: u64) -> Self {
        let started = Instant::now();
        let octavia = async {
            let cheap = cloud.version().await? >= Feature::CheapLists.since().0;
            if !cheap && !round.is_multiple_of(RESYNCS_PER_COSTLY_LIST) {
                return Ok((None, None));
            }
            let (heads, health) = tokio::try_join!(cloud.load_balancers(), cloud.pool_health())?;
            Ok((Some(by_key(heads)), Some(health)))
        };
        let secrets = timeout(BARBICAN_LIMIT, our_secrets(identity, cloud));
        let (octavia, floating_ips, secrets) = tokio::join!(octavia, cloud.floating_ips(), secrets);
        let secrets = secrets.unwrap_or_default();
        let (heads, health) = noted(octavia).unwrap_or_default();
        Self {
            started,
            round,
            heads,
            floating_ips: noted(floating_ips),
            secrets,
            health,
        }
    }

    /// The load balancers for which the cloud holds something of ours that is not kept on purpose.
    pub fn keys(&self, identity: &Identity) -> BTreeSet<Key> {
        let heads = self.heads.iter().flat_map(BTreeMap::values).flatten();
        let idle = self
            .floating_ips
            .iter()
            .flatten()
            .filter(|ip| ip.port.is_none());
        let descriptions = heads
            .map(|head| &head.description)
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

    pub(super) fn heads(&self, key: &Key) -> Option<&[Head]> {
        Some(self.heads.as_ref()?.get(key).map_or(&[], Vec::as_slice))
    }

    /// The turns are spread, so that no resync reads the whole fleet.
    pub(super) fn is_turn_of(&self, key: &Key) -> bool {
        let offset: u64 = key.as_str().bytes().map(u64::from).sum();
        self.round >= RESYNCS_PER_FULL_READ
            && (self.round + offset).is_multiple_of(RESYNCS_PER_FULL_READ)
    }
}

pub(super) async fn run(reconciler: &Reconciler, publisher: watch::Sender<Option<Rc<Survey>>>) {
    let (identity, cloud) = (&reconciler.identity, reconciler.cloud.background());
    let mut round = 0;
    loop {
        let survey = Survey::of_round(identity, &cloud, round).await;
        // The first round finds the garbage, so it is repeated until it has worked.
        round += u64::from(round > 0 || survey.heads.is_some());
        publisher.send_replace(Some(Rc::new(survey)));
        if let Err(error) = reconciler
            .firewall
            .recheck(identity, &reconciler.cloud)
            .await
        {
            warn!(%error, "cannot check the security group");
        }
        sleep(reconciler.resync_interval).await;
    }
}

/// Only TLS Ingresses need Barbican, and they report its failures themselves.
async fn our_secrets(identity: &Identity, cloud: &Cloud) -> Option<Vec<StoredSecret>> {
    let secrets = cloud.secrets(&identity.secret_pattern(None)).await;
    secrets
        .inspect_err(|error| debug!(%error, "cannot list secrets"))
        .ok()
}

fn by_key(heads: Vec<Head>) -> BTreeMap<Key, Vec<Head>> {
    let marked = heads
        .into_iter()
        .filter_map(|head| Some((head.mark()?.key, head)));
    marked.into_group_map().into_iter().collect()
}

fn noted<T>(read: Result<T, openstack::Error>) -> Option<T> {
    read.inspect_err(|error| warn!(%error, "the resync cannot read the cloud"))
        .ok()
}
