//! Which nodes become members.

use std::net::IpAddr;

use crate::harness::*;

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
const MASTER: &str = "node-role.kubernetes.io/master";

#[tokio::test]
async fn the_default_selector_leaves_out_masters_and_excluded_nodes() {
    let s = Scenario::start().await;
    let worker = s.node("worker").create().await;
    let master = s.node("master").label(MASTER, "").create().await;
    let excluded = s.node("excluded").label(EXCLUDED, "true").create().await;
    let _controller = s.config().unset("ingress.node-selector").start();
    s.address(&s.apply_web().await).await;

    // Other scenarios' nodes come and go among these members, so traffic cannot judge this.
    let pool = text(&s.cloud.octavia.list("/pools").await[0]["id"]);
    let members = s
        .cloud
        .octavia
        .list(&format!("/pools/{pool}/members"))
        .await;
    let members: Vec<IpAddr> = members
        .iter()
        .map(|member| text(&member["address"]).parse().unwrap())
        .collect();
    let is_member = [worker, master, excluded].map(|node| members.contains(&node.addresses[0]));
    assert_eq!(is_member, [true, false, false]);
}

#[tokio::test]
async fn members_follow_readiness_and_cordons() {
    let s = Scenario::start().await;
    let a = s.node("a").create().await;
    let b = s.node("b").unready().create().await;
    let c = s.node("c").cordoned().create().await;
    let _controller = s.config().own_nodes().start();
    let request = s.address(&s.apply_web().await).await.http("web.test", "/");
    request.spreads_over(&[&a.name]).await;

    s.set_ready(&b, true).await;
    request.spreads_over(&[&a.name, &b.name]).await;

    s.patch(&c, json!({"spec": {"unschedulable": false}})).await;
    s.patch(&a, json!({"spec": {"unschedulable": true}})).await;
    request.spreads_over(&[&b.name, &c.name]).await;
}

#[tokio::test]
async fn with_no_eligible_node_the_event_names_each() {
    let s = Scenario::start().await;
    let unready = s.node("a").unready().create().await;
    let cordoned = s.node("b").cordoned().create().await;
    let _controller = s.config().own_nodes().start();
    let ingress = s.apply_web().await;

    assert!(
        s.event(&ingress, &[&unready.name, &cordoned.name])
            .await
            .warning
    );

    s.set_ready(&unready, true).await;
    s.address(&ingress)
        .await
        .http("web.test", "/")
        .spreads_over(&[&unready.name])
        .await;
}
