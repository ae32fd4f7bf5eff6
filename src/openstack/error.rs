//! The errors of calls. Each message is complete and free of secrets, so none has a `source`.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use url::Url;

use super::{Refusal, Service};

/// The limit on a body in a message. A populated create can be 100 kB; the debug log has it all.
const LONGEST_BODY_SHOWN: usize = 4096;

/// What a failure means for the caller.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The load balancer is not `ACTIVE`. Read its status, and wait only if it is pending.
    Locked,
    /// A pool or policy in `ERROR` refuses writes to its children until it is repaired.
    ChildInError,
    /// The object exists already or is in use. Read again.
    Conflict,
    Quota,
    Forbidden,
    NotFound,
    TooLarge,
    /// The service is throttled or overloaded, and did nothing. See [`Error::retry_after`].
    Busy,
    /// The provider lacks the feature.
    Unsupported,
    /// Pike has no batch member update.
    BatchMembersRefused,
    /// Octavia could not fetch a certificate from Barbican. This may be transient.
    CertificateUnreadable,
    /// The object has changed since the revision that was named.
    Precondition,
    Invalid,
    /// The service is not in the catalog, or not at its URL.
    NoEndpoint,
    /// Resolving, connecting or logging in failed, so the call surely had no effect.
    NotSent,
    /// A read got no usable answer.
    Unavailable,
    /// A write got no usable answer. It may have taken effect, or may yet.
    OutcomeUnknown,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot log in: {0}")]
    LogIn(Arc<Error>),
    #[error("cannot log in: the token is for no project. Set openstack.project-id or project-name")]
    Scope,
    #[error(
        "the catalog has no {0} endpoint ({wanted}), only [{offered}]. Check openstack.region and \
         openstack.os-endpoint-type, or set openstack.endpoint-overrides.{0}",
        service.as_str()
    )]
    FindEndpoint {
        service: Service,
        wanted: String,
        offered: String,
    },
    #[error("{call} was not sent: {cause}{}", call.details(connect_fix(cause)))]
    Connect { call: Arc<Call>, cause: String },
    #[error("{call} got no answer within {limit:?}{}", call.details(Some("If the cloud is this slow, raise openstack.request-timeout")))]
    Wait { call: Arc<Call>, limit: Duration },
    #[error("{call} lost its answer: {cause}{}", call.details(None))]
    Receive { call: Arc<Call>, cause: String },
    #[error("{call} answered {refusal}{}", call.details(refusal.fix(call.service)))]
    Refused {
        call: Arc<Call>,
        refusal: Arc<Refusal>,
    },
    #[error("{call} gave an answer that cannot be used: {cause}{}", call.details(None))]
    Decode { call: Arc<Call>, cause: String },
}

impl Error {
    pub fn kind(&self) -> Kind {
        let kind = match self {
            Self::LogIn(_) | Self::Scope | Self::Connect { .. } => Kind::NotSent,
            Self::FindEndpoint { .. } => Kind::NoEndpoint,
            Self::Wait { .. } | Self::Receive { .. } | Self::Decode { .. } => Kind::OutcomeUnknown,
            Self::Refused { refusal, .. } => refusal.kind(),
        };
        match (kind, self.call()) {
            (Kind::OutcomeUnknown, Some(call)) if call.method.is_safe() => Kind::Unavailable,
            _ => kind,
        }
    }

    /// The status with which the service refused the call.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { refusal, .. } => Some(refusal.status),
            _ => None,
        }
    }

    /// How long the service asked us to wait. Further requests to it wait that long anyway.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::LogIn(error) => error.retry_after(),
            Self::Refused { refusal, .. } => refusal.retry_after,
            _ => None,
        }
    }

    /// The service's own message, if it refused the call. Empty for any other failure.
    pub fn service_message(&self) -> &str {
        match self {
            Self::LogIn(error) => error.service_message(),
            Self::Refused { refusal, .. } => &refusal.message,
            _ => "",
        }
    }

    /// The message without the request's body, or any text of the service that may quote the body.
    pub fn without_body(&self) -> String {
        let Some(call) = self.call() else {
            return self.to_string();
        };
        let outcome = match self {
            Self::Refused { refusal, .. } if self.kind() == Kind::Quota => {
                format!("answered {refusal}")
            }
            Self::Refused { refusal, .. } => format!("answered {}", refusal.status),
            _ => "got no usable answer".to_owned(),
        };
        let id = call
            .request_id
            .iter()
            .map(|id| format!(" (request id {id})"));
        format!("{call} {outcome}{}", id.collect::<String>())
    }

    pub fn call(&self) -> Option<&Call> {
        match self {
            Self::LogIn(_) | Self::Scope | Self::FindEndpoint { .. } => None,
            Self::Connect { call, .. }
            | Self::Wait { call, .. }
            | Self::Receive { call, .. }
            | Self::Refused { call, .. }
            | Self::Decode { call, .. } => Some(call),
        }
    }

    /// Whether a read is worth repeating at once. One that timed out has waited long enough.
    pub(super) fn is_passing(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Receive { .. } => true,
            Self::Refused { .. } => matches!(self.kind(), Kind::Busy | Kind::Unavailable),
            _ => false,
        }
    }
}

/// A request as it may be shown.
#[derive(Debug)]
pub struct Call {
    pub service: Service,
    pub method: Method,
    pub url: Url,
    pub body: Option<String>,
    /// The id of this call in the service's logs, once it has answered.
    pub request_id: Option<String>,
}

impl Call {
    /// The end of an error message. The body comes last, as a long event is cut short.
    fn details(&self, fix: Option<&str>) -> String {
        let id = self
            .request_id
            .as_ref()
            .map(|id| format!(" (request id {id})"));
        let fix = fix.map(|fix| format!(". {fix}"));
        let body = self.body.as_ref();
        let body =
            body.map(|body| format!(". Request body: {}", shorten(body, LONGEST_BODY_SHOWN)));
        [id, fix, body].into_iter().flatten().collect()
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.service, self.method, self.url)
    }
}

/// TLS settings that cannot be right.
#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error("openstack.ca-file: {} does not hold PEM certificates", .0.display())]
    ReadCa(PathBuf),
    #[error(
        "openstack.cert-file and key-file: {} and {} are not a PEM certificate and an unencrypted PEM key",
        certificate.display(), key.display()
    )]
    ReadClientCertificate { certificate: PathBuf, key: PathBuf },
    #[error("openstack.ca-file, cert-file or key-file cannot be used: {0}")]
    BuildClient(String),
}

pub(super) fn shorten(text: &str, limit: usize) -> String {
    match text.split_at_checked(text.floor_char_boundary(limit)) {
        Some((start, rest)) if !rest.is_empty() => {
            format!("{start}... ({} more bytes)", rest.len())
        }
        _ => text.to_owned(),
    }
}

/// Advice for a failed connection. rustls's error reaches us only as text, inside `io::Error`s.
fn connect_fix(cause: &str) -> Option<&'static str> {
    const FIXES: [(&str, &str); 6] = [
        (
            "UnknownIssuer",
            "Set openstack.ca-file to the cloud's CA certificate",
        ),
        (
            "CaUsedAsEndEntity",
            "The server presents a CA certificate as its own: issue it a server certificate, or set openstack.tls-insecure",
        ),
        (
            "not valid for name",
            "The URL's host must be a subject alternative name of the certificate; a common name is not enough. Use such a name, with resolver.hosts if need be",
        ),
        (
            "CertificateRequired",
            "Set openstack.cert-file and openstack.key-file",
        ),
        (
            "InvalidContentType",
            "The server does not speak TLS on this port: try http://",
        ),
        (
            "Connection refused",
            "Check that the service is running at this URL",
        ),
    ];
    let known = FIXES.iter().find(|(sign, _)| cause.contains(sign));
    known.map(|(_, fix)| *fix)
}
