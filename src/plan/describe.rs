//! Describes steps in an operator's terms: hosts, paths and Services.

use std::fmt::Write;

use itertools::Itertools;

use super::pools::Pools;
use crate::balancer::{
    Action, Compare, Desired, DesiredPool, Field, ListenerConfig, LoadBalancer, Policy, Port,
    Route, Rule, Weight,
};

/// How many items of a list are spelled out.
const SHOWN: usize = 10;

pub(super) fn create(tree: &LoadBalancer, desired: &Desired) -> String {
    let mut parts = Vec::new();
    for listener in &tree.listeners {
        let Some(wanted) = desired.listeners.get(&listener.port) else {
            continue;
        };
        let label = |name: &String| {
            desired
                .pools
                .get(name)
                .map_or("", |wanted| wanted.label.as_str())
        };
        let routes = wanted.routes.iter().take(listener.policies.len());
        let routes = routes
            .map(|route| destination(&route.rules, &route.action, route.action.pool().map(label)));
        let default = wanted
            .default_pool
            .iter()
            .map(|name| format!("the rest -> {}", label(name)));
        let count = listener.policies.len() + default.len();
        parts.push(format!(
            "; port {}: {}",
            listener.port,
            list(routes.chain(default), count)
        ));
    }
    format!(
        "create load balancer {}{}",
        tree.summary.name,
        parts.concat()
    )
}

pub(super) fn route<'a>(port: Port, route: &'a Route, pools: &Pools<'a>) -> String {
    let label = route.action.pool().map(|name| pools.label(name));
    format!(
        "route {} on port {}",
        destination(&route.rules, &route.action, label),
        port
    )
}

pub(super) fn policy(port: Port, policy: &Policy) -> String {
    if policy.rules.is_empty() {
        return format!("an unfinished route on port {}", port);
    }
    let rules = policy.rules.iter().map(|stored| &stored.rule).sorted();
    format!("route {} on port {}", matched(rules), port)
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
    let members = list(members, wanted.members.len());
    format!("set the members for {} to {members}", wanted.label)
}

/// Names a foreign listener that holds the port, because Octavia then refuses the create.
pub(super) fn new_listener(port: Port, load_balancer: &LoadBalancer) -> String {
    let mut foreign = load_balancer.foreign_listeners.iter();
    let holder = foreign.find(|it| it.port == Some(port)).map(|it| {
        format!(
            " (the port is taken by listener {}, which this controller does not manage)",
            it.id
        )
    });
    format!(
        "create the listener on port {port}{}",
        holder.unwrap_or_default()
    )
}

pub(super) fn listener(port: Port, from: &ListenerConfig, to: &ListenerConfig) -> String {
    let changes = [
        (from.certificates != to.certificates, "set the certificates"),
        (
            from.settings.allowed != to.settings.allowed,
            "set the allow-list",
        ),
        (
            from.settings.forwarded_headers != to.settings.forwarded_headers,
            "set the X-Forwarded headers",
        ),
        (
            from.settings.tuning != to.settings.tuning,
            "set the timeouts and TLS options",
        ),
        (
            from.default_pool != to.default_pool,
            "set the default backend",
        ),
        (from.enabled != to.enabled, "start answering"),
        (from == to, "repair the listener"),
    ];
    let changes = changes
        .iter()
        .filter(|(changed, _)| *changed)
        .map(|(_, words)| words);
    format!("{} on port {}", changes.format(", "), port)
}

fn destination(rules: &[Rule], action: &Action<String>, label: Option<&str>) -> String {
    let target = match action {
        Action::Redirect(prefix) => prefix,
        _ => label.unwrap_or_default(),
    };
    format!("{} -> {target}", matched(rules))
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
            text.push_str(" (not normalised)");
            continue;
        }
        let (value, kind) = match (rule.field, rule.compare) {
            (Field::HostName, Compare::Regex) => (value.split('(').next().unwrap_or(value), ""),
            (Field::HostName, _) => (value, ""),
            (_, Compare::Regex) => match value.strip_suffix("(/|$)") {
                Some(prefix) => (prefix, " (Prefix)"),
                None => value
                    .strip_suffix('$')
                    .map_or((value, "*"), |exact| (exact, " (Exact)")),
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
        let hex = part
            .strip_prefix('x')
            .and_then(|rest| rest.split_at_checked(2));
        match hex.and_then(|(digits, rest)| Some((u8::from_str_radix(digits, 16).ok()?, rest))) {
            Some((byte, rest)) => text.extend([char::from(byte)].into_iter().chain(rest.chars())),
            None => text.push_str(part),
        }
    }
}

fn list(items: impl Iterator<Item = impl std::fmt::Display>, count: usize) -> String {
    let mut text = if count == 0 {
        "none".to_owned()
    } else {
        items.take(SHOWN).join(", ")
    };
    if count > SHOWN {
        let _ = write!(text, " and {} more", count - SHOWN);
    }
    text
}
