//! What we know of one load balancer's cloud objects, and how recently we learnt it.
//!
//! Plans are made from what is remembered, which costs no call. Only when a plan has a step is the
//! part that the step rests on read again, once for each run of writes.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};
use tracing::debug;

use super::execute::is_lasting;
use super::{Survey, Wish};
use crate::assign::Assignment;
use crate::balancer::{
    FloatingIp, Head, Id, Identity, Key, LoadBalancer, Mark, Observed, Origin, Port, Status, Step,
    StoredSecret, legacy,
};
use crate::openstack::{Cloud, Error, Kind, Outcome};
use crate::plan::{self, Choice};

/// The grain of `updated_at`, and a little more.
const CLOCK_GRAIN: Duration = Duration::from_millis(1050);

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Age {
    /// To be read before anything is planned.
    #[default]
    Unknown,
    Remembered,
    /// Read during this run of writes.
    Fresh,
}

pub(super) struct View {
    pub observed: Observed,
    /// Why the load balancer's name is not ours to use.
    pub taken: Option<String>,
    /// Ids from the last survey, which may include twins.
    surveyed: Vec<Id>,
    head: Age,
    addresses: Age,
    secrets: Age,
    children: Children,
    /// Why the secrets could not be read. Steps that do not rest on them can go on.
    barbican_fault: Option<Error>,
    /// When the cloud was last read or written for it.
    touched: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Children {
    /// To be read, not before this time if that can wait.
    Unknown(Option<Instant>),
    /// Someone else's write may hide behind our own, or in the same second as the last.
    Presumed,
    /// They are as we read them for as long as `updated_at` stands.
    Verified,
}

/// Whose objects are looked for.
#[derive(Clone, Copy)]
pub(super) struct Subject<'a> {
    pub identity: &'a Identity,
    pub key: &'a Key,
    pub wish: &'a Wish,
}

impl Subject<'_> {
    fn name(&self) -> Option<String> {
        Some(
            self.identity
                .load_balancer_name(&self.wish.assignment.as_ref()?.owner),
        )
    }

    fn choose(&self, heads: Vec<Head>) -> Choice {
        let assignment = self.wish.assignment.as_ref();
        let served_by = assignment.map(Assignment::served_by).unwrap_or_default();
        let published = assignment.map(Assignment::published).unwrap_or_default();
        plan::choose(
            self.identity,
            self.key,
            assignment.map(|a| &a.owner),
            (&served_by, &published),
            heads,
        )
    }

    fn is_removal(&self) -> bool {
        self.wish
            .assignment
            .as_ref()
            .is_none_or(|a| a.served.is_empty() && a.frozen.is_empty())
    }

    /// Of a project's many floating IPs, those worth remembering.
    fn concerns(&self, ip: &FloatingIp, observed: &Observed) -> bool {
        let address = ip.address.to_string();
        let claims = self.wish.assignment.iter().flat_map(Assignment::claims);
        let mut annotations = claims.flat_map(|claim| {
            let defaults = claim
                .participant
                .class
                .iter()
                .flat_map(|class| class.annotations.values());
            claim.ingress().annotations.values().chain(defaults)
        });
        ip.description.contains(self.key.as_str())
            || ip
                .port
                .as_ref()
                .is_some_and(|port| observed.has_vip_port(port))
            || annotations.any(|value| value.contains(&address))
    }
}

impl View {
    pub fn new() -> Self {
        Self {
            observed: Observed::default(),
            taken: None,
            surveyed: Vec::new(),
            head: Age::Unknown,
            addresses: Age::Unknown,
            secrets: Age::Unknown,
            children: Children::Unknown(None),
            barbican_fault: None,
            touched: None,
        }
    }

    /// Reads whatever is unknown. If `patient`, it may wait a second to spare a later read.
    pub async fn complete(
        &mut self,
        cloud: &Cloud,
        subject: Subject<'_>,
        patient: bool,
    ) -> Result<(), Error> {
        if self.head == Age::Unknown {
            let choice = self.find(cloud, subject).await?;
            self.accept(choice);
            (self.head, self.touched) = (Age::Fresh, Some(Instant::now()));
        }
        if let (Children::Unknown(settled), Some(head)) = (self.children, self.observed.head()) {
            // Nothing is decided by the children of a load balancer that is to go, or is going.
            if !subject.is_removal() && head.status != Status::Deleting {
                let settled = settled.filter(|_| patient);
                if let Some(settled) = settled {
                    sleep_until(settled).await;
                }
                self.observed.load_balancer = Some(cloud.tree(head.clone()).await?);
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
            let all = match cloud.floating_ips().await {
                // A cloud without routers has none.
                Err(error) if error.kind() == Kind::NotFound => Vec::new(),
                all => all?,
            };
            self.take_addresses(&all, subject);
            (self.addresses, self.touched) = (Age::Fresh, Some(Instant::now()));
        }
        if self.secrets == Age::Unknown {
            self.read_secrets(cloud, subject).await?;
        }
        Ok(())
    }

    /// Whether all that `step` rests on is fresh. What is not will be read by [`Self::complete`].
    pub fn supports(&mut self, step: &Step) -> bool {
        let other = match step.is_for_neutron() {
            true => Some(&mut self.addresses),
            false => self.rests_on_secrets(step).then_some(&mut self.secrets),
        };
        demand(other.into_iter().chain([&mut self.head]))
    }

    /// As [`Self::supports`], for concluding that nothing is left, or that an address cannot be had.
    pub fn supports_conclusion(&mut self) -> bool {
        demand([&mut self.head, &mut self.addresses, &mut self.secrets])
    }

    /// Why `step` cannot be taken safely, for want of Barbican.
    pub fn obstacle(&self, step: &Step) -> Option<&Error> {
        self.barbican_fault
            .as_ref()
            .filter(|_| self.rests_on_secrets(step))
    }

    /// Each write makes Octavia fetch every certificate, and wedges it if one is gone.
    fn rests_on_secrets(&self, step: &Step) -> bool {
        step.is_for_barbican() || (step.locks() && self.observed.listener(Port::Https).is_some())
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
        for age in [&mut self.head, &mut self.addresses, &mut self.secrets] {
            *age = (*age).min(Age::Remembered);
        }
    }

    pub fn doubt_head(&mut self) {
        self.head = Age::Unknown;
    }

    pub fn doubt_all(&mut self) {
        (self.head, self.addresses, self.secrets) = Default::default();
        self.children = Children::Unknown(None);
    }

    /// Takes in a write that the cloud has accepted, and returns it with its real id.
    pub fn record(&mut self, step: Step, outcome: Outcome) -> Step {
        self.touched = Some(Instant::now());
        let step = match outcome {
            Outcome::LoadBalancer(mut tree) => {
                tree.head.lock(Status::Creating);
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
                twins,
                ..
            } = &mut self.observed;
            let heads = twins
                .iter_mut()
                .chain(load_balancer.as_mut().map(|lb| &mut lb.head));
            heads
                .filter(|head| head.id == *id)
                .for_each(|head| head.lock(Status::Deleting));
            return step;
        }
        self.observed.apply(step.clone());
        if let Some(lb) = self
            .observed
            .load_balancer
            .as_mut()
            .filter(|_| step.locks())
        {
            lb.head.lock(Status::Updating);
            self.children = Children::Presumed;
        }
        step
    }

    /// Takes in the head that followed a write of ours, whose effect is known.
    pub fn settle(&mut self, head: Head) {
        self.touched = Some(Instant::now());
        if let Some(lb) = &mut self.observed.load_balancer {
            lb.head = head;
        }
    }

    /// Takes in the head that followed a write, after which the children have to be read.
    pub fn reread(&mut self, head: Head) {
        self.settle(head);
        self.children = Children::Unknown(None);
    }

    pub fn absorb(&mut self, survey: &Survey, subject: Subject<'_>) {
        if self.touched.is_some_and(|touched| touched > survey.started) {
            return;
        }
        let heads = survey.heads(subject.key);
        self.surveyed = heads
            .into_iter()
            .flatten()
            .map(|head| head.id.clone())
            .collect();
        match heads.map(|heads| subject.choose(heads.to_vec())) {
            Some(choice @ Choice::Ours { .. }) => {
                self.accept(choice);
                self.head = Age::Remembered;
            }
            _ => self.head = Age::Unknown,
        }
        if self.children == Children::Presumed || survey.is_turn_of(subject.key) {
            self.children = Children::Unknown(Some(Instant::now() + CLOCK_GRAIN));
        }
        if let Some(all) = &survey.floating_ips {
            self.take_addresses(all, subject);
            self.addresses = Age::Remembered;
        }
        if let Some(all) = &survey.secrets {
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
            .twins
            .iter()
            .chain(self.observed.head())
            .map(|head| head.id.clone());
        let recorded = subject
            .wish
            .assignment
            .iter()
            .flat_map(Assignment::served_by);
        let ids: BTreeSet<_> = known
            .chain(recorded)
            .chain(self.surveyed.iter().cloned())
            .collect();
        let heads = try_join_all(ids.iter().map(|id| cloud.load_balancer(id))).await?;
        match (
            subject.choose(heads.into_iter().flatten().collect()),
            subject.name(),
        ) {
            (Choice::Absent, Some(name)) => {
                Ok(subject.choose(cloud.load_balancers_named(&name).await?))
            }
            (choice, _) => Ok(choice),
        }
    }

    fn accept(&mut self, choice: Choice) {
        let (head, twins, taken) = match choice {
            Choice::Ours { head, twins } => (Some(*head), twins, None),
            Choice::Taken(why) => (None, Vec::new(), Some(why)),
            Choice::Absent => (None, Vec::new(), None),
        };
        let version = |head: &Head| -> (Id, Status, Option<Timestamp>) {
            (head.id.clone(), head.status, head.updated_at)
        };
        if self.observed.head().map(version) != head.as_ref().map(version) {
            self.children = Children::Unknown(Some(Instant::now() + CLOCK_GRAIN));
        }
        let port = |head: &Head| head.vip_port.clone();
        if self.observed.head().map(port) != head.as_ref().map(port) {
            self.addresses = Age::Unknown;
        }
        let old = self.observed.load_balancer.take();
        self.observed.load_balancer = head.map(|head| {
            let old = old.filter(|old| old.head.id == head.id).unwrap_or_default();
            LoadBalancer { head, ..old }
        });
        (self.observed.twins, self.taken) = (twins, taken);
    }

    fn take_addresses(&mut self, all: &[FloatingIp], subject: Subject<'_>) {
        let ours = all.iter().filter(|ip| subject.concerns(ip, &self.observed));
        self.observed.floating_ips = ours.cloned().collect();
    }

    fn secrets_in_use(&self) -> impl Iterator<Item = &Id> {
        self.observed
            .listener(Port::Https)
            .into_iter()
            .flat_map(|listener| &listener.config.certificates)
    }

    fn unknown_secrets(&self) -> impl Iterator<Item = &Id> {
        self.secrets_in_use()
            .filter(|id| self.observed.secrets.iter().all(|secret| secret.id != **id))
    }

    async fn read_secrets(&mut self, cloud: &Cloud, subject: Subject<'_>) -> Result<(), Error> {
        self.barbican_fault = None;
        let adopted = self
            .observed
            .load_balancer
            .as_ref()
            .is_some_and(|lb| lb.origin() != Origin::Created);
        let legacy = subject.name().filter(|_| adopted || subject.is_removal());
        let tls = self.observed.listener(Port::Https).is_some();
        let wanted = !subject.wish.interest.secrets.is_empty();
        if !(tls
            || wanted
            || legacy.is_some()
            || subject.is_removal()
            || !self.observed.secrets.is_empty())
        {
            self.secrets = Age::Fresh;
            return Ok(());
        }
        let read = async {
            let patterns = [
                Some(subject.identity.secret_pattern(Some(subject.key))),
                legacy.as_deref().map(legacy::secret_pattern),
            ];
            let mut secrets = try_join_all(
                patterns
                    .iter()
                    .flatten()
                    .map(|pattern| cloud.secrets(pattern)),
            )
            .await?
            .concat();
            let unlisted = self
                .secrets_in_use()
                .filter(|id| secrets.iter().all(|secret| secret.id != **id));
            let others = try_join_all(unlisted.map(|id| cloud.secret(id))).await?;
            secrets.extend(others.into_iter().flatten());
            Ok::<_, Error>(secrets)
        };
        match read.await {
            Ok(secrets) => self.observed.secrets = secrets,
            Err(error) if subject.is_removal() => {
                // A resync collects what has our mark. Nothing would find the Go controller's later.
                let mut claims = subject.wish.assignment.iter().flat_map(Assignment::claims);
                if !is_lasting(error.kind()) && claims.any(|claim| !claim.ingress().tls.is_empty())
                {
                    return Err(error);
                }
                debug!(%error, "cannot list secrets");
                self.observed.secrets.clear();
            }
            Err(error) => {
                let unknown = self.unknown_secrets().map(|id| StoredSecret {
                    id: id.clone(),
                    name: String::new(),
                });
                let presumed: Vec<_> = unknown.collect();
                self.observed.secrets.extend(presumed);
                self.barbican_fault = Some(error);
            }
        }
        (self.secrets, self.touched) = (Age::Fresh, Some(Instant::now()));
        Ok(())
    }
}

/// Whether all are fresh. Those that are not become unknown.
fn demand<'a>(ages: impl IntoIterator<Item = &'a mut Age>) -> bool {
    let stale = ages.into_iter().filter(|age| **age != Age::Fresh);
    stale.map(|age| *age = Age::Unknown).count() == 0
}

impl Head {
    /// What a write that was accepted just now does to it.
    fn lock(&mut self, status: Status) {
        (self.status, self.updated_at) = (status, Some(Timestamp::now()));
    }
}
