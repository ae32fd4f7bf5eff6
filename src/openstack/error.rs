//! The errors of calls. Each message is complete and free of secrets, so none has a `source`.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use http::{Method, StatusCode};
use url::{Position, Url};

use super::redact::shorten;
use super::{ErrorResponse, Kind, Service};

/// The limit on a body in a message. A populated create can be 100 kB; the debug log has it all.
const LONGEST_BODY_SHOWN: usize = 4096;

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
    #[error("{call} was not sent: {cause}{}", call.details(connect_fix(cause), false))]
    Connect { call: Arc<Call>, cause: String },
    #[error("{call} got no answer within {limit:?}{}", call.details(Some("If the cloud is this slow, raise openstack.request-timeout"), false))]
    Wait { call: Arc<Call>, limit: Duration },
    #[error("{call} lost its answer: {cause}{}", call.details(None, false))]
    Receive { call: Arc<Call>, cause: String },
    #[error("{call} answered {response}{}", call.details(response.fix(call.service), self.kind() != Kind::Quota))]
    Refused {
        call: Arc<Call>,
        response: Arc<ErrorResponse>,
    },
    #[error("{call} gave an answer that cannot be used: {cause}{}", call.details(None, false))]
    Decode { call: Arc<Call>, cause: String },
}

impl Error {
    pub fn kind(&self) -> Kind {
        let kind = match self {
            Self::LogIn(_) | Self::Scope | Self::Connect { .. } => Kind::NotSent,
            Self::FindEndpoint { .. } => Kind::NoEndpoint,
            Self::Wait { .. } | Self::Receive { .. } | Self::Decode { .. } => Kind::OutcomeUnknown,
            Self::Refused { response, .. } => response.kind(),
        };
        match (kind, self.call()) {
            (Kind::OutcomeUnknown, Some(call)) if call.method.is_safe() => Kind::Unavailable,
            _ => kind,
        }
    }

    /// The status with which the service refused the call.
    pub fn status(&self) -> Option<StatusCode> {
        match self {
            Self::Refused { response, .. } => Some(response.status),
            _ => None,
        }
    }

    /// How long the service asked us to wait. Further requests to it wait that long anyway.
    pub fn retry_after(&self) -> Option<Duration> {
        match self {
            Self::LogIn(error) => error.retry_after(),
            Self::Refused { response, .. } => response.retry_after,
            _ => None,
        }
    }

    /// The service's own message, if it refused the call. Empty for any other failure.
    pub fn service_message(&self) -> &str {
        match self {
            Self::LogIn(error) => error.service_message(),
            Self::Refused { response, .. } => &response.message,
            _ => "",
        }
    }

    /// The message without the request's body, or any text of the service that may quote the body.
    pub fn without_body(&self) -> String {
        let Some(call) = self.call() else {
            return self.to_string();
        };
        let outcome = match self {
            Self::Refused { response, .. } if self.kind() == Kind::Quota => {
                format!("answered {response}")
            }
            Self::Refused { response, .. } => format!("answered {}", response.status),
            _ => "got no usable answer".to_owned(),
        };
        format!("{call} {outcome}{}", call.id_note())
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
    pub(super) fn is_transient(&self) -> bool {
        match self {
            Self::Connect { .. } | Self::Receive { .. } => true,
            Self::Refused { .. } => matches!(self.kind(), Kind::Busy | Kind::Unavailable),
            _ => false,
        }
    }
}

/// Turns "not found" into `None`.
pub(super) fn unless_gone<T>(outcome: Result<T, Error>) -> Result<Option<T>, Error> {
    match outcome {
        Err(error) if error.kind() == Kind::NotFound => Ok(None),
        outcome => outcome.map(Some),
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
    /// The end of an error message. The body is shown only if it may be what is wrong, and comes
    /// last, as a long event is cut short.
    fn details(&self, fix: Option<&str>, shows_body: bool) -> String {
        let fix = fix.map(|fix| format!(". {fix}"));
        let body = self.body.as_ref().filter(|_| shows_body);
        let body =
            body.map(|body| format!(". Request body: {}", shorten(body, LONGEST_BODY_SHOWN)));
        self.id_note() + &fix.unwrap_or_default() + &body.unwrap_or_default()
    }

    fn id_note(&self) -> String {
        let id = self.request_id.as_ref();
        id.map_or_else(String::new, |id| format!(" (request id {id})"))
    }
}

impl fmt::Display for Call {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The query is long, and only trims a list. The debug log has it.
        let url = &self.url[..Position::AfterPath];
        write!(f, "{} {} {url}", self.service, self.method)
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

/// Advice for a failed connection. rustls's error reaches us only as text, inside `io::Error`s.
fn connect_fix(cause: &str) -> Option<&'static str> {
    let has = |text| cause.contains(text);
    Some(if has("UnknownIssuer") {
        "Set openstack.ca-file to the cloud's CA certificate"
    } else if has("CaUsedAsEndEntity") {
        "The server presents a CA certificate as its own: issue it a server certificate"
    } else if has("not valid for name") {
        "The URL's host must be a subject alternative name of the certificate; a common name is not enough. Use such a name, with resolver.hosts if need be"
    } else if has("CertificateRequired") {
        "Set openstack.cert-file and openstack.key-file"
    } else if has("InvalidContentType") {
        "The server does not speak TLS on this port: check the URL's scheme and port"
    } else if has("Connection refused") {
        "Check that the service is running at this URL"
    } else {
        return None;
    })
}
