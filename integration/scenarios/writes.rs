//! How many writes Octavia gets, and in which order.

use crate::harness::*;

#[tokio::test]
async fn ten_hosts_are_one_write_and_a_resync_or_restart_is_none() {
    let s = Scenario::start().await;
    let names: Vec<String> = (0..10).map(|n| format!("app-{n}")).collect();
    let mut ingress = s.ingress("apps");
    for name in &names {
        s.services(&[name]).await;
        ingress = ingress.route(&format!("{name}.test"), "/", name);
    }
    let (octavia, neutron) = (s.calls(Server::Octavia), s.calls(Server::Neutron));
    s.apply(&ingress).await;
    let controller = s.config().resync_often().start();

    let address = s.address(&ingress).await;
    for name in &names {
        assert_eq!(
            address.http(&format!("{name}.test"), "/").outcome().await,
            name.as_str()
        );
    }
    s.at_rest().await;
    assert_eq!(octavia.writes(), ["POST loadbalancers"]);
    let monitors = s.cloud.octavia.list("/healthmonitors").await;
    assert_eq!(
        monitors
            .iter()
            .filter(|monitor| monitor["type"] == "TCP")
            .count(),
        10
    );

    let version = async || s.get(&ingress).await.unwrap()["metadata"]["resourceVersion"].take();
    let before = version().await;
    controller.restart();
    s.at_rest().await;
    assert_eq!(octavia.writes(), ["POST loadbalancers"]);
    assert_eq!(neutron.writes(), [] as [&str; 0]);
    assert_eq!(version().await, before, "the Ingress was written again");
}

#[tokio::test]
async fn a_restart_writes_nothing_to_pike() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let controller = s.config().resync_often().start();
    let ingress = s
        .ingress("web")
        .route("web.test", "/shop", "web")
        .default_backend("web");
    s.apply(&ingress).await;
    s.address(&ingress).await;
    s.at_rest().await;

    let calls = s.calls(Server::Octavia);
    controller.restart();
    s.at_rest().await;
    assert_eq!(calls.writes(), [] as [&str; 0]);
}

#[tokio::test]
async fn serial_calls_go_load_balancer_listener_pool_then_each_member_in_every_lab() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let (a, b) = (s.node("a").create().await, s.node("b").create().await);
    let calls = s.calls(Server::Octavia);
    let config = s
        .config()
        .own_nodes()
        .set("octavia.provider-requires-serial-api-calls", true);
    let _controller = config.start();
    let ingress = s.ingress("web").route("web.test", "/", "web");
    s.apply(&ingress).await;

    s.address(&ingress)
        .await
        .http("web.test", "/")
        .spreads_over(&[&a.name, &b.name])
        .await;
    let writes = calls.writes();
    let expected = [
        "loadbalancers",
        "listeners",
        "pools",
        "members",
        "members",
        "l7policies",
        "rules",
    ];
    assert!(
        writes.starts_with(&expected.map(|kind| format!("POST {kind}"))),
        "{writes:?}"
    );
    assert!(!writes.contains(&"PUT members".into()), "{writes:?}");
}
