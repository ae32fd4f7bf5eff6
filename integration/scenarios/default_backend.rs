//! Requests that match no rule.

use crate::harness::*;

/// A node port from the start of the range, which Kubernetes hands out last.
const NODE_PORT: u16 = 30_004;

#[tokio::test]
async fn an_unmatched_request_gets_404_from_the_default_backend_and_503_without_it() {
    let s = Scenario::start().await;
    let controller = s.config().start();
    let address = s.address(&s.apply_web().await).await;
    let unmatched = address.http("other.test", "/");
    assert_eq!(unmatched.outcome().await, 503);
    drop(controller);

    // The default backend takes the node port before the Service exists, or the lab's own backend
    // would.
    let backend = s.config().text("").arg("default-backend");
    let _backend = backend
        .arg(&format!("--listen=0.0.0.0:{NODE_PORT}"))
        .start();
    let direct = Address([127, 0, 0, 1].into()).http("localhost", "/healthz");
    direct.port(NODE_PORT).answers(200).await;
    let system = s.namespace("system").await;
    let ports = json!([{"port": 80, "nodePort": NODE_PORT}]);
    let service = Service::new(&system, "fallback").spec("ports", ports);
    s.apply(&service).await;

    let name = format!("{system}/fallback:80");
    let config = s.config().set("ingress.default-backend-service", name);
    let _controller = config.start();
    unmatched.answers(404).await;
    assert_eq!(address.http("web.test", "/").outcome().await, "web");
    s.delete(&service).await;
    unmatched.answers(503).await;
}
