//! Objects in ERROR, and load balancers that stay pending.

use itertools::Itertools;

use super::*;

#[tokio::test]
async fn children_in_error_are_repaired_in_every_lab() {
    let s = Scenario::start().await;
    s.node("a").create().await;
    let _controller = s.config().own_nodes().resync_often().start();
    let ingress = s.apply_web().await;
    let request = s.address(&ingress).await.http("web.test", "/");
    let id = s.only("/loadbalancers").await;

    // After a failed write, Octavia leaves the child in ERROR and the load balancer ACTIVE.
    let tables = [
        "listener",
        "pool",
        "member",
        "health_monitor",
        "l7policy",
        "l7rule",
    ];
    let ours = format!("project_id = '{}'", s.project_id);
    let updates = tables
        .map(|table| format!("UPDATE {table} SET provisioning_status = 'ERROR' WHERE {ours}"));
    lab().sql(&updates.join("; ")).await;
    lab()
        .set_provisioning_status("load_balancer", &id, "ACTIVE")
        .await;

    let broken = tables.map(|table| {
        format!("SELECT '{table}' FROM {table} WHERE {ours} AND provisioning_status = 'ERROR'")
    });
    let broken = broken.join(" UNION ");
    eventually_eq("the tables with objects in ERROR", "", async || {
        s.resyncs(1).await;
        lab().sql(&broken).await
    })
    .await;
    s.holds(Inventory::WEB).await;
    assert_eq!(request.outcome().await, "web");
    assert_eq!(s.only("/loadbalancers").await, id);
}

#[tokio::test]
async fn a_load_balancer_in_error_is_rebuilt_with_backoff_until_it_has_served_and_then_by_opt_in() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let octavia = Proxy::start(Server::Octavia).await;
    let fails = Fault::rewrite(|answer| {
        let failed = r#""provisioning_status":"ERROR""#;
        let text = answer.to_string();
        let text = text.replace(r#""provisioning_status":"ACTIVE""#, failed);
        *answer = serde_json::from_str(&text).unwrap();
    });
    let is_list = |call: &Call| call.path.contains("/loadbalancers?") && !call.is_write();
    octavia.inject(Rule::when(is_list), fails);
    let deletes = octavia.inject(Rule::on("DELETE", "loadbalancers"), Fault::Pass);
    let _controller = s.config().through(&octavia).resync_often().start();
    let ingress = public_web(&s);
    s.apply(&ingress).await;

    deletes.hit(2).await;
    assert_eq!(s.published(&ingress).await, None);
    octavia.heal();
    let address = s.address(&ingress).await;
    let request = address.http("web.test", "/");
    assert_eq!(request.outcome().await, "web");
    let rebuilds = octavia.calls().into_iter();
    let rebuilds = rebuilds.filter(|call| call.is_write() && call.is_on("loadbalancers"));
    let pauses = rebuilds.skip(1).tuples().map(|(a, b)| b.time - a.time);
    let pauses: Vec<_> = pauses.collect();
    assert!(pauses[0] >= 2.0 && pauses[1] >= 4.0, "{pauses:?}");
    s.holds(PUBLIC_WEB).await;

    s.phase("an operating_status of ERROR replaces nothing");
    let id = s.only("/loadbalancers").await;
    let calls = s.calls(Server::Octavia);
    let (error, now) = ("operating_status = 'ERROR'", "UTC_TIMESTAMP()");
    let update = format!("UPDATE load_balancer SET {error}, updated_at = {now} WHERE id = '{id}'");
    lab().sql(&update).await;
    let opted_in = ingress.clone().annotate("replace-on-error", "true");
    s.apply(&opted_in).await;
    s.resyncs(2).await;
    s.apply(&ingress).await;
    s.resyncs(1).await;

    s.phase("after it has served, ERROR is only reported");
    lab()
        .set_provisioning_status("load_balancer", &id, "ERROR")
        .await;
    s.event(&ingress, &[&id, "ERROR", "replace-on-error"]).await;
    s.resyncs(2).await;
    assert_eq!(calls.writes(), [] as [&str; 0]);
    assert_eq!(request.outcome().await, "web");

    s.phase("replace-on-error");
    s.apply(&opted_in).await;
    s.holds(PUBLIC_WEB).await;
    assert_ne!(s.only("/loadbalancers").await, id);
    request.reaches("web").await;
    assert_eq!(s.published(&ingress).await, Some(address));
}

#[tokio::test]
async fn a_load_balancer_stuck_in_pending_is_reported_with_its_age_and_blocks_no_other() {
    let s = Scenario::start().await;
    s.services(&["shop"]).await;
    let _controller = s.config().start();
    let web = s.apply_web().await;
    let request = s.address(&web).await.http("web.test", "/");
    let id = s.only("/loadbalancers").await;

    let stuck = "provisioning_status = 'PENDING_UPDATE', \
                 updated_at = UTC_TIMESTAMP() - INTERVAL 3 HOUR";
    let update = format!("UPDATE load_balancer SET {stuck} WHERE id = '{id}'");
    lab().sql(&update).await;
    s.apply(&s.ingress("web").route("web.test", "/", "shop"))
        .await;
    let event = s.event(&web, &[&id, "PENDING_UPDATE for 3h"]).await;
    assert!(event.warning);

    let shop = s.ingress("shop").route("shop.test", "/", "shop");
    s.apply(&shop).await;
    let other = s.address(&shop).await.http("shop.test", "/");
    assert_eq!(other.outcome().await, "shop");
    assert_eq!(request.outcome().await, "web");

    lab()
        .set_provisioning_status("load_balancer", &id, "ACTIVE")
        .await;
    request.reaches("shop").await;
}
