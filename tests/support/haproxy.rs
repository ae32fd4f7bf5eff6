//! Policies as HAProxy runs them, once Octavia has written them into its config.
//!
//! Include it with `#[path = "support/haproxy.rs"] mod haproxy;`.

use std::cell::RefCell;
use std::collections::HashMap;

use octavia_ingress_controller::balancer::{Action, Compare, Field, Rule};
use regex::{Regex, RegexBuilder};

/// The action of the policy that takes the request, or `None` if the default pool does.
///
/// `policies` are the enabled ones, in the order of their positions. `host` is the Host header,
/// and `path` has no query.
pub fn evaluate<'p, 'r, P: 'p, R: IntoIterator<Item = &'r Rule>>(
    policies: impl IntoIterator<Item = (R, &'p Action<P>)>,
    host: &str,
    path: &str,
) -> Option<&'p Action<P>> {
    let takes = |rules: R| {
        let mut rules = rules.into_iter().peekable();
        // Octavia does not write a policy that has no rules.
        rules.peek().is_some() && rules.all(|rule| holds(rule, host, path))
    };
    policies
        .into_iter()
        .filter_map(|(rules, action)| takes(rules).then_some(action))
        .min_by_key(|action| action.phase())
}

fn holds(rule: &Rule, host: &str, path: &str) -> bool {
    let value = rule.value.as_str();
    let survives = |byte: u8| byte.is_ascii_graphic() && !b"&<>'\"#".contains(&byte);
    assert!(
        (1..=255).contains(&value.len()) && value.bytes().all(survives) && !value.starts_with('-'),
        "{value:?} would not reach HAProxy as it is"
    );
    assert!(
        matches!(rule.field, Field::HostName | Field::Path) && rule.compare != Compare::Other,
        "{rule:?} cannot be evaluated"
    );
    let ignore_case = rule.field == Field::HostName;
    let fold = |text: &str| match ignore_case {
        true => text.to_ascii_lowercase(),
        false => text.to_owned(),
    };
    let subject = if ignore_case { host } else { path };
    let matched = match rule.compare {
        Compare::EqualTo => fold(subject) == fold(value),
        Compare::StartsWith => fold(subject).starts_with(&fold(value)),
        _ => is_match(value, ignore_case, subject),
    };
    matched != rule.invert
}

/// Compiling takes far longer than matching, and tests use few patterns many times.
fn is_match(pattern: &str, ignore_case: bool, subject: &str) -> bool {
    thread_local! {
        static COMPILED: RefCell<HashMap<(String, bool), Option<Regex>>> = RefCell::default();
    }
    COMPILED.with_borrow_mut(|compiled| {
        let compile = || {
            RegexBuilder::new(pattern)
                .case_insensitive(ignore_case)
                .build()
                .ok()
        };
        let regex = compiled
            .entry((pattern.to_owned(), ignore_case))
            .or_insert_with(compile);
        assert!(regex.is_some(), "{pattern:?} is not a regex");
        regex.as_ref().is_some_and(|regex| regex.is_match(subject))
    })
}
