//! Builds the plan from the inputs and the cached cloud state. Pure.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use jiff::Timestamp;

use super::{Inputs, Memory, Warning, warning};
use crate::balancer::{
    Capabilities, CreateOptions, Id, Identity, Key, Observed, Owner, Pool, Revocation, Summary,
};
use crate::compile::{self, Compiled, Current};
use crate::ingress::{self, Assignment, Defaults, ParsedIngress};
use crate::model::{Ingress, Name};
use crate::plan::{self, Obstacles, Plan, Planned, ReclaimPolicy};
use crate::schedule::Failures;

/// The config, the cloud's properties and the time.
#[derive(Clone, Debug)]
pub struct Environment<'a> {
    pub identity: &'a Identity,
    pub defaults: &'a Defaults,
    pub create_options: &'a CreateOptions,
    pub retire_after: Duration,
    /// True if `cluster-id` names a cluster other than this one.
    pub inherits_cluster_id: bool,
    /// The id of the project that we are logged in to.
    pub project: String,
    pub capabilities: Capabilities,
    pub vip_subnet: IpNet,
    pub member_subnet: Option<IpNet>,
    pub now: Timestamp,
    /// The same moment, on the clock that times retries.
    pub instant: Instant,
}

/// All that is known of one load balancer.
#[derive(Clone, Copy)]
pub struct State<'a> {
    pub key: &'a Key,
    /// The inputs, whose [`Inputs::served`] must agree with `observed`.
    pub inputs: &'a Inputs,
    pub observed: &'a Observed,
    /// Why the load balancer's name is not ours to use.
    pub taken: Option<&'a str>,
    /// Our write that Octavia is working on.
    pub in_flight: Option<&'a Planned>,
    pub failures: &'a Failures,
    /// The floating IPs that other load balancers are about to take.
    pub reserved: &'a BTreeSet<IpAddr>,
    pub memory: &'a Memory,
}

#[derive(Debug, Default)]
pub struct Decision {
    pub mode: Mode,
    pub plan: Plan,
    /// The desired state. It is empty unless the routes are known.
    pub compiled: Compiled,
    pub warnings: Vec<Warning>,
    /// The Ingresses that are served in another project, and get nothing in this one.
    pub in_other_project: BTreeSet<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    Serve,
    /// Only the steps that take away are taken.
    #[default]
    Freeze,
    Remove,
    /// No Ingress wants the load balancer, but one may yet be restored. It stays, with empty pools.
    Keep,
}

impl Decision {
    /// Whether the plan leads to the desired state.
    pub fn is_served(&self) -> bool {
        self.mode == Mode::Serve && self.plan.hold.is_none()
    }

    /// Whether nothing is left of a load balancer that is to go.
    pub fn is_removed(&self) -> bool {
        self.mode == Mode::Remove && self.plan.steps.is_empty() && self.plan.hold.is_none()
    }
}

pub fn decide(env: &Environment, state: &State) -> Decision {
    let assignment = state.inputs.assignment.as_ref();
    let waiting = state.observed.summary().zip(waits_until(env, state));
    let mut decision = match (waiting, assignment) {
        (Some((summary, until)), _) if !state.inputs.has_routes() => {
            keep(env, state, summary, until)
        }
        (_, Some(assignment)) => decide_for(env, state, assignment),
        (_, None) => removal(env, state, None),
    };
    decision.plan.in_flight = state.in_flight.cloned();
    decision
}

fn decide_for(env: &Environment, state: &State, assignment: &Assignment) -> Decision {
    let check = |it| warning::wrong_project(&env.project, state.inputs.in_use(), it);
    let wrong_project: Vec<_> = assignment.all().filter_map(check).collect();
    let names = wrong_project.iter().flat_map(|it| it.ingress.clone());
    let in_other_project: BTreeSet<_> = names.collect();
    let assignment = match in_other_project.is_empty() {
        true => Cow::Borrowed(assignment),
        false => Cow::Owned(assignment.without(&in_other_project)),
    };
    let mut decision = if assignment.all().next().is_none() {
        Decision::default()
    } else if assignment.routed().next().is_none() {
        let (address, keep_address) = assignment.reclaim_address();
        let reclaim = ReclaimPolicy {
            owner: &assignment.owner,
            address,
            keep_address,
        };
        // If the name is taken, what is found by that name is not ours, secrets included.
        removal(env, state, state.taken.is_none().then_some(reclaim))
    } else if let Some(why) = state.taken {
        Decision {
            warnings: vec![Warning::new(None, "NameTaken", why)],
            ..Decision::default()
        }
    } else {
        serve(env, state, &assignment)
    };
    decision.warnings.extend(warning::frozen(&assignment));
    decision.warnings.extend(wrong_project);
    decision.in_other_project = in_other_project;
    decision
}

/// Until when the load balancer waits for Ingresses to be restored.
fn waits_until(env: &Environment, state: &State) -> Option<Timestamp> {
    let until = state.memory.waits_until(env.now);
    until.filter(|_| env.inherits_cluster_id)
}

fn keep(env: &Environment, state: &State, summary: &Summary, until: Timestamp) -> Decision {
    let message = format!(
        "load balancer {} ({}) has no Ingress. Since cluster-id is not this cluster's own, it is kept until {until:.0} \
         with its pools emptied, in case its Ingress is restored",
        summary.name, summary.id
    );
    // Its node ports and pod addresses are those of the old cluster.
    let plan = emptying(env, state);
    Decision {
        mode: Mode::Keep,
        plan,
        warnings: vec![Warning::new(None, "Kept", message)],
        ..Decision::default()
    }
}

fn removal(env: &Environment, state: &State, reclaim: Option<ReclaimPolicy>) -> Decision {
    let mut plan = plan::removal(env.identity, state.key, reclaim, state.observed);
    // A load balancer whose deletion is refused may stay for long, and its Services may be gone.
    if !state.failures.refused_steps(env.instant).is_empty() {
        plan.steps.splice(..0, emptying(env, state).steps);
    }
    Decision {
        mode: Mode::Remove,
        plan,
        ..Decision::default()
    }
}

/// The steps that empty all our pools.
fn emptying(env: &Environment, state: &State) -> Plan {
    let is_ours = |it: &&Pool| it.has_our_name() && !state.observed.is_shared(&it.id);
    let revocations = close(state.observed.pools().iter().filter(is_ours)).collect();
    let name = String::new();
    let unknown = Owner::ClassGroup { name };
    let owner = state.inputs.owner().unwrap_or(&unknown);
    only_revocations(env, state, owner, &revocations)
}

fn close<'a>(pools: impl Iterator<Item = &'a Pool>) -> impl Iterator<Item = (Id, Revocation)> {
    pools.map(|pool| (pool.id.clone(), Revocation::Closed))
}

fn serve(env: &Environment, state: &State, assignment: &Assignment) -> Decision {
    let (inputs, observed, failures) = (state.inputs, state.observed, state.failures);
    let mut unrestored = Vec::from_iter(state.memory.unseen().clone());
    unrestored.retain(|_| waits_until(env, state).is_some());
    let frozen = assignment.frozen.iter().map(|(it, _)| it.name().clone());
    let owner = &assignment.owner;
    let ingresses = &to_translate(assignment, &unrestored, observed);
    let obstacles = Obstacles {
        refused: failures.refused_steps(env.instant),
        frozen: frozen.collect(),
        all_frozen: assignment.is_frozen(),
        unrestored,
    };
    if obstacles.all_frozen && ingresses.iter().any(|it| it.ingress.unreadable.is_some()) {
        let backends: Vec<_> = ingresses.iter().flat_map(|it| it.backends()).collect();
        let default_service = env.defaults.default_backend.as_ref().map(|it| &it.0);
        let usage = inputs.usage(owner, &backends, observed);
        let revocations = usage.revocations(default_service, |_, _| false);
        return Decision {
            plan: only_revocations(env, state, owner, &revocations),
            ..Decision::default()
        };
    }

    let mut capabilities = env.capabilities;
    capabilities.populated_create &= !failures.refuses_populated_create();
    let certificates = inputs.resources.secrets.values().flatten();
    let is_wanted =
        |fingerprint: &str| certificates.clone().any(|it| it.fingerprint == fingerprint);
    let refused = failures.refused_certificates(is_wanted, observed, env.instant);
    let current = Current::new(compile::Context {
        owner,
        resources: &inputs.resources,
        observed,
        in_use: inputs.in_use(),
        capabilities: &capabilities,
        vip_subnet: env.vip_subnet,
        member_subnet: env.member_subnet,
        refused: &refused,
        now: env.now,
    });
    let input = ingress::Input {
        ingresses,
        guarded: &inputs.guarded,
        defaults: env.defaults,
        former: state.memory.former(),
    };
    let mut compiled = compile::compile(ingress::translate(&input, &current), &current);
    let is_unrestored = |pool: &&Pool| {
        !pool.members.is_empty()
            && (pool.source()).is_some_and(|it| obstacles.unrestored.contains(&it))
    };
    let emptied = observed.pools().iter().filter(is_unrestored);
    compiled.revocations.extend(close(emptied));
    let abandoned_ports: Vec<_> = inputs.abandoned.values().flatten().cloned().collect();
    let context = plan::Context {
        identity: env.identity,
        owner,
        options: env.create_options,
        capabilities: &capabilities,
        published: &assignment.published(),
        has_served: assignment.has_served(observed),
        abandoned_ports: &abandoned_ports,
        reserved: state.reserved,
        revocations: &compiled.revocations,
        guarded_pools: &compiled.guarded_pools,
        obstacles: &obstacles,
    };
    let mut plan = plan::plan(&context, &compiled.desired, observed);
    // Ingresses that are moving away ask for their address at the new place.
    plan.address_error
        .take_if(|_| obstacles.all_frozen || assignment.staying().next().is_none());
    Decision {
        mode: match obstacles.all_frozen {
            true => Mode::Freeze,
            false => Mode::Serve,
        },
        warnings: warning::of_plan(&compiled, &plan, &obstacles),
        plan,
        compiled,
        ..Decision::default()
    }
}

/// The Ingresses to translate. A frozen one whose class is gone asks for the exposure that the load
/// balancer has, and so does a placeholder for each that is `unrestored`.
fn to_translate(
    assignment: &Assignment,
    unrestored: &[Name],
    observed: &Observed,
) -> Vec<ParsedIngress> {
    let mut all = Vec::from_iter(assignment.served.iter().map(|it| it.parsed.clone()));
    for (frozen, _) in &assignment.frozen {
        let mut parsed = frozen.parsed.clone();
        let had_no_class = frozen.state.asked.is_some() && frozen.state.ingress_class.is_none();
        if parsed.class.is_none() && !had_no_class {
            parsed.assume_class(observed);
        }
        all.push(parsed);
    }
    for name in unrestored.iter().cloned() {
        let ingress = Ingress {
            name,
            ..Ingress::default()
        };
        let mut parsed = ParsedIngress::new(ingress.into(), None);
        parsed.is_leaving = true;
        parsed.assume_class(observed);
        all.push(parsed);
    }
    all
}

/// A plan that only takes members away.
fn only_revocations(
    env: &Environment,
    state: &State,
    owner: &Owner,
    revocations: &BTreeMap<Id, Revocation>,
) -> Plan {
    let context = plan::Context {
        identity: env.identity,
        owner,
        options: env.create_options,
        capabilities: &env.capabilities,
        published: &BTreeSet::new(),
        has_served: true,
        abandoned_ports: &[],
        reserved: state.reserved,
        revocations,
        guarded_pools: &BTreeSet::new(),
        obstacles: &Obstacles::default(),
    };
    plan::revocations(&context, state.observed)
}
