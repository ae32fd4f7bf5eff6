//! The table of annotation names: ours, and those of ingress-nginx that we know.

use std::collections::BTreeMap;

use crate::model::annotations::{ALLOW_LISTS, GUARDS, fits_any, foreign_guard};
use crate::model::{NGINX_PREFIX, PREFIX};
use crate::spelling;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Key {
    Group,
    Internal,
    FloatingIp,
    KeepFloatingIp,
    AllowList,
    TimeoutClientData,
    TimeoutMemberData,
    TimeoutMemberConnect,
    TimeoutTcpInspect,
    ForwardedHeaders,
    HstsMaxAge,
    TlsVersions,
    FlavorId,
    ReplaceOnError,
    SslRedirect,
    TargetType,
    HealthCheck,
    HealthCheckPath,
    LbAlgorithm,
    SessionAffinity,
    BackendProtocol,
}

impl Key {
    /// Our annotation for this setting, with its prefix.
    pub fn full_name(self) -> String {
        let short = KNOWN.iter().find(|row| row.0 == self).map(|row| row.1);
        format!("{PREFIX}{}", short.unwrap_or_default())
    }
}

/// The annotation that asks for a redirect even for hosts without a `tls` entry.
pub const FORCE_REDIRECT: &str = "force-ssl-redirect";
const CANARY: &str = "canary";
const USE_REGEX: &str = "use-regex";
const REWRITE_TARGET: &str = "rewrite-target";

/// Each setting with our name for it, and its names under ingress-nginx's prefix. The first name
/// that is set wins.
#[rustfmt::skip]
pub const KNOWN: [(Key, &str, &[&str]); 21] = [
    (Key::Group, "group", &[]),
    (Key::Internal, "internal", &[]),
    (Key::FloatingIp, "floatingip", &[]),
    (Key::KeepFloatingIp, "keep-floatingip", &[]),
    (Key::AllowList, "whitelist-source-range", &ALLOW_LISTS),
    (Key::TimeoutClientData, "timeout-client-data", &["proxy-send-timeout"]),
    (Key::TimeoutMemberData, "timeout-member-data", &["proxy-read-timeout"]),
    (Key::TimeoutMemberConnect, "timeout-member-connect", &["proxy-connect-timeout"]),
    (Key::TimeoutTcpInspect, "timeout-tcp-inspect", &[]),
    (Key::ForwardedHeaders, "forwarded-headers", &[]),
    (Key::HstsMaxAge, "hsts-max-age", &[]),
    (Key::TlsVersions, "tls-versions", &[]),
    (Key::FlavorId, "flavor-id", &[]),
    (Key::ReplaceOnError, "replace-on-error", &[]),
    (Key::SslRedirect, "ssl-redirect", &[FORCE_REDIRECT, "ssl-redirect"]),
    (Key::TargetType, "target-type", &[]),
    (Key::HealthCheck, "health-check", &[]),
    (Key::HealthCheckPath, "health-check-path", &[]),
    (Key::LbAlgorithm, "lb-algorithm", &[]),
    (Key::SessionAffinity, "session-affinity", &["affinity"]),
    (Key::BackendProtocol, "backend-protocol", &["backend-protocol"]),
];

/// The guards that hold for the whole host in ingress-nginx, not only for the Ingress's paths.
const HOST_GUARDS: [&str; 2] = ["auth-tls-*", "server-snippet"];

/// The other annotations of ingress-nginx without which an Ingress would get the wrong requests.
pub const UNENFORCED: [&str; 5] = [
    CANARY,
    USE_REGEX,
    "permanent-redirect",
    "temporal-redirect",
    "ssl-passthrough",
];

/// An annotation as it was written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub name: &'a str,
    pub value: &'a str,
    pub spelling: Spelling,
}

/// Under which name a setting was found, in the order of precedence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Spelling {
    Ours,
    /// A name of ingress-nginx, with its place in [`KNOWN`].
    Nginx(usize),
    /// A name close to that of our allow-list. Overlooking such a typo would admit everyone.
    Misspelt,
}

/// The name of an annotation that sets nothing here.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unrecognised<'a> {
    /// An unknown name under our prefix, with the nearest known name.
    Unknown(&'a str, Option<&'static str>),
    /// One of [`GUARDS`] or [`UNENFORCED`].
    Unenforced(&'a str),
    /// Any other annotation of ingress-nginx.
    Ignored(&'a str),
}

/// The annotations of one Ingress or IngressClass, sorted by the table.
#[derive(Clone, Debug, Default)]
pub struct Annotations<'a> {
    entries: BTreeMap<Key, Entry<'a>>,
    pub unrecognised: Vec<Unrecognised<'a>>,
    /// The name of one of [`GUARDS`] that is set.
    pub guard: Option<&'a str>,
    /// The name of a guard that holds for the whole host.
    pub host_guard: Option<&'a str>,
    /// The name of an annotation that makes ingress-nginx read the paths as regexes.
    pub patterns: Option<&'a str>,
}

impl<'a> Annotations<'a> {
    pub fn read(annotations: &'a BTreeMap<String, String>) -> Self {
        let mut read = Self::default();
        for (name, value) in annotations {
            let value = value.trim();
            let known = if let Some(short) = name.strip_prefix(PREFIX) {
                read.look_up_ours(name, short)
            } else if let Some(short) = name.strip_prefix(NGINX_PREFIX).or(foreign_guard(name)) {
                read.look_up_nginx(name, short, value)
            } else {
                None
            };
            if let Some((key, spelling)) = known {
                read.offer(
                    key,
                    Entry {
                        name,
                        value,
                        spelling,
                    },
                );
            }
        }
        read
    }

    pub fn get(&self, key: Key) -> Option<Entry<'a>> {
        self.entries.get(&key).copied()
    }

    /// Whether the Ingress is a canary. It repeats the routes of another, and must not displace them.
    pub fn is_canary(&self) -> bool {
        self.unrecognised.iter().any(|it| {
            matches!(it, Unrecognised::Unenforced(name) if name.strip_prefix(NGINX_PREFIX) == Some(CANARY))
        })
    }

    fn look_up_ours(&mut self, name: &'a str, short: &str) -> Option<(Key, Spelling)> {
        let key_of = |short| KNOWN.iter().find(|row| row.1 == short).map(|row| row.0);
        if let Some(key) = key_of(short) {
            return Some((key, Spelling::Ours));
        }
        let nearest = spelling::nearest(short, KNOWN.iter().map(|row| row.1));
        self.unrecognised.push(Unrecognised::Unknown(name, nearest));
        (key_of(nearest?)? == Key::AllowList).then_some((Key::AllowList, Spelling::Misspelt))
    }

    fn look_up_nginx(
        &mut self,
        name: &'a str,
        short: &str,
        value: &str,
    ) -> Option<(Key, Spelling)> {
        let switched_off = ["", "none"].contains(&value) || boolean(value) == Some(false);
        let known = KNOWN.iter().find_map(|(key, _, names)| {
            let place = names.iter().position(|name| *name == short)?;
            Some((*key, Spelling::Nginx(place)))
        });
        if known.is_some() {
            return known.filter(|_| !(short == FORCE_REDIRECT && switched_off));
        }
        let is_guard = fits_any(&GUARDS, short);
        if !is_guard && !UNENFORCED.contains(&short) {
            self.unrecognised.push(Unrecognised::Ignored(name));
        } else if !switched_off {
            self.unrecognised.push(Unrecognised::Unenforced(name));
        }
        let set_if = |applies: bool| (applies && !switched_off).then_some(name);
        self.guard = self.guard.or(set_if(is_guard));
        self.host_guard = self.host_guard.or(set_if(fits_any(&HOST_GUARDS, short)));
        self.patterns = (self.patterns).or(set_if([USE_REGEX, REWRITE_TARGET].contains(&short)));
        None
    }

    fn offer(&mut self, key: Key, entry: Entry<'a>) {
        // Templates leave empty values behind. An empty group leaves the class's group, and an
        // empty allow-list is a mistake that must not admit everyone.
        if entry.value.is_empty() && ![Key::Group, Key::AllowList].contains(&key) {
            return;
        }
        let rank = |it: Entry| (it.spelling, !it.name.starts_with(NGINX_PREFIX));
        if self.get(key).is_none_or(|known| rank(entry) < rank(known)) {
            self.entries.insert(key, entry);
        }
    }
}

/// A boolean in any of the spellings that Go reads.
pub fn boolean(text: &str) -> Option<bool> {
    match text {
        "1" | "t" | "T" | "true" | "True" | "TRUE" => Some(true),
        "0" | "f" | "F" | "false" | "False" | "FALSE" => Some(false),
        _ => None,
    }
}
