//! Finds the routes that can match the same request. Other routes may be written in any order.

use std::collections::HashMap;

use super::{Readiness, describe};
use crate::balancer::{Compare, Field, Policy, Rule};

/// A superset of the requests that a policy's rules match.
#[derive(Clone, Default)]
pub(super) struct Scope<'a> {
    host: Hosts<'a>,
    /// The start of every such path, in lower case.
    path: String,
}

/// The hosts that a policy matches, with the names escaped as in its regex.
#[derive(Clone, Copy, Default)]
enum Hosts<'a> {
    Exact(&'a str),
    Suffix(&'a str),
    #[default]
    Any,
}

impl<'a> Scope<'a> {
    pub fn of(rules: impl IntoIterator<Item = &'a Rule>) -> Self {
        let mut scope = Self::default();
        for rule in rules.into_iter().filter(|rule| !rule.invert) {
            match rule.field {
                Field::HostName => scope.host = hosts(rule).unwrap_or_default(),
                Field::Path => {
                    let path = path(rule).to_ascii_lowercase();
                    scope.path = std::cmp::max_by_key(scope.path, path, String::len);
                }
                // These only narrow what a policy matches.
                Field::Header | Field::Cookie | Field::Other => {}
            }
        }
        scope
    }

    pub fn of_policy(policy: &'a Policy) -> Self {
        Self::of(policy.rules.iter().map(|stored| &stored.rule))
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let hosts = match (self.host, other.host) {
            (Hosts::Any, _) | (_, Hosts::Any) => true,
            (Hosts::Exact(a), Hosts::Exact(b)) => a == b,
            (Hosts::Exact(a) | Hosts::Suffix(a), Hosts::Exact(b) | Hosts::Suffix(b)) => {
                a.ends_with(b) || b.ends_with(a)
            }
        };
        hosts && (self.path.starts_with(&other.path) || other.path.starts_with(&self.path))
    }

    fn exact_host(&self) -> Option<&'a str> {
        match self.host {
            Hosts::Exact(name) => Some(name),
            Hosts::Suffix(_) | Hosts::Any => None,
        }
    }
}

/// The hosts that a rule matches. `None` for a rule of a shape that we do not write.
fn hosts(rule: &Rule) -> Option<Hosts<'_>> {
    let (name, _) = rule.value.strip_prefix('^')?.split_once('(')?;
    let suffix = name.strip_prefix("[^.]+").or(name.strip_prefix(".+"));
    let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.' | b'\\');
    (rule.compare == Compare::Regex && suffix.unwrap_or(name).bytes().all(plain))
        .then(|| suffix.map_or(Hosts::Exact(name), Hosts::Suffix))
}

fn path(rule: &Rule) -> String {
    let mut text = String::new();
    match rule.compare {
        Compare::EqualTo | Compare::StartsWith => text.push_str(&rule.value),
        Compare::Regex => {
            let anchored = rule.value.trim_start_matches("(?i)").strip_prefix('^');
            let literal = anchored.and_then(|rest| rest.split(['(', '[', '$']).next());
            describe::unescape(literal.unwrap_or_default(), &mut text);
        }
        Compare::Other => {}
    }
    text
}

/// A listener's routes that have steps left, each with the readiness of a step that follows them.
#[derive(Default)]
pub(super) struct Unfinished<'a>(HashMap<Option<&'a str>, Vec<(Scope<'a>, Readiness)>>);

impl<'a> Unfinished<'a> {
    pub fn add(&mut self, scope: Scope<'a>, steps: Readiness) {
        if steps != Readiness::Ready {
            let routes = self.0.entry(scope.exact_host()).or_default();
            routes.push((scope, steps));
        }
    }

    /// The readiness of a step that follows all those whose routes overlap `scope`.
    pub fn overlapping(&self, scope: &Scope<'a>) -> Readiness {
        let candidates: Vec<_> = match scope.exact_host() {
            Some(host) => ([Some(host), None].iter().filter_map(|key| self.0.get(key))).collect(),
            None => self.0.values().collect(),
        };
        let routes = candidates.into_iter().flatten();
        let overlapping = routes.filter(|(other, _)| other.overlaps(scope));
        overlapping.map(|(_, it)| *it).max().unwrap_or_default()
    }
}
