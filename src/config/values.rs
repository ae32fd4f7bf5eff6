//! Turns the text of one value into its type.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use jiff::{Span, SpanRelativeTo};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

use crate::model::selector::{Selector, is_dns_name};

/// Parses one value. Its error completes the sentence "expected ...".
pub type Parser<T> = fn(&str) -> Parsed<T>;
pub type Parsed<T> = Result<T, &'static str>;

/// The longest duration. The limit keeps every sum of times far from overflow.
const LONGEST: Duration = Duration::from_secs(30 * 24 * 60 * 60);

/// Text that can be compared but not printed.
#[derive(Clone, Debug)]
pub struct Secret(SecretString);

impl Secret {
    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }
}

impl From<&str> for Secret {
    fn from(text: &str) -> Self {
        Self(text.into())
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Eq for Secret {}

/// A port of a Service, written as `namespace/name:port`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePort {
    pub namespace: String,
    pub name: String,
    /// The port's number or name.
    pub port: String,
}

pub fn text(value: &str) -> Parsed<String> {
    let value = value.trim();
    if value.contains(char::is_control) {
        return Err("text on one line");
    }
    Ok(value.to_owned())
}

pub fn word(value: &str) -> Parsed<String> {
    let is_word = |word: &String| !word.contains(char::is_whitespace);
    (text(value).ok().filter(is_word)).ok_or("an id without spaces")
}

pub fn selector(value: &str) -> Parsed<Selector> {
    let expected = "a label selector, as for `kubectl get nodes --selector`";
    value.parse().or(Err(expected))
}

/// Drops the line end that `echo` and YAML's `|` add. Spaces stay, as a password may have them.
pub fn secret(value: &str) -> Parsed<Secret> {
    Ok(Secret::from(value.trim_end_matches(['\r', '\n'])))
}

pub fn path(value: &str) -> Parsed<PathBuf> {
    text(value).map(PathBuf::from)
}

pub fn boolean(value: &str) -> Parsed<bool> {
    match value.trim().to_lowercase().as_str() {
        "true" | "t" | "1" | "yes" | "y" | "on" => Ok(true),
        "false" | "f" | "0" | "no" | "n" | "off" => Ok(false),
        _ => Err("true or false"),
    }
}

pub fn rate(value: &str) -> Parsed<NonZeroU32> {
    value.trim().parse().map_err(|_| "a whole number above 0")
}

pub fn duration(value: &str) -> Parsed<Duration> {
    let parse = |value: &str| {
        let span: Span = value.parse().ok()?;
        let signed = span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?;
        Duration::try_from(signed).ok()
    };
    match value.trim() {
        "0" => Ok(Duration::ZERO),
        value => parse(value)
            .filter(|duration| *duration <= LONGEST)
            .ok_or("a duration with its unit, such as 90s or 10m, of at most 30 days"),
    }
}

pub fn interval(value: &str) -> Parsed<Duration> {
    let positive = Some(duration(value)?).filter(|it| !it.is_zero());
    positive.ok_or("a duration above zero")
}

pub fn url(value: &str) -> Parsed<Url> {
    let url = Url::parse(value.trim()).ok();
    let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
    match url {
        Some(url) if url.username().is_empty() && url.password().is_none() => Ok(url),
        Some(_) => Err("a URL without a user or password in it"),
        None => Err("a URL that starts with http:// or https://"),
    }
}

pub fn address(value: &str) -> Parsed<IpAddr> {
    value.trim().parse().map_err(|_| "an IP address")
}

pub fn nameserver(value: &str) -> Parsed<SocketAddr> {
    let with_port = value.trim().parse();
    with_port
        .or_else(|_| address(value).map(|address| (address, 53).into()))
        .map_err(|_| "an IP address, with or without a port")
}

pub fn listen_address(value: &str) -> Parsed<SocketAddr> {
    let address = match value.trim().strip_prefix(':') {
        Some(port) => format!("0.0.0.0:{port}").parse(),
        None => value.trim().parse(),
    };
    address.map_err(|_| "an IP address and port, such as 0.0.0.0:10254")
}

pub fn dns_name(value: &str) -> Parsed<String> {
    let name = value.trim().trim_end_matches('.');
    let is_label = |label: &str| {
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || c == '-' || c == '_';
        (1..=63).contains(&label.len()) && label.chars().all(is_allowed)
    };
    if name.len() > 253 || !name.split('.').all(is_label) {
        return Err("a name of letters, digits, dashes and dots");
    }
    Ok(name.to_owned())
}

/// Accepts what Kubernetes accepts as an IngressClass's `spec.controller`.
pub fn controller_name(value: &str) -> Parsed<String> {
    let name = value.trim();
    let is_in_path = |c: char| c.is_ascii_alphanumeric() || "/-._~%!$&'()*+,;=:".contains(c);
    let is_valid = name.split_once('/').is_some_and(|(domain, path)| {
        domain.split('.').all(is_dns_name) && !path.is_empty() && path.chars().all(is_in_path)
    });
    if name.len() > 250 || !is_valid {
        return Err(
            "a lowercase domain and a path, such as example.com/octavia, of at most 250 characters",
        );
    }
    Ok(name.to_owned())
}

pub fn service_port(value: &str) -> Parsed<ServicePort> {
    let parse = || {
        let (namespace, rest) = value.split_once('/')?;
        let (name, port) = rest.split_once(':')?;
        Some(ServicePort {
            namespace: dns_name(namespace).ok()?,
            name: dns_name(name).ok()?,
            port: dns_name(port).ok()?,
        })
    };
    parse().ok_or("namespace/name:port")
}
