//! Plans the populated create: as much of the load balancer as fits into one request.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use super::builder::{PlanBuilder, StepMeta};
use super::secrets::Certificates;
use super::{Context, describe};
use crate::balancer::{
    Action, CreateOptions, Desired, DesiredListener, Feature, Id, Listener, ListenerConfig,
    LoadBalancer, Member, Monitor, Origin, Policy, PolicyConfig, Pool, Port, Route, Rule, Step,
    StoredRule, Summary, Weight,
};

// Upper bounds on the JSON that each part takes, apart from its own texts.
/// Includes two listeners.
const LOAD_BALANCER_BYTES: usize = 3000;
const LISTENER_BYTES: usize = 1000;
const CERTIFICATE_BYTES: usize = 135;
const CIDR_BYTES: usize = 46;
const POOL_BYTES: usize = 400;
const MEMBER_BYTES: usize = 45;
const SUBNET_BYTES: usize = 52;
const WEIGHT_BYTES: usize = 13;
const KEY_BYTES: usize = 9;
const POLICY_BYTES: usize = 150;
const RULE_BYTES: usize = 80;

/// Returns the load balancer as the create leaves it, for the rest of the plan to build on.
pub(super) fn create(
    context: &Context<'_>,
    desired: &Desired,
    certificates: &BTreeMap<Port, Certificates<'_>>,
    builder: &mut PlanBuilder,
) -> LoadBalancer {
    let (identity, owner) = (context.identity, context.owner);
    let summary = Summary {
        id: builder.placeholder_id(),
        name: identity.load_balancer_name(owner),
        description: identity.load_balancer_description(owner, Origin::Created),
        vip_port: Some(builder.placeholder_id()),
        ..Summary::default()
    };
    let mut tree = LoadBalancer {
        summary,
        ..LoadBalancer::default()
    };
    if context.capabilities.populated_create {
        let listeners = desired.listeners.values();
        let cidrs: usize = listeners.map(|it| it.settings.allowed.len()).sum();
        let secrets: usize = certificates.values().map(|it| it.ids.len()).sum();
        let fixed = LOAD_BALANCER_BYTES
            + desired.listeners.len().saturating_sub(2) * LISTENER_BYTES
            + secrets * CERTIFICATE_BYTES
            + cidrs * CIDR_BYTES;
        if let Some(room) = context.capabilities.body_limit.checked_sub(fixed) {
            let tree_builder = TreeBuilder {
                context,
                desired,
                builder,
                room,
                full: false,
                pools: BTreeMap::new(),
            };
            (tree.listeners, tree.pools) = tree_builder.populate(certificates);
        }
    }
    let mut options = context.options.clone();
    options.flavor_id = desired.flavor_id.clone().or(options.flavor_id);
    let (text, details) = describe::create(&tree, desired);
    let stored = certificates.values().map(|it| it.stored).max();
    let meta = StepMeta::serve(None).after(stored.unwrap_or_default());
    let step = Step::CreateLoadBalancer {
        tree: Box::new(tree.clone()),
        options,
    };
    builder.require(meta, text, step);
    if let Some(planned) = builder.steps.last_mut() {
        planned.details = details;
    }
    tree
}

/// The size of these members in a request's body.
pub(super) fn members_bytes(
    members: &BTreeMap<SocketAddr, Weight>,
    options: &CreateOptions,
) -> usize {
    let each = MEMBER_BYTES + options.member_subnet.as_ref().map_or(0, |_| SUBNET_BYTES);
    let ipv6 = members.keys().filter(|it| it.is_ipv6()).count();
    let weighted = members.values().filter(|it| **it != Weight::default());
    members.len() * (each + 15) + ipv6 * (39 - 15) + weighted.count() * WEIGHT_BYTES
}

struct TreeBuilder<'a, 's> {
    context: &'a Context<'a>,
    desired: &'a Desired,
    builder: &'a mut PlanBuilder<'s>,
    /// The bytes that are left.
    room: usize,
    /// True once a route did not fit. No later route is tried.
    full: bool,
    pools: BTreeMap<&'a str, Pool>,
}

impl<'a> TreeBuilder<'a, '_> {
    /// Adds routes before members: a route costs several writes later, and a pool's members one.
    fn populate(
        mut self,
        certificates: &BTreeMap<Port, Certificates<'_>>,
    ) -> (Vec<Listener>, Vec<Pool>) {
        let listeners = self.desired.listeners.iter();
        let mut listeners: Vec<_> = listeners
            .map(|(port, wanted)| self.listener(*port, wanted, certificates.get(port)))
            .collect();
        for listener in &mut listeners {
            // With a route missing, its requests would reach another backend.
            listener.config.enabled &= !self.full;
        }
        let mut pools: Vec<_> = std::mem::take(&mut self.pools).into_values().collect();
        pools.iter_mut().for_each(|pool| self.fill(pool));
        (listeners, pools)
    }

    fn listener(
        &mut self,
        port: Port,
        wanted: &'a DesiredListener,
        certificates: Option<&Certificates<'_>>,
    ) -> Listener {
        let mut settings = wanted.settings.clone();
        let enabled = settings.allowed.is_empty()
            || self.context.capabilities.has(Feature::AllowListInCreate);
        if !enabled {
            settings.allowed.clear();
        }
        let config = ListenerConfig {
            enabled,
            settings,
            certificates: certificates.map(|it| it.ids.clone()).unwrap_or_default(),
            default_pool: wanted.default_pool.as_ref().and_then(|it| self.pool(it)),
        };
        let policies = wanted.routes.iter().map_while(|route| self.policy(route));
        Listener {
            policies: policies.collect(),
            id: self.builder.placeholder_id(),
            port,
            protocol: wanted.protocol,
            config,
            faulty: false,
        }
    }

    fn policy(&mut self, route: &'a Route) -> Option<Policy> {
        // JSON at most doubles a rule's value, which is printable ASCII.
        let key = |rule: &Rule| rule.key.as_ref().map_or(0, |key| KEY_BYTES + key.len());
        let bytes = |rule: &Rule| RULE_BYTES + key(rule) + 2 * rule.value.len();
        let rules: usize = route.rules.iter().map(bytes).sum();
        let target = match &route.action {
            Action::Forward(text) | Action::Redirect(text) => text.len(),
            Action::Reject | Action::OtherRedirect => 0,
        };
        self.spend(POLICY_BYTES + route.namespace.len() + target + rules)?;
        let action = route.action.try_map(|name| self.pool(name))?;
        let faulty = false;
        let store = |rule| {
            let id = self.builder.placeholder_id();
            StoredRule { id, rule, faulty }
        };
        let rules = route.rules.iter().cloned().map(store).collect();
        let config = PolicyConfig {
            enabled: true,
            action,
            namespace: route.namespace.clone(),
        };
        Some(Policy {
            id: self.builder.placeholder_id(),
            config,
            rules,
            faulty: false,
        })
    }

    fn pool(&mut self, name: &'a str) -> Option<Id> {
        if let Some(pool) = self.pools.get(name) {
            return Some(pool.id.clone());
        }
        let wanted = self.desired.pools.get(name)?;
        let path = wanted.check.as_ref().and_then(|it| it.path());
        self.spend(POOL_BYTES + name.len() + path.map_or(0, str::len))?;
        let id = self.builder.placeholder_id();
        let check = wanted.check.clone();
        let pool = Pool {
            id: id.clone(),
            name: name.to_owned(),
            protocol: wanted.protocol,
            settings: wanted.settings.clone(),
            monitor: check.map(|check| Monitor {
                id: self.builder.placeholder_id(),
                check,
                faulty: false,
            }),
            ..Pool::default()
        };
        self.pools.insert(name, pool);
        Some(id)
    }

    fn fill(&mut self, pool: &mut Pool) {
        let options = self.context.options;
        if let Some(wanted) = self.desired.pools.get(&pool.name)
            && let bytes = members_bytes(&wanted.members, options)
            && bytes <= self.room
        {
            self.room -= bytes;
            let member = |(&address, &weight)| Member {
                id: Some(self.builder.placeholder_id()),
                address,
                weight,
                subnet: options.member_subnet.clone(),
                faulty: false,
            };
            pool.members = wanted.members.iter().map(member).collect();
        }
    }

    fn spend(&mut self, bytes: usize) -> Option<()> {
        self.full |= bytes > self.room;
        (!self.full).then(|| self.room -= bytes)
    }
}
