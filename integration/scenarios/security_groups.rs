//! `manage-security-groups`. The lab stores groups without enforcing them, so the checks read
//! Neutron.

use std::collections::BTreeSet;

use crate::harness::*;

pub async fn create_group(s: &Scenario, name: &str, description: &str) -> String {
    let fields = json!({"name": name, "description": description});
    let neutron = &s.cloud.neutron;
    text(
        &neutron
            .create("/security-groups", "security_group", fields)
            .await["id"],
    )
}

/// Returns the security groups that this controller or the Go controller named.
pub async fn managed_groups(s: &Scenario) -> Vec<Value> {
    let mut groups = s.cloud.neutron.list("/security-groups").await;
    groups.retain(|group| text(&group["name"]).starts_with("kube_ingress_"));
    groups
}

async fn port(s: &Scenario, id: &str) -> Value {
    s.cloud.neutron.get(&format!("/ports/{id}")).await["port"].take()
}

pub async fn groups_on(s: &Scenario, id: &str) -> BTreeSet<String> {
    serde_json::from_value(port(s, id).await["security_groups"].take()).unwrap()
}

pub async fn attach(s: &Scenario, group: &str, port: &str) {
    let mut groups = groups_on(s, port).await;
    groups.insert(group.into());
    let body = json!({"port": {"security_groups": groups}});
    s.cloud.neutron.put(&format!("/ports/{port}"), body).await;
}

/// Waits until there is one group, which opens just these Services' node ports to the subnet.
pub async fn opens_only(s: &Scenario, services: &[&str]) -> String {
    let mut expected = BTreeSet::new();
    for service in services {
        let (port, subnet) = (s.node_port(service).await, &lab().node_cidr);
        expected.insert(json!(["ingress", "tcp", port, port, subnet]).to_string());
    }
    let fields = [
        "direction",
        "protocol",
        "port_range_min",
        "port_range_max",
        "remote_ip_prefix",
    ];
    let rules = |group: &Value| {
        let rules = group["security_group_rules"].as_array().unwrap().iter();
        rules
            .map(|rule| json!(fields.map(|field| &rule[field])).to_string())
            .collect::<BTreeSet<_>>()
    };
    eventually_eq("the rules of each group", [expected], async || {
        managed_groups(s)
            .await
            .iter()
            .map(rules)
            .collect::<Vec<_>>()
    })
    .await;
    text(&managed_groups(s).await[0]["id"])
}

#[tokio::test]
async fn one_group_follows_the_ports_and_nodes_in_use_and_goes_with_the_last_ingress() {
    let s = Scenario::start().await;
    let both = [Subnet::Private, Subnet::Second];
    let a = s.node("a").subnets(&both).create().await;
    let (member_port, other_port) = (&a.port_ids[0], &a.port_ids[1]);

    // The controller reads the port as it was before someone else added a group.
    let stale = port(&s, member_port).await;
    attach(&s, &create_group(&s, "ssh", "").await, member_port).await;
    let theirs = groups_on(&s, member_port).await;
    let neutron = Proxy::start(Server::Neutron).await;
    let outdated = Fault::rewrite(move |answer| {
        let ports = answer["ports"].as_array_mut().unwrap().iter_mut();
        ports
            .filter(|port| port["id"] == stale["id"])
            .for_each(|port| port.clone_from(&stale));
    });
    neutron.inject(Rule::on("GET", "ports"), outdated);
    let config = s.config().own_nodes().through(&neutron);
    let _controller = config.set("octavia.manage-security-groups", true).start();
    let web = s.apply_web().await;
    until("Neutron to refuse an outdated write", async || {
        neutron.calls().iter().any(|call| call.status == 412)
    })
    .await;
    neutron.heal();

    s.address(&web).await;
    let group = opens_only(&s, &["web"]).await;
    let has_group = async |port: &str| groups_on(&s, port).await.contains(&group);
    until("the group on the node", async || {
        has_group(member_port).await
    })
    .await;
    assert!(groups_on(&s, member_port).await.is_superset(&theirs));
    assert!(!has_group(other_port).await);

    s.phase("the rules follow the Services");
    s.services(&["shop", "cart"]).await;
    let shop = |service| s.ingress("shop").route("shop.test", "/", service);
    s.apply(&shop("shop")).await;
    let request = s.address(&shop("shop")).await.http("shop.test", "/");
    assert_eq!(opens_only(&s, &["web", "shop"]).await, group);
    s.apply(&shop("cart")).await;
    opens_only(&s, &["web", "cart"]).await;
    s.delete(&web).await;
    opens_only(&s, &["cart"]).await;

    s.phase("the group follows the nodes");
    let b = s.node("b").create().await;
    request.spreads_over(&[&a.name, &b.name]).await;
    assert!(has_group(&b.port_ids[0]).await);
    s.delete(&a).await;
    eventually_eq("the groups of a former node", theirs, async || {
        groups_on(&s, member_port).await
    })
    .await;

    s.phase("the last Ingress is deleted");
    s.delete(&shop("cart")).await;
    s.gone(&shop("cart")).await;
    assert_eq!(managed_groups(&s).await.len(), 0);
}
