//! Describes steps in an operator's terms: hosts, paths and Services.

use std::collections::BTreeSet;
use std::fmt::{Display, Write};

use itertools::Itertools;

use crate::balancer::{
    Action, Compare, Desired, DesiredPool, Field, ListenerConfig, LoadBalancer, Policy, Port,
    Route, Rule, Weight,
};

/// How many items of a list are spelled out.
const SHOWN: usize = 10;
const HOSTS_SHOWN: usize = 3;

/// Returns the create in one short line, and then a line for each of its routes.
pub(super) fn create(tree: &LoadBalancer, desired: &Desired) -> (String, Vec<String>) {
    let (mut details, mut hosts) = (Vec::new(), BTreeSet::new());
    for (listener, wanted) in tree.listeners.iter().zip(desired.listeners.values()) {
        let port = listener.port;
        for it in wanted.routes.iter().take(listener.policies.len()) {
            details.push(route(port, it, desired));
            hosts.insert(matched(
                it.rules.iter().filter(|it| it.field == Field::HostName),
            ));
        }
        let default = wanted.default_pool.iter().map(|it| label(it, desired));
        details.extend(default.map(|it| format!("default backend {it} on port {port}")));
    }
    hosts.remove("");
    let (name, routes, pools) = (&tree.summary.name, details.len(), tree.pools.len());
    let ports = list(tree.listeners.iter().map(|it| it.port), SHOWN);
    let hosts = list(hosts.iter(), HOSTS_SHOWN);
    let contents = format!("ports: {ports}; routes: {routes}; pools: {pools}; hosts: {hosts}");
    (format!("create load balancer {name} ({contents})"), details)
}

pub(super) fn route(port: Port, route: &Route, desired: &Desired) -> String {
    let target = match &route.action {
        Action::Forward(pool) => label(pool, desired),
        Action::Redirect(prefix) => prefix,
        Action::Reject | Action::OtherRedirect => "",
    };
    format!("route {} -> {target} on port {port}", matched(&route.rules))
}

fn label<'a>(pool: &'a str, desired: &'a Desired) -> &'a str {
    desired.pools.get(pool).map_or(pool, |it| &it.label)
}

pub(super) fn policy(port: Port, policy: &Policy) -> String {
    if policy.rules.is_empty() {
        return format!("an unfinished route on port {port}");
    }
    let rules = policy.rules.iter().map(|stored| &stored.rule).sorted();
    format!("route {} on port {port}", matched(rules))
}

pub(super) fn field(rule: &Rule) -> &'static str {
    match rule.field {
        Field::HostName => "host",
        Field::Header => "header",
        Field::Cookie => "cookie",
        Field::Path | Field::Other => "path",
    }
}

pub(super) fn members(wanted: &DesiredPool) -> String {
    let members = wanted.members.iter().map(|(address, weight)| match weight {
        Weight(1) => address.to_string(),
        Weight(weight) => format!("{address} (weight {weight})"),
    });
    let members = list(members, SHOWN);
    format!("set the members for {} to {members}", wanted.label)
}

/// Names a foreign listener that holds the port, because Octavia then refuses the create.
pub(super) fn new_listener(port: Port, load_balancer: &LoadBalancer) -> String {
    let text = format!("create the listener on port {port}");
    let mut foreign = load_balancer.foreign_listeners.iter();
    match foreign.find(|it| it.port == Some(port)).map(|it| &it.id) {
        Some(id) => format!("{text} (taken by listener {id}, which somebody else added)"),
        None => text,
    }
}

pub(super) fn listener(port: Port, from: &ListenerConfig, to: &ListenerConfig) -> String {
    let (old, new) = (&from.settings, &to.settings);
    let headers = old.forwarded_headers != new.forwarded_headers;
    let default_pool = from.default_pool != to.default_pool;
    let changes = [
        (from.certificates != to.certificates, "set the certificates"),
        (old.allowed != new.allowed, "set the allow-list"),
        (headers, "set the X-Forwarded headers"),
        (old.tuning != new.tuning, "set the listener's options"),
        (default_pool, "set the default backend"),
        (from.enabled != to.enabled, "start answering"),
        (from == to, "repair the listener"),
    ];
    let changes = (changes.iter()).filter_map(|(changed, text)| changed.then_some(text));
    format!("{} on port {port}", changes.format(", "))
}

/// What the rules match, such as `shop.example.com/api (Prefix)`. Inverted rules are left out.
fn matched<'a>(rules: impl IntoIterator<Item = &'a Rule>) -> String {
    let mut text = String::new();
    for rule in rules.into_iter().filter(|rule| !rule.invert) {
        if let Some(key) = &rule.key {
            let _ = write!(text, " [{} {key}: {}]", field(rule), rule.value);
            continue;
        }
        let value = rule.value.trim_start_matches("(?i)");
        // Of our regexes, only the one for spellings of a guarded path starts with a group.
        if value.starts_with('(') {
            text.push_str(" (only encoded forms of a guarded path)");
            continue;
        }
        let (value, kind) = match (rule.field, rule.compare) {
            (Field::HostName, Compare::Regex) => (value.split('(').next().unwrap_or(value), ""),
            (Field::HostName, _) => (value, ""),
            (_, Compare::Regex) => match value.strip_suffix("(/|$)") {
                Some(prefix) => (prefix, " (Prefix)"),
                None => (value.strip_suffix('$')).map_or((value, "*"), |it| (it, " (Exact)")),
            },
            (_, Compare::EqualTo) => (value, " (Exact)"),
            _ => (value, "*"),
        };
        match rule.compare {
            Compare::Regex => unescape(value.trim_start_matches('^'), &mut text),
            _ => text.push_str(value),
        }
        text.push_str(kind);
    }
    text.trim_start().to_owned()
}

pub(super) fn unescape(pattern: &str, text: &mut String) {
    let after_wildcard = pattern.strip_prefix("[^.]+").or(pattern.strip_prefix(".+"));
    let pattern = after_wildcard.map_or(pattern, |rest| {
        text.push('*');
        rest
    });
    let mut parts = pattern.split('\\');
    text.extend(parts.next());
    for part in parts {
        let hex = part.strip_prefix('x').and_then(|it| it.split_at_checked(2));
        match hex.and_then(|(digits, rest)| Some((u8::from_str_radix(digits, 16).ok()?, rest))) {
            Some((byte, rest)) => text.extend([char::from(byte)].into_iter().chain(rest.chars())),
            None => text.push_str(part),
        }
    }
}

fn list(items: impl ExactSizeIterator<Item = impl Display>, shown: usize) -> String {
    match (items.len(), items.take(shown).join(", ")) {
        (0, _) => "none".to_owned(),
        (count, text) if count > shown => format!("{text} and {} more", count - shown),
        (_, text) => text,
    }
}
