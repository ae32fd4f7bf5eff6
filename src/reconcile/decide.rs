//! Builds the plan from the inputs and the cached cloud state. Pure.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ipnet::IpNet;
use jiff::Timestamp;

use super::{Inputs, Memory, Warning, warning};
use crate::assign::{Assignment, Claim};
use crate::balancer::{
    Capabilities, Head, Id, Identity, Key, Observed, Owner, Pool, Revocation, Site,
};
use crate::model::{Ingress, Name};
use crate::plan::{self, Farewell, Obstacles, Plan, Planned};
use crate::schedule::Failures;
use crate::translate::{self, Participant, Settings, Translation};

/// The config, the cloud's properties and the time.
#[derive(Clone, Debug)]
pub struct Facts<'a> {
    pub identity: &'a Identity,
    pub settings: &'a Settings,
    pub site: &'a Site,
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

pub fn decide(facts: &Facts, state: &State) -> Decision {
    let mut routed = state.inputs.assignment.iter().flat_map(Assignment::routed);
    if let (None, Some(head), Some(until)) = (
        routed.next(),
        state.observed.head(),
        waits_until(facts, state),
    ) {
        return keep(facts, state, head, until);
    }
    let Some(assignment) = &state.inputs.assignment else {
        return removal(facts, state, None);
    };
    let wrong_project: Vec<_> = assignment
        .claims()
        .filter_map(|it| warning::wrong_project(&facts.project, state.inputs.in_use(), it))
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
        let (address, keep_address) = assignment.last_wishes();
        let farewell = Farewell {
            owner: &assignment.owner,
            address,
            keep_address,
        };
        // What goes by the name is then someone else's, secrets included.
        removal(facts, state, state.taken.is_none().then_some(farewell))
    } else if let Some(why) = state.taken {
        Decision {
            warnings: vec![Warning::new(None, "NameTaken", why)],
            ..Decision::default()
        }
    } else {
        serve(facts, state, &assignment)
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
fn waits_until(facts: &Facts, state: &State) -> Option<Timestamp> {
    state
        .memory
        .waits_until(facts.now)
        .filter(|_| facts.inherits_cluster_id)
}

fn keep(facts: &Facts, state: &State, head: &Head, until: Timestamp) -> Decision {
    let message = format!(
        "load balancer {} ({}) has no Ingress. Since cluster-id is not this cluster's own, it is kept until {until:.0} \
         with its pools emptied, in case its Ingress is restored",
        head.name, head.id
    );
    // Its node ports and pod addresses are those of the old cluster.
    let mut plan = emptying(facts, state);
    plan.in_flight = state.in_flight.cloned();
    Decision {
        mode: Mode::Keep(until),
        plan,
        warnings: vec![Warning::new(None, "Kept", message)],
        ..Decision::default()
    }
}

fn removal(facts: &Facts, state: &State, farewell: Option<Farewell>) -> Decision {
    let mut plan = plan::removal(facts.identity, state.key, farewell, state.observed);
    // Its Services may be gone, and it may be here for long.
    if !state.failures.refused_steps(facts.instant).is_empty() {
        plan.steps.splice(..0, emptying(facts, state).steps);
    }
    Decision {
        mode: Mode::Remove,
        plan,
        ..Decision::default()
    }
}

/// The steps that empty all our pools.
fn emptying(facts: &Facts, state: &State) -> Plan {
    let pools = state
        .observed
        .pools()
        .iter()
        .filter(|it| it.has_our_name() && !it.borrowed);
    let revocations = pools
        .map(|pool| (pool.id.clone(), Revocation::Closed))
        .collect();
    let nobody = Owner::ClassGroup {
        name: String::new(),
    };
    only_revocations(
        facts,
        state,
        state.inputs.owner().unwrap_or(&nobody),
        &revocations,
    )
}

fn serve(facts: &Facts, state: &State, assignment: &Assignment) -> Decision {
    let State {
        inputs,
        observed,
        failures,
        ..
    } = *state;
    let awaited: Vec<_> = waits_until(facts, state)
        .iter()
        .flat_map(|_| state.memory.unseen())
        .cloned()
        .collect();
    let (owner, participants) = (
        &assignment.owner,
        &participants(assignment, &awaited, observed),
    );
    let obstacles = Obstacles {
        refused: failures.refused_steps(facts.instant),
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
            .revocations(facts.settings, |_, _| false);
        return Decision {
            plan: only_revocations(facts, state, owner, &revocations),
            ..Decision::default()
        };
    }

    let mut capabilities = facts.capabilities;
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
        settings: facts.settings,
        observed,
        former: state.memory.former(),
        capabilities: &capabilities,
        vip_subnet: facts.vip_subnet,
        member_subnet: facts.member_subnet,
        refused: &failures.refused_certificates(is_wanted, observed, facts.instant),
        now: facts.now,
    });
    let is_awaited = |pool: &&Pool| {
        pool.ingress()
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
        identity: facts.identity,
        owner,
        site: facts.site,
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
    plan.refusal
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
) -> Vec<Participant> {
    let awaited = awaited.iter().map(|name| {
        let ingress = Ingress {
            name: name.clone(),
            ..Ingress::default()
        };
        Participant {
            class: Some(translate::class_in_force(&ingress, observed).into()),
            ingress: ingress.into(),
            leaving: true,
        }
    });
    let frozen = assignment.frozen.iter().map(
        |(
            Claim {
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
            Participant {
                class: participant.class.clone().or_else(in_force),
                ..participant.clone()
            }
        },
    );
    let served = assignment.served.iter().map(|it| it.participant.clone());
    served.chain(frozen).chain(awaited).collect()
}

fn only_revocations(
    facts: &Facts,
    state: &State,
    owner: &Owner,
    revocations: &BTreeMap<Id, Revocation>,
) -> Plan {
    let context = plan::Context {
        identity: facts.identity,
        owner,
        site: facts.site,
        capabilities: &facts.capabilities,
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
