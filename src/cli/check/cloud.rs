//! Checks that each OpenStack service can be reached: its host name, the connection, the login and
//! the catalog.

use itertools::Itertools;
use url::Url;

use super::{Api, Check, Finding, network, octavia};
use crate::cli::Error;
use crate::cli::setup::{self, with_deadline};
use crate::config::Config;
use crate::openstack::{self, Cloud, Identity, Resolution, ResolveError, Service};

const LOGIN: Check = Check("login");
const BARBICAN: Check = Check("Barbican access");

/// The roles that Octavia's stock policies let write, in any release.
const WRITERS: [&str; 4] = [
    "member",
    "load-balancer_member",
    "load-balancer_admin",
    "admin",
];

pub async fn check(config: &Config) -> Vec<Finding> {
    let rest = Check("the other services").skipped("they need a login");
    let cloud = match setup::cloud(config) {
        Ok(cloud) => cloud,
        Err(error) => {
            let fix = "Point openstack.ca-file, cert-file and key-file at PEM files";
            return vec![Check("TLS files").failure(error, fix), rest];
        }
    };
    let (service, url) = (Service::Identity, &config.openstack.auth_url);
    let login = with_deadline(service, cloud.identity());
    let (resolved, login) = tokio::join!(resolve(&cloud, url), login);
    let no_answer = login.as_ref().err().filter(|error| is_unanswered(error));
    let mut findings = reachability(config, service, url, resolved, no_answer);
    let identity = match login {
        Ok(identity) => identity,
        Err(error) => {
            let fix = "Correct openstack.auth-url, or the credentials in the Secret";
            findings.extend((!is_unanswered(&error)).then(|| LOGIN.failure(error, fix)));
            findings.push(rest);
            return findings;
        }
    };
    findings.push(roles(&identity));

    let project = &identity.project_id;
    let (octavia, neutron, barbican) = tokio::join!(
        reach(config, &cloud, Service::LoadBalancer, async |api| {
            octavia::check(&config.octavia, api, project).await
        }),
        reach(config, &cloud, Service::Network, async |api| {
            network::check(&config.octavia, api, project).await
        }),
        reach(config, &cloud, Service::KeyManager, barbican),
    );
    let why = "they need Barbican; plain HTTP works without it";
    let lacks_barbican = barbican.iter().any(Finding::has_failed);
    findings.extend(octavia.into_iter().chain(neutron));
    findings.extend(barbican.into_iter().map(Finding::at_most_a_warning));
    findings.extend(lacks_barbican.then(|| Check("TLS Ingresses").skipped(why)));
    findings
}

/// Finds a service and connects to it. If that works, `then` runs its further checks.
async fn reach(
    config: &Config,
    cloud: &Cloud,
    service: Service,
    then: impl AsyncFnOnce(Api<'_>) -> Vec<Finding>,
) -> Vec<Finding> {
    let check = Check(&format!("{service} endpoint"));
    let url = match cloud.endpoint(service).await {
        Ok(url) => url,
        Err(error) => {
            let fix = format!("If the cloud has no {service}, its operator must add it");
            return vec![check.failure(error, fix)];
        }
    };
    let api = Api { cloud, service };
    let (resolved, root) = tokio::join!(resolve(cloud, &url), api.get(&[], &[], "versions"));
    let no_answer = root.as_ref().err().filter(|error| is_unanswered(error));
    let mut findings = vec![check.good(&url)];
    findings.extend(reachability(config, service, &url, resolved, no_answer));
    if no_answer.is_none() {
        findings.extend(then(api).await);
    }
    findings
}

async fn resolve(cloud: &Cloud, url: &Url) -> Result<Resolution, ResolveError> {
    let host = url.host_str().unwrap_or_default();
    cloud.resolver().resolve(host).await
}

async fn barbican(api: Api<'_>) -> Vec<Finding> {
    vec![match api.get(&["secrets"], &[("limit", "1")], "").await {
        Ok(_) => BARBICAN.good("secrets can be listed"),
        Err(error) => BARBICAN.failure(error, "Ask the cloud's operator for access to Barbican"),
    }]
}

/// True if no answer came, as opposed to a refusal.
fn is_unanswered(error: &Error) -> bool {
    fn unanswered(error: &openstack::Error) -> bool {
        use openstack::Error::{Connect, LogIn, Receive, Wait};
        match error {
            LogIn(cause) => unanswered(cause),
            _ => matches!(error, Connect { .. } | Wait { .. } | Receive { .. }),
        }
    }
    match error {
        Error::Cloud(error) => unanswered(error),
        _ => true,
    }
}

/// Reports how the host name resolved, and whether the service answered.
fn reachability(
    config: &Config,
    service: Service,
    url: &Url,
    resolved: Result<Resolution, ResolveError>,
    no_answer: Option<&Error>,
) -> Vec<Finding> {
    let name = Check(&format!("{service} host"));
    let connection = Check(&format!("{service} connection"));
    let host = url.host_str().unwrap_or_default();
    let name = match (resolved, no_answer) {
        (Ok(Resolution { addresses, source }), _) => name.good(format!(
            "{host} is {}, from {source}",
            addresses.iter().format(", ")
        )),
        (Err(_), None) => name.good(format!("{host} is left to the HTTP proxy to resolve")),
        (Err(error), Some(_)) => {
            let fix = format!("In the config: resolver: {{hosts: {{{host}: ADDRESS}}}}");
            let skipped = connection.skipped("it needs the address");
            return vec![name.failure(error, fix), skipped];
        }
    };
    let tls = &config.openstack.tls;
    let connection = match (no_answer, url.scheme(), &tls.ca) {
        (Some(error), ..) => connection.failure(
            error,
            format!("Make {url} reachable. If only the nodes can reach it, use the host's network"),
        ),
        (None, "http", _) => connection.good("plain HTTP"),
        _ if tls.insecure => connection.warning(
            "TLS, but the certificate is not verified",
            "Set openstack.ca-file in place of openstack.tls-insecure",
        ),
        (None, _, Some(ca)) => connection.good(format!("TLS, verified by {}", ca.path.display())),
        (None, _, None) => connection.good("TLS, verified by the system's CAs"),
    };
    vec![name, connection]
}

/// Checks the user's roles. A missing role is only a warning, as the cloud's policies may differ
/// and no write is tried.
fn roles(identity: &Identity) -> Finding {
    let detail = format!(
        "user {} in project {} ({}), with the roles {}",
        identity.user_name,
        identity.project_name,
        identity.project_id,
        identity.roles.iter().sorted().format(", ")
    );
    let writes = |role: &String| WRITERS.contains(&role.to_lowercase().as_str());
    if identity.roles.iter().any(writes) {
        return LOGIN.good(detail);
    }
    let fix =
        "Octavia usually takes writes only from member or load-balancer_member: add that role";
    LOGIN.warning(detail, fix)
}
