//! From the Ingresses of one load balancer to what it should be. Nothing here does I/O.
//!
//! ```text
//! applicants ─> shared settings ─> exposure, limits ─> claims ─┬─> certificates ─┬─> port 443
//!                                                              └─> table, pools ─┴─> port 80
//! ```
//!
//! A user's mistake is a [`Problem`], never an error: it harms no other route or Ingress.

mod adoption;
mod applicant;
mod backends;
mod certificates;
mod claims;
mod exposure;
mod guards;
mod in_use;
mod limits;
mod live;
mod members;
mod nodes;
mod plain;
mod problem;
mod rules;
mod shared;
mod table;
mod twins;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use itertools::Itertools;
use jiff::Timestamp;

pub use self::applicant::is_solver;
use self::applicant::{Applicant, Standing};
use self::backends::Backends;
use self::certificates::Certificates;
use self::exposure::{Exposure, Verdict};
use self::guards::Guards;
pub use self::in_use::{InUse, Usage, Via};
use self::limits::Room;
pub use self::limits::{MAX_CERTIFICATES, MAX_HOSTS, MAX_MEMBERS, MAX_ROUTES};
use self::live::Live;
use self::members::Way;
pub use self::nodes::{candidates, objection};
use self::plain::PlainPort;
use self::problem::Problems;
pub use self::problem::{Problem, Reason};
use self::shared::Shared;
use self::table::Table;
use crate::balancer::{
    Address, Capabilities, Desired, DesiredListener, FloatingIp, Id, ListenerProtocol,
    ListenerSettings, Observed, Owner, Port, Revocation,
};
use crate::model::annotations::{Annotations, Key};
use crate::model::{
    Ingress, IngressClass, ManagedService, Name, PortRef, Resources, Service, Target,
    WatchedObjects,
};

/// An Ingress on a load balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsedIngress {
    pub ingress: Arc<Ingress>,
    pub class: Option<Arc<IngressClass>>,
    /// It has moved to another load balancer, and stays on this one until DNS has followed.
    pub leaving: bool,
}

/// What the controller's configuration adds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub default_backend: Option<(Name, PortRef)>,
    pub flavor_id: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    pub owner: &'a Owner,
    /// In any order.
    pub participants: &'a [ParsedIngress],
    /// Ingresses on other load balancers whose guards may bear on this one: see [`guard_reach`].
    pub guarded: &'a [ParsedIngress],
    /// The last result of [`Usage::in_use`].
    pub in_use: &'a InUse,
    /// At least what [`references`] names, and all nodes or, without endpoints, the [`candidates`].
    pub resources: &'a Resources,
    pub settings: &'a Settings,
    pub observed: &'a Observed,
    /// The group's load balancer when it last answered. One that replaces it has its settings.
    pub former: Option<&'a Observed>,
    pub capabilities: &'a Capabilities,
    pub vip_subnet: IpNet,
    pub member_subnet: Option<IpNet>,
    /// By fingerprint: certificates that Barbican or Octavia would not take, with the reason.
    pub refused: &'a BTreeMap<String, String>,
    pub now: Timestamp,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Translation {
    pub desired: Desired,
    /// Sorted.
    pub problems: Vec<Problem>,
    /// The Ingresses that are not served here, and get no address.
    pub left_out: BTreeSet<Name>,
    /// All that are needed.
    pub services: Vec<ManagedService>,
    /// Those of `twins` that are missing or differ.
    pub stale_services: Vec<ManagedService>,
    /// By the id of an existing pool.
    pub revocations: BTreeMap<Id, Revocation>,
    /// The existing pools whose Service has a guard that this load balancer does not enforce.
    pub guarded_pools: BTreeSet<Id>,
}

/// Without participants, nothing is desired.
pub fn translate(input: &Input) -> Translation {
    let mut translation = Translation::default();
    let problems = &mut Problems::default();
    let live = &Live::new(input, input.observed);
    let former = input.former.filter(|_| !live.is_established());
    let former = former.map(|observed| Live::new(input, observed));
    let mut applicants = Applicant::ranked(input.participants);
    let Some(settings) = settle(
        input,
        former.as_ref().unwrap_or(live),
        &mut applicants,
        &mut translation.desired,
        problems,
    ) else {
        return translation;
    };
    let address = translation.desired.address;
    translation.desired.objection = adoption::objection(input.observed, live, &applicants, address);
    let mut guards = Guards::default();
    let not_open = || applicants.iter().filter(|a| a.standing != Standing::Open);
    let closed: BTreeSet<_> = not_open().map(|a| a.name).collect();
    let oversized = refuse_oversized(live, &mut applicants, problems);
    let elsewhere = Applicant::ranked(input.guarded);
    let not_open = applicants.iter().filter(|a| a.standing != Standing::Open);
    for applicant in not_open
        .chain(&elsewhere)
        .chain(oversized.iter().filter(|_| !applicants.is_empty()))
    {
        guards.add(applicant, &settings.allowed);
    }
    translation.desired.oversized = applicants.is_empty();
    translation.desired.sources = applicants.iter().map(|a| a.name.clone()).collect();
    // The routes of an Ingress that is past a limit are not known, so a guard closes them whole.
    let is_oversized = |ingress: &Name| oversized.iter().any(|a| a.name == ingress);
    translation.revocations = input
        .usage()
        .revocations(input.settings, |ingress, service| {
            closed.contains(ingress)
                || (is_oversized(ingress) && service.is_some_and(|it| guards.concern(it)))
        });

    if !guards.is_empty() {
        translation.guarded_pools = input.usage().pools_of(|it| guards.concern(it));
    }

    // An Ingress that is left out for its exposure does not lose its hosts to another namespace.
    let refusals = claims::settle(input, live, &applicants);
    let mut backends = Backends::new(input, live);
    let table = &Table::merge(
        input.owner,
        &applicants,
        guards,
        &refusals,
        &mut backends,
        problems,
    );
    let left_out: Vec<_> = applicants
        .extract_if(.., |a| a.standing == Standing::LeftOut)
        .collect();
    translation.left_out = left_out
        .iter()
        .chain(&oversized)
        .map(|a| a.name.clone())
        .collect();
    let mut certificates = Certificates::choose(input, live, &applicants, &refusals, problems);
    certificates.keep_served(&left_out, live);
    let plain = PlainPort {
        input,
        live,
        table,
        certificates: &certificates,
    };
    let desired = &mut translation.desired;
    if let Some(frontend) = plain.frontend(&applicants, problems) {
        let settings = shared::without_tls(settings.clone());
        desired.listeners.insert(
            Port::HTTP,
            DesiredListener {
                settings,
                ..frontend
            },
        );
    }
    desired.awaits_certificate = certificates.awaited;
    if !certificates.listed.is_empty() {
        let frontend = DesiredListener {
            protocol: ListenerProtocol::TerminatedHttps,
            settings,
            certificates: certificates.listed,
            routes: table.forwards(table.destinations(), true, problems),
            default_pool: table.default.clone(),
        };
        desired.listeners.insert(Port::HTTPS, frontend);
    }
    translation.add_pools_in_use(backends, input.observed);
    translation.problems = std::mem::take(problems).into_sorted();
    translation
}

/// The Services, twins included, and the [`WatchedObjects`] that these participants need, and that the
/// pools `in_use` lead to.
pub fn references(
    owner: &Owner,
    participants: &[ParsedIngress],
    in_use: &InUse,
    settings: &Settings,
    services: &BTreeMap<Name, Arc<Service>>,
) -> (BTreeSet<Name>, WatchedObjects) {
    let mut interest = WatchedObjects::default();
    let mut targets = Vec::new();
    for applicant in Applicant::ranked(participants) {
        if Room::default().take(applicant.ingress).is_err() {
            continue;
        }
        interest.secrets.extend(applicant.ingress.secrets());
        let target_type = members::target_type(&applicant, &mut Problems::default());
        for target in applicant.ingress.targets() {
            if let Target::Service { name, port } = target {
                targets.push((applicant.neighbour(name), port, target_type));
            }
        }
        if let Some((name, port)) = &settings.default_backend {
            targets.push((
                name.clone(),
                port,
                Some(members::default_target_type(&applicant)),
            ));
        }
    }

    let key = owner.key();
    let mut needed = BTreeSet::new();
    for (name, port, target_type) in targets {
        let way = services.get(&name).zip(target_type);
        match way.and_then(|(service, target_type)| Way::to(service, port, target_type).ok()) {
            Some((Way::Pods | Way::LocalNodes(_), _)) => interest.endpoints.extend([name.clone()]),
            Some((Way::Twin, _)) => needed.extend([twins::name(&key, &name)]),
            Some((Way::Nodes(_), _)) | None => {}
        }
        needed.insert(name);
    }
    for (service, via) in in_use.values().flatten() {
        needed.insert(service.clone());
        interest
            .endpoints
            .extend((*via == Via::Endpoints).then(|| service.clone()));
    }
    needed.extend(
        settings
            .default_backend
            .iter()
            .map(|(service, _)| service.clone()),
    );
    (needed, interest)
}

/// The Services that an Ingress's guards protect.
pub enum GuardReach {
    /// Those that it names.
    OwnServices,
    /// All those of its namespace, on its hosts.
    Namespace,
}

/// `None` if the Ingress has no guard.
pub fn guard_reach(ingress: &Ingress) -> Option<GuardReach> {
    let applicant = Applicant::new(ingress, None, false);
    guards::annotation(&applicant, &BTreeSet::new()).map(|_| match applicant.own.host_guard {
        Some(_) => GuardReach::Namespace,
        None => GuardReach::OwnServices,
    })
}

/// A class for a frozen Ingress whose own is gone. It asks for the exposure that the load balancer
/// has, so that only the Ingress's own annotations can take any away.
pub fn class_in_force(ingress: &Ingress, observed: &Observed) -> IngressClass {
    let own = Annotations::read(&ingress.annotations);
    let attached = observed.attached();
    let allowed = observed
        .listeners()
        .iter()
        .flat_map(|it| &it.config.settings.allowed);
    let values = [
        (Key::Internal, attached.is_none().to_string()),
        (
            Key::KeepFloatingIp,
            observed
                .floating_ips
                .iter()
                .any(FloatingIp::is_kept)
                .to_string(),
        ),
        (Key::AllowList, allowed.unique().join(",")),
    ];
    let set = values
        .into_iter()
        .filter(|(key, value)| own.get(*key).is_none() && !value.is_empty());
    IngressClass {
        annotations: set.map(|(key, value)| (key.full_name(), value)).collect(),
        ..IngressClass::default()
    }
}

/// The group that the class sets, with the floating IP that it names for that group.
pub fn class_address(class: &IngressClass) -> Option<(Owner, IpAddr)> {
    let (ingress, unreported) = (&Ingress::default(), &mut Problems::default());
    let applicant = Applicant::new(ingress, Some(class), false);
    let group = applicant
        .owner(unreported)
        .filter(|it| it.namespace().is_none());
    group.zip(
        applicant
            .wish(Key::FloatingIp, values::address, unreported)
            .value(),
    )
}

impl<'a> Input<'a> {
    pub fn usage(&self) -> Usage<'a> {
        Usage {
            owner: self.owner,
            participants: self.participants,
            resources: self.resources,
            observed: self.observed,
            known: self.in_use,
        }
    }
}

/// Whose load balancer the Ingress asks for. `None` if its `group` annotation is invalid, which
/// [`translate`] reports.
pub fn owner(ingress: &Ingress, class: Option<&IngressClass>) -> Option<Owner> {
    Applicant::new(ingress, class, false).owner(&mut Problems::default())
}

/// [`Desired::address`] and [`Desired::keep_address`] alone, for a deletion.
pub fn address(owner: &Owner, participants: &[ParsedIngress]) -> (Address, bool) {
    let applicants = Applicant::ranked(participants);
    Shared::new(owner, &applicants, None)
        .map(|shared| shared.address(&mut Problems::default()))
        .unwrap_or_default()
}

/// Settles what holds for the whole load balancer, and with it the standing of each applicant.
/// Returns the settings of port 443.
fn settle<'a>(
    input: &'a Input<'a>,
    live: &Live<'a>,
    applicants: &mut [Applicant<'a>],
    desired: &mut Desired,
    problems: &mut Problems,
) -> Option<ListenerSettings> {
    let shared = Shared::new(input.owner, applicants, Some(live))?;
    (desired.address, desired.keep_address) = shared.address(problems);
    desired.flavor_id = shared.flavor_id(input, problems);
    desired.replace_on_error = shared.replace_on_error(problems);
    let exposure = Exposure::new(input, live, &shared, desired.address, problems);
    // Those who move away keep their old address, whichever they ask for at the new place.
    let adopted = input
        .observed
        .summary()
        .is_some_and(|summary| summary.mark().is_some());
    let deserted = applicants.iter().all(|applicant| applicant.leaving);
    if adopted && deserted && matches!(desired.address, Address::Allocated | Address::Named(_)) {
        // An address that they name there must outlive this load balancer.
        desired.keep_address |= live
            .attached()
            .is_some_and(|ip| desired.address.names(ip.address) && ip.is_marked_for(input.owner));
        desired.address = Address::Unchanged;
    }
    let verdicts: Vec<Verdict> = applicants
        .iter()
        .map(|a| exposure.judge(a, problems))
        .collect();
    desired.allowed = exposure.allowed;
    let settings = ListenerSettings {
        allowed: desired.allowed.clone(),
        ..shared.listener(input, live, problems)
    };
    for (applicant, verdict) in applicants.iter_mut().zip(verdicts) {
        verdict.apply(applicant, problems);
        applicant.vet(problems);
        backends::vet_protocol(applicant, input.capabilities, problems);
    }
    Some(settings)
}

/// Removes the applicants for which there is no room, and returns them.
fn refuse_oversized<'a>(
    live: &Live,
    applicants: &mut Vec<Applicant<'a>>,
    problems: &mut Problems,
) -> Vec<Applicant<'a>> {
    let mut queue: Vec<_> = applicants.iter().collect();
    queue.sort_by_cached_key(|a| {
        (
            a.standing == Standing::LeftOut,
            limits::turn(a, live.serves(a.name)),
        )
    });
    let mut room = Room::default();
    let mut refused = BTreeSet::new();
    for applicant in queue {
        if let Err(why) = room.take(applicant.ingress) {
            let message = format!("It is left out of the load balancer, where {why}");
            problems.add(applicant.name, Reason::LimitExceeded, message);
            refused.insert(applicant.name.clone());
        }
    }
    applicants
        .extract_if(.., |applicant| refused.contains(applicant.name))
        .collect()
}

impl Translation {
    fn add_pools_in_use(&mut self, mut backends: Backends, observed: &Observed) {
        let named = self.desired.listeners.values().flat_map(|frontend| {
            let routed = frontend.routes.iter().filter_map(|r| r.action.pool());
            routed.chain(&frontend.default_pool)
        });
        let mut in_use: Vec<_> = named
            .filter_map(|pool| backends.pools.remove_entry(pool))
            .collect();
        // Maps are built fastest from sorted input.
        in_use.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.desired.pools = in_use.into_iter().collect();
        self.desired.nodes = backends.members.machines;
        (self.services, self.stale_services) = backends.members.twins.finish(observed.pools());
    }
}
