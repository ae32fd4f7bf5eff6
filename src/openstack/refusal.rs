//! Classifies an error response. One status can mean several things, so the message decides.

use std::fmt;
use std::time::Duration;

use http::StatusCode;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;

use super::error::shorten;
use super::{Kind, Service};

const LONGEST_MESSAGE: usize = 1000;

/// A mistaken `Retry-After` must not silence the controller for a day.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// The fields in which Octavia, Neutron, Keystone and Barbican put their error messages.
const MESSAGE_FIELDS: [&str; 4] = [
    "/faultstring",
    "/NeutronError/message",
    "/error/message",
    "/description",
];

#[derive(Debug)]
pub struct Refusal {
    pub status: StatusCode,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// True if the message is in a service's own format, and not a proxy's or a web server's.
    from_service: bool,
}

impl Refusal {
    /// `scrub` removes secrets from the message.
    pub(super) fn new(
        status: StatusCode,
        body: &str,
        retry_after: Option<Duration>,
        scrub: impl Fn(&str) -> String,
    ) -> Self {
        let document: Value = serde_json::from_str(body).unwrap_or_default();
        let words = MESSAGE_FIELDS
            .iter()
            .find_map(|field| document.pointer(field)?.as_str());
        let one_line = scrub(words.unwrap_or(body)).split_whitespace().join(" ");
        Self {
            status,
            message: shorten(one_line.trim_end_matches('.'), LONGEST_MESSAGE),
            retry_after,
            from_service: words.is_some(),
        }
    }

    pub(super) fn kind(&self) -> Kind {
        let says = |words: &str| self.message.contains(words);
        let is_child = ["Pool ", "L7Policy "]
            .iter()
            .any(|child| self.message.starts_with(child));
        match self.status.as_u16() {
            400 if says("argument member_: members") => Kind::BatchMembersRefused,
            400 if says("Could not retrieve certificate") => Kind::CertificateUnreadable,
            403 | 409 if says("Quota") => Kind::Quota,
            401 | 403 => Kind::Forbidden,
            404 if self.from_service => Kind::NotFound,
            // Taking a wrong URL's 404 for "already deleted" would leak the object.
            300..=399 | 404 => Kind::NoEndpoint,
            409 if says("is immutable") && is_child => Kind::ChildInError,
            409 if says("is immutable") || says("Invalid state") => Kind::Locked,
            409 => Kind::Conflict,
            412 => Kind::Precondition,
            413 => Kind::TooLarge,
            408 | 429 | 503 => Kind::Busy,
            501 => Kind::Unsupported,
            400..=499 => Kind::Invalid,
            _ => Kind::OutcomeUnknown,
        }
    }

    pub(super) fn fix(&self, service: Service) -> Option<&'static str> {
        let unauthorized = self.status == StatusCode::UNAUTHORIZED;
        Some(match (self.kind(), service) {
            (Kind::NotFound, Service::Identity) => {
                "Check openstack.auth-url, and that the token, trust or application credential still exists"
            }
            (Kind::Forbidden, Service::Identity) => {
                "Check the credentials, their domain, and that the user has a role in the project"
            }
            (Kind::NoEndpoint, Service::Identity) => {
                "Check that openstack.auth-url is Keystone's own URL"
            }
            (Kind::NoEndpoint, _) => {
                "Check the service's URL in the catalog or in openstack.endpoint-overrides"
            }
            (Kind::Forbidden, _) if unauthorized => {
                "The service refuses a fresh token: check that it uses the Keystone of openstack.auth-url"
            }
            (Kind::Forbidden, Service::LoadBalancer) => {
                "The user needs the role member or load-balancer_member in the project"
            }
            (Kind::Forbidden, Service::KeyManager) => {
                "The user needs the role member or creator in the project"
            }
            (Kind::Quota, _) => "Delete what the project does not use, or have its quota raised",
            (Kind::Unsupported, _) => {
                "Set octavia.provider to one that has this feature, such as amphora"
            }
            (Kind::CertificateUnreadable, _) => {
                "Check that Barbican is up and that Octavia can reach it"
            }
            (Kind::NotFound, Service::Network)
                if self.message.contains("not reachable from subnet") =>
            {
                "Connect octavia.subnet-id to octavia.floating-network-id with a router"
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.message.as_str() {
            "" => write!(f, "{}", self.status),
            message => write!(f, "{}: {message}", self.status),
        }
    }
}

/// Parses a `Retry-After` header, which holds seconds or a date.
pub fn parse_retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    let pause = header.parse().map(Duration::from_secs).ok().or_else(|| {
        let date = jiff::fmt::rfc2822::DateTimeParser::new()
            .parse_timestamp(header)
            .ok()?;
        now.duration_until(date).try_into().ok()
    });
    Some(pause?.min(LONGEST_PAUSE))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn kind(status: u16, body: &str) -> Kind {
        Refusal::new(status.try_into().unwrap(), body, None, str::to_owned).kind()
    }

    #[test]
    fn the_words_tell_refusals_of_one_status_apart() {
        for (status, words, expected) in [
            (
                409,
                "Load Balancer 1 is immutable and cannot be updated.",
                Kind::Locked,
            ),
            (
                409,
                "Invalid state PENDING_UPDATE of loadbalancer resource 1",
                Kind::Locked,
            ),
            (
                409,
                "Pool 1 is immutable and cannot be updated.",
                Kind::ChildInError,
            ),
            (409, "Pool 1 is in use by L7 policy 2", Kind::Conflict),
            (
                409,
                "Quota exceeded for resources: ['floatingip'].",
                Kind::Quota,
            ),
            (403, "Quota has been met for resources: Pool", Kind::Quota),
            (
                403,
                "Policy does not allow this request to be performed.",
                Kind::Forbidden,
            ),
            (
                400,
                "Unknown attribute for argument member_: members",
                Kind::BatchMembersRefused,
            ),
            (
                400,
                "Unknown attribute for argument pool_: tags",
                Kind::Invalid,
            ),
            (503, "Project busy.", Kind::Busy),
            (504, "", Kind::OutcomeUnknown),
        ] {
            assert_eq!(
                kind(status, &json!({"faultstring": words}).to_string()),
                expected,
                "{words}"
            );
        }
    }

    #[test]
    fn only_the_service_can_say_that_an_object_is_gone() {
        assert_eq!(
            kind(404, r#"{"NeutronError": {"message": "No such port"}}"#),
            Kind::NotFound
        );
        assert_eq!(kind(404, "<h1>Not Found</h1>"), Kind::NoEndpoint);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date_and_is_capped() {
        let pause = |header| parse_retry_after(header, Timestamp::UNIX_EPOCH);
        assert_eq!(pause("7"), Some(Duration::from_secs(7)));
        assert_eq!(
            pause("Thu, 01 Jan 1970 00:01:00 GMT"),
            Some(Duration::from_secs(60))
        );
        assert_eq!(pause("18446744073709551615"), Some(LONGEST_PAUSE));
        assert_eq!(pause("soon"), None);
    }
}
