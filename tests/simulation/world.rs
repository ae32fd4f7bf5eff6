//! The clock, and all that happens on it between two edits.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;

use fastrand::Rng;
use octavia_ingress_controller::balancer::{
    Capabilities, FloatingIp, Id, Identity, Key, Observed, Owner, Step, StoredSecret, Version,
};
use octavia_ingress_controller::model::Patch;
use octavia_ingress_controller::reconcile::Decision;
use octavia_ingress_controller::schedule::Cause;

use crate::cloud::{self, Cloud, UNLIMITED};
use crate::cluster::{Class, Cluster, SharedClass};
use crate::controller::{Controller, RETIRE_AFTER};
use crate::promises::{self, Write};
use crate::tenants::{Expected, Stay, Tenant};
use crate::traffic::{Answer, Traffic};
use crate::turns::Waits;

/// In milliseconds.
pub type Time = u64;
pub const SECOND: Time = 1000;
/// Longer than the longest pause before a step is tried again.
const RETRY: Time = 65 * SECOND;
/// With no write for this long, the controller rests: retries, resyncs and retirements are over.
const QUIET: Time = 130 * SECOND;
/// No change in a world this small takes as many writes.
const MAX_WRITES: usize = 400;
/// The floating IPs that the project holds from the start.
pub const HELD: [[u8; 4]; 2] = [[203, 0, 113, 1], [203, 0, 113, 2]];

#[derive(Debug, PartialEq, Eq)]
pub struct Broken {
    pub promise: u8,
    pub how: String,
}

pub type Checked<T = ()> = Result<T, Broken>;

pub fn broken<T>(promise: u8, how: impl Into<String>) -> Checked<T> {
    let how = how.into();
    Err(Broken { promise, how })
}

/// What the checks remember of one load balancer.
#[derive(Default)]
struct Watch {
    waits: Waits,
    /// Until then, a step may be waiting for its retry after a failure, or after a full quota.
    failing_until: Time,
    full_until: Time,
    lacks_policies_until: Time,
    /// The count of changes at which it was last found without a breach.
    sound_at: u64,
}

pub struct World {
    pub rng: Rng,
    pub now: Time,
    pub cluster: Cluster,
    pub cloud: Cloud,
    pub capabilities: Capabilities,
    pub tenants: BTreeMap<usize, Tenant>,
    /// `None` while it is down.
    pub controller: Option<Controller>,
    /// Of a hundred writes, how many fail.
    pub failure_rate: u8,
    /// The floating IPs that a manifest has named.
    pub named: BTreeSet<IpAddr>,
    pub edited_at: Time,
    pub writes: usize,
    pub status_writes: usize,
    written_at: Time,
    keys: BTreeMap<Owner, Key>,
    watches: BTreeMap<Key, Watch>,
    prints: bool,
}

impl World {
    pub fn new(seed: u64, prints: bool) -> Self {
        let mut rng = Rng::with_seed(seed);
        let public = rng.bool();
        let shared = SharedClass {
            exists: true,
            public,
            floating_ip: (public && rng.u8(..3) == 0).then(|| HELD[0].into()),
        };
        let group = Owner::ClassGroup { name: "all".into() };
        Self {
            now: 0,
            cluster: Cluster::new(shared),
            cloud: cloud_with_foreign_objects(&group),
            capabilities: Capabilities {
                populated_create: rng.u8(..8) > 0,
                batch_members: rng.u8(..8) > 0,
                ..Capabilities::of(Version(rng.u16(28..=30)))
            },
            tenants: BTreeMap::new(),
            controller: Some(Controller::default()),
            failure_rate: 0,
            named: BTreeSet::new(),
            edited_at: 0,
            writes: 0,
            status_writes: 0,
            written_at: 0,
            keys: [(group.clone(), group.key())].into(),
            watches: BTreeMap::new(),
            prints,
            rng,
        }
    }

    pub fn log(&self, line: impl Display) {
        if self.prints {
            println!("{:7.1} {line}", self.now as f64 / SECOND as f64);
        }
    }

    /// With `PLANS` set, a replay shows every plan too.
    pub fn show_plan(&self, key: &Key, Decision { mode, plan, .. }: &Decision) {
        if self.prints && std::env::var_os("PLANS").is_some() {
            let (owner, hold, refusal) = (self.owner(key), &plan.hold, &plan.address_error);
            self.log(format_args!("    {owner}: {mode:?} {hold:?} {refusal:?}"));
            for it in &plan.steps {
                let (readiness, urgency, says) = (it.readiness, it.urgency, &it.description);
                self.log(format_args!("      {readiness:?} {urgency:?}: {says}"));
            }
        }
    }

    pub fn is_foreign(&self, id: &Id) -> bool {
        id.as_str().starts_with("foreign")
    }

    pub fn key(&self, owner: &Owner) -> &Key {
        &self.keys[owner]
    }

    fn owner(&self, key: &Key) -> &Owner {
        self.keys.iter().find(|(_, it)| *it == key).unwrap().0
    }

    pub fn expected<'a>(&'a self, owner: &'a Owner) -> Expected<'a> {
        Expected {
            owner,
            cluster: &self.cluster,
            tenants: &self.tenants,
        }
    }

    pub fn traffic(&self, owner: &Owner) -> Traffic {
        let lb = self.cloud.balancers.get(self.key(owner));
        Traffic::of(lb, lb.and_then(|it| self.cloud.attached(it)), &self.cluster)
    }

    /// Those of each load balancer, to each request.
    pub fn answers(&self) -> Vec<Answer> {
        let outcomes = self.keys.keys().flat_map(|it| self.traffic(it).outcomes);
        outcomes.map(|it| it.answer).collect()
    }

    /// Takes in an edit of anything but a pod.
    pub fn edited(&mut self) {
        for tenant in self.tenants.values_mut() {
            tenant.follow(&self.cluster);
            self.named.extend(tenant.manifest.floating_ip);
            for owner in tenant.stays.keys().chain([&Owner::alone(&tenant.name)]) {
                (self.keys.entry(owner.clone())).or_insert_with(|| owner.key());
            }
        }
        self.watches.values_mut().for_each(|it| it.waits.restart());
        self.edited_at = self.now;
        self.follow_stays();
    }

    /// Frees each Ingress from the load balancers that no client of it can depend on any more.
    fn follow_stays(&mut self) {
        let mut changes = Vec::new();
        for tenant in self.tenants.values() {
            for (owner, stay) in &tenant.stays {
                let is_shown = || {
                    (self.cloud).has_address(self.key(owner), self.cluster.address(&tenant.name))
                };
                let next = match *stay {
                    Stay::Asked | Stay::Optional => continue,
                    _ if !self.traffic(owner).serves(tenant.index) => Stay::Optional,
                    Stay::Published if !is_shown() && self.edited_at == self.now => Stay::Optional,
                    Stay::Published if !is_shown() => {
                        Stay::Retiring(self.now + RETIRE_AFTER - SECOND)
                    }
                    Stay::Retiring(until) if until <= self.now => Stay::Optional,
                    _ => continue,
                };
                changes.push((tenant.index, owner.clone(), next));
            }
        }
        for (index, owner, stay) in changes {
            (self.tenants.get_mut(&index).unwrap().stays).insert(owner, stay);
        }
    }

    pub fn patch(&mut self, patches: &[Patch]) -> Checked {
        for patch in patches {
            if !self.cluster.patch(patch) {
                continue;
            }
            self.written_at = self.now;
            if let Patch::Status(ingress, address) = patch {
                self.log(format_args!("  status of {}: {address:?}", ingress.name));
                self.status_writes += 1;
                self.follow_stays();
            }
        }
        Ok(())
    }

    /// Sends a write to the cloud, and checks it. Returns why the worker takes it for failed.
    pub fn write(
        &mut self,
        key: &Key,
        step: &Step,
        says: &str,
        before: &Observed,
    ) -> Checked<Option<Cause>> {
        let owner = &self.owner(key).clone();
        let mut after = before.clone();
        after.apply(step.clone());
        let can_fail = step.is_for_octavia() && !matches!(step, Step::DeleteLoadBalancer { .. });
        let is_unlucky = self.rng.u8(..100) < self.failure_rate;
        let failure = match is_unlucky.then(|| self.rng.u8(..5)) {
            _ if self.cloud.exceeds_quota(before, &after) => Some(Cause::Quota),
            Some(0) => Some(Cause::Unavailable),
            Some(1) => Some(Cause::Invalid),
            _ if can_fail && cloud::is_unloadable(&after) => Some(Cause::NotCarriedOut),
            Some(2) if can_fail => Some(Cause::OutcomeUnknown { server_error: true }),
            Some(_) if can_fail => Some(Cause::NotCarriedOut),
            _ => None,
        };
        let outcome = failure.as_ref().map(|it| format!(" ({it:?})"));
        let outcome = outcome.unwrap_or_default();
        self.log(format_args!("  {owner}: {says}{outcome}"));

        let mut watch = self.watches.remove(key).unwrap_or_default();
        if watch.failing_until > self.now {
            watch.waits = Waits::default();
        }
        let traffic = |it: &Observed| {
            let address = it.attached().map(|ip| ip.address);
            Traffic::of(it.load_balancer.as_ref(), address, &self.cluster)
        };
        let write = Write {
            expected: self.expected(owner),
            step,
            observed: before,
            before: &traffic(before),
            after: &traffic(&after),
            is_hindered: watch.failing_until.max(watch.full_until) > self.now,
            lacks_policies: watch.lacks_policies_until > self.now,
        };
        let is_refused = matches!(
            failure,
            Some(Cause::Quota | Cause::Unavailable | Cause::Invalid)
        );
        let checked = match cloud::objection(step, before, &after) {
            Some(why) => broken(1, why),
            None if is_refused || !step.is_for_octavia() => write.check(self),
            None => (write.check(self)).and_then(|()| watch.waits.check(&write, &after, self)),
        };
        checked.or_else(|it| broken(it.promise, format!("{owner}: {says}: {}", it.how)))?;
        match failure {
            Some(Cause::Quota) => watch.full_until = self.now + RETRY,
            Some(_) => watch.failing_until = self.now + 2 * RETRY,
            None => {}
        }
        if failure == Some(Cause::Quota) && matches!(step, Step::CreatePolicy { .. }) {
            watch.lacks_policies_until = self.now + RETRY;
        }
        self.watches.insert(key.clone(), watch);
        if is_refused {
            return Ok(failure);
        }
        let fails = failure == Some(Cause::NotCarriedOut);
        self.cloud.accept(key, step.clone(), after, fails, self.now);
        (self.writes, self.written_at) = (self.writes + 1, self.now);
        self.follow_stays();
        Ok(failure.filter(|_| !fails))
    }

    /// Lets the controller and the cloud work for this long.
    pub fn pass(&mut self, duration: Time) -> Checked {
        let end = self.now + duration;
        while self.now < end {
            self.follow_stays();
            if let Some(mut controller) = self.controller.take() {
                controller.run(self)?;
                self.controller = Some(controller);
                self.check_idle()?;
            }
            let wake = self.controller.as_ref().map(Controller::next_wake);
            let ends = self.cloud.jobs.iter().map(|it| it.ends);
            self.now = ends.chain(wake).fold(end, Time::min);
            while let Some(at) = self.cloud.jobs.iter().position(|it| it.ends <= self.now) {
                let job = self.cloud.jobs.remove(at);
                promises::check_attach(self, &job)?;
                self.cloud.finish(&job);
                self.written_at = self.now;
                if let Some(controller) = &mut self.controller {
                    controller.confirm(&job, self.now);
                }
            }
        }
        Ok(())
    }

    /// Promise 4: no load balancer stands still while it has something to take away.
    fn check_idle(&mut self) -> Checked {
        let changes = self.cluster.version + self.writes as u64;
        for (owner, key) in &self.keys {
            let is_busy = self.cloud.jobs.iter().any(|it| it.key == *key);
            let Some(watch) = self.watches.get(key).filter(|_| !is_busy) else {
                continue;
            };
            if watch.failing_until > self.now || watch.sound_at == changes {
                continue;
            }
            let (expected, traffic) = (self.expected(owner), self.traffic(owner));
            if let Some(breach) = promises::first_breach(&expected, &traffic, |_, _| true) {
                return broken(4, format!("{owner} is idle while {breach}"));
            }
            self.watches.get_mut(key).unwrap().sound_at = changes;
        }
        Ok(())
    }

    /// Lets the controller come to rest, with no more failures, and checks what it leaves.
    pub fn settle(&mut self) -> Checked {
        self.log("no more edits or failures");
        self.controller.get_or_insert_default();
        let (limit, rate) = (self.writes + MAX_WRITES, self.failure_rate);
        (self.failure_rate, self.written_at) = (0, self.now);
        while self.now < self.written_at + QUIET {
            self.pass(self.written_at + QUIET - self.now)?;
            if self.writes > limit {
                return broken(5, "the writes never end");
            }
        }
        self.failure_rate = rate;
        if self.cloud.quota != UNLIMITED {
            return Ok(());
        }
        let has_moved = |tenant: &&Tenant| match tenant.home() {
            Some(home) => {
                (self.cloud).has_address(self.key(home), self.cluster.address(&tenant.name))
                    && self.traffic(home).serves(tenant.index)
            }
            None => tenant.manifest.class == Class::Nginx && !tenant.was_replaced,
        };
        for index in Vec::from_iter(self.tenants.values().filter(has_moved).map(|it| it.index)) {
            let stays = &mut self.tenants.get_mut(&index).unwrap().stays;
            stays.retain(|_, stay| *stay == Stay::Asked);
        }
        (self.keys.keys()).try_for_each(|owner| promises::check_rest(self, owner))
    }
}

/// The project's own floating IPs, and what another installation has for a group of the same name.
fn cloud_with_foreign_objects(group: &Owner) -> Cloud {
    let other = Identity::new("staging", "id", "other");
    let held = HELD.map(|address| (address, String::new()));
    let theirs = (
        [203, 0, 113, 9],
        other.floating_ip_description(group, false),
    );
    let ip = |(address, description): ([u8; 4], String)| FloatingIp {
        id: format!("foreign-{}", address[3]).into(),
        address: address.into(),
        description,
        port: None,
    };
    let secret = StoredSecret {
        id: "foreign-secret".into(),
        name: other.secret_name(group, "a/x", "0"),
    };
    let ips = held.into_iter().chain([theirs]).map(ip);
    Cloud::new(ips.collect(), vec![secret])
}
