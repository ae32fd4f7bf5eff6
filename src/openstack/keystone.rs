//! Logs in, and keeps the token fresh.

use std::sync::Arc;
use std::time::Duration;

use http::HeaderValue;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::{Mutex, watch};
use tokio::time::Instant;
use tracing::warn;
use url::Url;

use super::catalog::{self, Catalog};
use super::request::Request;
use super::throttle::Priority;
use super::transport::Transport;
use super::{Error, Service};
use crate::config::{self, Credentials, Named, Reference, Scope};

/// How long a failed login's error is returned to other callers, including those already waiting.
/// Otherwise a hundred load balancers would try a wrong password a hundred times.
const FAILURE_STANDS_FOR: Duration = Duration::from_secs(1);

const LONGEST_LIFETIME: Duration = Duration::from_secs(24 * 60 * 60);

/// The user and project of a token.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub user_name: String,
    pub project_id: String,
    pub project_name: String,
    pub roles: Vec<String>,
}

pub struct Session {
    pub token: HeaderValue,
    pub identity: Identity,
    pub catalog: Catalog,
    renew_at: Instant,
    expires_at: Instant,
}

pub struct Keystone {
    endpoint: Url,
    credentials: Credentials,
    current: watch::Sender<Option<Arc<Session>>>,
    /// The last failed login. The lock is held for the length of a login.
    last_failure: Mutex<Option<(Instant, Error)>>,
}

impl Keystone {
    pub fn new(config: &config::OpenStack) -> Self {
        Self {
            endpoint: catalog::unversioned(config.auth_url.clone()),
            credentials: config.credentials.clone(),
            current: watch::Sender::default(),
            last_failure: Mutex::default(),
        }
    }

    /// A session that has not expired. One login runs at a time.
    pub async fn session(&self, transport: &Transport) -> Result<Arc<Session>, Error> {
        let mut last_failure = match (self.unexpired(), self.last_failure.try_lock()) {
            // Another caller is renewing it.
            (Some(session), Err(_)) => return Ok(session),
            (_, Ok(guard)) => guard,
            (None, Err(_)) => self.last_failure.lock().await,
        };
        if let Some(session) = self.unexpired().filter(|it| Instant::now() < it.renew_at) {
            return Ok(session);
        }
        if let Some((at, error)) = &*last_failure
            && at.elapsed() < FAILURE_STANDS_FOR
        {
            return self.unexpired().ok_or_else(|| error.clone());
        }
        match self.log_in(transport).await.map(Arc::new) {
            Ok(session) => {
                self.current.send_replace(Some(Arc::clone(&session)));
                Ok(session)
            }
            Err(error) => {
                *last_failure = Some((Instant::now(), error.clone()));
                let session = self.unexpired().ok_or_else(|| error.clone())?;
                warn!(%error, "cannot renew the token, which is still valid");
                Ok(session)
            }
        }
    }

    /// Forgets a session whose token was refused, unless a newer one has replaced it.
    pub fn discard(&self, refused: &Arc<Session>) {
        self.current.send_modify(|current| {
            current.take_if(|session| Arc::ptr_eq(session, refused));
        });
    }

    fn unexpired(&self) -> Option<Arc<Session>> {
        let session = self.current.borrow().clone();
        session.filter(|session| Instant::now() < session.expires_at)
    }

    async fn log_in(&self, transport: &Transport) -> Result<Session, Error> {
        let failed = |error| Error::LogIn(Arc::new(error));
        let start = Instant::now();
        let request = Request::post(
            Service::Identity,
            &["auth", "tokens"],
            login_body(&self.credentials),
        );
        let answer = transport.send(&self.endpoint, &request, None, Priority::Normal);
        let answer = answer.await.map_err(failed)?;
        let issued: Issued = answer.field("token").map_err(failed)?;
        let token = answer.headers.get("x-subject-token").cloned();
        let mut token =
            token.ok_or_else(|| failed(answer.unusable("it has no X-Subject-Token")))?;
        token.set_sensitive(true);

        // Both times are Keystone's, so a wrong clock on this machine does no harm.
        let lifetime = issued.issued_at.duration_until(issued.expires_at);
        let lifetime = lifetime.unsigned_abs().min(LONGEST_LIFETIME);
        let project = issued.project.ok_or(Error::Scope)?;
        Ok(Session {
            token,
            identity: Identity {
                user_name: issued.user.name,
                project_id: project.id,
                project_name: project.name,
                roles: issued.roles.into_iter().map(|role| role.name).collect(),
            },
            catalog: issued.catalog,
            renew_at: start + lifetime * 3 / 4,
            expires_at: start + lifetime,
        })
    }
}

#[derive(Deserialize)]
struct Issued {
    issued_at: Timestamp,
    expires_at: Timestamp,
    user: Entity,
    project: Option<Entity>,
    #[serde(default)]
    roles: Vec<Entity>,
    #[serde(default)]
    catalog: Catalog,
}

#[derive(Deserialize)]
struct Entity {
    id: String,
    #[serde(default)]
    name: String,
}

fn login_body(credentials: &Credentials) -> Value {
    let secret = credentials.secret().expose();
    let (method, proof, scope) = match credentials {
        Credentials::Password { user, scope, .. } => {
            let mut user = named(user);
            user["password"] = secret.into();
            ("password", json!({"user": user}), scope)
        }
        Credentials::Token { scope, .. } => ("token", json!({"id": secret}), scope),
        // An application credential brings its own scope, and Keystone refuses another.
        Credentials::ApplicationId { id, .. } => (
            "application_credential",
            json!({"id": id, "secret": secret}),
            &Scope::Default,
        ),
        Credentials::ApplicationName { name, user, .. } => {
            let proof = json!({"name": name, "user": named(user), "secret": secret});
            ("application_credential", proof, &Scope::Default)
        }
    };
    let identity = json!({"methods": [method], method: proof});
    let auth = match scope {
        Scope::Default => json!({"identity": identity}),
        Scope::Project(project) => {
            json!({"identity": identity, "scope": {"project": named(project)}})
        }
        Scope::Trust(id) => json!({"identity": identity, "scope": {"OS-TRUST:trust": {"id": id}}}),
    };
    json!({"auth": auth})
}

fn named(named: &Named) -> Value {
    match named {
        Named::Id(id) => json!({"id": id}),
        Named::Name {
            name,
            domain: Reference::Id(id),
        } => json!({"name": name, "domain": {"id": id}}),
        Named::Name {
            name,
            domain: Reference::Name(domain),
        } => json!({"name": name, "domain": {"name": domain}}),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::openstack::redact::Redactor;

    #[test]
    fn each_method_has_its_body_and_shows_no_secret() {
        let secret = || config::Secret::from("hunter2");
        let by_name = |name: &str| Named::Name {
            name: name.into(),
            domain: Reference::Name("d".into()),
        };
        let bodies = [
            Credentials::Password {
                user: by_name("u"),
                password: secret(),
                scope: Scope::Project(by_name("p")),
            },
            Credentials::Password {
                user: Named::Id("u".into()),
                password: secret(),
                scope: Scope::Trust("t".into()),
            },
            Credentials::Token {
                token: secret(),
                scope: Scope::Default,
            },
            Credentials::ApplicationId {
                id: "a".into(),
                secret: secret(),
            },
            Credentials::ApplicationName {
                name: "a".into(),
                user: by_name("u"),
                secret: secret(),
            },
        ]
        .map(|credentials| {
            Redactor::new(None, Some(&login_body(&credentials)))
                .1
                .unwrap()
        });
        insta::assert_snapshot!(bodies.join("\n"));
    }
}
