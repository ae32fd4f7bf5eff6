//! Hosts and paths as Octavia rules. Their order as values is their precedence.
//!
//! Octavia pastes a value into HAProxy's config, escaped as HTML. So a value holds only
//! characters that mean nothing to either, and a regex spells all others as `\xHH`.

use std::cmp::Reverse;
use std::fmt::{self, Write};

use crate::balancer::{Compare, Field, Rule};
use crate::model::PathKind;

const MAX_VALUE: usize = 255;
/// At least what a regex adds around its text.
const MAX_FRAME: usize = 24;
const CHALLENGES: &str = "/.well-known/acme-challenge/";
const ONE_LABEL: &str = "[^.]+";
/// The characters that make a path a pattern. A dot alone does not, as plain paths have dots.
const METACHARACTERS: [char; 13] = [
    '\\', '^', '$', '*', '+', '?', '(', ')', '[', ']', '{', '}', '|',
];
/// How much of a pattern's literal start is matched. This much always fits a rule.
const MAX_PATTERN_PREFIX: usize = (MAX_VALUE - MAX_FRAME) / r"\xHH".len();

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
    #[error("its rule would be longer than the {MAX_VALUE} characters that Octavia takes")]
    FitRule,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host<'a> {
    Exact(&'a str),
    /// Any one label before this domain.
    Wildcard(&'a str),
    Any,
}

impl<'a> Host<'a> {
    /// A host that a rule can match.
    pub fn parse(text: Option<&'a str>) -> Result<Self, Error> {
        let Some(text) = text.filter(|text| !text.is_empty()) else {
            return Ok(Self::Any);
        };
        let plain = |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-');
        let mut labels = text.strip_prefix("*.").unwrap_or(text).split('.');
        if !labels.all(|label| !label.is_empty() && label.bytes().all(plain)) {
            return Err(Error::ReadHost);
        }
        let host = Self::named(text);
        check_length(text, || host.rule()).map(|()| host)
    }

    /// What a name in a certificate may cover. Some clients honour a partial wildcard.
    pub fn named(name: &'a str) -> Self {
        let name = name.trim_end_matches('.');
        match name.split_once('.') {
            Some((label, domain)) if label.contains('*') => Self::Wildcard(domain),
            _ => Self::Exact(name),
        }
    }

    /// The wildcard that covers an exact host.
    pub fn wildcard(self) -> Option<Self> {
        match self {
            Self::Exact(name) => Some(Self::Wildcard(name.split_once('.')?.1)),
            _ => None,
        }
    }

    /// Itself, and the wildcard that covers it.
    pub fn and_wildcard(self) -> impl Iterator<Item = Self> {
        [self].into_iter().chain(self.wildcard())
    }

    pub fn rule(self) -> Option<Rule> {
        let (head, name) = match self {
            Self::Exact(name) => (["^", "", ""], name),
            Self::Wildcard(domain) => (["^", ONE_LABEL, r"\."], domain),
            Self::Any => return None,
        };
        let value = regex(&head, name, "(:[0-9]+)?$");
        Some(rule(Field::HostName, Compare::Regex, value))
    }

    /// As [`Self::rule`], with all else that nginx takes for this host: a dot at the end, anything
    /// after a colon, and several labels for a wildcard.
    pub fn lenient_rule(self) -> Option<Rule> {
        let (head, name) = match self {
            Self::Exact(name) => ("^", name),
            Self::Wildcard(domain) => (r"^.+\.", domain),
            Self::Any => return None,
        };
        let value = regex(&[head], name, r"(\.)?(:|$)");
        Some(rule(Field::HostName, Compare::Regex, value))
    }
}

impl fmt::Display for Host<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exact(name) => f.write_str(name),
            Self::Wildcard(domain) => write!(f, "*.{domain}"),
            Self::Any => f.write_str("*"),
        }
    }
}

/// The host that these rules match, as [`Host`] displays it. The Go controller's regexes name one
/// port, and before v1.19 it compared for equality.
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

/// Two that match the same requests are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathMatch<'a> {
    length: Reverse<usize>,
    kind: PathKind,
    text: &'a str,
    /// `text` is the literal start of a pattern, and case is ignored, as in ingress-nginx.
    is_pattern: bool,
}

impl<'a> PathMatch<'a> {
    pub const ANY: Self = Self::new("", PathKind::Prefix);

    const fn new(text: &'a str, kind: PathKind) -> Self {
        Self {
            length: Reverse(text.len()),
            kind,
            text,
            is_pattern: false,
        }
    }

    /// At least the requests that ingress-nginx gives to this regex, with the precedence that it
    /// has there.
    pub fn pattern(regex: &'a str) -> Self {
        let is_literal =
            |c: char| c.is_ascii_graphic() && !METACHARACTERS.contains(&c) && !".#".contains(c);
        let rest = regex.trim_start_matches(is_literal);
        let end = regex.len() - rest.len();
        // A quantifier may make the character before it optional.
        let end = end.saturating_sub(usize::from(rest.starts_with(['?', '*', '{'])));
        let text = regex.get(..end.min(MAX_PATTERN_PREFIX));
        let text = text.filter(|text| text.len() > 1 && !has_alternatives(rest));
        Self {
            length: Reverse(regex.trim_end_matches('/').len()),
            kind: PathKind::ImplementationSpecific,
            text: text.unwrap_or_default(),
            is_pattern: true,
        }
    }

    /// Whether it matches every request that `other` matches.
    pub fn covers(self, other: Self) -> bool {
        let rest = other
            .text
            .strip_prefix(self.text)
            .filter(|_| !other.is_pattern);
        match self.kind {
            _ if self.text.is_empty() => true,
            _ if self.is_pattern => starts_alike(other.text, self.text),
            PathKind::Exact => other.kind == PathKind::Exact && rest == Some(""),
            PathKind::Prefix if rest == Some("") => other.kind != PathKind::ImplementationSpecific,
            PathKind::Prefix => rest.is_some_and(|rest| rest.starts_with('/')),
            PathKind::ImplementationSpecific => rest.is_some(),
        }
    }

    /// False only if no request matches both.
    pub fn may_overlap(self, other: Self) -> bool {
        let reaches = |short: Self, long: Self| {
            short.covers(long) || (!short.is_exact() && starts_alike(long.text, short.text))
        };
        reaches(self, other) || reaches(other, self)
    }

    /// Whether it loses the requests that both match. Paths of one length tie, unless one is exact.
    pub fn yields_to(self, other: Self) -> bool {
        (self.length, !self.is_exact()) > (other.length, !other.is_exact())
    }

    pub fn is_exact(self) -> bool {
        self.kind == PathKind::Exact
    }

    pub fn parse(text: &'a str, kind: PathKind) -> Result<Self, Error> {
        if !text.is_empty() && !text.starts_with('/') {
            return Err(Error::FindRoot);
        }
        if !text.bytes().all(|b| b.is_ascii_graphic() && b != b'#') {
            return Err(Error::EncodePath);
        }
        let path = match (kind, text) {
            (_, "") | (PathKind::ImplementationSpecific, "/") => Self::ANY,
            (PathKind::Prefix, _) => Self::new(text.trim_end_matches('/'), kind),
            _ => Self::new(text, kind),
        };
        check_length(text, || path.rule()).map(|()| path)
    }

    /// Whether it matches nothing but ACME challenges.
    pub fn is_challenge(self) -> bool {
        self.text.starts_with(CHALLENGES)
            || (self.kind == PathKind::Prefix && CHALLENGES.strip_suffix('/') == Some(self.text))
    }

    pub fn rule(self) -> Option<Rule> {
        let Self { text, kind, .. } = self;
        let plain = text.bytes().all(|byte| is_plain(byte) || byte == b'.');
        let (compare, value) = match kind {
            _ if text.is_empty() => return None,
            _ if self.is_pattern => (Compare::Regex, regex(&["(?i)^"], text, "")),
            PathKind::Exact if plain => (Compare::EqualTo, text.to_owned()),
            PathKind::ImplementationSpecific if plain => (Compare::StartsWith, text.to_owned()),
            PathKind::Exact => (Compare::Regex, regex(&["^"], text, "$")),
            PathKind::Prefix => (Compare::Regex, regex(&["^"], text, "(/|$)")),
            PathKind::ImplementationSpecific => (Compare::Regex, regex(&["^"], text, "")),
        };
        Some(rule(Field::Path, compare, value))
    }
}

/// Whether ingress-nginx would read more than plain text in this path, if it reads it as a regex.
pub fn is_pattern(path: &str) -> bool {
    path.contains(METACHARACTERS)
}

/// Whether a regex may have a `|` outside all groups. What follows that need not start like it.
fn has_alternatives(regex: &str) -> bool {
    // An escape or a bracket expression can hide a parenthesis.
    if regex.contains(r"\(")
        || (regex.contains('[') && regex.matches('(').count() != regex.matches(')').count())
    {
        return regex.contains('|');
    }
    let mut depth = 0_usize;
    regex.bytes().any(|byte| {
        match byte {
            b'(' => depth += 1,
            b')' => depth = depth.saturating_sub(1),
            _ => {}
        }
        byte == b'|' && depth == 0
    })
}

/// Whether `text` starts with `start`, ignoring case.
fn starts_alike(text: &str, start: &str) -> bool {
    (text.get(..start.len())).is_some_and(|head| head.eq_ignore_ascii_case(start))
}

pub fn matching(host: Host, path: PathMatch) -> Vec<Rule> {
    all_of([host.rule(), path.rule()])
}

/// The rules of a route: sorted, and never empty, as Octavia skips a policy without rules.
pub fn all_of(rules: impl IntoIterator<Item = Option<Rule>>) -> Vec<Rule> {
    let mut rules: Vec<_> = rules.into_iter().flatten().collect();
    if rules.is_empty() {
        rules.push(rule(Field::Path, Compare::StartsWith, "/".into()));
    }
    rules.sort();
    rules.dedup();
    rules
}

/// Matches every path that nginx would normalise to one of `guarded`, other than as it is written.
///
/// A dot segment can undo any part of a path. Without one, a path keeps its start, unless that
/// has an escape, a double slash or a `#`. Some applications also drop a `;` and what follows it,
/// or take a backslash for a slash.
pub fn spellings<'a>(guarded: impl Iterator<Item = PathMatch<'a>> + Clone) -> Rule {
    let length = guarded
        .clone()
        .map(|path| path.text.len())
        .max()
        .unwrap_or_default();
    // A space or a byte outside ASCII is in no guarded path, unless that has escapes itself.
    let escape = match guarded.into_iter().any(|path| path.text.contains('%')) {
        true => "%",
        false => "%(2[^0]|[3-7])",
    };
    let dot_segment = r"(/|%2[fF])(\.|%2[eE]){1,2}(/|%2[fF]|;|\x23|$)";
    let value = format!(r"{dot_segment}|^.{{0,{length}}}(//|\x23|;|\x5c|{escape})");
    rule(Field::Path, Compare::Regex, value)
}

/// HAProxy runs redirects before all forwards, so only a rule can exempt ACME challenges.
pub fn matching_all_but_challenges(host: Host) -> Vec<Rule> {
    let exemption = Rule {
        invert: true,
        ..rule(Field::Path, Compare::StartsWith, CHALLENGES.into())
    };
    host.rule().into_iter().chain([exemption]).collect()
}

/// The counterpart of [`PathMatch::is_challenge`], for a rule that was written.
pub fn is_for_challenges(rule: &Rule) -> bool {
    let path = rule.value.trim_start_matches('^').replace(['\\', '('], "");
    rule.field == Field::Path && !rule.invert && path.starts_with(CHALLENGES)
}

fn rule(field: Field, compare: Compare, value: String) -> Rule {
    Rule {
        field,
        key: None,
        compare,
        value,
        invert: false,
    }
}

/// Builds the rule only for a text that is long enough to be in doubt.
fn check_length(text: &str, rule: impl FnOnce() -> Option<Rule>) -> Result<(), Error> {
    let in_doubt = text.len() > (MAX_VALUE - MAX_FRAME) / r"\xHH".len();
    if in_doubt && rule().is_some_and(|rule| rule.value.len() > MAX_VALUE) {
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
