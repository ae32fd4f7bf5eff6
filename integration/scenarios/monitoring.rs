//! What a running controller tells its operator: metrics and the log.

use std::net::SocketAddr;

use crate::harness::*;

/// The sum of the series that start with `octavia_ingress_<series>`.
async fn metric(controller: &Controller, series: &str) -> f64 {
    let (_, page) = controller.get("/metrics").await.unwrap();
    let start = format!("octavia_ingress_{series}");
    let lines = page.lines().filter(|line| line.starts_with(&start));
    lines
        .map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap())
        .sum()
}

#[tokio::test]
async fn the_metrics_and_the_json_debug_log_follow_an_ingress_and_hold_no_secret() {
    let s = Scenario::start().await;
    let (first, _second) = (s.node("a").create().await, s.node("b").create().await);
    let octavia = Proxy::start(Server::Octavia).await;
    let config = s.config().own_nodes().through(&octavia).resync_often();
    let logging = config.clone().arg("--debug").arg("--log-format=json");
    let controller = logging.start();
    controller.ready().await;
    let now = async |series| metric(&controller, series).await;
    let becomes =
        async |series, value| eventually_eq(series, value, async || now(series).await).await;
    becomes("leader", 1.0).await;

    s.phase("the create fails");
    octavia.inject(Rule::on("POST", "loadbalancers"), Fault::status(503));
    let certificate = Authority::generate().issue(&["web.test"]);
    s.apply(&s.secret("tls", &certificate)).await;
    s.services(&["web"]).await;
    let ingress = s.ingress("web").route("web.test", "/", "web");
    let ingress = ingress.tls(&["web.test"], "tls");
    s.apply(&ingress).await;
    let failed = r#"reconciles_total{outcome="failed"}"#;
    until("a failure", async || now(failed).await > 0.0).await;
    becomes("queue_depth", 1.0).await;
    assert_eq!(now("change_to_serving_seconds_count").await, 0.0);

    s.phase("the create succeeds");
    octavia.heal();
    s.address(&ingress).await;
    becomes(r#"load_balancers{state="active"}"#, 1.0).await;
    becomes("queue_depth", 0.0).await;
    assert_eq!(now("change_to_serving_seconds_count").await, 1.0);
    assert_eq!(now(r#"reconciles_total{outcome="changed"}"#).await, 1.0);
    let posts = r#"openstack_requests_total{service="load-balancer",method="POST",status="#;
    let refused = octavia.calls().iter().filter(|it| it.is_write()).count() - 1;
    assert_eq!(metric(&controller, &format!("{posts}\"201")).await, 1.0);
    assert_eq!(
        metric(&controller, &format!("{posts}\"503")).await,
        refused as f64
    );
    let not_after: jiff::Timestamp = "4096-01-01T00:00:00Z".parse().unwrap();
    becomes("certificate_expiry", not_after.as_second() as f64).await;

    s.phase("a member goes down");
    assert_eq!(now("members_down").await, 0.0);
    let member = SocketAddr::new(first.addresses[0], s.node_port("web").await);
    let refusal = lab().refuse(member);
    becomes("members_down", 1.0).await;
    let table = config.run(&["status"]).await.success();
    assert!(table.contains("1 up, 1 down"), "{table}");
    drop(refusal);

    s.phase("delete");
    s.delete(&ingress).await;
    s.gone(&ingress).await;
    for series in ["load_balancers", "members_down", "certificate_expiry"] {
        becomes(series, 0.0).await;
    }

    s.phase("read the log");
    controller.terminate().await;

    let log = controller.log();
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|_| panic!("not JSON: {line}"));
    let records: Vec<Value> = log.lines().map(parse).collect();
    let has = |message: &str, field: &str, words: &str| {
        let mut records = records.iter().filter(|it| it["message"] == message);
        records.any(|it| it[field].as_str().is_some_and(|it| it.contains(words)))
    };
    assert!(has("OpenStack request", "body", &s.cloud.user.name));
    assert!(has("OpenStack request", "body", "payload_content_type"));
    assert!(has("OpenStack answer", "body", "PENDING_CREATE"));
    assert!(has("OpenStack answer", "request_id", "req-"));
    let created = records.iter().find(|it| it["reason"] == "Created").unwrap();
    assert_eq!(created["ingress"], format!("{}/web", s.name));
    // How every Fernet token and every PKCS#12 bundle starts.
    let key = certificate.key_pem.lines().nth(1).unwrap();
    for secret in [&s.cloud.user.password, key, "gAAAAA", "\\\"MII"] {
        assert!(!log.contains(secret), "the log holds {secret}");
    }
}
