//! Builds the plan from the inputs and the cached cloud state. Pure.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use jiff::Timestamp;

use super::{Inputs, Memory, Warning, warning};
use crate::assign::{AssignedIngress, Assignment};
use crate::balancer::{
    Capabilities, CreateOptions, Id, Identity, Key, Observed, Owner, Pool, Revocation, Summary,
};
use crate::model::{Ingress, Name};
use crate::plan::{self, Obstacles, Plan, Planned, ReclaimPolicy};
use crate::schedule::Failures;
use crate::translate::{self, ParsedIngress, Settings, Translation};

/// The config, the cloud's properties and the time.
#[derive(Clone, Debug)]
pub struct Environment<'a> {
    pub identity: &'a Identity,
    pub settings: &'a Settings,
    pub site: &'a CreateOptions,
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
    /// Their [`Inputs::served`] agrees with `observed`.
    pub inputs: &'a Inputs,
    pub observed: &'a Observed,
    /// Why the load balancer's name is not ours to use.
    pub taken: Option<&'a str>,
    /// Our write that Octavia is working on.
    pub in_flight: Option<&'a Planned>,
    pub failures: &'a Failures,
    /// See [`super::Reservations::against`].
    pub reserved: &'a BTreeSet<IpAddr>,
    pub memory: &'a Memory,
}

#[derive(Debug, Default)]
pub struct Decision {
    pub mode: Mode,
    pub plan: Plan,
    /// Empty unless the routes are known.
    pub translation: Translation,
    pub warnings: Vec<Warning>,
    /// The Ingresses that are served in another project, and get nothing in this one.
    pub elsewhere: BTreeSet<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Mode {
    Serve,
    /// Only the steps that take away are taken.
    #[default]
    Freeze,
    Remove,
    /// No Ingress wants it, but one may yet be restored. It stays until this time, with empty pools.
    Keep(Timestamp),
}

pub fn decide(env: &Environment, state: &State) -> Decision {
    let mut routed = state.inputs.assignment.iter().flat_map(Assignment::routed);
    if let (None, Some(summary), Some(until)) = (
        routed.next(),
        state.observed.summary(),
        waits_until(env, state),
    ) {
        return keep(env, state, summary, until);
    }
    let Some(assignment) = &state.inputs.assignment else {
        return removal(env, state, None);
    };
    let wrong_project: Vec<_> = assignment
        .claims()
        .filter_map(|it| warning::wrong_project(&env.project, state.inputs.in_use(), it))
        .collect();
    let elsewhere: BTreeSet<_> = wrong_project
        .iter()
        .flat_map(|it| it.ingress.clone())
        .collect();
    let assignment = match elsewhere.is_empty() {
        true => Cow::Borrowed(assignment),
        false => Cow::Owned(assignment.without(&elsewhere)),
    };
    let mut decision = if assignment.claims().next().is_none() {
        Decision::default()
    } else if assignment.routed().next().is_none() {
        let (address, keep_address) = assignment.reclaim_address();
        let reclaim = ReclaimPolicy {
            owner: &assignment.owner,
            address,
            keep_address,
        };
        // What goes by the name is then someone else's, secrets included.
        removal(env, state, state.taken.is_none().then_some(reclaim))
    } else if let Some(why) = state.taken {
        Decision {
            warnings: vec![Warning::new(None, "NameTaken", why)],
            ..Decision::default()
        }
    } else {
        serve(env, state, &assignment)
    };
    decision
        .warnings
        .extend(warning::frozen(&assignment).chain(wrong_project));
    decision.plan.in_flight = state.in_flight.cloned();
    Decision {
        elsewhere,
        ..decision
    }
}

/// Until when the load balancer waits for Ingresses to be restored.
fn waits_until(env: &Environment, state: &State) -> Option<Timestamp> {
    state
        .memory
        .waits_until(env.now)
        .filter(|_| env.inherits_cluster_id)
}

fn keep(env: &Environment, state: &State, summary: &Summary, until: Timestamp) -> Decision {
    let message = format!(
        "load balancer {} ({}) has no Ingress. Since cluster-id is not this cluster's own, it is kept until {until:.0} \
         with its pools emptied, in case its Ingress is restored",
        summary.name, summary.id
    );
    // Its node ports and pod addresses are those of the old cluster.
    let mut plan = emptying(env, state);
    plan.in_flight = state.in_flight.cloned();
    Decision {
        mode: Mode::Keep(until),
        plan,
        warnings: vec![Warning::new(None, "Kept", message)],
        ..Decision::default()
    }
}

fn removal(env: &Environment, state: &State, reclaim: Option<ReclaimPolicy>) -> Decision {
    let mut plan = plan::removal(env.identity, state.key, reclaim, state.observed);
    // Its Services may be gone, and it may be here for long.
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
    let pools = state
        .observed
        .pools()
        .iter()
        .filter(|it| it.has_our_name() && !state.observed.is_shared(&it.id));
    let revocations = pools
        .map(|pool| (pool.id.clone(), Revocation::Closed))
        .collect();
    let nobody = Owner::ClassGroup {
        name: String::new(),
    };
    only_revocations(
        env,
        state,
        state.inputs.owner().unwrap_or(&nobody),
        &revocations,
    )
}

fn serve(env: &Environment, state: &State, assignment: &Assignment) -> Decision {
    let State {
        inputs,
        observed,
        failures,
        ..
    } = *state;
    let awaited: Vec<_> = waits_until(env, state)
        .iter()
        .flat_map(|_| state.memory.unseen())
        .cloned()
        .collect();
    let (owner, participants) = (
        &assignment.owner,
        &participants(assignment, &awaited, observed),
    );
    let obstacles = Obstacles {
        refused: failures.refused_steps(env.instant),
        frozen: assignment
            .frozen
            .iter()
            .map(|(it, _)| it.ingress().name.clone())
            .collect(),
        all_frozen: assignment.is_frozen(),
        awaited,
    };
    if obstacles.all_frozen
        && participants
            .iter()
            .any(|it| it.ingress.unreadable.is_some())
    {
        let revocations = inputs
            .usage(owner, participants, observed)
            .revocations(env.settings, |_, _| false);
        return Decision {
            plan: only_revocations(env, state, owner, &revocations),
            ..Decision::default()
        };
    }

    let mut capabilities = env.capabilities;
    capabilities.populated_create &= !failures.refuses_populated_create();
    let is_wanted = |fingerprint: &str| {
        inputs
            .resources
            .secrets
            .values()
            .flatten()
            .any(|it| it.fingerprint == fingerprint)
    };
    let mut translation = translate::translate(&translate::Input {
        owner,
        participants,
        guarded: &inputs.guarded,
        in_use: inputs.in_use(),
        resources: &inputs.resources,
        settings: env.settings,
        observed,
        former: state.memory.former(),
        capabilities: &capabilities,
        vip_subnet: env.vip_subnet,
        member_subnet: env.member_subnet,
        refused: &failures.refused_certificates(is_wanted, observed, env.instant),
        now: env.now,
    });
    let is_awaited = |pool: &&Pool| {
        pool.source()
            .is_some_and(|it| obstacles.awaited.contains(&it))
    };
    let emptied = observed
        .pools()
        .iter()
        .filter(|it| !it.members.is_empty())
        .filter(is_awaited);
    translation
        .revocations
        .extend(emptied.map(|pool| (pool.id.clone(), Revocation::Closed)));
    let abandoned_ports: Vec<_> = inputs.abandoned.values().flatten().cloned().collect();
    let context = plan::Context {
        identity: env.identity,
        owner,
        options: env.site,
        capabilities: &capabilities,
        published: &assignment.published(),
        has_served: assignment.has_served(observed),
        abandoned_ports: &abandoned_ports,
        reserved: state.reserved,
        revocations: &translation.revocations,
        guarded_pools: &translation.guarded_pools,
        obstacles: &obstacles,
    };
    let mut plan = plan::plan(&context, &translation.desired, observed);
    // Those that are moving away ask for their address at the new place.
    plan.address_error
        .take_if(|_| obstacles.all_frozen || assignment.staying().next().is_none());
    Decision {
        mode: if obstacles.all_frozen {
            Mode::Freeze
        } else {
            Mode::Serve
        },
        warnings: warning::of_plan(&translation, &plan, &obstacles),
        plan,
        translation,
        ..Decision::default()
    }
}

/// A frozen Ingress whose class is gone asks for what the load balancer has, and so does one that
/// is `awaited`.
fn participants(
    assignment: &Assignment,
    awaited: &[Name],
    observed: &Observed,
) -> Vec<ParsedIngress> {
    let awaited = awaited.iter().map(|name| {
        let ingress = Ingress {
            name: name.clone(),
            ..Ingress::default()
        };
        ParsedIngress {
            class: Some(translate::class_in_force(&ingress, observed).into()),
            ingress: ingress.into(),
            leaving: true,
        }
    });
    let frozen = assignment.frozen.iter().map(
        |(
            AssignedIngress {
                participant,
                record,
            },
            _,
        )| {
            let had_no_class = record.asked.is_some() && record.ingress_class.is_none();
            let in_force = || {
                (!had_no_class)
                    .then(|| Arc::new(translate::class_in_force(&participant.ingress, observed)))
            };
            ParsedIngress {
                class: participant.class.clone().or_else(in_force),
                ..participant.clone()
            }
        },
    );
    let served = assignment.served.iter().map(|it| it.participant.clone());
    served.chain(frozen).chain(awaited).collect()
}

fn only_revocations(
    env: &Environment,
    state: &State,
    owner: &Owner,
    revocations: &BTreeMap<Id, Revocation>,
) -> Plan {
    let context = plan::Context {
        identity: env.identity,
        owner,
        options: env.site,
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
