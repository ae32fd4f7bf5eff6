//! Filling a view, from the cloud or from a survey.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::{Age, Cache, Children, Subject};
use crate::assign::Assignment;
use crate::balancer::{FloatingIp, Id, LoadBalancer, Mark, Status, StoredSecret, Summary};
use crate::openstack::{Cloud, Error};
use crate::plan::Choice;
use crate::reconcile::Listing;

/// The grain of `updated_at`, and a little more.
const CLOCK_GRAIN: Duration = Duration::from_millis(1050);

impl Cache {
    /// Reads whatever is unknown. If `patient`, it may wait a second to spare a later read.
    pub async fn complete(
        &mut self,
        cloud: &Cloud,
        subject: Subject<'_>,
        patient: bool,
    ) -> Result<(), Error> {
        if self.summary == Age::Unknown {
            let choice = self.find(cloud, subject).await?;
            self.accept(choice, Instant::now());
            (self.summary, self.touched) = (Age::Fresh, Some(Instant::now()));
        }
        let unread = match self.children {
            Children::Unknown(settled) => Some(settled.filter(|_| patient)),
            Children::Due(settled) if patient => Some(Some(settled)),
            Children::Due(_) | Children::Presumed | Children::Verified => None,
        };
        if let (Some(settled), Some(summary)) = (unread, self.observed.summary()) {
            // Nothing is decided by the children of a load balancer that is to go, or is going.
            if !(subject.is_removal() && subject.is_lone()) && summary.status != Status::Deleting {
                if let Some(settled) = settled {
                    sleep_until(settled).await;
                }
                self.observed.load_balancer = Some(cloud.tree(summary.clone()).await?);
                self.children = if settled.is_some() {
                    Children::Verified
                } else {
                    Children::Presumed
                };
                if self.unknown_secrets().next().is_some() {
                    self.secrets = Age::Unknown;
                }
            }
        }
        if self.addresses == Age::Unknown {
            self.read_addresses(cloud, subject).await?;
        }
        if self.secrets == Age::Unknown {
            self.read_secrets(cloud, subject).await?;
        }
        self.read_certificates(cloud, subject).await;
        Ok(())
    }

    /// If Neutron fails, the steps in Octavia go on with the addresses as they were.
    async fn read_addresses(&mut self, cloud: &Cloud, subject: Subject<'_>) -> Result<(), Error> {
        self.neutron_fault = None;
        match cloud.floating_ips().await {
            Ok(all) => self.take_addresses(&all, subject),
            Err(error) if self.has_addresses => self.neutron_fault = Some(error),
            Err(error) => return Err(error),
        }
        (self.addresses, self.touched) = (Age::Fresh, Some(Instant::now()));
        Ok(())
    }

    pub fn absorb(&mut self, listing: &Listing, subject: Subject<'_>) {
        if self
            .touched
            .is_some_and(|touched| touched > listing.started)
        {
            return;
        }
        let summaries = listing.summaries(subject.key);
        self.surveyed = summaries
            .into_iter()
            .flatten()
            .map(|summary| summary.id.clone())
            .collect();
        match summaries.map(|summaries| subject.choose(summaries.to_vec())) {
            Some(choice @ Choice::Ours { .. }) => {
                self.accept(choice, listing.ended);
                self.summary = Age::Remembered;
            }
            _ => self.summary = Age::Unknown,
        }
        let settled = listing.ended + CLOCK_GRAIN;
        self.children = match self.children {
            Children::Presumed => Children::Due(settled),
            Children::Verified if listing.turn.as_ref() == Some(subject.key) => {
                Children::Due(settled)
            }
            // An edit that keeps failing must not put the read off for good.
            Children::Due(at) if at < settled => Children::Unknown(Some(settled)),
            children => children,
        };
        if let Some(all) = &listing.floating_ips {
            self.take_addresses(all, subject);
            self.addresses = Age::Remembered;
        }
        if let Some(all) = &listing.secrets {
            let is_ours = |secret: &StoredSecret| {
                subject
                    .identity
                    .owns_for(subject.key, Mark::in_secret_name(&secret.name))
            };
            self.observed.secrets.retain(|secret| !is_ours(secret));
            let ours = all
                .iter()
                .filter(|secret| secret.name.contains(subject.key.as_str()) && is_ours(secret));
            self.observed.secrets.extend(ours.cloned());
        }
    }

    async fn find(&self, cloud: &Cloud, subject: Subject<'_>) -> Result<Choice, Error> {
        let known = self
            .observed
            .duplicates
            .iter()
            .chain(self.observed.summary())
            .map(|summary| summary.id.clone());
        let recorded = subject
            .inputs
            .assignment
            .iter()
            .flat_map(Assignment::served_by);
        let ids: BTreeSet<_> = known
            .chain(recorded)
            .chain(self.surveyed.iter().cloned())
            .collect();
        let summaries = try_join_all(ids.iter().map(|id| cloud.load_balancer(id))).await?;
        match (
            subject.choose(summaries.into_iter().flatten().collect()),
            subject.name(),
        ) {
            (Choice::Absent, Some(name)) => {
                Ok(subject.choose(cloud.load_balancers_named(&name).await?))
            }
            (choice, _) => Ok(choice),
        }
    }

    fn accept(&mut self, choice: Choice, read_at: Instant) {
        let (summary, duplicates, taken) = match choice {
            Choice::Ours {
                summary,
                duplicates,
            } => (Some(*summary), duplicates, None),
            Choice::Taken(why) => (None, Vec::new(), Some(why)),
            Choice::Absent => (None, Vec::new(), None),
        };
        let version = |summary: &Summary| -> (Id, Status, Option<Timestamp>) {
            (summary.id.clone(), summary.status, summary.updated_at)
        };
        if self.observed.summary().map(version) != summary.as_ref().map(version) {
            self.children = Children::Unknown(Some(read_at + CLOCK_GRAIN));
        }
        let port = |summary: &Summary| summary.vip_port.clone();
        if self.observed.summary().map(port) != summary.as_ref().map(port) {
            (self.addresses, self.has_addresses) = (Age::Unknown, false);
        }
        let old = self.observed.load_balancer.take();
        self.observed.load_balancer = summary.map(|summary| {
            let old = old
                .filter(|old| old.summary.id == summary.id)
                .unwrap_or_default();
            LoadBalancer { summary, ..old }
        });
        (self.observed.duplicates, self.taken) = (duplicates, taken);
    }

    fn take_addresses(&mut self, all: &[FloatingIp], subject: Subject<'_>) {
        let ours = all.iter().filter(|ip| subject.concerns(ip, &self.observed));
        self.observed.floating_ips = ours.cloned().collect();
        (self.has_addresses, self.neutron_fault) = (true, None);
    }
}
