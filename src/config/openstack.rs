//! Reads the `openstack` section: the cloud's URLs, our credentials, and the TLS files.

use std::fmt;
use std::num::NonZeroU32;
use std::path::PathBuf;
use std::time::Duration;

use url::Url;

use super::error::Error;
use super::keys;
use super::loader::Loader;
use super::settings::Settings;
use super::values::{self, Secret};

const DEFAULT_RATE: NonZeroU32 = NonZeroU32::new(50).unwrap();

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenStack {
    pub auth_url: Url,
    pub credentials: Credentials,
    pub region: Option<String>,
    pub interface: Interface,
    pub endpoint_overrides: EndpointOverrides,
    pub tls: Tls,
    pub request_timeout: Duration,
    pub max_requests_per_second: NonZeroU32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Credentials {
    Password {
        user: Named,
        password: Secret,
        scope: Scope,
    },
    Token {
        token: Secret,
        scope: Scope,
    },
    ApplicationId {
        id: String,
        secret: Secret,
    },
    ApplicationName {
        name: String,
        user: Named,
        secret: Secret,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Scope {
    /// The user's default project, if there is one.
    Default,
    Project(Named),
    Trust(String),
}

/// A user or a project, whose name is unique only within a domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Named {
    Id(String),
    Name { name: String, domain: Reference },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reference {
    Id(String),
    Name(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interface {
    Public,
    Internal,
    Admin,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct EndpointOverrides {
    pub load_balancer: Option<Url>,
    pub network: Option<Url>,
    pub key_manager: Option<Url>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// The CA certificates that are trusted in place of the system's.
    pub ca: Option<Pem>,
    /// A certificate and its key.
    pub client: Option<(Pem, Pem)>,
    pub insecure: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pem {
    pub path: PathBuf,
    pub text: Secret,
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Public => "public",
            Self::Internal => "internal",
            Self::Admin => "admin",
        })
    }
}

impl OpenStack {
    pub(super) fn read(settings: &Settings, loader: &Loader) -> Result<Self, Error> {
        let endpoint = |service| {
            let key = format!("openstack.endpoint-overrides.{service}");
            settings.get(&key, values::url)
        };
        let interface = settings.get("openstack.os-endpoint-type", interface)?;
        let timeout = settings.get("openstack.request-timeout", values::interval)?;
        let rate = settings.get("openstack.max-requests-per-second", values::rate)?;
        Ok(Self {
            auth_url: settings.require("openstack.auth-url", values::url)?,
            credentials: Credentials::read(settings)?,
            region: settings.get("openstack.region", values::text)?,
            interface: interface.unwrap_or(Interface::Public),
            endpoint_overrides: EndpointOverrides {
                load_balancer: endpoint("load-balancer")?,
                network: endpoint("network")?,
                key_manager: endpoint("key-manager")?,
            },
            tls: Tls::read(settings, loader)?,
            request_timeout: timeout.unwrap_or(Duration::from_secs(120)),
            max_requests_per_second: rate.unwrap_or(DEFAULT_RATE),
        })
    }
}

impl Credentials {
    /// The password, application credential's secret or token.
    pub fn secret(&self) -> &Secret {
        match self {
            Self::Password {
                password: secret, ..
            }
            | Self::Token { token: secret, .. }
            | Self::ApplicationId { secret, .. }
            | Self::ApplicationName { secret, .. } => secret,
        }
    }

    /// Reads the credentials. The kind of secret that is set decides the login method.
    fn read(settings: &Settings) -> Result<Self, Error> {
        const APPLICATION: &str = "openstack.application-credential-secret";
        const TRUSTEE: &str = "openstack.trustee-password";
        const PASSWORD: &str = "openstack.password";
        const TOKEN: &str = "openstack.token";

        let key = settings.choose(&[TRUSTEE, APPLICATION, PASSWORD, TOKEN]);
        let key = key.ok_or_else(|| settings.missing(&[PASSWORD, APPLICATION, TOKEN]))?;
        let secret = settings.require(key, values::secret)?;
        Ok(match key {
            APPLICATION => {
                let id = "openstack.application-credential-id";
                let keys = [id, "openstack.application-credential-name"];
                match reference(settings, keys)?.ok_or_else(|| settings.missing(&keys))? {
                    Reference::Id(id) => Self::ApplicationId { id, secret },
                    Reference::Name(name) => Self::ApplicationName {
                        name,
                        user: user(settings)?,
                        secret,
                    },
                }
            }
            TOKEN => Self::Token {
                token: secret,
                scope: scope(settings)?,
            },
            _ => Self::Password {
                user: user(settings)?,
                password: secret,
                scope: scope(settings)?,
            },
        })
    }
}

impl Tls {
    fn read(settings: &Settings, loader: &Loader) -> Result<Self, Error> {
        const INSECURE: &str = "openstack.tls-insecure";
        const CERTIFICATE: &str = "openstack.cert-file";
        const KEY: &str = "openstack.key-file";

        let pem = |key| {
            let file = loader.named_by(settings, key)?;
            Ok(file.map(|file| Pem {
                text: file.text.as_str().into(),
                path: file.path,
            }))
        };
        Ok(Self {
            ca: pem("openstack.ca-file")?,
            client: match (pem(CERTIFICATE)?, pem(KEY)?) {
                (Some(_), None) => return Err(settings.missing(&[KEY])),
                (None, Some(_)) => return Err(settings.missing(&[CERTIFICATE])),
                (certificate, key) => certificate.zip(key),
            },
            insecure: match settings.choose(&[INSECURE, keys::TLS_VERIFY]) {
                Some(INSECURE) => settings.require(INSECURE, values::boolean)?,
                _ => !settings.get_or(keys::TLS_VERIFY, values::boolean, true)?,
            },
        })
    }
}

const DOMAIN: [&str; 2] = ["openstack.domain-id", "openstack.domain-name"];
const USER_DOMAIN: [&str; 2] = ["openstack.user-domain-id", "openstack.user-domain-name"];
const PROJECT_DOMAIN: [&str; 2] = [
    "openstack.project-domain-id",
    "openstack.project-domain-name",
];

fn interface(value: &str) -> values::Parsed<Interface> {
    // Keystone v2 called them publicURL and so on.
    match value.trim().to_lowercase().trim_end_matches("url") {
        "public" => Ok(Interface::Public),
        "internal" => Ok(Interface::Internal),
        "admin" => Ok(Interface::Admin),
        _ => Err("public, internal or admin"),
    }
}

fn user(settings: &Settings) -> Result<Named, Error> {
    if let Some(trustee) = settings.get("openstack.trustee-id", values::text)?
        && settings.entry("openstack.trust-id").is_some()
    {
        return Ok(Named::Id(trustee));
    }
    let keys = ["openstack.user-id", "openstack.username"];
    named(settings, keys, [USER_DOMAIN, DOMAIN, PROJECT_DOMAIN])?
        .ok_or_else(|| settings.missing(&keys))
}

fn scope(settings: &Settings) -> Result<Scope, Error> {
    const TRUST: &str = "openstack.trust-id";

    let [id, name] = ["openstack.project-id", "openstack.project-name"];
    if settings.choose(&[TRUST, id, name]) == Some(TRUST) {
        return settings.require(TRUST, values::text).map(Scope::Trust);
    }
    let project = named(settings, [id, name], [PROJECT_DOMAIN, DOMAIN, USER_DOMAIN])?;
    Ok(project.map_or(Scope::Default, Scope::Project))
}

/// Reads a user or a project. A name belongs to the first of `domains` that is set, or else to
/// Keystone's default domain.
fn named(
    settings: &Settings,
    keys: [&str; 2],
    domains: [[&str; 2]; 3],
) -> Result<Option<Named>, Error> {
    let mut domains = domains
        .into_iter()
        .filter_map(|keys| reference(settings, keys).transpose());
    let domain = domains.next().transpose()?;
    let domain = domain.unwrap_or_else(|| Reference::Id("default".to_owned()));
    Ok(reference(settings, keys)?.map(|reference| match reference {
        Reference::Id(id) => Named::Id(id),
        Reference::Name(name) => Named::Name { name, domain },
    }))
}

fn reference(settings: &Settings, [id, name]: [&str; 2]) -> Result<Option<Reference>, Error> {
    if settings.choose(&[id, name]) == Some(id) {
        Ok(settings.get(id, values::text)?.map(Reference::Id))
    } else {
        Ok(settings.get(name, values::text)?.map(Reference::Name))
    }
}
