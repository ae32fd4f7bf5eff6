//! Caches one load balancer's cloud objects, and tracks how fresh each part is.
//!
//! Plans are made from the cache, which costs no call. When a plan has a step, the worker
//! invalidates the stale parts that the step depends on, reads them and plans again. Those parts
//! then stay fresh until the worker next goes idle.

mod lookup;
mod read;
mod secrets;

use jiff::Timestamp;
use tokio::time::Instant;

pub use lookup::Lookup;

use crate::balancer::{Id, Observed, Status, Step, Summary};
use crate::openstack::{Error, Outcome};

/// A part of the cache that is read on its own.
#[derive(Clone, Copy)]
pub(super) enum Part {
    Summary,
    FloatingIps,
    Secrets,
}

impl Part {
    pub const ALL: [Self; 3] = [Self::Summary, Self::FloatingIps, Self::Secrets];
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Freshness {
    /// The part must be read before anything is planned.
    #[default]
    Invalid,
    /// The part is good enough for a plan, but not for a write.
    Stale,
    /// The part was read since the worker was last idle.
    Fresh,
}

/// The freshness of the listeners, pools and their children. `updated_at` shows when they change,
/// but only to the second, so each time here is when that second will have passed.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Children {
    /// They must be read now.
    #[default]
    Invalid,
    /// They must be read. A background read first waits until this time.
    Changed(Instant),
    /// They are usable. A background read waits until this time, and then verifies them.
    Due(Instant),
    /// They are usable, but another client's write may have been missed: one that came just after
    /// our own write, or in the same second as the last.
    Presumed,
    /// They are correct for as long as `updated_at` is unchanged.
    Verified,
}

#[derive(Default)]
pub(super) struct Cache {
    pub observed: Observed,
    /// Why the load balancer's name is not ours to use.
    pub taken: Option<String>,
    /// The ids that the last resync found for this key, duplicates included.
    listed_ids: Vec<Id>,
    summary: Freshness,
    floating_ips: Freshness,
    secrets: Freshness,
    children: Children,
    /// Why the secrets could not be read. Steps that do not depend on them go on.
    barbican_error: Option<Error>,
    /// Why the floating IPs could not be read. The cache then holds those of an earlier read.
    pub neutron_error: Option<Error>,
    /// True once the floating IPs have been read for the present VIP port.
    has_floating_ips: bool,
    /// The time of the last read or write. An older listing is ignored.
    updated: Option<Instant>,
}

impl Cache {
    /// The parts that must be fresh before `step` is sent.
    pub fn parts_for(&self, step: &Step) -> &'static [Part] {
        match step.is_for_neutron() {
            true => &[Part::Summary, Part::FloatingIps],
            false if self.needs_secrets(step) => &[Part::Summary, Part::Secrets],
            false => &[Part::Summary],
        }
    }

    /// Those of `parts` that are not fresh, or `None` if all are.
    pub fn stale(&self, parts: &[Part]) -> Option<Vec<Part>> {
        let freshness = |part: &Part| match part {
            Part::Summary => self.summary,
            Part::FloatingIps => self.floating_ips,
            Part::Secrets => self.secrets,
        };
        let stale = parts.iter().filter(|it| freshness(it) != Freshness::Fresh);
        Some(stale.copied().collect()).filter(|it: &Vec<_>| !it.is_empty())
    }

    /// Makes the next [`Self::fill`] read these parts.
    pub fn invalidate(&mut self, parts: &[Part]) {
        for part in parts {
            match part {
                Part::Summary => self.summary = Freshness::Invalid,
                Part::FloatingIps => self.floating_ips = Freshness::Invalid,
                Part::Secrets => self.secrets = Freshness::Invalid,
            }
        }
    }

    pub fn invalidate_children(&mut self) {
        self.children = Children::Invalid;
    }

    pub fn invalidate_all(&mut self) {
        self.invalidate(&Part::ALL);
        self.invalidate_children();
    }

    /// Invalidates the children if a member's id is unknown, as it is after a batch update. Writing
    /// members one by one needs their ids.
    pub fn require_member_ids(&mut self) {
        let mut members = self.observed.pools().iter().flat_map(|pool| &pool.members);
        if members.any(|member| member.id.is_none()) {
            self.invalidate_children();
        }
    }

    /// Marks every part stale, and invalidates each part whose read failed.
    pub fn expire(&mut self) {
        if self.barbican_error.is_some() {
            self.secrets = Freshness::Invalid;
        }
        if self.neutron_error.is_some() {
            self.floating_ips = Freshness::Invalid;
        }
        for part in [&mut self.summary, &mut self.floating_ips, &mut self.secrets] {
            *part = Freshness::Stale.min(*part);
        }
    }

    /// Marks the floating IPs stale. Other clients may take or move one at any time.
    pub fn expire_floating_ips(&mut self) {
        self.floating_ips = self.floating_ips.min(Freshness::Stale);
    }

    /// The failed read of Barbican or Neutron that makes `step` unsafe to send.
    pub fn blocking_error(&self, step: &Step) -> Option<&Error> {
        match step.is_for_neutron() {
            true => self.neutron_error.as_ref(),
            false => (self.barbican_error.as_ref()).filter(|_| self.needs_secrets(step)),
        }
    }

    /// Whether `step` depends on the secrets. Octavia fetches every certificate for each write, and
    /// the load balancer gets stuck if one is gone.
    fn needs_secrets(&self, step: &Step) -> bool {
        step.is_for_barbican() || (step.is_for_octavia() && self.observed.terminates_tls())
    }

    /// Applies a write that the cloud has accepted, and returns the step with its real id.
    pub fn apply_write(&mut self, step: Step, outcome: Outcome) -> Step {
        self.updated = Some(Instant::now());
        let step = match outcome {
            Outcome::LoadBalancer(mut tree) => {
                tree.summary.lock(Status::Creating);
                (self.observed.load_balancer, self.children) = (Some(*tree), Children::Presumed);
                return step;
            }
            Outcome::FloatingIp(ip) => {
                self.observed.floating_ips.retain(|known| known.id != ip.id);
                self.observed.floating_ips.push(ip);
                return step;
            }
            Outcome::Created(id) => step.created_as(id),
            Outcome::Done => step,
        };
        if let Step::DeleteLoadBalancer { id } = &step {
            let ours = self.observed.load_balancer.as_mut();
            (self.observed.duplicates.iter_mut())
                .chain(ours.map(|lb| &mut lb.summary))
                .filter(|summary| summary.id == *id)
                .for_each(|summary| summary.lock(Status::Deleting));
            return step;
        }
        self.observed.apply(step.clone());
        if let Some(lb) = &mut self.observed.load_balancer
            && step.is_for_octavia()
        {
            lb.summary.lock(Status::Updating);
            self.children = Children::Presumed;
        }
        step
    }

    /// Stores the summary that was read after a write of ours. The children stay as they are.
    pub fn set_summary(&mut self, summary: Summary) {
        self.updated = Some(Instant::now());
        if let Some(lb) = &mut self.observed.load_balancer {
            lb.summary = summary;
        }
    }
}

impl Summary {
    /// Sets the pending status that a write has just caused.
    fn lock(&mut self, status: Status) {
        (self.status, self.updated_at) = (status, Some(Timestamp::now()));
    }
}
