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
mod limits;
mod live;
mod members;
mod nodes;
mod plain;
mod problem;
mod rules;
mod setbacks;
mod shared;
mod table;
mod twins;
mod values;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;

pub use self::applicant::is_solver;
use self::applicant::{Applicant, Standing};
use self::backends::Backends;
use self::certificates::Certificates;
use self::exposure::{Exposure, Verdict};
use self::limits::Room;
pub use self::limits::{MAX_CERTIFICATES, MAX_HOSTS, MAX_MEMBERS, MAX_ROUTES};
use self::live::Live;
use self::members::Way;
pub use self::nodes::{candidates, objection};
use self::plain::PlainPort;
use self::problem::Problems;
pub use self::problem::{Problem, Reason};
pub use self::setbacks::{Setbacks, beneficiary};
use self::shared::Shared;
use self::table::Table;
use crate::balancer::{
    Address, Capabilities, Desired, Frontend, ListenerSettings, Observed, Owner, Port,
};
use crate::model::{
    Ingress, IngressClass, Interest, Name, PortRef, Resources, Service, Target, Twin,
};

/// An Ingress on a load balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Participant {
    pub ingress: Arc<Ingress>,
    pub class: Option<Arc<IngressClass>>,
    /// It has moved to another load balancer, and stays on this one until DNS has followed.
    pub leaving: bool,
    /// Since when it has been served here.
    pub joined: Option<Timestamp>,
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
    pub participants: &'a [Participant],
    /// At least what [`references`] names, and all nodes or, without endpoints, the [`candidates`].
    pub resources: &'a Resources,
    pub settings: &'a Settings,
    pub observed: &'a Observed,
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
    /// The Ingresses that have no routes here, and get no address.
    pub left_out: BTreeSet<Name>,
    /// All that are needed.
    pub twins: Vec<Twin>,
    /// Those of `twins` that are missing or differ.
    pub stale_twins: Vec<Twin>,
    /// By pool name, the Ingress whose pool it is.
    pub backend_users: BTreeMap<String, Name>,
}

/// Without participants, nothing is desired.
pub fn translate(input: &Input) -> Translation {
    let mut translation = Translation::default();
    let problems = &mut Problems::default();
    let live = &Live::new(input.owner, input.observed);
    let mut applicants = Applicant::ranked(input.participants);
    let Some(settings) = settle(
        input,
        live,
        &mut applicants,
        &mut translation.desired,
        problems,
    ) else {
        return translation;
    };
    let address = translation.desired.address;
    translation.desired.objection = adoption::objection(input.observed, live, &applicants, address);
    translation.left_out = refuse_oversized(live, &mut applicants, problems);
    translation.desired.oversized = applicants.is_empty();
    // An Ingress that is left out for its exposure does not lose its hosts to another namespace.
    let refusals = claims::settle(input, live, &applicants);
    let left_out = applicants.extract_if(.., |a| a.standing == Standing::LeftOut);
    translation
        .left_out
        .extend(left_out.map(|a| a.name.clone()));

    let certificates = Certificates::choose(input, live, &applicants, &refusals, problems);
    let mut backends = Backends::new(input, live);
    let table = &Table::merge(input.owner, &applicants, &refusals, &mut backends, problems);
    let plain = PlainPort {
        input,
        live,
        table,
        certificates: &certificates,
    };
    let desired = &mut translation.desired;
    if let Some(frontend) = plain.frontend(&applicants, problems) {
        let settings = shared::without_tls(settings.clone());
        desired.frontends.insert(
            Port::Http,
            Frontend {
                settings,
                ..frontend
            },
        );
    }
    desired.awaits_certificate = certificates.awaited;
    if !certificates.listed.is_empty() {
        let routes = table
            .destinations()
            .map(|(host, path, to)| table.forward(host, path, to));
        let frontend = Frontend {
            settings,
            certificates: certificates.listed,
            routes: routes.collect(),
            default_backend: table.default.clone(),
        };
        desired.frontends.insert(Port::Https, frontend);
    }
    translation.add_pools_in_use(backends);
    translation.problems = std::mem::take(problems).into_sorted();
    translation
}

/// The Services, twins included, and the [`Interest`] that these participants need.
pub fn references(
    owner: &Owner,
    participants: &[Participant],
    settings: &Settings,
    services: &BTreeMap<Name, Arc<Service>>,
) -> (BTreeSet<Name>, Interest) {
    let mut interest = Interest::default();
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
    (needed, interest)
}

/// Whose load balancer the Ingress asks for. `None` if its `group` annotation is invalid, which
/// [`translate`] reports.
pub fn owner(ingress: &Ingress, class: Option<&IngressClass>) -> Option<Owner> {
    Applicant::new(ingress, class, false).owner(&mut Problems::default())
}

/// [`Desired::address`] and [`Desired::keep_address`] alone, for a deletion.
pub fn address(owner: &Owner, participants: &[Participant]) -> (Address, bool) {
    let applicants = Applicant::ranked(participants);
    Shared::new(owner, &applicants, |_| false)
        .map(|shared| shared.address(&mut Problems::default()))
        .unwrap_or_default()
}

/// Settles what holds for the whole load balancer, and with it the standing of each applicant.
/// Returns the settings of port 443.
fn settle(
    input: &Input,
    live: &Live,
    applicants: &mut [Applicant],
    desired: &mut Desired,
    problems: &mut Problems,
) -> Option<ListenerSettings> {
    let unfit = |applicant: &Applicant| exposure::is_unfit_to_decide(applicant, live);
    let shared = Shared::new(input.owner, applicants, unfit)?;
    (desired.address, desired.keep_address) = shared.address(problems);
    desired.flavor_id = shared.flavor_id(input, problems);
    desired.replace_on_error = shared.replace_on_error(problems);
    let exposure = Exposure::new(input, live, &shared, desired.address, problems);
    // Those who move away keep their old address, whichever they ask for at the new place.
    let adopted = input
        .observed
        .head()
        .is_some_and(|head| head.mark().is_some());
    let deserted = applicants.iter().all(|applicant| applicant.leaving);
    if adopted && deserted && matches!(desired.address, Address::Allocated | Address::Named(_)) {
        desired.address = Address::Unchanged;
    }
    let verdicts: Vec<Verdict> = applicants
        .iter()
        .map(|a| exposure.judge(a, problems))
        .collect();
    let settings = ListenerSettings {
        allowed: exposure.allowed,
        ..shared.listener(input, live, problems)
    };
    for (applicant, verdict) in applicants.iter_mut().zip(verdicts) {
        verdict.apply(applicant, problems);
        applicant.vet(problems);
        backends::vet_protocol(applicant, input.capabilities, problems);
    }
    Some(settings)
}

/// Removes the applicants for which there is no room, and returns their names.
fn refuse_oversized(
    live: &Live,
    applicants: &mut Vec<Applicant>,
    problems: &mut Problems,
) -> BTreeSet<Name> {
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
    applicants.retain(|applicant| !refused.contains(applicant.name));
    refused
}

impl Translation {
    fn add_pools_in_use(&mut self, mut backends: Backends) {
        let named = self.desired.frontends.values().flat_map(|frontend| {
            let routed = frontend.routes.iter().filter_map(|r| r.action.pool());
            routed.chain(&frontend.default_backend)
        });
        let mut in_use: Vec<_> = named
            .filter_map(|pool| backends.pools.remove_entry(pool))
            .collect();
        // Maps are built fastest from sorted input.
        in_use.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        self.backend_users = (in_use.iter_mut())
            .filter_map(|(pool, (_, user))| Some((pool.clone(), user.take()?)))
            .collect();
        self.desired.backends = (in_use.into_iter())
            .map(|(pool, (backend, _))| (pool, backend))
            .collect();
        self.desired.machines = backends.members.machines;
        (self.twins, self.stale_twins) = backends.members.twins.finish();
    }
}
