//! What a load balancer does with each of a fixed set of requests.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::net::IpAddr;
use std::sync::LazyLock;

use ipnet::IpNet;
use itertools::{Itertools, iproduct};
use octavia_ingress_controller::balancer::{Action, Id, LoadBalancer, Pool, Port, Rule, Status};

use crate::cluster::{Cluster, NAMESPACES, SERVICES, host, service_name};
use crate::haproxy;
use crate::tenants::{INGRESSES, PER_NAMESPACE};

/// Each with the path that nginx makes of it.
const PATHS: [(&str, &str); 7] = [
    ("/", "/"),
    ("/admin", "/admin"),
    ("/admin/x", "/admin/x"),
    ("/b", "/b"),
    ("//admin", "/admin"),
    ("/%61dmin", "/admin"),
    ("/b/../admin", "/admin"),
];
const PER_PORT: usize = NAMESPACES.len() * 2 * PATHS.len();

pub struct Request {
    pub port: Port,
    pub namespace: usize,
    pub label: usize,
    pub host: String,
    pub path: &'static str,
    pub normalised: &'static str,
}

/// Those to port 80, then the same to port 443.
pub static REQUESTS: LazyLock<Vec<Request>> = LazyLock::new(|| {
    let all = iproduct!([Port::HTTP, Port::HTTPS], 0..NAMESPACES.len(), 0..2, PATHS);
    let request = |(port, namespace, label, (path, normalised))| Request {
        port,
        namespace,
        label,
        host: host(namespace, label),
        path,
        normalised,
    };
    all.map(request).collect()
});

impl fmt::Display for Request {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}{}", self.host, self.port, self.path)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Refused,
    Redirect,
    /// One bit for each Service that a member leads to. Without any, it is a 503.
    From(u16),
}

pub const UNAVAILABLE: Answer = Answer::From(0);

impl Answer {
    pub fn services(self) -> u16 {
        match self {
            Self::From(services) => services,
            _ => 0,
        }
    }
}

impl fmt::Display for Answer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let services = (0..16).filter(|it| self.services() & 1 << it != 0);
        match *self {
            UNAVAILABLE => write!(f, "503"),
            Self::From(_) => write!(f, "{}", services.map(service_name).format("+")),
            _ => write!(f, "{self:?}"),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Outcome {
    pub answer: Answer,
    /// The Ingress that the pool is named for.
    pub ingress: Option<usize>,
    /// True if a member leads to no Service of that Ingress's namespace.
    pub is_stale: bool,
    /// The bit of the Service that the pool is named for.
    pub named: Option<u16>,
}

/// A load balancer as its clients find it.
pub struct Traffic {
    /// For each of [`REQUESTS`].
    pub outcomes: Vec<Outcome>,
    pub floating_ip: Option<IpAddr>,
    /// The allow-list of each port that is open.
    pub allowed: BTreeMap<Port, BTreeSet<IpNet>>,
}

impl Traffic {
    pub fn of(lb: Option<&LoadBalancer>, floating_ip: Option<IpAddr>, cluster: &Cluster) -> Self {
        let mut traffic = Self {
            outcomes: vec![without_pool(Answer::Refused); 2 * PER_PORT],
            floating_ip,
            allowed: BTreeMap::new(),
        };
        let Some(lb) = lb.filter(|it| it.summary.status != Status::Error) else {
            return traffic;
        };
        let forward = |id: Option<&Id>| {
            let pool = lb.pools.iter().find(|pool| Some(&pool.id) == id);
            pool.map_or(without_pool(UNAVAILABLE), |pool| outcome(pool, cluster))
        };
        for listener in lb.listeners.iter().filter(|it| it.config.enabled) {
            let config = &listener.config;
            (traffic.allowed).insert(listener.port, config.settings.allowed.clone());
            let start = usize::from(listener.port == Port::HTTPS) * PER_PORT;
            let outcomes = &mut traffic.outcomes[start..][..PER_PORT];
            outcomes.fill(forward(config.default_pool.as_ref()));
            let live = listener.policies.iter().filter(|it| it.is_live());
            // The policy that HAProxy runs first is written last.
            for policy in live.sorted_by_key(|it| it.config.action.phase()).rev() {
                let outcome = match &policy.config.action {
                    Action::Forward(pool) => forward(Some(pool)),
                    _ => without_pool(Answer::Redirect),
                };
                let rules = policy.rules.iter();
                let mut taken = rules.fold(u64::MAX, |all, it| all & matching(&it.rule));
                while taken != 0 {
                    outcomes[taken.trailing_zeros() as usize] = outcome;
                    taken &= taken - 1;
                }
            }
        }
        traffic
    }

    /// Whether a request reaches a Service through a pool of this Ingress.
    pub fn serves(&self, ingress: usize) -> bool {
        (self.outcomes.iter()).any(|it| it.ingress == Some(ingress) && it.answer.services() != 0)
    }
}

fn without_pool(answer: Answer) -> Outcome {
    Outcome {
        answer,
        ingress: None,
        is_stale: false,
        named: None,
    }
}

/// The Ingress that a pool is named for.
pub fn ingress_of(pool: &Pool) -> Option<usize> {
    let words = pool.name.strip_prefix("kube_ingress_")?;
    INGRESSES.iter().position(|it| words.starts_with(it))
}

pub fn outcome(pool: &Pool, cluster: &Cluster) -> Outcome {
    let (ingress, mut services, mut is_stale) = (ingress_of(pool), 0, false);
    for member in &pool.members {
        let service = cluster.service_at(member.address);
        services |= service.map_or(0, |it| 1 << it);
        is_stale |= service.map(|it| it / SERVICES) != ingress.map(|it| it / PER_NAMESPACE);
    }
    let digit = pool
        .name
        .rsplit('_')
        .nth(1)
        .and_then(|it| it[1..].parse::<usize>().ok());
    let named = ingress
        .zip(digit)
        .map(|(it, digit)| 1 << (it / PER_NAMESPACE * SERVICES + digit));
    Outcome {
        answer: Answer::From(services),
        ingress,
        is_stale,
        named,
    }
}

/// One bit for each request to a port that the rule holds for.
fn matching(rule: &Rule) -> u64 {
    thread_local! {
        static KNOWN: RefCell<BTreeMap<Rule, u64>> = RefCell::default();
    }
    KNOWN.with_borrow_mut(|known| {
        if let Some(requests) = known.get(rule) {
            return *requests;
        }
        let policy = [([rule], &Action::Forward(()))];
        let holds = |it: &Request| haproxy::evaluate(policy, &it.host, it.path).is_some();
        let requests = REQUESTS[..PER_PORT].iter().positions(holds);
        *(known.entry(rule.clone())).or_insert(requests.map(|at| 1 << at).sum())
    })
}
