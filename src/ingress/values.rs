//! Parses the values of annotations. An error completes the sentence "The value ...".

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;

use super::annotations::{self, Entry, Spelling};
use crate::balancer::{Affinity, Algorithm};
use crate::spec::{TargetType, quote};

const MAX_NETWORKS: usize = 1_000;
/// Octavia and HAProxy keep durations in 32 signed bits.
const MAX_NUMBER: u32 = i32::MAX.unsigned_abs();

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HealthCheckKind {
    Tcp,
    Http,
    Off,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BackendProtocol {
    Http,
    Https,
    Proxy,
}

pub fn boolean(entry: Entry) -> Result<bool, String> {
    annotations::boolean(entry.value).ok_or_else(|| "is neither true nor false".into())
}

/// A group's name, which is empty for no group.
pub fn group(entry: Entry) -> Result<String, String> {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c);
    (entry.value.len() <= 63 && entry.value.chars().all(plain))
        .then(|| entry.value.to_owned())
        .ok_or_else(|| "is not a name of up to 63 lower-case letters, digits, '-' and '.'".into())
}

pub fn address(entry: Entry) -> Result<IpAddr, String> {
    entry.value.parse().or(Err("is not an IP address".into()))
}

pub fn networks(entry: Entry) -> Result<BTreeSet<IpNet>, String> {
    if entry.spelling == Spelling::Misspelt {
        return Err("looks like an allow-list under a misspelt name".into());
    }
    let items = entry.value.split(',').map(str::trim);
    let items = items.filter(|item| !item.is_empty());
    let network = |item: &str| {
        let network = item
            .parse()
            .or_else(|_| item.parse::<IpAddr>().map(IpNet::from));
        network
            .map(|network| network.trunc())
            .map_err(|_| match item == entry.value {
                true => "is neither a CIDR nor an address".to_owned(),
                false => format!(
                    "holds {}, which is neither a CIDR nor an address",
                    quote(item)
                ),
            })
    };
    match items.clone().count() {
        0 => Err("lists no network; list those that may connect, or 0.0.0.0/0 for everyone".into()),
        1..=MAX_NETWORKS => items.map(network).collect(),
        _ => Err(format!("lists more than {MAX_NETWORKS} networks")),
    }
}

/// A timeout in milliseconds. ingress-nginx counts in seconds.
pub fn timeout(entry: Entry) -> Result<u32, String> {
    if matches!(entry.spelling, Spelling::Nginx(_)) {
        let digits = entry.value.strip_suffix('s').unwrap_or(entry.value);
        number(digits, MAX_NUMBER / 1000, "seconds").map(|seconds| seconds * 1000)
    } else {
        number(entry.value, MAX_NUMBER, "milliseconds")
    }
}

pub fn seconds(entry: Entry) -> Result<u32, String> {
    number(entry.value, MAX_NUMBER, "seconds")
}

pub fn tls_versions(entry: Entry) -> Result<BTreeSet<String>, String> {
    const VERSIONS: [&str; 4] = ["TLSv1", "TLSv1.1", "TLSv1.2", "TLSv1.3"];
    let known = |item: &str| VERSIONS.into_iter().find(|v| v.eq_ignore_ascii_case(item));
    let items = entry
        .value
        .split([',', ' '])
        .filter(|item| !item.is_empty());
    items
        .map(|item| known(item).map(str::to_owned))
        .collect::<Option<BTreeSet<_>>>()
        .filter(|versions| !versions.is_empty())
        .ok_or_else(|| format!("is not a list of {}", VERSIONS.join(", ")))
}

pub fn flavor_id(entry: Entry) -> Result<String, String> {
    word(entry.value, 36, "-").ok_or_else(|| "is not the id of an Octavia flavor".into())
}

pub fn target_type(entry: Entry) -> Result<TargetType, String> {
    let choices = [
        ("node-port", TargetType::NodePort),
        ("managed-node-port", TargetType::ManagedNodePort),
        ("pod", TargetType::Pod),
    ];
    one_of(entry.value, choices)
}

pub fn health_check(entry: Entry) -> Result<HealthCheckKind, String> {
    let choices = [
        ("tcp", HealthCheckKind::Tcp),
        ("http", HealthCheckKind::Http),
        ("off", HealthCheckKind::Off),
    ];
    one_of(entry.value, choices)
}

/// A monitor's path. Octavia writes it into HAProxy's config, escaped only as HTML.
pub fn health_check_path(entry: Entry) -> Result<String, String> {
    word(entry.value, 255, "/-_.~%?=,:+@")
        .filter(|path| path.starts_with('/'))
        .ok_or_else(|| "is not a path of up to 255 letters, digits and /-_.~%?=,:+@".into())
}

pub fn algorithm(entry: Entry) -> Result<Algorithm, String> {
    let choices = [
        ("round-robin", Algorithm::RoundRobin),
        ("least-connections", Algorithm::LeastConnections),
        ("source-ip", Algorithm::SourceIp),
    ];
    one_of(entry.value, choices)
}

pub fn affinity(entry: Entry) -> Result<Option<Affinity>, String> {
    if let Some((kind, cookie)) = entry.value.split_once(':')
        && is_spelling_of("app-cookie", kind)
    {
        return word(cookie, 255, "-_.")
            .map(|cookie| Some(Affinity::AppCookie(cookie)))
            .ok_or_else(|| "does not name a cookie in letters, digits and -_.".into());
    }
    let choices = [
        ("none", None),
        ("source-ip", Some(Affinity::SourceIp)),
        ("cookie", Some(Affinity::HttpCookie)),
        ("http-cookie", Some(Affinity::HttpCookie)),
    ];
    one_of(entry.value, choices).map_err(|error| error + ", app-cookie:NAME")
}

pub fn backend_protocol(entry: Entry) -> Result<BackendProtocol, String> {
    let choices = [
        ("HTTP", BackendProtocol::Http),
        ("HTTPS", BackendProtocol::Https),
        ("PROXY", BackendProtocol::Proxy),
    ];
    one_of(entry.value, choices)
}

fn number(digits: &str, most: u32, unit: &str) -> Result<u32, String> {
    let number = digits.parse().ok().filter(|number| *number <= most);
    number.ok_or_else(|| format!("is not a whole number of {unit} up to {most}"))
}

fn word(text: &str, longest: usize, punctuation: &str) -> Option<String> {
    let plain = |c: char| c.is_ascii_alphanumeric() || punctuation.contains(c);
    ((1..=longest).contains(&text.len()) && text.chars().all(plain)).then(|| text.to_owned())
}

fn one_of<T, const N: usize>(text: &str, choices: [(&str, T); N]) -> Result<T, String> {
    let names = choices.each_ref().map(|(name, _)| *name);
    let chosen = choices
        .into_iter()
        .find(|(name, _)| is_spelling_of(name, text));
    chosen
        .map(|(_, value)| value)
        .ok_or_else(|| format!("is none of {}", names.join(", ")))
}

/// Whether `text` is `name` in any case. Octavia's spelling, such as `ROUND_ROBIN`, counts too.
fn is_spelling_of(name: &str, text: &str) -> bool {
    name.eq_ignore_ascii_case(&text.replace('_', "-"))
}
