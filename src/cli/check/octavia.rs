//! Checks Octavia's version, our access to it, and the configured provider, flavor and zone.

use itertools::Itertools;
use serde_json::Value;

use super::{Api, Check, Finding, items, quota, text};
use crate::balancer::{Capabilities, Feature, Version};
use crate::cli::Error;
use crate::cli::setup::with_deadline;
use crate::config;

const VERSION: Check = Check("Octavia version");
const ACCESS: Check = Check("Octavia access");
const PROVIDER: Check = Check("provider");

/// The features that a user can ask for.
const FEATURES: [(Feature, &str); 12] = [
    (Feature::Certificates, "TLS"),
    (Feature::Timeouts, "timeouts"),
    (Feature::ForwardedProto, "X-Forwarded-Proto"),
    (Feature::Flavors, "flavor-id"),
    (Feature::BackendTls, "TLS to backends"),
    (Feature::Redirects, "redirects to HTTPS"),
    (Feature::AllowList, "whitelist-source-range"),
    (Feature::AvailabilityZones, "availability-zone"),
    (Feature::TlsVersions, "tls-versions"),
    (Feature::Http2, "HTTP/2"),
    (Feature::Hsts, "hsts-max-age"),
    (
        Feature::CertificatesWithoutCommonName,
        "certificates without a common name",
    ),
];

pub async fn check(config: &config::Octavia, api: Api<'_>, project: &str) -> Vec<Finding> {
    let capabilities = match with_deadline(api.service, api.cloud.version()).await {
        Ok(version) => Capabilities::of(version),
        Err(error) => {
            let fix = "Set openstack.endpoint-overrides.load-balancer to Octavia's own URL";
            return vec![VERSION.failure(error, fix)];
        }
    };
    let mut findings = vec![version(&capabilities)];
    // A list that matches nothing is cheap on Pike too.
    let list = api.cloud.load_balancers_named(env!("CARGO_PKG_NAME"));
    if let Err(error) = with_deadline(api.service, list).await {
        let fix = "Ask the cloud's operator for access to Octavia in this project";
        findings.push(ACCESS.failure(error, fix));
        return findings;
    }
    findings.push(ACCESS.good("load balancers can be listed"));

    let offered = match capabilities.version {
        // Pike and Queens have one provider, and no list of them.
        Version(0) => Ok(vec!["octavia".to_owned()]),
        _ => (api.get(&["providers"], &[], "providers").await).map(|all| names(&all, "name")),
    };
    findings.push(provider(config.provider.as_deref(), offered));

    let offered = async |feature, path, envelope, field| match capabilities.has(feature) {
        true => (api.get(&[path], &[], envelope).await).map(|all| names(&all, field)),
        false => Ok(Vec::new()),
    };
    if let Some(wanted) = &config.flavor_id {
        let flavors = offered(Feature::Flavors, "flavors", "flavors", "id");
        findings.push(choice("flavor-id", wanted, flavors.await));
    }
    if let Some(wanted) = &config.availability_zone {
        let (path, envelope) = ("availabilityzones", "availability_zones");
        let zones = offered(Feature::AvailabilityZones, path, envelope, "name");
        findings.push(choice("availability-zone", wanted, zones.await));
    }
    findings.push(quota::octavia(api, &capabilities, project).await);
    findings
}

fn names(list: &Value, field: &str) -> Vec<String> {
    let enabled = items(list).iter().filter(|item| item["enabled"] != false);
    enabled.map(|item| text(&item[field]).into()).collect()
}

fn version(capabilities: &Capabilities) -> Finding {
    let version = capabilities.version;
    let lacking = FEATURES.iter().filter(|(it, _)| !capabilities.has(*it));
    let lacking = lacking
        .map(|(feature, name)| format!("{name} ({})", feature.since().1))
        .join(", ");
    if lacking.is_empty() {
        return VERSION.good(format!("API {version}, which rules nothing out"));
    }
    VERSION.warning(
        format!("API {version}, which rules out: {lacking}"),
        "Do without these, or upgrade Octavia to the release in brackets",
    )
}

fn provider(wanted: Option<&str>, offered: Result<Vec<String>, Error>) -> Finding {
    const NO_HTTP: &str = "ovn has no HTTP listeners, so it cannot serve an Ingress";
    const FIX: &str =
        "Set octavia.provider to amphora, which the cloud's operator may have to enable";
    match (wanted, offered) {
        (Some("ovn"), _) => PROVIDER.failure(NO_HTTP, FIX),
        (Some(wanted), offered) => choice("provider", wanted, offered),
        (None, Err(error)) => PROVIDER.warning(error, FIX),
        (None, Ok(offered)) if offered == ["ovn"] => {
            PROVIDER.failure(format!("the cloud has only ovn, and {NO_HTTP}"), FIX)
        }
        (None, Ok(offered)) => {
            let detail = format!("the cloud's default, one of [{}]", offered.join(", "));
            match offered.iter().any(|name| name == "ovn") {
                true => PROVIDER.warning(format!("{detail}; {NO_HTTP}"), FIX),
                false => PROVIDER.good(detail),
            }
        }
    }
}

/// Checks that `octavia.<key>` names something that the cloud offers.
fn choice(key: &str, wanted: &str, offered: Result<Vec<String>, Error>) -> Finding {
    let check = Check(key);
    match offered {
        Ok(offered) if offered.iter().any(|name| name == wanted) => check.good(wanted),
        Ok(offered) => check.failure(
            format!("the cloud offers [{}], not {wanted}", offered.join(", ")),
            format!("Correct or remove octavia.{key}"),
        ),
        Err(error) => check.warning(
            error,
            format!("Ask the cloud's operator whether it offers {wanted}"),
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::check::finding::render;

    #[test]
    fn an_old_version_names_what_it_rules_out() {
        let findings = [0, 24, 30].map(|minor| version(&Capabilities::of(Version(minor))));
        insta::assert_snapshot!(render(findings));
    }

    #[test]
    fn ovn_fails_where_it_is_certain_and_warns_where_it_may_be_the_default() {
        let cases = [
            (None, "amphora"),
            (None, "amphora ovn"),
            (None, "ovn"),
            (Some("amphora"), "amphora ovn"),
            (Some("ovn"), "amphora ovn"),
            (Some("amphora"), "octavia"),
        ];
        insta::assert_snapshot!(render(cases.map(|(wanted, offered)| {
            provider(wanted, Ok(offered.split(' ').map_into().collect()))
        })));
    }
}
