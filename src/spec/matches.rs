//! The conditions of a route. Hosts and paths sort in the order of their precedence.

use std::cmp::Reverse;
use std::fmt;

use crate::model::PathKind;

/// The start of the paths of ACME's HTTP-01 challenges.
pub const CHALLENGES: &str = "/.well-known/acme-challenge/";
/// The characters that make a path a pattern. A dot alone does not, as plain paths have dots.
const METACHARACTERS: [char; 13] = [
    '\\', '^', '$', '*', '+', '?', '(', ')', '[', ']', '{', '}', '|',
];
/// How much of a pattern's literal start is matched. This much always fits an Octavia rule.
const MAX_PATTERN_PREFIX: usize = 57;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Condition<'a> {
    Host(Host<'a>),
    /// The host, and all else that nginx takes for it: a dot at the end, anything after a colon,
    /// and several labels for a wildcard.
    HostInAnyForm(Host<'a>),
    Path(PathMatch<'a>),
    NotPath(PathMatch<'a>),
    /// A path that is not normalised, and that nginx could normalise to a guarded path.
    UnnormalisedPath {
        /// The length of the longest guarded path.
        length: usize,
        /// True if a guarded path has a percent escape itself.
        has_escapes: bool,
    },
    Header(NamedValue<'a>),
    Cookie(NamedValue<'a>),
}

/// A header or a cookie with exactly this value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NamedValue<'a> {
    pub name: &'a str,
    pub value: &'a str,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host<'a> {
    Exact(&'a str),
    /// Any one label before this domain.
    Wildcard(&'a str),
    Any,
}

impl<'a> Host<'a> {
    /// The hosts that a name in a certificate may cover. Some clients honour a partial wildcard.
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

    /// This host, and the wildcard that covers it.
    pub fn and_wildcard(self) -> impl Iterator<Item = Self> {
        [self].into_iter().chain(self.wildcard())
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

/// The paths that a route takes. Two values that match the same requests are equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathMatch<'a> {
    length: Reverse<usize>,
    pub kind: PathKind,
    /// Empty for any path.
    pub text: &'a str,
    /// True if `text` is the literal start of a pattern. Case is then ignored, as in ingress-nginx.
    pub is_pattern: bool,
}

impl<'a> PathMatch<'a> {
    pub const ANY: Self = Self::new("", PathKind::Prefix);
    pub const CHALLENGES: Self = Self::new(CHALLENGES, PathKind::ImplementationSpecific);

    const fn new(text: &'a str, kind: PathKind) -> Self {
        Self {
            length: Reverse(text.len()),
            kind,
            text,
            is_pattern: false,
        }
    }

    /// A match for at least the requests that ingress-nginx gives to this regex, with the
    /// precedence that the regex has there.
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

    /// Whether some request may match both. It is false only if none can.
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

    /// The match for a path as a manifest has it.
    pub fn of(text: &'a str, kind: PathKind) -> Self {
        match (kind, text) {
            (_, "") | (PathKind::ImplementationSpecific, "/") => Self::ANY,
            (PathKind::Prefix, _) => Self::new(text.trim_end_matches('/'), kind),
            _ => Self::new(text, kind),
        }
    }

    /// Whether it matches nothing but ACME challenges.
    pub fn is_challenge(self) -> bool {
        self.text.starts_with(CHALLENGES)
            || (self.kind == PathKind::Prefix && CHALLENGES.strip_suffix('/') == Some(self.text))
    }
}

/// Whether ingress-nginx would read more than plain text in this path, if it reads it as a regex.
pub fn is_pattern(path: &str) -> bool {
    path.contains(METACHARACTERS)
}

/// Whether a regex may have a `|` outside all groups. A path that matches such a regex
/// need not have its literal start.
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
