//! Picks the annotations that can affect a load balancer. The watch drops all others.

use super::{NGINX_PREFIX, PREFIX};

/// The end of every prefix that Ingress controllers use, and by itself ingress-nginx's old one.
const COMMON_PREFIX: &str = "ingress.kubernetes.io/";

/// The names that ingress-nginx has for an allow-list.
pub const ALLOW_LISTS: [&str; 2] = ["allowlist-source-range", "whitelist-source-range"];

/// The annotations of ingress-nginx that protect an application, and that Octavia cannot enforce.
/// A `*` stands for any text.
pub const GUARDS: [&str; 7] = [
    "auth-*",
    "denylist-source-range",
    "blacklist-source-range",
    "*-snippet",
    "enable-modsecurity",
    "enable-owasp-core-rules",
    "modsecurity-*",
];

/// Whether an annotation of this name can affect a load balancer.
pub fn is_relevant(name: &str) -> bool {
    name.starts_with(PREFIX) || name.starts_with(NGINX_PREFIX) || foreign_guard(name).is_some()
}

/// The short name of a guard or an allow-list under another controller's prefix. Such an
/// annotation was meant to protect the application.
pub fn foreign_guard(name: &str) -> Option<&str> {
    let (controller, short) = name.split_once(COMMON_PREFIX)?;
    let protects = ALLOW_LISTS.contains(&short) || fits_any(&GUARDS, short);
    (protects && (controller.is_empty() || controller.ends_with('.'))).then_some(short)
}

/// Whether the name matches one of the patterns.
pub fn fits_any(patterns: &[&str], name: &str) -> bool {
    patterns
        .iter()
        .any(|pattern| match pattern.split_once('*') {
            Some((head, tail)) => name.starts_with(head) && name.ends_with(tail),
            None => name == *pattern,
        })
}
