//! The annotations of one Ingress or IngressClass, parsed.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use ipnet::IpNet;

use super::annotations::{Annotations, Entry, Key, Unrecognised};
use super::values::{self, BackendProtocol, HealthCheckKind};
use crate::balancer::{Affinity, Algorithm};
use crate::model::PREFIX;
use crate::spec::{Reason, TargetType, quote};

/// What an annotation asks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setting<T> {
    Unset,
    Invalid,
    Set(T),
}

impl<T> Setting<T> {
    pub fn value(&self) -> Option<&T> {
        match self {
            Self::Set(value) => Some(value),
            Self::Unset | Self::Invalid => None,
        }
    }

    pub fn is_unset(&self) -> bool {
        matches!(self, Self::Unset)
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self, Self::Invalid)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Annotation<T> {
    /// The name as the user wrote it. It is empty if the setting is unset.
    pub name: String,
    pub setting: Setting<T>,
}

/// Picks one annotation from [`Options`].
pub type Field<T> = fn(&Options) -> &Annotation<T>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Options {
    pub group: Annotation<String>,
    pub internal: Annotation<bool>,
    pub floating_ip: Annotation<IpAddr>,
    pub keep_floating_ip: Annotation<bool>,
    pub allow_list: Annotation<BTreeSet<IpNet>>,
    pub timeout_client_data: Annotation<u32>,
    pub timeout_member_data: Annotation<u32>,
    pub timeout_member_connect: Annotation<u32>,
    pub timeout_tcp_inspect: Annotation<u32>,
    pub forwarded_headers: Annotation<bool>,
    pub hsts_max_age: Annotation<u32>,
    pub tls_versions: Annotation<BTreeSet<String>>,
    pub flavor_id: Annotation<String>,
    pub replace_on_error: Annotation<bool>,
    pub ssl_redirect: Annotation<bool>,
    pub target_type: Annotation<TargetType>,
    pub health_check: Annotation<HealthCheckKind>,
    pub health_check_path: Annotation<String>,
    pub lb_algorithm: Annotation<Algorithm>,
    pub session_affinity: Annotation<Option<Affinity>>,
    pub backend_protocol: Annotation<BackendProtocol>,
    /// The name of an annotation that protects the paths, and that Octavia cannot enforce.
    pub guard: Option<String>,
    /// The name of such an annotation that protects whole hosts.
    pub host_guard: Option<String>,
    /// The name of an annotation that makes ingress-nginx read the paths as regexes.
    pub patterns: Option<String>,
    pub is_canary: bool,
    /// The annotations that close the routes, since Octavia cannot do what they ask.
    pub unenforced: Vec<String>,
    /// The messages about annotations that are invalid, unknown or without effect.
    pub problems: Vec<(Reason, String)>,
}

impl Options {
    /// `class` is the name of the IngressClass that has these annotations, if one does.
    pub fn parse(annotations: &BTreeMap<String, String>, class: Option<&str>) -> Self {
        let mut parser = Parser {
            annotations: Annotations::read(annotations),
            suffix: class
                .map(|it| format!(" on IngressClass {it}"))
                .unwrap_or_default(),
            problems: Vec::new(),
        };
        Self {
            group: parser.parse(Key::Group, values::group),
            internal: parser.parse(Key::Internal, values::boolean),
            floating_ip: parser.parse(Key::FloatingIp, values::address),
            keep_floating_ip: parser.parse(Key::KeepFloatingIp, values::boolean),
            allow_list: parser.parse(Key::AllowList, values::networks),
            timeout_client_data: parser.parse(Key::TimeoutClientData, values::timeout),
            timeout_member_data: parser.parse(Key::TimeoutMemberData, values::timeout),
            timeout_member_connect: parser.parse(Key::TimeoutMemberConnect, values::timeout),
            timeout_tcp_inspect: parser.parse(Key::TimeoutTcpInspect, values::timeout),
            forwarded_headers: parser.parse(Key::ForwardedHeaders, values::boolean),
            hsts_max_age: parser.parse(Key::HstsMaxAge, values::seconds),
            tls_versions: parser.parse(Key::TlsVersions, values::tls_versions),
            flavor_id: parser.parse(Key::FlavorId, values::flavor_id),
            replace_on_error: parser.parse(Key::ReplaceOnError, values::boolean),
            ssl_redirect: parser.parse(Key::SslRedirect, values::boolean),
            target_type: parser.parse(Key::TargetType, values::target_type),
            health_check: parser.parse(Key::HealthCheck, values::health_check),
            health_check_path: parser.parse(Key::HealthCheckPath, values::health_check_path),
            lb_algorithm: parser.parse(Key::LbAlgorithm, values::algorithm),
            session_affinity: parser.parse(Key::SessionAffinity, values::affinity),
            backend_protocol: parser.parse(Key::BackendProtocol, values::backend_protocol),
            guard: parser.annotations.guard.map(Into::into),
            host_guard: parser.annotations.host_guard.map(Into::into),
            patterns: parser.annotations.patterns.map(Into::into),
            is_canary: parser.annotations.is_canary(),
            unenforced: parser.sort_unrecognised(),
            problems: parser.problems,
        }
    }
}

struct Parser<'a> {
    annotations: Annotations<'a>,
    /// The text that follows an annotation's name in a message.
    suffix: String,
    problems: Vec<(Reason, String)>,
}

impl Parser<'_> {
    fn parse<T>(&mut self, key: Key, parse: fn(Entry) -> Result<T, String>) -> Annotation<T> {
        let entry = self.annotations.get(key);
        let setting = entry.map_or(Setting::Unset, |entry| {
            parse(entry).map(Setting::Set).unwrap_or_else(|fault| {
                let (value, name, suffix) = (quote(entry.value), entry.name, &self.suffix);
                let message = format!("The value {value} of {name}{suffix} {fault}");
                self.problems.push((Reason::InvalidAnnotation, message));
                Setting::Invalid
            })
        });
        let name = entry.map(|it| it.name.to_owned()).unwrap_or_default();
        Annotation { name, setting }
    }

    /// Reports the annotations that set nothing, and returns those that close the routes.
    fn sort_unrecognised(&mut self) -> Vec<String> {
        let (suffix, mut unenforced) = (&self.suffix, Vec::new());
        for annotation in &self.annotations.unrecognised {
            match annotation {
                Unrecognised::Unknown(name, nearest) => {
                    let hint = nearest.map(|known| format!("; did you mean {PREFIX}{known}?"));
                    let hint = hint.unwrap_or_default();
                    let message = format!("The annotation {name}{suffix} is unknown{hint}");
                    self.problems.push((Reason::UnknownAnnotation, message));
                }
                Unrecognised::Ignored(name) => {
                    let message = format!("The annotation {name}{suffix} has no effect");
                    self.problems.push((Reason::IgnoredAnnotation, message));
                }
                Unrecognised::Unenforced(name) => unenforced.push(format!("{name}{suffix}")),
            }
        }
        unenforced
    }
}
