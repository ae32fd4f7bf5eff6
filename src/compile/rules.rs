//! Encodes the conditions of a route as Octavia rules.
//!
//! Octavia pastes a value into HAProxy's config, escaped as HTML. So a value holds only
//! characters that mean nothing to either, and a regex spells all others as `\xHH`.

use std::fmt::Write;

use crate::balancer::{Compare, Field, Rule};
use crate::model::PathKind;
use crate::spec::{CHALLENGES, Condition, Host, NamedValue, PathMatch};

const MAX_VALUE: usize = 255;
/// The most that a regex adds around its text.
const MAX_FRAME: usize = 24;
const ONE_LABEL: &str = "[^.]+";

/// Why a user's text cannot become a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("it is not a DNS name in lower case")]
    ReadHost,
    #[error("it does not start with /")]
    FindRoot,
    #[error(
        "it holds a space, a control character, # or a character outside ASCII; percent-encode it as clients do"
    )]
    EncodePath,
    #[error("its name is not made of letters, digits, - and _")]
    ReadName,
    #[error("its rule would be longer than the {MAX_VALUE} characters that Octavia takes")]
    FitRule,
}

/// The host, if a rule can match it.
pub fn parse_host(text: Option<&str>) -> Result<Host<'_>, Error> {
    let Some(text) = text.filter(|text| !text.is_empty()) else {
        return Ok(Host::Any);
    };
    let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
    let mut labels = text.strip_prefix("*.").unwrap_or(text).split('.');
    if !labels.all(|label| !label.is_empty() && label.bytes().all(plain)) {
        return Err(Error::ReadHost);
    }
    let host = Host::named(text);
    check_length(text, Condition::Host(host)).map(|()| host)
}

/// The path, if a rule can match it.
pub fn parse_path(text: &str, kind: PathKind) -> Result<PathMatch<'_>, Error> {
    if !text.is_empty() && !text.starts_with('/') {
        return Err(Error::FindRoot);
    }
    if !text.bytes().all(|b| b.is_ascii_graphic() && b != b'#') {
        return Err(Error::EncodePath);
    }
    let path = PathMatch::of(text, kind);
    check_length(text, Condition::Path(path)).map(|()| path)
}

/// The header or cookie, if a rule can match it.
pub fn parse_named_value<'a>(name: &'a str, value: &'a str) -> Result<NamedValue<'a>, Error> {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_');
    if !(1..=MAX_VALUE).contains(&name.len()) || !name.bytes().all(plain) {
        return Err(Error::ReadName);
    }
    let named = NamedValue { name, value };
    check_length(value, Condition::Header(named)).map(|()| named)
}

/// The rules of a route: sorted, and never empty, as Octavia skips a policy without rules.
pub fn encode(conditions: &[Condition]) -> Vec<Rule> {
    let mut rules: Vec<_> = conditions.iter().filter_map(|it| encode_one(*it)).collect();
    if rules.is_empty() {
        rules.push(rule(Field::Path, Compare::StartsWith, "/".into()));
    }
    rules.sort();
    rules.dedup();
    rules
}

/// The host that these existing rules match, as [`Host`] displays it. The Go controller's regexes name one
/// port, and before v1.19 that controller compared for equality.
pub fn host_in<'a>(mut rules: impl Iterator<Item = &'a Rule>) -> String {
    let Some(rule) = rules.find(|rule| rule.field == Field::HostName && !rule.invert) else {
        return Host::Any.to_string();
    };
    let name = rule.value.split(['(', '$']).next().unwrap_or_default();
    name.trim_start_matches('^')
        .replace(ONE_LABEL, "*")
        .replace(".+", "*")
        .replace('\\', "")
}

/// Whether an existing rule matches nothing but ACME challenges.
pub fn is_for_challenges(rule: &Rule) -> bool {
    let path = rule.value.trim_start_matches('^').replace(['\\', '('], "");
    rule.field == Field::Path && !rule.invert && path.starts_with(CHALLENGES)
}

/// `None` for a condition that every request meets.
fn encode_one(condition: Condition) -> Option<Rule> {
    let host =
        |head: &[&str], name, tail| rule(Field::HostName, Compare::Regex, regex(head, name, tail));
    let named = |field, NamedValue { name, value }| Rule {
        key: Some(name.to_owned()),
        ..rule(field, Compare::Regex, regex(&["^"], value, "$"))
    };
    let (port, any_end) = ("(:[0-9]+)?$", r"(\.)?(:|$)");
    Some(match condition {
        Condition::Host(Host::Any) | Condition::HostInAnyForm(Host::Any) => return None,
        Condition::Host(Host::Exact(name)) => host(&["^"], name, port),
        Condition::Host(Host::Wildcard(domain)) => host(&["^", ONE_LABEL, r"\."], domain, port),
        Condition::HostInAnyForm(Host::Exact(name)) => host(&["^"], name, any_end),
        Condition::HostInAnyForm(Host::Wildcard(domain)) => host(&[r"^.+\."], domain, any_end),
        Condition::Path(path) if path.text.is_empty() => return None,
        Condition::Path(path) => encode_path(path),
        Condition::NotPath(path) => Rule {
            invert: true,
            ..encode_path(path)
        },
        Condition::UnnormalisedPath {
            length,
            has_escapes,
        } => unnormalised(length, has_escapes),
        Condition::Header(header) => named(Field::Header, header),
        Condition::Cookie(cookie) => named(Field::Cookie, cookie),
    })
}

fn encode_path(path: PathMatch) -> Rule {
    let text = path.text;
    let plain = text.bytes().all(|byte| is_plain(byte) || byte == b'.');
    let (compare, value) = match path.kind {
        _ if path.is_pattern => (Compare::Regex, regex(&["(?i)^"], text, "")),
        PathKind::Exact if plain => (Compare::EqualTo, text.to_owned()),
        PathKind::ImplementationSpecific if plain => (Compare::StartsWith, text.to_owned()),
        PathKind::Exact => (Compare::Regex, regex(&["^"], text, "$")),
        PathKind::Prefix => (Compare::Regex, regex(&["^"], text, "(/|$)")),
        PathKind::ImplementationSpecific => (Compare::Regex, regex(&["^"], text, "")),
    };
    rule(Field::Path, compare, value)
}

/// A dot segment can undo any part of a path. Without one, a path keeps its first `length`
/// characters, unless those have an escape, a double slash or a `#`. Some applications also drop
/// a `;` and what follows it, or take a backslash for a slash.
fn unnormalised(length: usize, has_escapes: bool) -> Rule {
    // A space or a byte outside ASCII is in no guarded path, unless that path has escapes itself.
    let escape = if has_escapes { "%" } else { "%(2[^0]|[3-7])" };
    let dot_segment = r"(/|%2[fF])(\.|%2[eE]){1,2}(/|%2[fF]|;|\x23|$)";
    let value = format!(r"{dot_segment}|^.{{0,{length}}}(//|\x23|;|\x5c|{escape})");
    rule(Field::Path, Compare::Regex, value)
}

fn rule(field: Field, compare: Compare, value: String) -> Rule {
    Rule {
        field,
        compare,
        value,
        key: None,
        invert: false,
    }
}

/// Encodes the condition only if its text is long enough that the rule may not fit.
fn check_length(text: &str, condition: Condition) -> Result<(), Error> {
    let may_not_fit = text.len() > (MAX_VALUE - MAX_FRAME) / r"\xHH".len();
    if may_not_fit && encode_one(condition).is_some_and(|rule| rule.value.len() > MAX_VALUE) {
        return Err(Error::FitRule);
    }
    Ok(())
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b'_' | b'~' | b'%' | b'-')
}

fn regex(head: &[&str], text: &str, tail: &str) -> String {
    let mut regex = String::with_capacity(text.len() + MAX_FRAME);
    regex.extend(head.iter().copied());
    for byte in text.bytes() {
        match byte {
            b'.' => regex.push_str(r"\."),
            _ if is_plain(byte) => regex.push(byte.into()),
            // Writing to a String cannot fail.
            _ => _ = write!(regex, r"\x{byte:02x}"),
        }
    }
    regex + tail
}
