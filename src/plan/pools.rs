//! Plans the writes to pools, their members and their monitors.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::discriminant;

use super::align::Alignment;
use super::builder::{PlanBuilder, StepMeta};
use super::pairing::Pair;
use super::{Context, Readiness, Urgency, create, describe};
use crate::balancer::{
    Desired, DesiredPool, Feature, Id, LoadBalancer, Member, Monitor, Policy, Pool, Port,
    Revocation, Route, Step,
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
    /// By pool name, the readiness of a step that depends on the pool having the right members.
    filled: HashMap<&'a str, Readiness>,
}

impl<'a> Pools<'a> {
    pub fn new(
        context: &'a Context<'a>,
        desired: &'a Desired,
        load_balancer: &'a LoadBalancer,
        paired: BTreeMap<&'a str, Pair<'a>>,
    ) -> Self {
        let by_id = load_balancer.pools.iter().map(|pool| (&pool.id, pool));
        Self {
            context,
            desired,
            load_balancer,
            by_id: by_id.collect(),
            paired,
            created: BTreeMap::new(),
            filled: HashMap::new(),
        }
    }

    /// Plans the member updates of the pools that exist.
    pub fn update_members(
        &mut self,
        routes: &BTreeMap<Port, &Alignment<'a>>,
        builder: &mut PlanBuilder,
    ) {
        let (context, desired) = (self.context, self.desired);
        // The pools with a guard whose route is not in place yet.
        let unsettled = routes.values().flat_map(|it| it.unsettled());
        let awaiting_guard: HashSet<_> = unsettled.flat_map(|route| &route.protects).collect();
        // The guarded pools with an old route, which no guard covers.
        let mut outdated = HashSet::new();
        if !context.guarded_pools.is_empty() {
            let paired = |name: &str| self.paired.get(name).map(|it| &it.pool.id);
            outdated.extend(routes.values().flat_map(|it| it.outdated(paired)));
            outdated.extend(self.load_balancer.listeners.iter().filter_map(|listener| {
                let wanted = desired
                    .listeners
                    .get(&listener.port)?
                    .default_pool
                    .as_deref();
                (listener.config.default_pool.as_ref())
                    .filter(|it| wanted.and_then(paired) != Some(it))
            }));
            outdated.retain(|it| context.guarded_pools.contains(it));
        }
        for (name, wanted) in &desired.pools {
            let Some(&Pair { pool, in_use }) = self.paired.get(name.as_str()) else {
                continue;
            };
            let mut meta = meta(wanted);
            // A pool in ERROR takes no members.
            if pool.faulty {
                meta = meta.after(update(pool, name, wanted, meta, builder));
            }
            let is_outdated = outdated.contains(&pool.id) && !wanted.members.is_empty();
            let is_refill = is_outdated && pool.members.is_empty();
            let is_refresh =
                in_use && (is_refill || has_same_service(context, desired, pool, name));
            let is_repointed = in_use && !is_refresh && !wanted.members.is_empty();
            let repaired = meta.after;
            if is_refresh {
                meta = meta.with(Urgency::Refresh);
            } else if is_repointed {
                meta = meta.after(builder.restrictions);
            }
            // The pool may have to be emptied, and must not be filled again meanwhile.
            if (is_refresh && is_outdated)
                || ((is_refresh || is_repointed) && awaiting_guard.contains(name))
            {
                meta = meta.after(Readiness::Waiting);
            }
            let steps = members(context, &pool.id, &pool.members, wanted, meta, builder);
            if !is_refresh {
                self.filled.insert(name, steps.max(repaired));
            }
        }
    }

    pub fn existing(&self, name: &str) -> Option<Id> {
        self.paired.get(name).map(|pair| pair.pool.id.clone())
    }

    /// The existing pools that are paired with a desired one.
    pub fn paired(&self) -> impl Iterator<Item = &Id> {
        self.paired.values().map(|pair| &pair.pool.id)
    }

    /// Returns a pool's id, and plans its create on first use, so that routes answer one by one.
    pub fn ensure(
        &mut self,
        name: &str,
        urgency: Urgency,
        builder: &mut PlanBuilder,
    ) -> Option<Id> {
        if let Some(id) = self.existing(name).or(self.created.get(name).cloned()) {
            return Some(id);
        }
        let (name, wanted) = self.desired.pools.get_key_value(name)?;
        let id = builder.placeholder_id();
        let step = Step::CreatePool {
            id: id.clone(),
            load_balancer: self.load_balancer.summary.id.clone(),
            name: name.clone(),
            protocol: wanted.protocol,
            settings: wanted.settings.clone(),
        };
        let meta = match urgency {
            Urgency::Close => meta(wanted).with(urgency),
            _ => meta(wanted),
        };
        let created = builder.push(meta, format!("create a pool for {}", wanted.label), step);
        let filled = members(self.context, &id, &[], wanted, meta.after(created), builder);
        self.filled.insert(name, created.max(filled));
        self.created.insert(name, id.clone());
        Some(id)
    }

    /// The readiness of a step that sends requests to this pool.
    pub fn filled(&self, name: Option<&str>) -> Readiness {
        let filled = name.and_then(|name| self.filled.get(name));
        filled.copied().unwrap_or_default()
    }

    pub fn describe(&self, port: Port, route: &Route) -> String {
        describe::route(port, route, self.desired)
    }

    /// The source of this desired pool.
    pub fn source(&self, name: &str) -> Option<&'a Name> {
        self.desired.pools.get(name)?.source.as_ref()
    }

    /// The existing pool that a policy forwards to.
    pub fn behind(&self, policy: &Policy) -> Option<&'a Pool> {
        self.by_id.get(policy.config.action.pool()?).copied()
    }

    /// Whether the pool with this id is paired with the desired pool `name`, or has that name.
    pub fn is_pool_of(&self, id: &Id, name: &str) -> bool {
        self.existing(name).as_ref() == Some(id)
            || self.by_id.get(id).is_some_and(|pool| pool.name == name)
    }

    pub fn tidy(self, builder: &mut PlanBuilder) {
        // Deletes come first, as they free quota for the monitors.
        let needed: HashSet<_> = self.paired().collect();
        let referred_to = self.load_balancer.listeners.iter().flat_map(|listener| {
            let routed = (listener.policies.iter()).filter_map(|it| it.config.action.pool());
            routed.chain(&listener.config.default_pool)
        });
        let referred_to: HashSet<_> = referred_to.collect();
        for pool in &self.load_balancer.pools {
            let is_needed = needed.contains(&pool.id) || self.load_balancer.is_shared(&pool.id);
            if pool.has_our_name() && !is_needed {
                let source = self.context.source_of(pool);
                let mut meta = StepMeta::tidy(source.as_ref());
                if referred_to.contains(&pool.id) {
                    meta = meta.after(Readiness::Waiting);
                }
                let text = format!("delete the unused pool {}", pool.name);
                let id = pool.id.clone();
                builder.push(meta, text, Step::DeletePool { id });
            }
        }
        for (name, wanted) in &self.desired.pools {
            let meta = StepMeta::tidy(wanted.source.as_ref()).after(self.filled(Some(name)));
            if let Some(id) = self.created.get(name.as_str()) {
                monitor(id, None, wanted, meta, builder);
            } else if let Some(Pair { pool, .. }) = self.paired.get(name.as_str()) {
                monitor(&pool.id, pool.monitor.as_ref(), wanted, meta, builder);
                if !pool.faulty && (pool.name != *name || pool.settings != wanted.settings) {
                    update(pool, name, wanted, meta, builder);
                }
            }
        }
    }
}

/// No address waits for a shared pool, unless its own routes lead there.
fn meta(wanted: &DesiredPool) -> StepMeta<'_> {
    match &wanted.source {
        Some(source) => StepMeta::serve(Some(source)),
        None => StepMeta::serve(None).with(Urgency::Refresh),
    }
}

/// Whether the pool serves the desired Service already, and only its nodes or pods change.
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

/// Gives a pool the desired members, and returns the readiness of a step that depends on them.
pub(super) fn members(
    context: &Context<'_>,
    pool: &Id,
    members: &[Member],
    wanted: &DesiredPool,
    meta: StepMeta,
    builder: &mut PlanBuilder,
) -> Readiness {
    let weight_of = |member: &Member| wanted.members.get(&member.address).copied();
    let is_right = |member: &Member| weight_of(member) == Some(member.weight) && !member.faulty;
    if members.len() == wanted.members.len() && members.iter().all(is_right) {
        return Readiness::Ready;
    }
    let (options, capabilities) = (context.options, context.capabilities);
    let (label, subnet) = (&wanted.label, &options.member_subnet);
    let bytes = create::members_bytes(&wanted.members, options) + BATCH_ENVELOPE_BYTES;
    let expressible = !wanted.members.is_empty() || capabilities.has(Feature::EmptyBatches);
    if capabilities.batch_members && expressible && bytes <= capabilities.body_limit {
        let step = Step::SetMembers {
            pool: pool.clone(),
            members: wanted.members.clone(),
            subnet: subnet.clone(),
        };
        return builder.push(meta, describe::members(wanted), step);
    }

    // Additions first, so that the pool is never empty on the way.
    let present: HashSet<_> = members.iter().map(|member| member.address).collect();
    let mut steps = Readiness::Ready;
    for (&address, &weight) in wanted.members.iter().filter(|it| !present.contains(it.0)) {
        let step = Step::CreateMember {
            id: builder.placeholder_id(),
            pool: pool.clone(),
            address,
            weight,
            subnet: subnet.clone(),
        };
        let text = format!("add member {address} for {label}");
        steps = steps.max(builder.push(meta, text, step));
    }
    // Past a quota, removals make the room for them, as long as one member stays.
    let makes_room = steps == Readiness::Blocked && members.len() > 1;
    let meta = if makes_room { meta } else { meta.after(steps) };
    for member in members.iter().filter(|it| !is_right(it)) {
        let (Some(id), pool) = (member.id.clone(), pool.clone()) else {
            continue;
        };
        let (verb, step) = match weight_of(member) {
            None => ("remove", Step::DeleteMember { id, pool }),
            Some(weight) => ("update", Step::UpdateMember { id, pool, weight }),
        };
        let text = format!("{verb} member {} for {label}", member.address);
        steps = steps.max(builder.push(meta, text, step));
    }
    steps
}

fn update(
    pool: &Pool,
    name: &str,
    wanted: &DesiredPool,
    meta: StepMeta,
    builder: &mut PlanBuilder,
) -> Readiness {
    let verb = match pool {
        Pool { faulty: true, .. } => "repair",
        Pool { settings, .. } if *settings == wanted.settings => "rename",
        _ => "change the settings of",
    };
    let step = Step::UpdatePool {
        id: pool.id.clone(),
        name: name.to_owned(),
        settings: wanted.settings.clone(),
    };
    builder.push(meta, format!("{verb} the pool of {}", wanted.label), step)
}

fn monitor(
    pool: &Id,
    current: Option<&Monitor>,
    wanted: &DesiredPool,
    mut meta: StepMeta,
    builder: &mut PlanBuilder,
) {
    let text = |verb: &str| format!("{verb} the health check of {}", wanted.label);
    match (current, wanted.check.clone()) {
        (Some(current), Some(check)) if discriminant(&current.check) == discriminant(&check) => {
            if current.faulty || current.check != check {
                let id = current.id.clone();
                builder.push(meta, text("update"), Step::UpdateMonitor { id, check });
            }
        }
        (current, check) => {
            if let Some(current) = current {
                let id = current.id.clone();
                meta = meta.after(builder.push(meta, text("remove"), Step::DeleteMonitor { id }));
            }
            if let Some(check) = check {
                let (id, pool) = (builder.placeholder_id(), pool.clone());
                builder.push(meta, text("add"), Step::CreateMonitor { id, pool, check });
            }
        }
    }
}
