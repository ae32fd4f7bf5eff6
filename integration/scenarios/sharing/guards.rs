//! A path that one Ingress guards cannot be reached through another Ingress.

use super::*;
use crate::access::{ALLOW, FRIEND};
use crate::options::nginx;

const HOST: &str = "app.test";
/// Paths that nginx would normalise to `/admin` or to a path under it.
const SPELLINGS: [&str; 11] = [
    "/admin",
    "/admin/users",
    "//admin",
    "/%61dmin",
    "/admi%6E/users",
    "/admin%2Fusers",
    "/%2fadmin",
    "/./admin",
    "/x/../admin",
    "/a/long/way/round/../../../../admin",
    "/somewhere/%2e%2E%2Fadmin",
];

async fn assert_closed(address: Address, host: &str, paths: &[&str]) {
    for path in paths {
        let request = address.verbatim(host, path);
        assert_eq!(request.outcome().await, 503, "{request}");
    }
}

/// Each path must reach the Service unchanged.
async fn assert_open(address: Address, host: &str, paths: &[&str], service: &str) {
    for path in paths {
        let echo = address.verbatim(host, path).echo().await;
        assert_eq!((&*echo.service, &*echo.path), (service, *path));
    }
}

async fn assert_both_are_warned(s: &Scenario, one: &Ingress, other: &Ingress) {
    for (warned, named) in [(one, other), (other, one)] {
        let name = text(&named.manifest()["metadata"]["name"]);
        assert!(s.event(warned, &["Guarded", &name]).await.warning);
    }
}

#[tokio::test]
async fn no_spelling_of_a_guarded_path_reaches_its_service_and_the_rest_serves() {
    let s = Scenario::start().await;
    s.services(&["web", "assets"]).await;
    let open = in_group(&s, "a-open")
        .route(HOST, "/", "web")
        .route(HOST, "/static", "assets")
        .route("store.test", "/", "web");
    let admin = in_group(&s, "b-admin")
        .annotate(&nginx("auth-type"), "basic")
        .route(HOST, "/admin", "web");
    apply_all(&s, &[&open, &admin]).await;
    let _controller = s.config().start();

    let address = s.address(&open).await;
    assert_closed(address, HOST, &SPELLINGS).await;
    let harmless = ["/", "/administer", "/?to=//a/../b", "/files/of/a//b%2Fc"];
    assert_open(address, HOST, &harmless, "web").await;
    assert_open(address, HOST, &["/static//a/../%62"], "assets").await;
    assert_open(address, "store.test", &SPELLINGS, "web").await;
    assert_both_are_warned(&s, &open, &admin).await;

    s.apply(&admin.without(&nginx("auth-type"))).await;
    for path in SPELLINGS {
        address.verbatim(HOST, path).reaches("web").await;
    }
}

#[tokio::test]
async fn an_allow_list_guards_its_path_on_another_ingresss_load_balancer() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let _controller = s.config().start();
    let open = unmonitored(&s, "a-open").route(HOST, "/", "web");
    s.apply(&open).await;
    let address = s.address(&open).await;
    let home = address.http(HOST, "/").steadily().await;

    let admin = unmonitored(&s, "b-admin")
        .annotate(ALLOW, FRIEND)
        .route(HOST, "/admin", "web");
    s.apply(&admin).await;
    for path in SPELLINGS {
        address.verbatim(HOST, path).answers(503).await;
    }
    assert_both_are_warned(&s, &open, &admin).await;
    let guarded = s.address(&admin).await.http(HOST, "/admin");
    assert_eq!(guarded.from(FRIEND).outcome().await, "web");
    home.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn a_pattern_path_keeps_its_place_under_its_literal_prefix() {
    let s = Scenario::start().await;
    s.services(&["web", "api"]).await;
    let open = in_group(&s, "a-open").route(HOST, "/", "web");
    s.apply(&open).await;
    for (annotation, value, pattern, service) in [
        ("auth-url", "https://login.test", "/admin(/|$)(.*)", "web"),
        ("rewrite-target", "/$2", "/api(/|$)(.*)", "api"),
        ("use-regex", "true", "/v[0-9]+/.*", "api"),
    ] {
        let ingress = in_group(&s, annotation).annotate(&nginx(annotation), value);
        let kind = PathType::ImplementationSpecific;
        s.apply(&ingress.path(HOST, kind, pattern, service)).await;
    }
    let _controller = s.config().start();

    let address = s.address(&open).await;
    let matching = ["/ADMIN/users", "/api", "/api/users", "/Api/users", "/v2/a"];
    assert_closed(address, HOST, &matching).await;
    assert_closed(address, HOST, &SPELLINGS).await;
    assert_open(address, HOST, &["/", "/about"], "web").await;
}

#[tokio::test]
async fn a_guard_for_a_whole_host_closes_all_its_routes_but_acme_challenges() {
    const CHALLENGE: &str = "/.well-known/acme-challenge/token";
    let s = Scenario::start().await;
    s.services(&["web", "admin", "solver"]).await;
    let open = in_group(&s, "a-open")
        .route("auth-tls-secret.test", "/", "web")
        .route("server-snippet.test", "/", "web")
        .path("server-snippet.test", PathType::Exact, CHALLENGE, "solver")
        .route("other.test", "/", "web");
    let guards = [("auth-tls-secret", "ca"), ("server-snippet", "deny all;")];
    let guards = guards.map(|(name, value)| {
        let host = format!("{name}.test");
        let ingress = in_group(&s, name).annotate(&nginx(name), value);
        (ingress.route(&host, "/admin", "admin"), host)
    });
    apply_all(&s, &[&open, &guards[0].0, &guards[1].0]).await;
    let _controller = s.config().start();

    let address = s.address(&open).await;
    for (guard, host) in &guards {
        assert_closed(address, host, &["/", "/admin", "/shop"]).await;
        assert_both_are_warned(&s, &open, guard).await;
    }
    assert_open(address, "server-snippet.test", &[CHALLENGE], "solver").await;
    assert_open(address, "other.test", &["/"], "web").await;
}
