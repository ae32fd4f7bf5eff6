//! Lists every known key, and its names in the environment and in clouds.yaml.

use crate::spelling;

/// What a schema expects at a path.
pub enum Shape {
    Section,
    /// One scalar, to be stored under this key.
    Value(String),
    /// One scalar or a list of them, to be stored under this key.
    List(String),
    /// A key that we do not know, which gets a warning.
    Unknown,
    /// A key for another program, which is ignored.
    Foreign,
}

/// The section whose keys are host names.
pub const HOSTS: &str = "resolver.hosts";

pub const VALUES: &[&str] = &[
    "cluster-name",
    "cluster-id",
    "kubernetes.kubeconfig",
    "kubernetes.api-host",
    "openstack.auth-url",
    "openstack.region",
    "openstack.os-endpoint-type",
    "openstack.username",
    "openstack.user-id",
    "openstack.password",
    "openstack.project-id",
    "openstack.project-name",
    "openstack.domain-id",
    "openstack.domain-name",
    "openstack.project-domain-id",
    "openstack.project-domain-name",
    "openstack.user-domain-id",
    "openstack.user-domain-name",
    "openstack.trust-id",
    "openstack.trustee-id",
    "openstack.trustee-password",
    "openstack.application-credential-id",
    "openstack.application-credential-name",
    "openstack.application-credential-secret",
    "openstack.token",
    "openstack.ca-file",
    "openstack.cert-file",
    "openstack.key-file",
    "openstack.tls-insecure",
    "openstack.cloud",
    "openstack.use-clouds",
    "openstack.clouds-file",
    "openstack.credentials-file",
    "openstack.request-timeout",
    "openstack.max-requests-per-second",
    "openstack.endpoint-overrides.load-balancer",
    "openstack.endpoint-overrides.network",
    "openstack.endpoint-overrides.key-manager",
    "octavia.subnet-id",
    "octavia.member-subnet-id",
    "octavia.floating-network-id",
    "octavia.manage-security-groups",
    "octavia.provider",
    "octavia.flavor-id",
    "octavia.availability-zone",
    "octavia.provider-requires-serial-api-calls",
    "ingress.class",
    "ingress.controller-name",
    "ingress.default-backend-service",
    "ingress.node-selector",
    "ingress.resync-interval",
    "ingress.retire-after",
    "leader-election.enabled",
    "http.listen",
];

pub const LISTS: &[&str] = &["resolver.nameservers", "resolver.search"];

const SECTIONS: &[&str] = &[
    "kubernetes",
    "openstack",
    "openstack.endpoint-overrides",
    "resolver",
    HOSTS,
    "octavia",
    "ingress",
    "leader-election",
    "http",
];

/// The variables, and the `openstack` keys that they set. If two set one key, the first wins.
pub const VARIABLES: &[(&str, &str)] = &[
    ("OS_AUTH_URL", "auth-url"),
    ("OS_REGION_NAME", "region"),
    ("OS_INTERFACE", "os-endpoint-type"),
    ("OS_ENDPOINT_TYPE", "os-endpoint-type"),
    ("OS_USERNAME", "username"),
    ("OS_USER_ID", "user-id"),
    ("OS_PASSWORD", "password"),
    ("OS_PROJECT_ID", "project-id"),
    ("OS_TENANT_ID", "project-id"),
    ("OS_PROJECT_NAME", "project-name"),
    ("OS_TENANT_NAME", "project-name"),
    ("OS_DOMAIN_ID", "domain-id"),
    ("OS_DOMAIN_NAME", "domain-name"),
    ("OS_PROJECT_DOMAIN_ID", "project-domain-id"),
    ("OS_PROJECT_DOMAIN_NAME", "project-domain-name"),
    ("OS_USER_DOMAIN_ID", "user-domain-id"),
    ("OS_USER_DOMAIN_NAME", "user-domain-name"),
    ("OS_TRUST_ID", "trust-id"),
    ("OS_APPLICATION_CREDENTIAL_ID", "application-credential-id"),
    (
        "OS_APPLICATION_CREDENTIAL_NAME",
        "application-credential-name",
    ),
    (
        "OS_APPLICATION_CREDENTIAL_SECRET",
        "application-credential-secret",
    ),
    ("OS_TOKEN", "token"),
    ("OS_CACERT", "ca-file"),
    ("OS_CERT", "cert-file"),
    ("OS_KEY", "key-file"),
    ("OS_INSECURE", "tls-insecure"),
    ("OS_CLOUD", "cloud"),
    ("OS_CLIENT_CONFIG_FILE", "clouds-file"),
];

/// clouds.yaml's `verify`, the opposite of `tls-insecure`. It has no spelling in our own files.
pub const TLS_VERIFY: &str = "openstack.verify";

/// The schema of the config file.
pub fn in_config(path: &str) -> Shape {
    // cloud.conf says "tenant" for "project".
    let key = path.replacen("openstack.tenant-", "openstack.project-", 1);
    if VALUES.contains(&key.as_str()) {
        Shape::Value(key)
    } else if LISTS.contains(&path) || within(HOSTS, path).is_some() {
        Shape::List(key)
    } else if SECTIONS.contains(&path) {
        Shape::Section
    } else {
        Shape::Unknown
    }
}

/// The schema of the credentials file, whose keys may be under `openstack` or bare.
pub fn in_credentials(path: &str) -> Shape {
    match within("openstack", path) {
        None if path == "openstack" => Shape::Section,
        inner => in_config(&format!("openstack.{}", inner.unwrap_or(path))),
    }
}

/// The schema of clouds.yaml, of which only the entry for `cloud` is read.
pub fn in_clouds(cloud: &str, path: &str) -> Shape {
    let entry = format!("clouds.{}", cloud.to_lowercase());
    match within(&entry, path) {
        None if path == "clouds" || path == entry => Shape::Section,
        None => Shape::Foreign,
        Some("auth") => Shape::Section,
        Some("verify") => Shape::Value(TLS_VERIFY.to_owned()),
        Some(inner) => {
            // An entry's keys are the variables' names, in lower case and without `OS_`.
            let name = within("auth", inner).unwrap_or(inner).replace('-', "_");
            let variable = format!("OS_{}", name.to_uppercase());
            match VARIABLES.iter().find(|(known, _)| *known == variable) {
                Some((_, key)) => Shape::Value(format!("openstack.{key}")),
                None => Shape::Foreign,
            }
        }
    }
}

/// The known key that `path` was probably meant to be, perhaps in another section.
pub fn nearest(path: &str) -> Option<&'static str> {
    let known = || VALUES.iter().chain(LISTS).chain(SECTIONS).copied();
    let leaf = spelling::nearest(last_part(path), known().map(last_part))?;
    known().find(|key| last_part(key) == leaf)
}

/// The rest of `path` if it lies inside `section`.
pub fn within<'a>(section: &str, path: &'a str) -> Option<&'a str> {
    path.strip_prefix(section)?.strip_prefix('.')
}

fn last_part(path: &str) -> &str {
    path.rsplit_once('.').map_or(path, |(_, leaf)| leaf)
}
