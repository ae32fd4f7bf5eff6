//! The dispatcher and the workers of `reconcile`, without their I/O and their caches.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::rc::Rc;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use jiff::Timestamp;
use octavia_ingress_controller::balancer::{
    CreateOptions, FloatingIp, Identity, Key, Mark, Observed, Status, Step,
};
use octavia_ingress_controller::ingress::Defaults;
use octavia_ingress_controller::ingress::{self, Assignment, History};
use octavia_ingress_controller::plan::{Planned, Urgency};
use octavia_ingress_controller::reconcile::{
    Environment, Grace, Inputs, Memory, Mode, Reservations, State, decide, finalizer_patches,
    patches,
};
use octavia_ingress_controller::schedule::{
    Action, Cause, FailureKey, Failures, Fault, Turns, next_action,
};

use crate::cloud::Job;
use crate::world::{Checked, SECOND, Time, World, broken};

pub const RETIRE_AFTER: Time = 60 * SECOND;
const RESYNC: Time = 60 * SECOND;
/// More rounds than this at one instant are a busy loop.
const MAX_ROUNDS: usize = 300;

pub static IDENTITY: LazyLock<Identity> =
    LazyLock::new(|| Identity::new("prod", "id", "openstack"));
static START: LazyLock<Instant> = LazyLock::new(Instant::now);
static SITE: LazyLock<CreateOptions> = LazyLock::new(|| CreateOptions {
    floating_network: Some("public".into()),
    ..CreateOptions::default()
});

fn instant(time: Time) -> Instant {
    *START + Duration::from_millis(time)
}

fn time(instant: Instant) -> Time {
    (instant - *START).as_nanos().div_ceil(1_000_000) as Time
}

fn timestamp(time: Time) -> Timestamp {
    Timestamp::from_millisecond(time as i64).unwrap()
}

/// All that a restart loses.
#[derive(Default)]
pub struct Controller {
    workers: BTreeMap<Key, Worker>,
    shared: Shared,
    /// The version of the cluster that the workers' inputs were made from.
    version: u64,
    retirement: Option<Time>,
    resync: Time,
}

#[derive(Default)]
struct Shared {
    history: History,
    reservations: Reservations,
    /// True if the history has changed since the inputs were made.
    is_ahead: bool,
}

#[derive(Default)]
struct Worker {
    inputs: Rc<Inputs>,
    /// Inputs that it has yet to take up.
    inbox: Option<Inputs>,
    observed: Observed,
    grace: Grace,
    memory: Memory,
    failures: Failures,
    turns: Turns,
    in_flight: Option<Planned>,
    /// A call to Neutron or Barbican, during which it does nothing else.
    calling: Option<Planned>,
    wake: Option<Time>,
    /// True if its last plan rests on what another worker may change.
    awaits_resync: bool,
    has_ended: bool,
}

impl Controller {
    /// When it next acts of its own accord.
    pub fn next_wake(&self) -> Time {
        let idle = self.workers.values().filter(|it| it.calling.is_none());
        let wakes = idle.filter_map(|it| it.wake).chain(self.retirement);
        wakes.fold(self.resync, Time::min)
    }

    /// Does all that is due now.
    pub fn run(&mut self, world: &mut World) -> Checked {
        let now = world.now;
        let mut marked = Vec::new();
        if self.resync <= now {
            self.resync = now + RESYNC;
            marked = listing(world);
            marked.retain(|key| !self.workers.contains_key(key));
            let awaiting = self.workers.values_mut().filter(|it| it.awaits_resync);
            awaiting.for_each(|it| it.wake = Some(now));
        }
        for _ in 0..MAX_ROUNDS {
            if self.shared.is_ahead
                || self.version != world.cluster.version
                || self.retirement.is_some_and(|at| at <= now)
                || !marked.is_empty()
            {
                self.dispatch(world, std::mem::take(&mut marked));
            }
            let due = self.workers.iter_mut().filter(|(_, it)| {
                it.calling.is_none() && (it.inbox.is_some() || it.wake.is_some_and(|at| at <= now))
            });
            let Some((key, worker)) = world.rng.choice(Vec::from_iter(due)) else {
                return Ok(());
            };
            worker.follow(now);
            worker.wake = worker.advance(key, &mut self.shared, world)?;
            if worker.has_ended {
                let key = key.clone();
                self.workers.remove(&key);
                self.shared.history.served.remove(&key);
                self.shared.reservations.remove(&key);
                self.shared.is_ahead = true;
            }
        }
        broken(5, "the workers never come to rest")
    }

    /// Takes in the end of a write.
    pub fn confirm(&mut self, job: &Job, now: Time) {
        let Some(worker) = self.workers.get_mut(&job.key) else {
            return;
        };
        worker.wake = Some(now);
        let planned = match job.step.is_for_octavia() {
            true => worker.in_flight.take(),
            false => worker.calling.take(),
        };
        let Some(planned) = planned else { return };
        match job.fails {
            true => worker.failed(&planned, Cause::NotCarriedOut, now),
            false => (worker.failures).step_succeeded(&planned, &worker.observed, instant(now)),
        }
    }

    fn dispatch(&mut self, world: &mut World, marked: Vec<Key>) {
        let (now, history) = (world.now, &mut self.shared.history);
        let all = Inputs::of_all(
            &IDENTITY,
            &Defaults::default(),
            &world.cluster.snapshot,
            history,
            self.workers.keys().cloned().chain(marked),
            timestamp(now),
        );
        let assignments = || all.values().flat_map(|it| &it.assignment);
        history.remember(assignments());
        let retirement = assignments().filter_map(Assignment::next_retirement).min();
        self.retirement = retirement.map(|at| (at.as_millisecond() as Time).max(now + 1));
        (self.version, self.shared.is_ahead) = (world.cluster.version, false);
        for (key, inputs) in all {
            let is_new = |it: &Assignment| it.served_by().is_empty() || !it.departed.is_empty();
            if let Some(worker) = self.workers.get_mut(&key) {
                worker.inbox = Some(inputs).filter(|it| *it != *worker.inputs);
                continue;
            }
            let mut worker = Worker {
                failures: Failures::with_seed(world.rng.u64(..)),
                wake: Some(now),
                ..Worker::default()
            };
            if inputs.assignment.as_ref().is_some_and(is_new) {
                worker.grace.follow(&worker.inputs, &inputs, instant(now));
            }
            worker.inputs = inputs.into();
            self.workers.insert(key, worker);
        }
    }
}

/// The load balancers that the cloud holds something for.
fn listing(World { cloud, .. }: &World) -> Vec<Key> {
    let idle = cloud.floating_ips.iter().filter(|ip| ip.port.is_none());
    let marks = (idle.filter_map(|ip| Mark::in_description(&ip.description)))
        .chain((cloud.secrets.iter()).filter_map(|it| Mark::in_secret_name(&it.name)))
        .filter(|mark| !mark.is_kept() && IDENTITY.wrote(mark));
    let built = cloud.balancers.keys().cloned();
    marks.map(|mark| mark.key).chain(built).collect()
}

impl Worker {
    fn follow(&mut self, now: Time) {
        let Some(new) = self.inbox.take() else { return };
        let edited = new.edited_since(&self.inputs);
        if !edited.is_empty() || new.has_new_resources(&self.inputs) {
            self.failures.edited(&edited, instant(now));
        }
        self.grace.follow(&self.inputs, &new, instant(now));
        self.inputs = new.into();
    }

    /// One round. Returns when the next is due, unless only a change brings it on.
    fn advance(&mut self, key: &Key, shared: &mut Shared, w: &mut World) -> Checked<Option<Time>> {
        let (inputs, now) = (&*Rc::clone(&self.inputs), instant(w.now));
        w.patch(&finalizer_patches(inputs))?;
        if let Some(retry) = self.failures.retry_at(&FailureKey::Cloud, now) {
            return Ok(Some(time(retry)));
        }
        self.observed = w.cloud.read(key, |address| names(inputs, address));
        let served = Arc::new(inputs.served_in(key, &self.observed));
        if inputs.served.as_ref() != Some(&served) {
            shared.history.served.insert(key.clone(), served);
            shared.is_ahead = true;
            return Ok(Some(w.now));
        }

        let env = Environment {
            identity: &IDENTITY,
            defaults: &Defaults::default(),
            create_options: &SITE,
            retire_after: Duration::from_millis(RETIRE_AFTER),
            inherits_cluster_id: false,
            project: "project".into(),
            capabilities: w.capabilities,
            vip_subnet: ipnet::IpNet::new([10, 0, 0, 0].into(), 16).unwrap(),
            member_subnet: None,
            now: timestamp(w.now),
            instant: now,
        };
        self.memory.observe(inputs, &self.observed, env.now);
        let state = State {
            key,
            inputs,
            observed: &self.observed,
            taken: None,
            in_flight: self.in_flight.as_ref(),
            failures: &self.failures,
            reserved: &shared.reservations.against(key, inputs),
            memory: &self.memory,
        };
        let decision = decide(&env, &state);
        shared.reservations.update(key, &decision);
        let (mode, plan) = (decision.mode, &decision.plan);
        w.show_plan(key, &decision);
        let is_named = |ip: &FloatingIp| names(inputs, ip.address) || ip.is_kept();
        self.awaits_resync = self.observed.floating_ips.iter().any(is_named);
        let dismantles = mode == Mode::Remove && (!plan.steps.is_empty() || plan.hold.is_some());
        let snapshot = &w.cluster.snapshot;
        if dismantles && ingress::is_needed(&IDENTITY, snapshot, &shared.history, key, env.now) {
            self.awaits_resync = true;
            return Ok(None);
        }

        let delays = self.grace.delays(inputs, &decision, &self.failures, now);
        w.patch(&patches(&env, &state, &decision, &delays))?;
        let is_idle = (self.observed.summary()).is_some_and(|summary| !summary.status.is_pending());
        if mode == Mode::Serve && is_idle && plan.is_serving() && delays.until.is_none() {
            self.failures.serving();
        }
        let (failures, turns) = (&self.failures, &self.turns);
        match next_action(plan, &self.observed, failures, turns, &delays, now) {
            Action::Send(planned) => self.send(key, planned, w),
            Action::Wait {
                pending: None,
                until: None,
            } => {
                self.failures.clear(&FailureKey::Cloud);
                self.has_ended = mode == Mode::Remove && inputs.assignment.is_none();
                Ok(None)
            }
            Action::Wait { until, .. } => Ok(until.map(time)),
        }
    }

    fn send(&mut self, key: &Key, planned: &Planned, world: &mut World) -> Checked<Option<Time>> {
        self.turns.record(planned);
        let step = world.cloud.with_ids(planned.as_next());
        let replaces = matches!(step, Step::DeleteLoadBalancer { .. })
            && (self.observed.summary()).is_some_and(|summary| summary.status == Status::Error);
        if let Some(cause) = world.write(key, &step, &planned.description, &self.observed)? {
            self.failed(planned, cause, world.now);
            return Ok(Some(world.now));
        }
        if replaces {
            self.failures.rebuilding(instant(world.now));
        }
        // A worker plans again at once, which takes half of all time and seldom finds anything to do.
        let is_news = matches!(step, Step::CreateLoadBalancer { .. })
            || (planned.urgency == Urgency::Serve
                && matches!(step, Step::SetMembers { .. } | Step::CreateMember { .. }));
        let plans_again = world.rng.u8(..8) == 0 || is_news;
        let mut planned = planned.clone();
        planned.step = step;
        match planned.step.is_for_octavia() {
            true => self.in_flight = Some(planned),
            false => self.calling = Some(planned),
        }
        Ok(plans_again.then_some(world.now))
    }

    fn failed(&mut self, planned: &Planned, cause: Cause, now: Time) {
        let fault = Fault {
            cause,
            message: "failed".into(),
            pause: Duration::ZERO,
        };
        (self.failures).step_failed(planned, &fault, &self.observed, instant(now));
        self.in_flight = None;
    }
}

fn names(inputs: &Inputs, address: IpAddr) -> bool {
    inputs.ingresses().any(|it| it.parsed.names(address))
}
