//! Checks the subnets, the external network, and the router between them.

use itertools::Itertools;
use serde_json::Value;

use super::{Api, Check, Finding, items, quota, text};
use crate::cli::Error;
use crate::config;

const EXTERNAL: Check = Check("external network");
const ROUTER: Check = Check("router");

pub async fn check(config: &config::Octavia, api: Api<'_>, project: &str) -> Vec<Finding> {
    let read_subnet = async |id: &str| api.get(&["subnets", id], &[], "subnet").await;
    let vip_subnet = read_subnet(&config.subnet_id).await;
    let mut findings = vec![subnet("subnet", "subnet-id", &vip_subnet)];
    if let Some(id) = &config.member_subnet_id {
        let found = read_subnet(id).await;
        findings.push(subnet("member subnet", "member-subnet-id", &found));
    }

    if let Some(network) = &config.floating_network_id {
        let external = external(api.get(&["networks", network], &[], "network").await);
        let router = match vip_subnet {
            Ok(subnet) if !external.has_failed() => match routing(api, &subnet).await {
                Ok((ports, routers)) => router(project, &subnet, network, &ports, &routers),
                Err(error) => ROUTER.warning(error, router_fix(&subnet, network)),
            },
            _ => ROUTER.skipped("it needs the subnet and the external network"),
        };
        findings.extend([external, router]);
    } else {
        let why = "octavia.floating-network-id is not set, so no floating IP can be allocated";
        findings.push(EXTERNAL.skipped(why));
    }
    findings.push(quota::neutron(config, api, project).await);
    findings
}

/// Reads the router ports on the subnet, and those of their routers that the project can see.
async fn routing(api: Api<'_>, subnet: &Value) -> Result<(Value, Value), Error> {
    let on_subnet = format!("subnet_id={}", text(&subnet["id"]));
    let query = [
        ("fixed_ips", on_subnet.as_str()),
        ("device_owner", "network:router_interface"),
        ("device_owner", "network:router_interface_distributed"),
        ("device_owner", "network:ha_router_replicated_interface"),
    ];
    let ports = api.get(&["ports"], &query, "ports").await?;
    let ids = (items(&ports).iter()).map(|it| ("id", text(&it["device_id"])));
    let routers = match ids.collect_vec().as_slice() {
        [] => Value::Null,
        query => api.get(&["routers"], query, "routers").await?,
    };
    Ok((ports, routers))
}

fn subnet(check: &str, key: &str, found: &Result<Value, Error>) -> Finding {
    let fix = format!("Set octavia.{key} to an id from `openstack subnet list`");
    match found {
        Ok(it) => Check(check).good(format!("{} ({})", text(&it["cidr"]), name(it))),
        Err(error) => Check(check).failure(error, fix),
    }
}

fn external(found: Result<Value, Error>) -> Finding {
    let fix = "Set octavia.floating-network-id to an id from `openstack network list --external`";
    match found {
        Ok(it) if it["router:external"] == true => EXTERNAL.good(name(&it)),
        Ok(it) => EXTERNAL.failure(format!("{} is not external", name(&it)), fix),
        Err(error) => EXTERNAL.failure(error, fix),
    }
}

fn router(project: &str, subnet: &Value, network: &str, ports: &Value, routers: &Value) -> Finding {
    if subnet["ip_version"] == 6 {
        return ROUTER.skipped("floating IPs are IPv4 only, and the subnet is IPv6");
    }
    let (ports, routers) = (items(ports), items(routers));
    let has_gateway = |router: &&Value| router["external_gateway_info"]["network_id"] == network;
    if let Some(router) = routers.iter().find(has_gateway) {
        return ROUTER.good(format!("{} joins the two", name(router)));
    }
    let is_seen = |port: &Value| routers.iter().any(|it| it["id"] == port["device_id"]);
    let fix = router_fix(subnet, network);
    if subnet["project_id"] == project && ports.iter().all(is_seen) {
        return ROUTER.failure("no router joins the subnet to the external network", fix);
    }
    ROUTER.warning(
        "this project sees no router from the subnet to the external network; another may have one",
        format!("Needed only if floating IPs fail. {fix}"),
    )
}

fn router_fix(subnet: &Value, network: &str) -> String {
    format!(
        "Run `openstack router set --external-gateway {network} ROUTER` \
         and `openstack router add subnet ROUTER {}`",
        text(&subnet["id"])
    )
}

fn name(object: &Value) -> &str {
    match text(&object["name"]) {
        "" => text(&object["id"]),
        name => name,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::cli::check::finding::render;

    #[test]
    fn a_missing_router_fails_only_if_the_project_would_have_seen_it() {
        let to = |network| json!([{"id": "r", "external_gateway_info": {"network_id": network}}]);
        let (port, none) = (json!([{"device_id": "r"}]), json!([]));
        let cases = [
            ("us", &port, to("public")),
            ("us", &port, to("other")),
            ("us", &none, json!([])),
            ("us", &port, json!([])),
            ("them", &none, json!([])),
        ];
        insta::assert_snapshot!(render(cases.map(|(owner, ports, routers)| {
            let subnet = json!({"id": "private", "project_id": owner});
            router("us", &subnet, "public", ports, &routers)
        })));
    }
}
