//! A worker's writes to Kubernetes: records, finalizers, statuses and twin Services.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use itertools::Itertools;
use jiff::Timestamp;

use super::{Error, Reconciler, Wish};
use crate::assign::{Assignment, Claim, Record};
use crate::balancer::{Id, Key, Pool};
use crate::cluster;
use crate::model::{Ingress, Name, Twin};

/// Each write is guarded by the version that it was decided on. Whether it wins or loses, the
/// watch brings a newer version and with it a new wish, so no version is written to twice.
pub(super) struct Ledger<'a> {
    reconciler: &'a Reconciler,
    /// The uid and resourceVersion of each Ingress that is known to have moved on.
    outdated: BTreeSet<(String, String)>,
}

/// Where the Ingresses now answer.
pub(super) struct Served<'a> {
    pub load_balancer: &'a Id,
    pub address: Option<IpAddr>,
    pub left_out: &'a BTreeSet<Name>,
    /// Those of `left_out` that only wait for a write to be tried again.
    pub set_back: &'a BTreeMap<Name, String>,
}

impl<'a> Ledger<'a> {
    pub fn new(reconciler: &'a Reconciler) -> Self {
        Self {
            reconciler,
            outdated: BTreeSet::new(),
        }
    }

    /// Forgets versions that the wish has left behind.
    pub fn follow(&mut self, wish: &Wish) {
        let claims = wish.assignment.iter().flat_map(Assignment::claims);
        let current: BTreeSet<_> = claims.map(|claim| version(claim.ingress())).collect();
        self.outdated.retain(|outdated| current.contains(outdated));
    }

    /// Puts the finalizer and the record on those that stay. One that fails stops no other.
    pub async fn claim(&mut self, assignment: &Assignment) -> Result<(), Error> {
        let mut outcome = Ok(());
        for claim in assignment.staying() {
            outcome = outcome.and(self.record(claim.ingress(), &claim.record).await);
        }
        outcome
    }

    /// Publishes the address, and then starts the clock on the load balancers that were left.
    pub async fn publish(
        &mut self,
        assignment: &Assignment,
        served: Served<'_>,
    ) -> Result<(), Error> {
        let now = Timestamp::now();
        let retire_at = now.saturating_add(self.reconciler.retire_after).ok();
        let mut outcome = Ok(());
        // The oldest first, so that a watch that shows only some of these writes shows who decides.
        let claims = assignment
            .served
            .iter()
            .sorted_by_key(|claim| claim.ingress().created);
        for Claim {
            participant,
            record,
        } in claims
        {
            let ingress = &participant.ingress;
            if served.set_back.contains_key(&ingress.name) {
                continue;
            }
            if served.left_out.contains(&ingress.name) {
                let record = record.clone().left_out(&assignment.owner);
                outcome = outcome.and(self.record(ingress, &record).await);
                continue;
            }
            let address = served.address.filter(|_| !participant.leaving);
            let shown = address.filter(|address| ingress.shows(*address));
            let written = match address {
                // A first address is recorded before it is shown, or it could not be withdrawn.
                Some(address) if shown.is_none() && record.address.is_some() => {
                    self.status(ingress, Some(address)).await
                }
                _ => {
                    let record = Record {
                        address: address.or(record.address),
                        ..record.clone()
                    };
                    let record = record.served(
                        &assignment.owner,
                        served.load_balancer,
                        now,
                        shown.and(retire_at),
                    );
                    self.record(ingress, &record).await
                }
            };
            outcome = outcome.and(written);
        }
        outcome
    }

    /// Lets go of the departed. The last load balancer to do so removes the finalizer.
    pub async fn release(&mut self, assignment: &Assignment) -> Result<(), Error> {
        let mut outcome = Ok(());
        for claim in &assignment.departed {
            let (ingress, record) = (
                claim.ingress(),
                claim.record.clone().without(&assignment.owner),
            );
            let withdraw = record.placements.is_empty()
                && !ingress.deleting
                && is_ours_to_withdraw(ingress, &claim.record);
            let written = if withdraw {
                self.status(ingress, None).await
            } else {
                self.record(ingress, &record).await
            };
            outcome = outcome.and(written);
        }
        outcome
    }

    pub async fn apply_twin(&self, twin: &Twin) -> Result<(), Error> {
        let applied = self.reconciler.cluster.apply_twin(twin).await;
        applied.map_err(Error::cluster("keep a NodePort Service"))
    }

    pub async fn delete_twins(
        &self,
        key: &Key,
        wish: &Wish,
        needed: &[Twin],
        pools: &[Pool],
    ) -> Result<(), Error> {
        for (name, service) in wish.unused_twins(key, needed, pools) {
            let deleted = self.reconciler.cluster.delete_twin(name, service).await;
            deleted.map_err(Error::cluster("delete a NodePort Service"))?;
        }
        Ok(())
    }

    async fn record(&mut self, ingress: &Ingress, record: &Record) -> Result<(), Error> {
        let state = record.encode();
        let held = state.is_some() && (ingress.is_held() || !ingress.deleting);
        if ingress.state == state && ingress.is_held() == held {
            return Ok(());
        }
        let cluster = &self.reconciler.cluster;
        self.write(
            ingress,
            "update the Ingress's finalizer",
            cluster.record(ingress, state.as_deref()),
        )
        .await
    }

    async fn status(&mut self, ingress: &Ingress, address: Option<IpAddr>) -> Result<(), Error> {
        let cluster = &self.reconciler.cluster;
        self.write(
            ingress,
            "update the Ingress's status",
            cluster.publish(ingress, address),
        )
        .await
    }

    async fn write<T>(
        &mut self,
        ingress: &Ingress,
        what: &'static str,
        write: impl Future<Output = Result<T, cluster::Error>>,
    ) -> Result<(), Error> {
        if self.outdated.contains(&version(ingress)) {
            return Ok(());
        }
        match write.await {
            Err(error) if !error.is_conflict() => return Err(Error::cluster(what)(error)),
            _ => self.outdated.insert(version(ingress)),
        };
        Ok(())
    }
}

/// Once another controller has published its own address, the status is no longer ours.
fn is_ours_to_withdraw(ingress: &Ingress, record: &Record) -> bool {
    record.address.is_some_and(|address| ingress.shows(address))
}

fn version(ingress: &Ingress) -> (String, String) {
    (ingress.uid.clone(), ingress.resource_version.clone())
}
