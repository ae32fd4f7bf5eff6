//! A user's mistakes as data. Each becomes an Event, and harms no other source.

use std::collections::{BTreeMap, BTreeSet};

use crate::balancer::{Capabilities, Feature};
use crate::model::Name;

/// The most problems that one source gets Events for. More would bury the first ones,
/// and flood the API server with Events.
const MAX_PER_SOURCE: usize = 25;
const MAX_QUOTED: usize = 100;

/// One mistake. Its message is the same from plan to plan, so that repeats can be counted.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Problem {
    pub source: Name,
    pub reason: Reason,
    pub message: String,
}

/// The kinds of problem, roughly from the gravest down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    UnreadableIngress,
    LimitExceeded,
    LeftOut,
    RoutesClosed,
    Guarded,
    InvalidAnnotation,
    Unsupported,
    NoEligibleNodes,
    CertificateUnusable,
    CertificateExpired,
    CertificateExpiring,
    CertificateMismatch,
    Conflict,
    InvalidRoute,
    BackendUnavailable,
    UnknownAnnotation,
    IgnoredAnnotation,
}

impl Reason {
    /// The reason of the Event.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::UnreadableIngress => "UnreadableIngress",
            Self::LimitExceeded => "LimitExceeded",
            Self::LeftOut => "LeftOut",
            Self::RoutesClosed => "RoutesClosed",
            Self::Guarded => "Guarded",
            Self::InvalidAnnotation => "InvalidAnnotation",
            Self::Unsupported => "Unsupported",
            Self::NoEligibleNodes => "NoEligibleNodes",
            Self::CertificateUnusable => "CertificateUnusable",
            Self::CertificateExpired => "CertificateExpired",
            Self::CertificateExpiring => "CertificateExpiring",
            Self::CertificateMismatch => "CertificateMismatch",
            Self::Conflict => "Conflict",
            Self::InvalidRoute => "InvalidRoute",
            Self::BackendUnavailable => "BackendUnavailable",
            Self::UnknownAnnotation => "UnknownAnnotation",
            Self::IgnoredAnnotation => "IgnoredAnnotation",
        }
    }
}

/// Collects problems without repeats, and keeps the gravest of each source.
#[derive(Debug, Default)]
pub struct Problems(BTreeMap<Name, BTreeSet<(Reason, String)>>);

impl Problems {
    pub fn add(&mut self, source: &Name, reason: Reason, message: impl Into<String>) {
        let problems = self.0.entry(source.clone()).or_default();
        problems.insert((reason, message.into()));
        if problems.len() > MAX_PER_SOURCE {
            problems.pop_last();
        }
    }

    pub fn into_sorted(self) -> Vec<Problem> {
        let of_source = |(source, problems): (Name, BTreeSet<_>)| {
            problems.into_iter().map(move |(reason, message)| Problem {
                source: source.clone(),
                reason,
                message,
            })
        };
        self.0.into_iter().flat_map(of_source).collect()
    }
}

/// Fails if this cloud lacks the feature, with a message that says which version has it.
pub fn require(capabilities: &Capabilities, feature: Feature, subject: &str) -> Result<(), String> {
    if capabilities.has(feature) {
        return Ok(());
    }
    let (since, release) = feature.since();
    Err(format!(
        "{subject} needs Octavia API {since} (OpenStack {release}), and this cloud has {}",
        capabilities.version
    ))
}

/// A user's text, escaped and cut to fit a message.
pub fn quote(text: &str) -> String {
    match text.split_at_checked(text.floor_char_boundary(MAX_QUOTED)) {
        Some((head, rest)) if !rest.is_empty() => format!("{head:?}..."),
        _ => format!("{text:?}"),
    }
}
