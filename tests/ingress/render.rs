//! Renders a `Compiled` as text for people to review.

use itertools::Itertools;
use octavia_ingress_controller::balancer::{
    Action, DesiredListener, DesiredPool, ListenerCertificate, Observed, Port, Route, Rule,
};
use octavia_ingress_controller::compile::Compiled;
use octavia_ingress_controller::model::{ManagedService, NGINX_PREFIX, PREFIX};

pub fn render(compiled: &Compiled, before: &Observed) -> String {
    let desired = &compiled.desired;
    let flags = [
        (desired.keep_address, ", kept"),
        (desired.replace_on_error, ", replace on error"),
        (desired.awaits_certificate, ", awaits a certificate"),
    ];
    let flags: String = flags
        .iter()
        .filter(|flag| flag.0)
        .map(|flag| flag.1)
        .collect();
    let mut lines = vec![format!("address {:?}{flags}", desired.address)];
    lines.extend(desired.flavor_id.iter().map(|id| format!("flavor {id}")));
    for (port, wanted) in &desired.listeners {
        lines.extend(listener(*port, wanted, before));
    }
    lines.extend(desired.pools.iter().map(|(name, b)| pool(name, b)));
    lines.extend(
        (compiled.services.iter()).map(|t| managed_service(t, compiled.stale_services.contains(t))),
    );
    lines.extend(
        compiled
            .left_out
            .iter()
            .map(|name| format!("left out {name}")),
    );
    for problem in &compiled.problems {
        let message = problem
            .message
            .replace(PREFIX, "octavia/")
            .replace(NGINX_PREFIX, "nginx/");
        lines.push(format!(
            "! {} {}: {message}",
            problem.source,
            problem.reason.as_str()
        ));
    }
    lines.join("\n").replace("kube_ingress_", "")
}

fn listener(port: Port, listener: &DesiredListener, before: &Observed) -> Vec<String> {
    let settings = &listener.settings;
    let mut head = vec![format!("port {}", port)];
    let headers = settings.forwarded_headers.iter();
    head.extend(headers.map(|header| header.replace("X-Forwarded-", "+")));
    head.extend(settings.allowed.iter().map(|net| format!("allow={net}")));
    let tuning = serde_json::to_value(&settings.tuning).unwrap();
    let tuning = tuning
        .as_object()
        .unwrap()
        .iter()
        .filter(|(_, value)| !value.is_null());
    head.extend(
        tuning
            .map(|(key, value)| format!("{key}={value}").replace('"', ""))
            .sorted(),
    );

    let certificates = listener
        .certificates
        .iter()
        .map(|certificate| match certificate {
            ListenerCertificate::Current { secret, .. } => format!("  certificate {secret}"),
            ListenerCertificate::LastGood(id) => {
                let stored = before
                    .secrets
                    .iter()
                    .find(|secret| secret.id == *id)
                    .unwrap();
                format!(
                    "  last good certificate {}",
                    stored.name.rsplit(':').next().unwrap()
                )
            }
        });
    let default = listener
        .default_pool
        .iter()
        .map(|pool| format!("  default -> {pool}"));
    let routes = listener.routes.iter().map(route);
    [head.join(" ")]
        .into_iter()
        .chain(certificates)
        .chain(routes)
        .chain(default)
        .collect()
}

fn route(route: &Route) -> String {
    let rule = |rule: &Rule| {
        let not = if rule.invert { "not " } else { "" };
        format!("{not}{:?} {:?} {}", rule.field, rule.compare, rule.value)
    };
    let rules = route.rules.iter().map(rule).join(" & ");
    let rules = rules.replace("HostName Regex ", "").replace("Path ", "");
    let action = match &route.action {
        Action::Forward(pool) => pool.clone(),
        other => format!("{other:?}"),
    };
    let namespace = match route.namespace.as_str() {
        "" => String::new(),
        namespace => format!(" [{namespace}]"),
    };
    format!("  {rules} -> {action}{namespace}")
}

fn pool(name: &str, backend: &DesiredPool) -> String {
    let usual = DesiredPool::default();
    let mut words = vec![format!(
        "pool {name} [{}]",
        backend.members.keys().join(" ")
    )];
    words.extend(backend.check.iter().map(|check| format!("{check:?}")));
    if (backend.protocol, &backend.settings) != (usual.protocol, &usual.settings) {
        words.push(format!("{:?} {:?}", backend.protocol, backend.settings));
    }
    words.join(" ")
}

fn managed_service(managed_service: &ManagedService, stale: bool) -> String {
    let ports = managed_service
        .ports
        .iter()
        .map(|p| format!("{}->{}", p.port, p.target))
        .join(" ");
    let state = if stale { "to write" } else { "current" };
    format!(
        "managed Service {} of {} [{ports}] {state}",
        managed_service.name, managed_service.original.0
    )
}
