//! Requests go where the Kubernetes specification says.

use crate::harness::PathType::{Exact, ImplementationSpecific, Prefix};
use crate::harness::*;

/// Checks (host, path, Service) rows, and reports all that are wrong.
async fn assert_routes(address: Address, rows: &[(&str, &str, &str)]) {
    let mut wrong = Vec::new();
    for &(host, path, service) in rows {
        let outcome = address.http(host, path).outcome().await;
        if outcome != service {
            wrong.push(format!("{host}{path}: {outcome:?}, not {service}"));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

async fn serve(s: &Scenario, ingress: &Ingress) -> (Controller, Address) {
    s.apply(ingress).await;
    let controller = s.config().start();
    let address = s.address(ingress).await;
    (controller, address)
}

#[tokio::test]
async fn paths_match_by_type_and_the_longest_wins() {
    let s = Scenario::start().await;
    s.services(&["a", "b", "c", "fallback"]).await;
    let ingress = s
        .ingress("paths")
        .path("x.test", Prefix, "/foo", "a")
        .path("x.test", Prefix, "/foo/bar/", "b")
        .path("x.test", Exact, "/foo", "c")
        .path("x.test", ImplementationSpecific, "/raw", "b")
        .path("empty.test", ImplementationSpecific, "", "c")
        .default_backend("fallback");
    let (_controller, address) = serve(&s, &ingress).await;

    let rows = [
        ("x.test", "/foo", "c"),
        ("x.test", "/foo?q=1", "c"),
        ("x.test", "/foo/", "a"),
        ("x.test", "/foo/barn", "a"),
        ("x.test", "/foo/bar", "b"),
        ("x.test", "/foo/bar/baz", "b"),
        ("x.test", "/foobar", "fallback"),
        ("x.test", "/FOO", "fallback"),
        ("x.test", "/x/foo", "fallback"),
        ("x.test", "/rawhide", "b"),
        ("empty.test", "/anything", "c"),
        ("other.test", "/foo", "fallback"),
    ];
    assert_routes(address, &rows).await;
}

#[tokio::test]
async fn hosts_match_exactly_then_by_one_label_then_not_at_all_in_every_lab() {
    let s = Scenario::start().await;
    s.services(&["exact", "wild", "any"]).await;
    let ingress = s
        .ingress("hosts")
        .route("", "/", "any")
        .route("*.shop.test", "/", "wild")
        .route("www.shop.test", "/", "exact")
        .rule(json!({"host": "no-http.test"}));
    let (_controller, address) = serve(&s, &ingress).await;

    let rows = [
        ("www.shop.test", "/", "exact"),
        ("WWW.Shop.Test", "/", "exact"),
        ("www.shop.test:8080", "/", "exact"),
        ("eu.shop.test", "/x", "wild"),
        ("eu.shop.test:80", "/x", "wild"),
        ("a.b.shop.test", "/", "any"),
        ("shop.test", "/", "any"),
        ("wwwxshop.test", "/", "any"),
        ("www.shop.test.evil.test", "/", "any"),
    ];
    assert_routes(address, &rows).await;
}

#[tokio::test]
async fn odd_characters_in_a_path_stay_text() {
    let s = Scenario::start().await;
    s.services(&["odd", "fallback"]).await;
    let ingress = s
        .ingress("odd")
        .path("x.test", Exact, "/a&b'c", "odd")
        .path("x.test", Prefix, "/v1.0/(x)+$", "odd")
        .path("x.test", ImplementationSpecific, "/any.*", "odd")
        .path("x.test", Prefix, "/k=v;a,b@c:d!%20", "odd")
        .path("x.test", ImplementationSpecific, "/cut#here", "odd")
        .default_backend("fallback");
    let (_controller, address) = serve(&s, &ingress).await;

    let rows = [
        ("x.test", "/a&b'c", "odd"),
        ("x.test", "/a&b", "fallback"),
        ("x.test", "/v1.0/(x)+$/y", "odd"),
        ("x.test", "/v1x0/(x)+$", "fallback"),
        ("x.test", "/v1.0/xx", "fallback"),
        ("x.test", "/any.*thing", "odd"),
        ("x.test", "/anything", "fallback"),
        ("x.test", "/k=v;a,b@c:d!%20", "odd"),
        ("x.test", "/cut", "fallback"),
    ];
    assert_routes(address, &rows).await;
    assert!(s.event(&ingress, &["/cut#here"]).await.warning);
}

#[tokio::test]
async fn a_route_answers_503_until_its_service_has_the_named_port() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let ingress =
        s.ingress("web")
            .route("x.test", "/", "web")
            .route("x.test", "/admin", "late:admin");
    let (_controller, address) = serve(&s, &ingress).await;

    let admin = address.http("x.test", "/admin");
    assert_eq!(admin.outcome().await, 503, "it must not fall through to /");
    assert_eq!(address.http("x.test", "/").outcome().await, "web");
    assert!(s.event(&ingress, &["late"]).await.warning);

    s.apply(&s.service("late").port("admin", 9000)).await;
    admin.reaches("late").await;
    assert_eq!(admin.echo().await.port, 9000);
}

#[tokio::test]
async fn backends_get_the_forwarded_headers_that_the_api_has_in_every_lab() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let (_controller, address) = serve(&s, &s.ingress("web").default_backend("web")).await;

    let headers = address
        .http("x.test", "/")
        .from("10.99.0.7")
        .echo()
        .await
        .headers;
    assert_eq!(headers["x-forwarded-for"], "10.99.0.7");
    assert_eq!(headers["x-forwarded-port"], "80");
    let protocol = headers.get("x-forwarded-proto").map(String::as_str);
    assert_eq!(protocol, (!lab().is_pike()).then_some("http"));
}

#[tokio::test]
async fn an_ingress_of_another_class_is_left_alone() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let foreign = s.ingress("foreign").class("nginx").default_backend("web");
    let applied = s.apply(&foreign).await;
    let (_controller, _) = serve(&s, &s.ingress("ours").default_backend("web")).await;

    assert!(text(&s.cloud.load_balancer().await["name"]).ends_with("_ours"));
    assert_eq!(s.get(&foreign).await, Some(applied));
}
