//! What we know of one load balancer's cloud objects, and how recently we learnt it.
//!
//! Plans are made from what is remembered, which costs no call. Only when a plan has a step is the
//! part that the step rests on read again, once for each run of writes.

mod read;
mod secrets;
mod subject;

use jiff::Timestamp;
use tokio::time::Instant;

pub(super) use subject::Subject;

use crate::balancer::{Id, Observed, Status, Step, Summary};
use crate::openstack::{Error, Outcome};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    /// To be read before anything is planned.
    #[default]
    Unknown,
    Remembered,
    /// Read during this run of writes.
    Fresh,
}

pub(super) struct Cache {
    pub observed: Observed,
    /// Why the load balancer's name is not ours to use.
    pub taken: Option<String>,
    /// Ids from the last survey, which may include duplicates.
    surveyed: Vec<Id>,
    summary: Age,
    addresses: Age,
    secrets: Age,
    children: Children,
    /// Why the secrets could not be read. Steps that do not rest on them can go on.
    barbican_fault: Option<Error>,
    /// The same for the floating IPs.
    neutron_fault: Option<Error>,
    /// True once the floating IPs have been read for the present VIP port.
    has_addresses: bool,
    /// When the cloud was last read or written for it.
    touched: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Children {
    /// To be read, not before this time if that can wait.
    Unknown(Option<Instant>),
    /// Believed to be right, but to be read after this time. An edit does not wait for that.
    Due(Instant),
    /// Someone else's write may hide behind our own, or in the same second as the last.
    Presumed,
    /// They are as we read them for as long as `updated_at` stands.
    Verified,
}

impl Cache {
    pub fn new() -> Self {
        Self {
            observed: Observed::default(),
            taken: None,
            surveyed: Vec::new(),
            summary: Age::Unknown,
            addresses: Age::Unknown,
            secrets: Age::Unknown,
            children: Children::Unknown(None),
            barbican_fault: None,
            neutron_fault: None,
            has_addresses: false,
            touched: None,
        }
    }

    /// Whether all that `step` rests on is fresh. What is not will be read by [`Self::complete`].
    pub fn supports(&mut self, step: &Step) -> bool {
        let other = match step.is_for_neutron() {
            true => Some(&mut self.addresses),
            false => self.rests_on_secrets(step).then_some(&mut self.secrets),
        };
        demand(other.into_iter().chain([&mut self.summary]))
    }

    /// As [`Self::supports`], for concluding that nothing is left, or that an address cannot be had.
    pub fn supports_conclusion(&mut self) -> bool {
        demand([&mut self.summary, &mut self.addresses, &mut self.secrets])
    }

    /// Why `step` cannot be taken safely, for want of Barbican or Neutron.
    pub fn obstacle(&self, step: &Step) -> Option<&Error> {
        match step.is_for_neutron() {
            true => self.neutron_fault.as_ref(),
            false => self
                .barbican_fault
                .as_ref()
                .filter(|_| self.rests_on_secrets(step)),
        }
    }

    /// Why the floating IPs are only those of an earlier read.
    pub fn neutron_fault(&self) -> Option<&Error> {
        self.neutron_fault.as_ref()
    }

    /// Each write makes Octavia fetch every certificate, and wedges it if one is gone.
    fn rests_on_secrets(&self, step: &Step) -> bool {
        step.is_for_barbican() || (step.locks() && self.observed.terminates_tls())
    }

    /// Others take and move floating IPs at any time, so a read of them is soon out of date.
    pub fn age_addresses(&mut self) {
        self.addresses = self.addresses.min(Age::Remembered);
    }

    /// Ends a run of writes.
    pub fn age(&mut self) {
        if self.barbican_fault.is_some() {
            self.secrets = Age::Unknown;
        }
        if self.neutron_fault.is_some() {
            self.addresses = Age::Unknown;
        }
        for age in [&mut self.summary, &mut self.addresses, &mut self.secrets] {
            *age = (*age).min(Age::Remembered);
        }
    }

    pub fn doubt_head(&mut self) {
        self.summary = Age::Unknown;
    }

    pub fn doubt_all(&mut self) {
        (self.summary, self.addresses, self.secrets) = Default::default();
        self.children = Children::Unknown(None);
    }

    /// Members that a batch made are not known by id, which writing them one by one needs.
    pub fn demand_member_ids(&mut self) {
        let mut members = self.observed.pools().iter().flat_map(|pool| &pool.members);
        if members.any(|member| member.id.is_none()) {
            self.children = Children::Unknown(None);
        }
    }

    /// Takes in a write that the cloud has accepted, and returns it with its real id.
    pub fn record(&mut self, step: Step, outcome: Outcome) -> Step {
        self.touched = Some(Instant::now());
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
            let Observed {
                load_balancer,
                duplicates,
                ..
            } = &mut self.observed;
            let summaries = duplicates
                .iter_mut()
                .chain(load_balancer.as_mut().map(|lb| &mut lb.summary));
            summaries
                .filter(|summary| summary.id == *id)
                .for_each(|summary| summary.lock(Status::Deleting));
            return step;
        }
        self.observed.apply(step.clone());
        if let Some(lb) = self
            .observed
            .load_balancer
            .as_mut()
            .filter(|_| step.locks())
        {
            lb.summary.lock(Status::Updating);
            self.children = Children::Presumed;
        }
        step
    }

    /// Takes in the head that followed a write of ours, whose effect is known.
    pub fn settle(&mut self, summary: Summary) {
        self.touched = Some(Instant::now());
        if let Some(lb) = &mut self.observed.load_balancer {
            lb.summary = summary;
        }
    }

    /// Takes in the head that followed a write, after which the children have to be read.
    pub fn reread(&mut self, summary: Summary) {
        self.settle(summary);
        self.children = Children::Unknown(None);
    }
}

/// Whether all are fresh. Those that are not become unknown.
fn demand<'a>(ages: impl IntoIterator<Item = &'a mut Age>) -> bool {
    let stale = ages.into_iter().filter(|age| **age != Age::Fresh);
    stale.map(|age| *age = Age::Unknown).count() == 0
}

impl Summary {
    /// What a write that was accepted just now does to it.
    fn lock(&mut self, status: Status) {
        (self.status, self.updated_at) = (status, Some(Timestamp::now()));
    }
}
