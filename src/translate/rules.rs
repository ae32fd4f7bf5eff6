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
        .replace('\\', "")
}

/// Two that match the same requests are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathMatch<'a> {
    length: Reverse<usize>,
    kind: PathKind,
    text: &'a str,
}

impl<'a> PathMatch<'a> {
    pub const ANY: Self = Self::new("", PathKind::Prefix);

    const fn new(text: &'a str, kind: PathKind) -> Self {
        Self {
            length: Reverse(text.len()),
            kind,
            text,
        }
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

    fn rule(self) -> Option<Rule> {
        let Self { text, kind, .. } = self;
        let plain = text.bytes().all(|byte| is_plain(byte) || byte == b'.');
        let (compare, value) = match kind {
            _ if text.is_empty() => return None,
            PathKind::Exact if plain => (Compare::EqualTo, text.to_owned()),
            PathKind::ImplementationSpecific if plain => (Compare::StartsWith, text.to_owned()),
            PathKind::Exact => (Compare::Regex, regex(&["^"], text, "$")),
            PathKind::Prefix => (Compare::Regex, regex(&["^"], text, "(/|$)")),
            PathKind::ImplementationSpecific => (Compare::Regex, regex(&["^"], text, "")),
        };
        Some(rule(Field::Path, compare, value))
    }
}

/// Never empty, as Octavia skips a policy without rules.
pub fn matching(host: Host, path: PathMatch) -> Vec<Rule> {
    match (host.rule(), path.rule()) {
        (None, None) => vec![rule(Field::Path, Compare::StartsWith, "/".into())],
        (host, path) => host.into_iter().chain(path).collect(),
    }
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
