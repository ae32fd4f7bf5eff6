//! Failures of the metrics port and the API server. Expired tokens are in `keystone`.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

#[tokio::test]
async fn a_busy_port_and_a_watch_that_is_too_old_are_survived() {
    let s = Scenario::start().await;
    s.services(&["shop"]).await;
    let squatter = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (api, proxies) = (ApiProxy::start().await, Proxies::start().await);
    let config = proxies.config(&s).through_api(&api).arg("--debug");
    let config = config.set("http.listen", squatter.local_addr().unwrap());
    let controller = config.start();
    let ingress = s.apply_web().await;
    let request = s.address(&ingress).await.http("web.test", "/");
    controller.logged(&["cannot listen", "http.listen"]).await;
    drop(squatter);
    controller.ready().await;

    // The edit comes while nothing is watched, and the next watch starts from long ago.
    api.judge(|_| Verdict::Refuse);
    api.cut();
    s.apply(&s.ingress("web").route("web.test", "/", "shop"))
        .await;
    let aged = AtomicBool::new(false);
    api.judge(move |call| match call.path.split_once("?&watch=true") {
        Some((path, _)) if call.is_on("ingresses") && !aged.swap(true, SeqCst) => {
            Verdict::Divert(format!("{path}?watch=true&resourceVersion=1"))
        }
        _ => Verdict::Pass,
    });
    request.reaches("shop").await;
    controller.logged(&["ingresses", "too old"]).await;
    s.apply(&ingress).await;
    request.reaches("web").await;

    for proxy in proxies.each() {
        proxy.inject(Rule::all(), Fault::Hang);
    }
    controller.restart();
    controller.ready().await;
    assert_eq!(controller.get("/healthz").await.unwrap().0, 200);
}

#[tokio::test]
async fn exclusive_an_api_server_restart_and_a_deleted_ingress_class_cost_no_request() {
    let s = Scenario::exclusive().await;
    s.services(&["web", "shop"]).await;
    let class = s.ingress_class(&format!("{}-class", s.name), &[]);
    s.apply(&class).await;
    let config = s.config().unset("leader-election").resync_often();
    let controller = config.start();
    let ingress = s.ingress("web").route("web.test", "/", "web");
    let ingress = ingress.class_name(&text(&class["metadata"]["name"]));
    s.apply(&ingress).await;
    let address = s.address(&ingress).await;
    let traffic = address.http("web.test", "/").steadily().await;

    let calls = s.calls(Server::Octavia);
    s.stop_api_server().await;
    controller.logged(&["Cannot watch"]).await;
    s.start_api_server().await;
    s.resyncs(1).await;
    assert_eq!(calls.writes(), [] as [&str; 0]);
    s.apply(&ingress.clone().route("web.test", "/shop", "shop"))
        .await;
    address.http("web.test", "/shop").reaches("shop").await;
    s.at_rest().await;

    let calls = s.calls(Server::Octavia);
    s.delete(&class).await;
    s.event(&ingress, &["Frozen", "IngressClass"]).await;
    controller.terminate().await;
    controller.restart();
    s.resyncs(2).await;
    assert_eq!(calls.writes(), [] as [&str; 0]);
    traffic.stop().await.assert_only(&["web"]);
}
