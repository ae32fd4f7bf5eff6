//! Octavia, Neutron and Barbican: one project, with quotas and slow writes.

use std::collections::BTreeMap;
use std::net::IpAddr;

use octavia_ingress_controller::balancer::{
    Action, FloatingIp, Id, Key, LoadBalancer, Observed, Pool, Port, Status, Step, StoredSecret,
    mark,
};

use crate::cluster::{Cluster, is_rejected};
use crate::world::{SECOND, Time};

const CREATE: Time = 56 * SECOND;
const WRITE: Time = 4 * SECOND;
/// Long enough for two workers to plan from the same floating IPs.
const CALL: Time = 300;

/// Members, policies and pools.
pub type Counts = [usize; 3];
pub const UNLIMITED: Counts = [usize::MAX; 3];

/// A write that has been accepted.
pub struct Job {
    pub key: Key,
    pub step: Step,
    pub fails: bool,
    pub ends: Time,
}

pub struct Cloud {
    pub balancers: BTreeMap<Key, LoadBalancer>,
    pub floating_ips: Vec<FloatingIp>,
    pub secrets: Vec<StoredSecret>,
    pub quota: Counts,
    pub jobs: Vec<Job>,
    ids: u16,
}

impl Cloud {
    pub fn new(floating_ips: Vec<FloatingIp>, secrets: Vec<StoredSecret>) -> Self {
        Self {
            balancers: BTreeMap::new(),
            floating_ips,
            secrets,
            quota: UNLIMITED,
            jobs: Vec::new(),
            ids: 0,
        }
    }

    /// What a worker reads. `is_named` tells whether its Ingresses name a floating IP.
    pub fn read(&self, key: &Key, is_named: impl Fn(IpAddr) -> bool) -> Observed {
        let load_balancer = self.balancers.get(key).cloned();
        let port = (load_balancer.as_ref()).and_then(|it| it.summary.vip_port.as_ref());
        let ips = self.floating_ips.iter().filter(|ip| {
            ip.description.contains(key.as_str())
                || (port.is_some() && ip.port.as_ref() == port)
                || is_named(ip.address)
        });
        let secrets = (self.secrets.iter()).filter(|it| it.name.contains(key.as_str()));
        let contents = |it: &StoredSecret| {
            let fingerprint = mark::secret_fingerprint(&it.name);
            (it.id.clone(), fingerprint.and_then(Cluster::certificate))
        };
        Observed {
            floating_ips: ips.cloned().collect(),
            certificates: secrets.clone().map(contents).collect(),
            secrets: secrets.cloned().collect(),
            duplicates: Vec::new(),
            load_balancer,
        }
    }

    pub fn attached(&self, lb: &LoadBalancer) -> Option<IpAddr> {
        let mut ips = self.floating_ips.iter();
        (ips.find(|ip| ip.port == lb.summary.vip_port)).map(|ip| ip.address)
    }

    /// Whether the address leads to this load balancer.
    pub fn has_address(&self, key: &Key, address: Option<IpAddr>) -> bool {
        let has = |lb: &LoadBalancer| lb.summary.vip == address || self.attached(lb) == address;
        address.is_some() && self.balancers.get(key).is_some_and(has)
    }

    pub fn usage(&self) -> Counts {
        let add = |sum: Counts, one: Counts| [0, 1, 2].map(|at| sum[at] + one[at]);
        let each = self.balancers.values().map(|it| counts(Some(it)));
        each.fold([0; 3], add)
    }

    pub fn has_only_open_routes(&self) -> bool {
        self.balancers.values().all(|lb| {
            let is_filled =
                |id: &Id| (lb.pools.iter()).any(|it| it.id == *id && !it.members.is_empty());
            let mut policies = lb.listeners.iter().flat_map(|it| &it.policies);
            policies.all(|it| it.config.action.pool().is_some_and(is_filled))
        })
    }

    pub fn exceeds_quota(&self, before: &Observed, after: &Observed) -> bool {
        let [before, after] = [before, after].map(|it| counts(it.load_balancer.as_ref()));
        let used = self.usage();
        (0..3)
            .any(|at| after[at] > before[at] && used[at] + after[at] - before[at] > self.quota[at])
    }

    /// The step with the ids that the cloud gives to what it creates.
    pub fn with_ids(&mut self, step: Step) -> Step {
        let id = self.id();
        let Step::CreateLoadBalancer { mut tree, options } = step else {
            return step.created_as(id);
        };
        let rename = |it: &mut Id| *it = format!("{id}-{it}").into();
        let [high, low] = self.ids.to_be_bytes();
        tree.summary.vip = Some([10, 0, 16 + high, low].into());
        tree.summary.vip_port.iter_mut().for_each(rename);
        rename(&mut tree.summary.id);
        for pool in &mut tree.pools {
            rename(&mut pool.id);
            pool.monitor.iter_mut().for_each(|it| rename(&mut it.id));
            (pool.members.iter_mut().flat_map(|it| &mut it.id)).for_each(rename);
        }
        for listener in &mut tree.listeners {
            rename(&mut listener.id);
            listener.config.default_pool.iter_mut().for_each(rename);
            for policy in &mut listener.policies {
                rename(&mut policy.id);
                policy.rules.iter_mut().for_each(|it| rename(&mut it.id));
                if let Action::Forward(pool) = &mut policy.config.action {
                    rename(pool);
                }
            }
        }
        Step::CreateLoadBalancer { tree, options }
    }

    /// Starts a write. Octavia shows it at once, and Neutron and Barbican when they answer.
    pub fn accept(&mut self, key: &Key, step: Step, after: Observed, fails: bool, now: Time) {
        let (status, takes) = match step {
            Step::CreateLoadBalancer { .. } => (Status::Creating, CREATE),
            Step::DeleteLoadBalancer { .. } => (Status::Deleting, WRITE),
            _ if step.is_for_octavia() => (Status::Updating, WRITE),
            _ => (Status::Active, CALL),
        };
        if step.is_for_octavia() {
            let old = self.balancers.remove(key);
            let new = after
                .load_balancer
                .filter(|_| !(fails && step.deletes_child()));
            let mut lb = new.or(old).unwrap();
            lb.summary.status = status;
            for member in lb.pools.iter_mut().flat_map(|it| &mut it.members) {
                member.id.get_or_insert_with(|| self.id());
            }
            self.balancers.insert(key.clone(), lb);
        }
        let (key, ends) = (key.clone(), now + takes);
        self.jobs.push(Job {
            key,
            step,
            fails,
            ends,
        });
    }

    pub fn finish(&mut self, job: &Job) {
        if let Some(lb) = self.balancers.get_mut(&job.key)
            && job.step.is_for_octavia()
            && !matches!(job.step, Step::DeleteLoadBalancer { .. })
        {
            lb.summary.status = Status::Active;
            if job.fails {
                put_in_error(lb, &job.step);
            }
            return;
        }
        let mut all = Observed {
            load_balancer: self.balancers.remove(&job.key),
            floating_ips: std::mem::take(&mut self.floating_ips),
            secrets: std::mem::take(&mut self.secrets),
            ..Observed::default()
        };
        all.apply(job.step.clone());
        for ip in &mut all.floating_ips {
            if ip.address.is_unspecified() {
                self.ids += 1;
                let [high, low] = self.ids.to_be_bytes();
                ip.address = [198, 51, high, low].into();
            }
        }
        (self.floating_ips, self.secrets) = (all.floating_ips, all.secrets);
        (self.balancers).extend(all.load_balancer.map(|lb| (job.key.clone(), lb)));
    }

    fn id(&mut self) -> Id {
        self.ids += 1;
        format!("id{:04}", self.ids).into()
    }
}

/// The fingerprints of the certificates that HAProxy has to load.
pub fn loaded(observed: &Observed) -> impl Iterator<Item = &str> {
    let listener = (observed.listener(Port::HTTPS)).filter(|it| it.config.enabled);
    let is_used = move |it: &&StoredSecret| {
        listener.is_some_and(|listener| listener.config.certificates.contains(&it.id))
    };
    (observed.secrets.iter().filter(is_used)).filter_map(|it| mark::secret_fingerprint(&it.name))
}

/// Whether HAProxy refuses the config, which fails any write.
pub fn is_unloadable(observed: &Observed) -> bool {
    loaded(observed).any(is_rejected)
}

/// Why Octavia would refuse a write that leads from `before` to `after`, or be wedged by it.
pub fn objection(step: &Step, before: &Observed, after: &Observed) -> Option<&'static str> {
    let has_pool = |id: &Id| after.pools().iter().any(|pool| pool.id == *id);
    let has_secret = |id: &Id| after.secrets.iter().any(|secret| secret.id == *id);
    let is_whole = after.listeners().iter().all(|listener| {
        let pools = (listener.policies.iter()).filter_map(|it| it.config.action.pool());
        pools.chain(&listener.config.default_pool).all(has_pool)
            && listener.config.certificates.iter().all(has_secret)
    });
    let status = before.summary().map(|summary| summary.status);
    Some(match step {
        _ if !is_whole => "leaves a listener with a pool or a secret that does not exist",
        _ if step.is_for_octavia() && status.is_some_and(Status::is_pending) => {
            "is sent to a pending load balancer"
        }
        Step::CreateLoadBalancer { .. } if status.is_some() => "builds a second load balancer",
        Step::AttachFloatingIp { .. } | Step::AllocateFloatingIp { .. }
            if before.attached().is_some() || after.attached().is_none() =>
        {
            "is for a port that is missing, or has a floating IP"
        }
        _ if before == after => "changes nothing",
        _ => return None,
    })
}

fn counts(lb: Option<&LoadBalancer>) -> Counts {
    lb.map_or([0; 3], |lb| {
        [
            lb.pools.iter().map(|it| it.members.len()).sum(),
            lb.listeners.iter().map(|it| it.policies.len()).sum(),
            lb.pools.len(),
        ]
    })
}

/// The child of a load balancer that the step writes. For a batch of members, their pool.
pub fn child(step: &Step) -> Option<&Id> {
    match step {
        Step::SetMembers { pool: id, .. }
        | Step::CreateListener { id, .. }
        | Step::UpdateListener { id, .. }
        | Step::DeleteListener { id }
        | Step::CreatePool { id, .. }
        | Step::UpdatePool { id, .. }
        | Step::DeletePool { id }
        | Step::CreateMember { id, .. }
        | Step::UpdateMember { id, .. }
        | Step::DeleteMember { id, .. }
        | Step::CreateMonitor { id, .. }
        | Step::UpdateMonitor { id, .. }
        | Step::DeleteMonitor { id }
        | Step::CreatePolicy { id, .. }
        | Step::UpdatePolicy { id, .. }
        | Step::DeletePolicy { id }
        | Step::CreateRule { id, .. }
        | Step::UpdateRule { id, .. } => Some(id),
        _ => None,
    }
}

/// The pool that the step writes, or that the policy which it writes leads to.
pub fn pool_of<'a>(step: &Step, observed: &'a Observed) -> Option<&'a Pool> {
    let id = child(step)?;
    let mut policies = observed.listeners().iter().flat_map(|it| &it.policies);
    let policy = policies.find(|it| it.id == *id || it.rules.iter().any(|rule| rule.id == *id));
    let id = policy.and_then(|it| it.config.action.pool()).unwrap_or(id);
    observed.pools().iter().find(|pool| {
        pool.id == *id
            || pool.monitor.as_ref().is_some_and(|it| it.id == *id)
            || pool.members.iter().any(|it| it.id.as_ref() == Some(id))
    })
}

/// A write that fails stays in Octavia's database, with its object in ERROR.
fn put_in_error(lb: &mut LoadBalancer, step: &Step) {
    let Some(id) = child(step) else {
        lb.summary.status = Status::Error;
        return;
    };
    for pool in &mut lb.pools {
        pool.faulty |= pool.id == *id;
        (pool.monitor.iter_mut()).for_each(|it| it.faulty |= it.id == *id);
        (pool.members.iter_mut()).for_each(|it| it.faulty |= it.id.as_ref() == Some(id));
    }
    for listener in &mut lb.listeners {
        listener.faulty |= listener.id == *id;
        for policy in &mut listener.policies {
            policy.faulty |= policy.id == *id;
            (policy.rules.iter_mut()).for_each(|it| it.faulty |= it.id == *id);
        }
    }
}
