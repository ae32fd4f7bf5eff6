//! Checks that the project has room for one more Ingress.

use futures::future::try_join_all;
use itertools::Itertools;
use serde_json::Value;

use super::{Api, Check, Finding, items};
use crate::balancer::{Capabilities, Feature};
use crate::cli::Error;
use crate::config;

/// Octavia's quotas: the names that each has across releases, and the list that counts its use.
const OCTAVIA: [(&[&str], Option<&str>); 7] = [
    (&["load_balancer", "loadbalancer"], Some("loadbalancers")),
    (&["listener"], Some("listeners")),
    (&["pool"], Some("pools")),
    (&["member"], None),
    (&["health_monitor", "healthmonitor"], Some("healthmonitors")),
    (&["l7policy"], Some("l7policies")),
    (&["l7rule"], None),
];

struct Quota {
    name: &'static str,
    limit: u64,
    used: Option<u64>,
}

pub async fn octavia(api: Api<'_>, capabilities: &Capabilities, project: &str) -> Finding {
    let count = async |list: &str| {
        let query = [("project_id", project), ("fields", "id")];
        let all = api.get(&[list], &query, list).await.ok()?;
        items(&all).len().try_into().ok()
    };
    let read = async {
        let limits = api.get(&["quotas", project], &[], "quota").await?;
        let quotas = OCTAVIA.iter().filter_map(|(names, list)| {
            let (name, limit) = names
                .iter()
                .find_map(|it| Some((*it, limit(&limits[it])?)))?;
            Some(async move {
                let used = match list.filter(|_| capabilities.has(Feature::CheapLists)) {
                    Some(list) => count(list).await,
                    None => None,
                };
                Ok(Quota { name, limit, used })
            })
        });
        try_join_all(quotas).await
    };
    finding(Check("Octavia quotas"), read.await)
}

pub async fn neutron(config: &config::Octavia, api: Api<'_>, project: &str) -> Finding {
    let needed = [
        ("port", true),
        ("floatingip", config.floating_network_id.is_some()),
        ("security_group", config.manage_security_groups),
        ("security_group_rule", config.manage_security_groups),
    ];
    let details = api.get(&["quotas", project, "details"], &[], "quota").await;
    let quotas = details.map(|details| {
        let quota = |(name, needed): (&'static str, bool)| {
            let limit = limit(&details[name]["limit"]).filter(|_| needed)?;
            let used = details[name]["used"].as_u64();
            Some(Quota { name, limit, used })
        };
        needed.into_iter().filter_map(quota).collect()
    });
    finding(Check("Neutron quotas"), quotas)
}

/// Reads a quota. Returns `None` for -1, which means no limit.
fn limit(value: &Value) -> Option<u64> {
    value.as_u64()
}

fn finding(check: Check<'_>, quotas: Result<Vec<Quota>, Error>) -> Finding {
    let quotas = match quotas {
        Ok(quotas) if quotas.is_empty() => return check.good("no limits"),
        Ok(quotas) => quotas,
        Err(error) => return check.warning(error, "Ask the cloud's operator for the quotas"),
    };
    let describe = |Quota { name, limit, used }: &Quota| match used {
        Some(used) => format!("{name} {used} of {limit}"),
        None => format!("{name} up to {limit}"),
    };
    let is_full = |quota: &&Quota| quota.used.unwrap_or(0) >= quota.limit;
    match quotas.iter().filter(is_full).map(describe).join(", ") {
        full if full.is_empty() => check.good(quotas.iter().map(describe).format(", ")),
        full => check.failure(
            format!("no room for more: {full}"),
            "Delete what the project does not use, or have its quota raised",
        ),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::check::finding::render;

    #[test]
    fn a_quota_fails_once_it_is_used_up() {
        let quota = |name, limit, used| Quota { name, limit, used };
        let cases = [
            vec![],
            vec![quota("pool", 5, Some(4)), quota("member", 50, None)],
            vec![quota("pool", 5, Some(5)), quota("listener", 9, Some(1))],
            vec![quota("member", 0, None)],
        ];
        insta::assert_snapshot!(render(cases.map(|it| finding(Check("quotas"), Ok(it)))));
    }
}
