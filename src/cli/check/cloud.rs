//! The way to each service: its name, the connection, the login and the catalog.

use itertools::Itertools;
use url::Url;

use super::{Api, Finding, Subject, network, octavia};
use crate::cli::Error;
use crate::cli::setup::{self, promptly};
use crate::config::Config;
use crate::openstack::{self, Cloud, Identity, Resolution, ResolveError, Service};

const LOGIN: Subject = Subject("login");
const BARBICAN: Subject = Subject("Barbican access");

/// The roles that Octavia's stock policies let write, in any release.
const WRITERS: [&str; 4] = [
    "member",
    "load-balancer_member",
    "load-balancer_admin",
    "admin",
];

pub async fn check(config: &Config) -> Vec<Finding> {
    let rest = Subject("the other services").skipped("they need a login");
    let cloud = match setup::cloud(config) {
        Ok(cloud) => cloud,
        Err(error) => {
            let fix = "Give these keys files in PEM format";
            return vec![Subject("TLS files").failure(error, fix), rest];
        }
    };
    let (service, url) = (Service::Identity, &config.openstack.auth_url);
    let (resolved, login) = tokio::join!(resolve(&cloud, url), promptly(service, cloud.identity()));
    let silence = login.as_ref().err().filter(|error| is_silence(error));
    let mut findings = way(config, service, url, resolved, silence);
    let identity = match login {
        Ok(identity) => identity,
        Err(error) => {
            let fix = "Correct openstack.auth-url, or the credentials in the Secret";
            findings.extend((!is_silence(&error)).then(|| LOGIN.failure(error, fix)));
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
    let without_tls = barbican.iter().any(Finding::has_failed).then(|| {
        Subject("TLS Ingresses").skipped("they need Barbican; plain HTTP works without it")
    });
    findings.extend(octavia.into_iter().chain(neutron));
    findings.extend(barbican.into_iter().map(Finding::at_most_a_warning));
    findings.extend(without_tls);
    findings
}

/// Finds a service and connects to it, and `then` checks it.
async fn reach(
    config: &Config,
    cloud: &Cloud,
    service: Service,
    then: impl AsyncFnOnce(Api<'_>) -> Vec<Finding>,
) -> Vec<Finding> {
    let subject = Subject(&format!("{service} endpoint"));
    let url = match cloud.endpoint(service).await {
        Ok(url) => url,
        Err(error) => {
            let fix = format!("If the cloud has no {service}, its operator must add it");
            return vec![subject.failure(error, fix)];
        }
    };
    let api = Api { cloud, service };
    let (resolved, root) = tokio::join!(resolve(cloud, &url), api.get(&[], &[], "versions"));
    let silence = root.as_ref().err().filter(|error| is_silence(error));
    let mut findings = vec![subject.good(&url)];
    findings.extend(way(config, service, &url, resolved, silence));
    if silence.is_none() {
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

/// Whether no answer came, as opposed to one that says no.
fn is_silence(error: &Error) -> bool {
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

/// How the name resolved, and whether the service answered.
fn way(
    config: &Config,
    service: Service,
    url: &Url,
    resolved: Result<Resolution, ResolveError>,
    silence: Option<&Error>,
) -> Vec<Finding> {
    let name = Subject(&format!("{service} host"));
    let connection = Subject(&format!("{service} connection"));
    let host = url.host_str().unwrap_or_default();
    let name = match (resolved, silence) {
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
    let connection = match (silence, url.scheme(), &tls.ca) {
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

/// Policies are the operator's, and no write is tried, so a missing role is only a warning.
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
