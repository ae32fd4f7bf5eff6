//! Turns the Ingresses of one load balancer into a [`Spec`].
//!
//! ```text
//! shared settings ─> admission, limits ─> host owners ─┬─> certificates ───────┬─> port 443
//!                                                      └─> route table, pools ─┴─> port 80
//! ```

use std::collections::BTreeSet;

use itertools::Itertools;

use super::admission::{Admission, Admissions};
use super::exposure::Exposure;
use super::guards::{self, Guards};
use super::http_listener::HttpListener;
use super::route_table::RouteTable;
use super::settings::SharedSettings;
use super::{ParsedIngress, adoption, host_owners, limits, pools};
use crate::balancer::{
    Address, Feature, ListenerProtocol, ListenerSettings, Observed, Owner, Port,
};
use crate::compile::{self, Certificates, Context, Current, InUse};
use crate::model::{Name, PortRef, Resources, WatchedObjects};
use crate::spec::{ListenerSpec, Problems, Reason, Spec};

/// What the controller's config adds to every load balancer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Defaults {
    pub default_backend: Option<(Name, PortRef)>,
    pub flavor_id: Option<String>,
}

#[derive(Clone, Copy, Debug)]
pub struct Input<'a> {
    /// The load balancer's Ingresses, in any order.
    pub ingresses: &'a [ParsedIngress],
    /// The Ingresses on other load balancers whose guards may apply to this one.
    pub guarded: &'a [ParsedIngress],
    pub defaults: &'a Defaults,
    /// The group's load balancer when it last answered. One that replaces it has its settings.
    pub former: Option<&'a Observed>,
}

pub fn translate<'a>(input: &Input<'a>, current: &Current<'a>) -> Spec<'a> {
    let mut ingresses = by_age(input.ingresses);
    let (mut spec, mut problems) = (Spec::default(), Problems::default());
    let Some((settings, admissions)) =
        decide_settings(input, current, &ingresses, &mut spec, &mut problems)
    else {
        return spec;
    };
    spec.objection = adoption::objection(current, &ingresses, &admissions, spec.address);
    spec.backends = ingresses.iter().flat_map(|it| it.backends()).collect();
    spec.default_service = input.defaults.default_backend.as_ref().map(|it| &it.0);
    let is_closed = |it: &&ParsedIngress| admissions.of(it) != Admission::Open;
    spec.closed = ingresses
        .iter()
        .copied()
        .filter(is_closed)
        .map(ParsedIngress::name)
        .collect();
    spec.over_limit = limits::over_limit(&ingresses, &admissions, current, &mut problems);
    let over_limit = ingresses
        .extract_if(.., |it| spec.over_limit.contains(it.name()))
        .collect_vec();
    spec.sources = ingresses.iter().map(|it| it.name().clone()).collect();

    let mut guards = Guards::default();
    let closed = ingresses.iter().copied().filter(is_closed);
    let unknown = over_limit.iter().copied().filter(|_| !ingresses.is_empty());
    for ingress in closed.chain(by_age(input.guarded)).chain(unknown) {
        guards.add(ingress, &spec.allowed);
    }
    spec.guarded = guards.services();

    // An Ingress that is left out for its exposure does not lose its hosts to another namespace.
    let conflicts = host_owners::conflicts(current, &ingresses, &admissions);
    let (mut table, default) = (
        RouteTable::new(&current.context, guards),
        input.defaults.default_backend.as_ref(),
    );
    table.add_all(&ingresses, &admissions, &conflicts, default, &mut problems);
    let left_out = ingresses
        .extract_if(.., |it| admissions.of(it) == Admission::LeftOut)
        .collect_vec();
    spec.left_out = left_out
        .iter()
        .chain(&over_limit)
        .map(|it| it.name().clone())
        .collect();

    let tls = ingresses.iter().flat_map(|it| it.tls()).collect_vec();
    let mut certificates = Certificates::choose(current, &tls, &conflicts.secrets, &mut problems);
    for entry in tls
        .iter()
        .filter(|it| it.secret.is_none() && certificates.listed.is_empty())
    {
        certificates.awaited = true;
        let message =
            "A tls entry has no secretName, and the load balancer has no other certificate";
        problems.add(entry.source, Reason::CertificateUnusable, message);
    }
    // The clients of an Ingress that is left out get its 503, and not another Ingress's certificate.
    for secret in left_out.iter().flat_map(|it| it.ingress.secrets()) {
        current
            .last_good(&secret)
            .into_iter()
            .for_each(|it| certificates.keep(it));
    }
    spec.awaits_certificate = certificates.awaited;

    let http = HttpListener {
        current,
        table: &table,
        certificates: &certificates,
    };
    if let Some(mut listener) = http.spec(&ingresses, &mut problems) {
        listener.settings = without_tls(settings.clone());
        spec.listeners.insert(Port::HTTP, listener);
    }
    if !certificates.listed.is_empty() {
        let listener = ListenerSpec {
            protocol: ListenerProtocol::TerminatedHttps,
            settings,
            certificates: certificates.listed,
            routes: table.routes(table.entries(), true, &mut problems),
            default_pool: table.default_pool,
        };
        spec.listeners.insert(Port::HTTPS, listener);
    }
    Spec {
        pools: table.pools.by_name,
        problems,
        ..spec
    }
}

/// The Services and the watched objects that [`translate`] and [`compile::compile`] need.
pub fn references(
    owner: &Owner,
    ingresses: &[ParsedIngress],
    defaults: &Defaults,
    in_use: &InUse,
    resources: &Resources,
) -> (BTreeSet<Name>, WatchedObjects) {
    let fitting = ingresses
        .iter()
        .filter(|it| limits::fits_alone(&it.ingress))
        .collect_vec();
    let default = defaults.default_backend.as_ref();
    let backends = fitting.iter().flat_map(|it| {
        it.backends()
            .chain(default.map(|service| pools::default_backend(it, service)))
    });
    let (mut services, mut watched) = compile::references(owner, backends, in_use, resources);
    services.extend(default.map(|(service, _)| service.clone()));
    watched.secrets = fitting.iter().flat_map(|it| it.ingress.secrets()).collect();
    (services, watched)
}

/// Whether the Ingress has a guard, which may close routes on other load balancers.
pub fn has_guard(ingress: &ParsedIngress) -> bool {
    guards::annotation(ingress, &BTreeSet::new()).is_some()
}

/// [`Spec::address`] and [`Spec::keep_address`] alone, without regard to the cloud.
pub fn address(owner: &Owner, ingresses: &[ParsedIngress]) -> (Address, bool) {
    let ingresses = by_age(ingresses);
    let shared = SharedSettings::new(owner, &ingresses, None);
    shared
        .map(|it| it.address(&mut Problems::default()))
        .unwrap_or_default()
}

/// The Ingresses in the order in which they win conflicts: the oldest first, and canaries last.
fn by_age(ingresses: &[ParsedIngress]) -> Vec<&ParsedIngress> {
    let mut sorted = ingresses.iter().collect_vec();
    sorted.sort_by_key(|it| (it.options.is_canary, it.ingress.created, it.name()));
    sorted
}

/// Fills in the settings of the whole load balancer. Returns those of port 443, and which
/// Ingresses are served with them.
fn decide_settings<'a>(
    input: &Input<'a>,
    current: &Current<'a>,
    ingresses: &[&'a ParsedIngress],
    spec: &mut Spec,
    problems: &mut Problems,
) -> Option<(ListenerSettings, Admissions<'a>)> {
    let context = &current.context;
    let former = input.former.filter(|_| !current.observed.is_answering());
    let former = former.map(|observed| {
        Current::new(Context {
            observed,
            ..*context
        })
    });
    let in_force = former.as_ref().unwrap_or(current);
    let shared = SharedSettings::new(context.owner, ingresses, Some(in_force))?;
    (spec.address, spec.keep_address) = shared.address(problems);
    let configured = input
        .defaults
        .flavor_id
        .clone()
        .filter(|_| context.capabilities.has(Feature::Flavors));
    spec.flavor_id = shared.flavor_id(context, problems).or(configured);
    spec.replace_on_error = shared.replace_on_error(problems);
    let exposure = Exposure::new(in_force, &shared, spec.address);
    // When all Ingresses are moving away, the old load balancer keeps its address, whichever they
    // ask for at the new one. An address that they name there must outlive this load balancer.
    let is_adopted = current
        .observed
        .summary()
        .is_some_and(|it| it.mark().is_some());
    if is_adopted && spec.address.is_public() && ingresses.iter().all(|it| it.is_leaving) {
        let attached = in_force.observed.attached();
        spec.keep_address |= attached
            .is_some_and(|ip| spec.address.names(ip.address) && ip.is_marked_for(context.owner));
        spec.address = Address::Unchanged;
    }
    let mut admissions = Admissions::default();
    for ingress in ingresses {
        exposure.admit(ingress, &mut admissions, problems);
        admissions.check(ingress, context.capabilities, problems);
    }
    spec.allowed = exposure.allowed;
    let settings = ListenerSettings {
        allowed: spec.allowed.clone(),
        ..shared.listener(context, in_force, problems)
    };
    Some((settings, admissions))
}

/// The settings of port 443, less those that Octavia takes only with TLS.
fn without_tls(mut settings: ListenerSettings) -> ListenerSettings {
    settings.tuning.hsts_max_age = None;
    settings.tuning.tls_versions = None;
    settings.tuning.alpn_protocols = None;
    settings
}
