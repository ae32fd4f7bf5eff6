//! Pools, their members and their monitors.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::discriminant;

use super::pairing::Pair;
use super::script::{Script, Terms};
use super::{Context, Readiness, Urgency, create, words};
use crate::balancer::{
    Desired, DesiredPool, Feature, Id, LoadBalancer, Member, Monitor, Policy, Pool, Revocation,
    Step,
};
use crate::model::Name;

/// Room for what surrounds the members in a batch update.
const BATCH_ENVELOPE_BYTES: usize = 20;

pub(super) struct Pools<'a> {
    context: &'a Context<'a>,
    desired: &'a Desired,
    load_balancer: &'a LoadBalancer,
    by_id: HashMap<&'a Id, &'a Pool>,
    paired: BTreeMap<&'a str, Pair<'a>>,
    created: BTreeMap<&'a str, Id>,
    /// By backend, the readiness of a step that counts on its pool having the right members.
    filled: HashMap<&'a str, Readiness>,
}

impl<'a> Pools<'a> {
    /// Brings the members of the `paired` pools up to date. Those `awaiting_guard` have a guard
    /// whose route is not in place yet, and those `outdated` have a route that no guard is for.
    pub fn new(
        context: &'a Context<'a>,
        desired: &'a Desired,
        load_balancer: &'a LoadBalancer,
        paired: BTreeMap<&'a str, Pair<'a>>,
        (awaiting_guard, outdated): (&HashSet<&String>, &HashSet<&Id>),
        script: &mut Script,
    ) -> Self {
        let mut filled = HashMap::new();
        for (name, backend) in &desired.pools {
            let Some(&Pair { pool, in_use }) = paired.get(name.as_str()) else {
                continue;
            };
            let mut terms = terms(backend);
            // A pool in ERROR takes no members.
            if pool.faulty {
                terms = terms.after(update(pool, name, backend, terms, script));
            }
            let is_outdated = outdated.contains(&pool.id) && !backend.members.is_empty();
            if in_use
                && (has_same_service(context, desired, pool, name)
                    || (is_outdated && pool.members.is_empty()))
            {
                let mut terms = terms.with(Urgency::Refresh);
                // The pool may have to be emptied, and must not be filled again meanwhile.
                if is_outdated || awaiting_guard.contains(name) {
                    terms = terms.after(Readiness::Waiting);
                }
                members(context, &pool.id, &pool.members, backend, terms, script);
                continue;
            }
            let repaired = terms.after;
            if in_use && !backend.members.is_empty() {
                terms = terms.after(script.restrictions);
                if awaiting_guard.contains(name) {
                    terms = terms.after(Readiness::Waiting);
                }
            }
            let steps = members(context, &pool.id, &pool.members, backend, terms, script);
            filled.insert(name.as_str(), steps.max(repaired));
        }
        let by_id = load_balancer.pools.iter().map(|pool| (&pool.id, pool));
        Self {
            context,
            desired,
            load_balancer,
            by_id: by_id.collect(),
            paired,
            created: BTreeMap::new(),
            filled,
        }
    }

    pub fn existing(&self, name: &str) -> Option<Id> {
        self.paired.get(name).map(|pair| pair.pool.id.clone())
    }

    /// The existing pools that stand for a backend.
    pub fn paired(&self) -> impl Iterator<Item = &Id> {
        self.paired.values().map(|pair| &pair.pool.id)
    }

    /// The pool of this backend. It is created only now, so that routes answer one by one.
    pub fn ready(&mut self, name: &str, urgency: Urgency, script: &mut Script) -> Option<Id> {
        if let Some(id) = self
            .existing(name)
            .or_else(|| self.created.get(name).cloned())
        {
            return Some(id);
        }
        let (name, backend) = self.desired.pools.get_key_value(name)?;
        let id = script.placeholder_id();
        let step = Step::CreatePool {
            id: id.clone(),
            load_balancer: self.load_balancer.summary.id.clone(),
            name: name.clone(),
            protocol: backend.protocol,
            settings: backend.settings.clone(),
        };
        let terms = match urgency {
            Urgency::Close => terms(backend).with(urgency),
            _ => terms(backend),
        };
        let created = script.push(terms, format!("create a pool for {}", backend.label), step);
        let filled = members(
            self.context,
            &id,
            &[],
            backend,
            terms.after(created),
            script,
        );
        self.filled.insert(name, created.max(filled));
        self.created.insert(name, id.clone());
        Some(id)
    }

    /// The readiness of a step that sends requests to this backend.
    pub fn filled(&self, name: Option<&str>) -> Readiness {
        let filled = name.and_then(|name| self.filled.get(name));
        filled.copied().unwrap_or_default()
    }

    pub fn label(&self, name: &'a str) -> &'a str {
        self.desired
            .pools
            .get(name)
            .map_or(name, |backend| &backend.label)
    }

    /// The Ingress of this backend.
    pub fn source(&self, name: &str) -> Option<&'a Name> {
        self.desired.pools.get(name)?.source.as_ref()
    }

    /// The existing pool that a policy forwards to.
    pub fn behind(&self, policy: &Policy) -> Option<&'a Pool> {
        self.by_id.get(policy.config.action.pool()?).copied()
    }

    /// Whether the pool with this id is, or was, that of the backend `name`.
    pub fn stands_for(&self, id: &Id, name: &str) -> bool {
        self.existing(name).as_ref() == Some(id)
            || self.by_id.get(id).is_some_and(|pool| pool.name == name)
    }

    pub fn tidy(self, script: &mut Script) {
        // First, as it frees quota for the monitors.
        let needed: HashSet<_> = self.paired().collect();
        let referred_to = self.load_balancer.listeners.iter().flat_map(|listener| {
            let routed = (listener.policies.iter()).filter_map(|it| it.config.action.pool());
            routed.chain(&listener.config.default_pool)
        });
        let referred_to: HashSet<_> = referred_to.collect();
        for pool in &self.load_balancer.pools {
            if pool.has_our_name()
                && !self.load_balancer.is_shared(&pool.id)
                && !needed.contains(&pool.id)
            {
                let source = self.context.source_of(pool);
                let mut terms = Terms::tidy(source.as_ref());
                if referred_to.contains(&pool.id) {
                    terms = terms.after(Readiness::Waiting);
                }
                let says = format!("delete the unused pool {}", pool.name);
                let id = pool.id.clone();
                script.push(terms, says, Step::DeletePool { id });
            }
        }
        for (name, backend) in &self.desired.pools {
            let terms = Terms::tidy(backend.source.as_ref()).after(self.filled(Some(name)));
            if let Some(id) = self.created.get(name.as_str()) {
                monitor(id, None, backend, terms, script);
            } else if let Some(Pair { pool, .. }) = self.paired.get(name.as_str()) {
                monitor(&pool.id, pool.monitor.as_ref(), backend, terms, script);
                if !pool.faulty && (pool.name != *name || pool.settings != backend.settings) {
                    update(pool, name, backend, terms, script);
                }
            }
        }
    }
}

/// No address waits for a shared pool, unless its own routes lead there.
fn terms(backend: &DesiredPool) -> Terms<'_> {
    match &backend.source {
        Some(source) => Terms::serve(Some(source)),
        None => Terms::serve(None).with(Urgency::Refresh),
    }
}

/// Whether the pool serves the backend's Service already, and only its nodes or pods change.
fn has_same_service(context: &Context<'_>, desired: &Desired, pool: &Pool, name: &str) -> bool {
    let wanted = desired.pools.get(name).map(|it| &it.members);
    let Some((wanted, first)) = wanted.and_then(|it| Some((it, it.keys().next()?))) else {
        return false;
    };
    let is_wanted = |member: &Member| wanted.contains_key(&member.address);
    let is_stale = |member: &Member| matches!(context.revocations.get(&pool.id), Some(Revocation::Stale(it)) if it.contains(&member.address));
    let has_node_port = |member: &Member| {
        member.address.port() == first.port() && desired.nodes.contains(&first.ip())
    };
    let mut members = pool.members.iter();
    (members.clone().any(is_wanted) || (pool.name == name && !pool.members.is_empty()))
        && members.all(|it| is_wanted(it) || is_stale(it) || has_node_port(it))
}

/// Gives a pool the backend's members, and returns the readiness of a step that counts on them.
pub(super) fn members(
    context: &Context<'_>,
    pool: &Id,
    members: &[Member],
    backend: &DesiredPool,
    terms: Terms,
    script: &mut Script,
) -> Readiness {
    let weight_of = |member: &Member| backend.members.get(&member.address).copied();
    let is_right = |member: &Member| weight_of(member) == Some(member.weight) && !member.faulty;
    if members.len() == backend.members.len() && members.iter().all(is_right) {
        return Readiness::Ready;
    }
    let Context {
        site, capabilities, ..
    } = context;
    let (label, subnet) = (&backend.label, &site.member_subnet);
    let bytes = create::members_bytes(&backend.members, site) + BATCH_ENVELOPE_BYTES;
    let expressible = !backend.members.is_empty() || capabilities.has(Feature::EmptyBatches);
    if capabilities.batch_members && expressible && bytes <= capabilities.body_limit {
        let step = Step::SetMembers {
            pool: pool.clone(),
            members: backend.members.clone(),
            subnet: subnet.clone(),
        };
        return script.push(terms, words::members(backend), step);
    }

    // Additions first, so that the pool is never empty on the way.
    let present: HashSet<_> = members.iter().map(|member| member.address).collect();
    let mut steps = Readiness::Ready;
    for (&address, &weight) in backend.members.iter().filter(|it| !present.contains(it.0)) {
        let step = Step::CreateMember {
            id: script.placeholder_id(),
            pool: pool.clone(),
            address,
            weight,
            subnet: subnet.clone(),
        };
        let says = format!("add member {address} for {label}");
        steps = steps.max(script.push(terms, says, step));
    }
    // Past a quota, removals make the room for them, as long as one member stays.
    let makes_room = steps == Readiness::Blocked && members.len() > 1;
    let terms = if makes_room {
        terms
    } else {
        terms.after(steps)
    };
    for member in members.iter().filter(|it| !is_right(it)) {
        let (Some(id), pool) = (member.id.clone(), pool.clone()) else {
            continue;
        };
        let (verb, step) = match weight_of(member) {
            None => ("remove", Step::DeleteMember { id, pool }),
            Some(weight) => ("update", Step::UpdateMember { id, pool, weight }),
        };
        let says = format!("{verb} member {} for {label}", member.address);
        steps = steps.max(script.push(terms, says, step));
    }
    steps
}

fn update(
    pool: &Pool,
    name: &str,
    backend: &DesiredPool,
    terms: Terms,
    script: &mut Script,
) -> Readiness {
    let verb = match pool {
        Pool { faulty: true, .. } => "repair",
        Pool { settings, .. } if *settings == backend.settings => "rename",
        _ => "change the settings of",
    };
    let step = Step::UpdatePool {
        id: pool.id.clone(),
        name: name.to_owned(),
        settings: backend.settings.clone(),
    };
    script.push(terms, format!("{verb} the pool of {}", backend.label), step)
}

fn monitor(
    pool: &Id,
    current: Option<&Monitor>,
    backend: &DesiredPool,
    mut terms: Terms,
    script: &mut Script,
) {
    let says = |verb: &str| format!("{verb} the health check of {}", backend.label);
    match (current, backend.check.clone()) {
        (Some(current), Some(check)) if discriminant(&current.check) == discriminant(&check) => {
            if current.faulty || current.check != check {
                let id = current.id.clone();
                script.push(terms, says("update"), Step::UpdateMonitor { id, check });
            }
        }
        (current, check) => {
            if let Some(current) = current {
                let id = current.id.clone();
                terms = terms.after(script.push(terms, says("remove"), Step::DeleteMonitor { id }));
            }
            if let Some(check) = check {
                let (id, pool) = (script.placeholder_id(), pool.clone());
                script.push(terms, says("add"), Step::CreateMonitor { id, pool, check });
            }
        }
    }
}
