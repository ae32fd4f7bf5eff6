//! Fills the cache, from the cloud or from the listing of a resync.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::{Cache, Children, Freshness, Lookup};
use crate::balancer::{FloatingIp, Mark, Status, StoredSecret, Summary};
use crate::openstack::{Cloud, Error};
use crate::plan::Choice;
use crate::reconcile::Listing;

/// A little more than the resolution of `updated_at`.
const TIMESTAMP_STEP: Duration = Duration::from_millis(1050);

impl Cache {
    /// Reads the invalid parts. A `background` read may wait a second, which saves a later read.
    pub async fn fill(
        &mut self,
        cloud: &Cloud,
        lookup: Lookup<'_>,
        background: bool,
    ) -> Result<(), Error> {
        if self.summary == Freshness::Invalid {
            let known = (self.observed.duplicates.iter()).chain(self.observed.summary());
            let ids = known.map(|it| &it.id).chain(&self.listed_ids);
            let choice = lookup.find(cloud, ids.cloned().collect(), None).await?;
            self.set_choice(choice, Instant::now());
            (self.summary, self.updated) = (Freshness::Fresh, Some(Instant::now()));
        }
        self.read_children(cloud, lookup, background).await?;
        if self.floating_ips == Freshness::Invalid {
            self.read_floating_ips(cloud, lookup).await?;
        }
        if self.secrets == Freshness::Invalid {
            self.read_secrets(cloud, lookup).await?;
        }
        self.read_certificates(cloud, lookup).await;
        Ok(())
    }

    async fn read_children(
        &mut self,
        cloud: &Cloud,
        lookup: Lookup<'_>,
        background: bool,
    ) -> Result<(), Error> {
        let not_before = match self.children {
            Children::Changed(at) | Children::Due(at) if background => Some(at),
            Children::Invalid | Children::Changed(_) => None,
            Children::Due(_) | Children::Presumed | Children::Verified => return Ok(()),
        };
        // No decision depends on the children of a load balancer that is being deleted.
        let is_removal = lookup.is_removal() && lookup.is_ungrouped();
        let is_kept = |it: &&Summary| !is_removal && it.status != Status::Deleting;
        let Some(summary) = self.observed.summary().filter(is_kept) else {
            return Ok(());
        };
        if let Some(at) = not_before {
            sleep_until(at).await;
        }
        self.observed.load_balancer = Some(cloud.tree(summary.clone()).await?);
        self.children = not_before.map_or(Children::Presumed, |_| Children::Verified);
        if self.unknown_secrets().next().is_some() {
            self.secrets = Freshness::Invalid;
        }
        Ok(())
    }

    /// If Neutron fails, keeps the floating IPs of the last read, so that Octavia's steps go on.
    async fn read_floating_ips(&mut self, cloud: &Cloud, lookup: Lookup<'_>) -> Result<(), Error> {
        self.neutron_error = None;
        match cloud.floating_ips().await {
            Ok(all) => self.set_floating_ips(&all, lookup),
            Err(error) if self.has_floating_ips => self.neutron_error = Some(error),
            Err(error) => return Err(error),
        }
        (self.floating_ips, self.updated) = (Freshness::Fresh, Some(Instant::now()));
        Ok(())
    }

    /// Updates the cache from a resync, unless the cache is newer.
    pub fn apply_listing(&mut self, listing: &Listing, lookup: Lookup<'_>) {
        if self.updated > Some(listing.started) {
            return;
        }
        let summaries = listing.summaries(lookup.key);
        let listed = summaries.unwrap_or_default().iter();
        self.listed_ids = listed.map(|summary| summary.id.clone()).collect();
        match summaries.map(|summaries| lookup.choose(summaries.to_vec())) {
            Some(choice @ Choice::Ours { .. }) => {
                self.set_choice(choice, listing.ended);
                self.summary = Freshness::Stale;
            }
            _ => self.summary = Freshness::Invalid,
        }
        let not_before = listing.ended + TIMESTAMP_STEP;
        self.children = match self.children {
            Children::Presumed => Children::Due(not_before),
            Children::Verified if listing.full_read.as_ref() == Some(lookup.key) => {
                Children::Due(not_before)
            }
            // The read is overdue. An edit that keeps failing must not postpone it forever.
            Children::Due(at) if at < not_before => Children::Changed(not_before),
            children => children,
        };
        if let Some(all) = &listing.floating_ips {
            self.set_floating_ips(all, lookup);
            self.floating_ips = Freshness::Stale;
        }
        if let Some(all) = &listing.secrets {
            let is_ours = |secret: &StoredSecret| {
                (lookup.identity).owns_for(lookup.key, Mark::in_secret_name(&secret.name))
            };
            self.observed.secrets.retain(|secret| !is_ours(secret));
            let has_key = |it: &&StoredSecret| it.name.contains(lookup.key.as_str());
            let ours = all.iter().filter(has_key).filter(|it| is_ours(it));
            self.observed.secrets.extend(ours.cloned());
        }
    }

    /// Stores the load balancer that was found, and invalidates the parts that its changes affect.
    fn set_choice(&mut self, choice: Choice, read_at: Instant) {
        let (summary, duplicates, taken) = match choice {
            Choice::Ours {
                summary,
                duplicates,
            } => (Some(*summary), duplicates, None),
            Choice::Taken(why) => (None, Vec::new(), Some(why)),
            Choice::Absent => (None, Vec::new(), None),
        };
        let version = |it: &Summary| (it.id.clone(), it.status, it.updated_at);
        if self.observed.summary().map(version) != summary.as_ref().map(version) {
            self.children = Children::Changed(read_at + TIMESTAMP_STEP);
        }
        let port = |summary: &Summary| summary.vip_port.clone();
        if self.observed.summary().map(port) != summary.as_ref().map(port) {
            (self.floating_ips, self.has_floating_ips) = (Freshness::Invalid, false);
        }
        let old = self.observed.load_balancer.take();
        self.observed.load_balancer = summary.map(|summary| {
            let mut lb = (old.filter(|it| it.summary.id == summary.id)).unwrap_or_default();
            lb.summary = summary;
            lb
        });
        (self.observed.duplicates, self.taken) = (duplicates, taken);
    }

    fn set_floating_ips(&mut self, all: &[FloatingIp], lookup: Lookup<'_>) {
        let ours = all.iter().filter(|ip| lookup.concerns(ip, &self.observed));
        self.observed.floating_ips = ours.cloned().collect();
        (self.has_floating_ips, self.neutron_error) = (true, None);
    }
}
