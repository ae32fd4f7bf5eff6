//! One Ingress from creation to deletion. It runs in every lab.

use std::net::ToSocketAddrs;

use crate::harness::*;

const HOST: &str = "api.sample.com";
const EXAMPLE: &str = include_str!("../../examples/ping.yaml");

/// Applies examples/ping.yaml. Kubernetes 1.18 lacks its Ingress version, so gets an equal one.
async fn apply_example(s: &Scenario) -> Ingress {
    let ingress = s.ingress("ping").route(HOST, "/ping", "ping");
    let example = EXAMPLE.replace(
        "ingressClassName: openstack",
        &format!("ingressClassName: {}", s.name),
    );
    let (service, _) = example.rsplit_once("\n---\n").unwrap();
    let current = lab().ingress_api == "networking.k8s.io/v1";
    let file = s.file("ping.yaml", if current { &example } else { service });
    s.kubectl(&["apply", "-n", &s.name, "-f", &file]).await;
    if current {
        return ingress.class_name(&s.name);
    }
    s.apply(&ingress).await;
    ingress
}

#[tokio::test]
async fn an_ingress_serves_through_create_edit_node_changes_and_delete() {
    let s = Scenario::start().await;
    assert!(
        "iaas-ctrl:5000".to_socket_addrs().is_err(),
        "iaas-ctrl must not resolve here"
    );
    let first = s.node("a").create().await;
    let controller = s.config().own_nodes().unset("leader-election").start();

    let ingress = apply_example(&s).await;
    let address = s.address(&ingress).await;
    let ping = address.http(HOST, "/ping");
    assert_eq!(
        ping.outcome().await,
        "ping",
        "the address came before the route"
    );
    assert_eq!(address.http(HOST, "/pong").outcome().await, 503);
    let table = s.kubectl(&["get", "ing", "-n", &s.name]).await;
    assert!(
        table.contains(HOST) && table.contains(&address.to_string()),
        "{table}"
    );
    let name = format!("kube_ingress_{0}_{0}_ping", s.name);
    assert_eq!(s.cloud.load_balancer().await["name"], name);
    s.event(&ingress, &["Creating"]).await;
    s.event(&ingress, &["Created"]).await;

    s.phase("add a route");
    let traffic = ping.steadily().await;
    s.services(&["pong"]).await;
    let ingress = ingress.route(HOST, "/pong", "pong");
    s.apply(&ingress).await;
    let pong = address.http(HOST, "/pong");
    pong.reaches("pong").await;
    s.event(&ingress, &["Updated"]).await;

    s.phase("add a node, and delete one");
    let second = s.node("b").create().await;
    pong.spreads_over(&[&first.name, &second.name]).await;
    traffic.stop().await.assert_only(&["ping"]);
    ping.spreads_over(&[&first.name, &second.name]).await;

    s.delete(&first).await;
    ping.spreads_over(&[&second.name]).await;
    pong.spreads_over(&[&second.name]).await;
    assert_eq!(s.published(&ingress).await, Some(address));

    s.phase("delete the Ingress");
    s.delete(&ingress).await;
    s.gone(&ingress).await;
    assert_eq!(s.cloud.load_balancers().await, [] as [Value; 0]);
    ping.becomes_unreachable().await;
    s.event(&ingress, &["Deleting"]).await;
    assert_eq!(controller.terminate().await.code(), Some(0));
}
