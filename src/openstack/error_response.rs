//! Classifies an error response. One status can mean several things, so the message decides.

use std::fmt;
use std::time::Duration;

use http::StatusCode;
use itertools::Itertools;
use jiff::Timestamp;
use serde_json::Value;

use super::redact::shorten;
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
pub struct ErrorResponse {
    pub status: StatusCode,
    pub message: String,
    pub retry_after: Option<Duration>,
    /// True if the message is in a service's own format, and not a proxy's or a web server's.
    from_service: bool,
}

impl ErrorResponse {
    /// `scrub` removes secrets from the message.
    pub(super) fn new(
        status: StatusCode,
        body: &str,
        retry_after: Option<Duration>,
        scrub: impl Fn(&str) -> String,
    ) -> Self {
        let document: Value = serde_json::from_str(body).unwrap_or_default();
        let text = MESSAGE_FIELDS
            .iter()
            .find_map(|field| document.pointer(field)?.as_str());
        let one_line = scrub(text.unwrap_or(body)).split_whitespace().join(" ");
        Self {
            status,
            message: shorten(one_line.trim_end_matches('.'), LONGEST_MESSAGE),
            retry_after,
            from_service: text.is_some(),
        }
    }

    pub(super) fn kind(&self) -> Kind {
        let has = |text: &str| self.message.contains(text);
        let is_child = self.message.starts_with("Pool ") || self.message.starts_with("L7Policy ");
        match self.status.as_u16() {
            400 if has("argument member_: members") => Kind::BatchMembersRefused,
            400 if has("Could not retrieve certificate") => Kind::CertificateUnreadable,
            403 | 409 if has("Quota") => Kind::Quota,
            401 | 403 => Kind::Forbidden,
            404 if self.from_service => Kind::NotFound,
            // Taking a wrong URL's 404 for "already deleted" would leak the object.
            300..=399 | 404 => Kind::NoEndpoint,
            409 if has("is immutable") && is_child => Kind::ChildInError,
            409 if has("is immutable") || has("Invalid state") => Kind::Locked,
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

impl fmt::Display for ErrorResponse {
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
        ErrorResponse::new(status.try_into().unwrap(), body, None, str::to_owned).kind()
    }

    #[test]
    fn the_message_distinguishes_errors_of_one_status() {
        let is = |status, message: &str| kind(status, &json!({"faultstring": message}).to_string());
        let immutable = |it| is(409, &format!("{it} 1 is immutable and cannot be updated."));
        assert_eq!(immutable("Load Balancer"), Kind::Locked);
        assert_eq!(immutable("Pool"), Kind::ChildInError);
        let pending = "Invalid state PENDING_UPDATE of loadbalancer resource 1";
        assert_eq!(is(409, pending), Kind::Locked);
        assert_eq!(is(409, "Pool 1 is in use by L7 policy 2"), Kind::Conflict);
        let exceeded = "Quota exceeded for resources: ['floatingip'].";
        assert_eq!(is(409, exceeded), Kind::Quota);
        let met = "Quota has been met for resources: Pool";
        assert_eq!(is(403, met), Kind::Quota);
        let policy = "Policy does not allow this request to be performed.";
        assert_eq!(is(403, policy), Kind::Forbidden);
        let unknown = |it| is(400, &format!("Unknown attribute for argument {it}"));
        assert_eq!(unknown("member_: members"), Kind::BatchMembersRefused);
        assert_eq!(unknown("pool_: tags"), Kind::Invalid);
        assert_eq!(is(503, "Project busy."), Kind::Busy);
        assert_eq!(is(504, ""), Kind::OutcomeUnknown);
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
