//! Routing as the Kubernetes Ingress specification words it, sharing no code with the controller.
//!
//! Include it with `#[path = "support/reference.rs"] mod reference;`.

use std::cmp::Reverse;

use octavia_ingress_controller::model::{Ingress, Path, PathKind, Target};

/// The backend for a request, or `None` if neither a rule nor a default backend takes it.
///
/// `ingresses` share a load balancer, the oldest first. `host` is the Host header, and `path` has
/// no query.
pub fn route<'a>(ingresses: &[&'a Ingress], host: &str, path: &str) -> Option<&'a Target> {
    let host = host.split(':').next().unwrap_or_default().to_lowercase();
    let default = ingresses.iter().find_map(|it| it.default_backend.as_ref());

    // An exact host goes before a wildcard, and that before a rule for all hosts.
    let wildcard = host.split_once('.').filter(|(label, _)| !label.is_empty());
    let wildcard = wildcard.map(|(_, domain)| Some(format!("*.{domain}")));
    for wanted in [Some(host.clone())]
        .into_iter()
        .chain(wildcard)
        .chain([None])
    {
        let rules = ingresses
            .iter()
            .flat_map(|ingress| ingress.rules.iter().map(move |rule| (ingress, rule)))
            .filter(|(_, rule)| rule.host == wanted);
        let paths = rules.clone().flat_map(|(_, rule)| &rule.paths);
        if let Some(best) = paths.filter(|p| matches(p, path)).min_by_key(|p| rank(p)) {
            return Some(&best.target);
        }
        // A rule without `http` leaves all of its host to the default backend.
        let mut without_http = rules.filter(|(_, rule)| rule.paths.is_empty());
        if let (Some(_), Some((ingress, _))) = (&wanted, without_http.next()) {
            return ingress.default_backend.as_ref().or(default);
        }
    }
    default
}

fn matches(rule: &Path, path: &str) -> bool {
    match rule.kind {
        _ if rule.path.is_empty() => true,
        PathKind::Exact => path == rule.path,
        PathKind::ImplementationSpecific => path.starts_with(&rule.path),
        PathKind::Prefix => {
            let wanted: Vec<_> = rule.path.trim_end_matches('/').split('/').collect();
            path.split('/').collect::<Vec<_>>().starts_with(&wanted)
        }
    }
}

/// The longest path wins, and then the strictest type. All ways to say "any path" tie.
fn rank(rule: &Path) -> (Reverse<usize>, PathKind) {
    match (rule.kind, rule.path.as_str()) {
        (_, "") | (PathKind::ImplementationSpecific, "/") => (Reverse(0), PathKind::Prefix),
        (PathKind::Prefix, path) => (Reverse(path.trim_end_matches('/').len()), rule.kind),
        (kind, path) => (Reverse(path.len()), kind),
    }
}
