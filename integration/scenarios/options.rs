//! The annotations that tune pools and listeners: ours, and those of ingress-nginx.

use std::collections::BTreeSet;
use std::process::Stdio;

use crate::harness::*;

const NODES: [&str; 3] = ["node-1", "node-2", "node-3"];

pub fn nginx(name: &str) -> String {
    format!("nginx.ingress.kubernetes.io/{name}")
}

/// An Ingress of the group `all`, for the host `<name>.test`.
fn in_group(s: &Scenario, name: &str) -> Ingress {
    let host = format!("{name}.test");
    s.ingress(name)
        .annotate("group", "all")
        .route(&host, "/", "web")
}

/// Waits until a round of requests reaches one node only.
async fn sticks(request: &Request) {
    eventually_eq(&format!("the nodes behind {request}"), 1, async || {
        let mut nodes = BTreeSet::new();
        for _ in 0..2 * NODES.len() {
            nodes.insert(request.echo().await.node);
        }
        nodes.len()
    })
    .await;
}

/// The request of a client that keeps the cookie that it is given.
async fn with_cookie(request: &Request) -> Request {
    let cookie = eventually("a cookie", async || {
        let answer = request.send().await.ok()?;
        let cookie = answer.headers.get("set-cookie")?.to_str().ok()?;
        cookie.split(';').next().map(str::to_owned)
    })
    .await;
    request.clone().header("Cookie", &cookie)
}

async fn speaks_tls_1_2(address: Address) -> bool {
    let client = tokio::process::Command::new("openssl")
        .args(["s_client", "-tls1_2", "-connect", &format!("{address}:443")])
        .stdin(Stdio::null())
        .output();
    client.await.unwrap().status.success()
}

async fn create_flavor(s: &Scenario) -> String {
    let octavia = Cloud::admin().octavia;
    let data = json!({"loadbalancer_topology": "SINGLE"}).to_string();
    let profile = json!({"name": s.name, "provider_name": "amphora", "flavor_data": data});
    let profile = octavia
        .create("/flavorprofiles", "flavorprofile", profile)
        .await;
    let flavor = json!({"name": s.name, "flavor_profile_id": profile["id"]});
    text(&octavia.create("/flavors", "flavor", flavor).await["id"])
}

#[tokio::test]
async fn pool_options_change_how_backends_are_chosen_and_spoken_to_in_every_lab() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    let plain = s.apply_web().await;
    let web = s.address(&plain).await.http("web.test", "/");
    web.spreads_over(&NODES).await;
    let traffic = web.steadily().await;

    s.apply(&plain.clone().annotate("lb-algorithm", "source-ip"))
        .await;
    sticks(&web).await;

    s.apply(&plain.clone().annotate("session-affinity", "cookie"))
        .await;
    sticks(&with_cookie(&web).await).await;
    web.spreads_over(&NODES).await;

    s.apply(&plain.clone().annotate("backend-protocol", "PROXY"))
        .await;
    let client = "10.99.0.7";
    eventually_eq(
        "the PROXY header's client",
        client.parse().ok(),
        async || web.clone().from(client).echo().await.proxy_client,
    )
    .await;

    s.apply(&plain).await;
    until("plain HTTP", async || {
        web.echo().await.proxy_client.is_none()
    })
    .await;
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn tls_options_and_the_flavor_take_effect_and_clients_get_http2() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    let flavor = create_flavor(&s).await;
    s.services(&["web"]).await;
    s.apply(&s.secret("tls", &Authority::generate().issue(&["web.test"])))
        .await;
    let plain = s
        .ingress("web")
        .annotate("flavor-id", &flavor)
        .route("web.test", "/", "web")
        .tls(&["web.test"], "tls");
    let tuned = (plain.clone())
        .annotate("hsts-max-age", "31536000")
        .annotate("tls-versions", "TLSv1.3")
        .annotate("backend-protocol", "HTTPS");
    s.apply(&tuned).await;
    let address = s.address(&tuned).await;
    let web = address.https("web.test", "/").http2();
    let hsts = async || {
        let headers = web.send().await.unwrap().headers;
        let header = headers.get("strict-transport-security");
        header.map(|value| value.to_str().unwrap().to_owned())
    };

    let answer = web.send().await.unwrap();
    assert_eq!(answer.version, http::Version::HTTP_2);
    assert!(answer.echo.unwrap().tls);
    assert!(hsts().await.unwrap().starts_with("max-age=31536000"));
    assert!(!speaks_tls_1_2(address).await);
    assert_eq!(s.cloud.load_balancer().await["flavor_id"], flavor);

    let traffic = web.steadily().await;
    s.apply(&plain).await;
    until("TLS 1.2", async || speaks_tls_1_2(address).await).await;
    eventually_eq("the HSTS header", None, &hsts).await;
    until("plain HTTP", async || !web.echo().await.tls).await;

    s.apply(&tuned).await;
    until("TLS to the backend", async || web.echo().await.tls).await;
    until("HSTS", async || hsts().await.is_some()).await;
    until("no TLS 1.2", async || !speaks_tls_1_2(address).await).await;
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn pike_serves_a_group_and_names_the_version_that_has_each_option() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let options = [
        ("flavor-id", "0e1f7a52-8c3b-4d69-9a70-5b2c4d6e8f10", "2.6"),
        ("timeout-client-data", "61000", "2.1"),
        ("tls-versions", "TLSv1.3", "2.17"),
        ("hsts-max-age", "600", "2.27"),
    ];
    let tuned = options
        .iter()
        .fold(in_group(&s, "a-tuned"), |ingress, (name, value, _)| {
            ingress.annotate(name, value)
        });
    let encrypted = in_group(&s, "encrypted").annotate("backend-protocol", "HTTPS");
    s.apply(&tuned).await;
    s.apply(&encrypted).await;
    let _controller = s.config().start();

    let address = s.address(&tuned).await;
    assert_eq!(address.http("a-tuned.test", "/").outcome().await, "web");
    for (name, _, version) in options {
        s.event(&tuned, &[name, &format!("API {version} "), "has 2.0"])
            .await;
    }
    s.event(&encrypted, &["HTTPS", "API 2.8 ", "has 2.0"]).await;
    assert_eq!(s.address(&encrypted).await, address);
    assert_eq!(address.http("encrypted.test", "/").outcome().await, 503);
}

#[tokio::test]
async fn nginx_annotations_are_honoured_and_ours_win() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    s.services(&["web"]).await;
    let certificate = Authority::generate().issue(&["web.test", "forced.test"]);
    s.apply(&s.secret("tls", &certificate)).await;
    let ingress = s
        .ingress("web")
        .annotate(&nginx("ssl-redirect"), "false")
        .annotate(&nginx("whitelist-source-range"), "10.99.0.0/28")
        .annotate(&nginx("proxy-connect-timeout"), "7")
        .annotate(&nginx("proxy-read-timeout"), "120")
        .annotate(&nginx("proxy-send-timeout"), "90")
        .annotate(&nginx("backend-protocol"), "HTTPS")
        .annotate(&nginx("affinity"), "cookie")
        .route("web.test", "/", "web")
        .route("forced.test", "/", "web")
        .tls(&["web.test"], "tls");
    s.apply(&ingress).await;
    let address = s.address(&ingress).await;
    let (web, forced) = (
        address.http("web.test", "/"),
        address.http("forced.test", "/"),
    );
    let timeouts = async || {
        let listeners = s.cloud.octavia.list("/listeners").await;
        let fields = [
            "timeout_member_connect",
            "timeout_member_data",
            "timeout_client_data",
        ];
        let of = |listener: &Value| fields.map(|field| listener[field].as_u64().unwrap());
        listeners.iter().map(of).collect::<Vec<_>>()
    };

    assert!(web.echo().await.tls);
    assert_eq!(forced.outcome().await, "web");
    sticks(&with_cookie(&web).await).await;
    let newcomer = web.clone().from("10.99.0.100");
    assert_eq!(newcomer.outcome().await, Outcome::Unreachable);
    assert_eq!(timeouts().await, [[7000, 120_000, 90_000]; 2]);
    let events = s.events(&ingress).await;
    assert!(events.iter().all(|event| !event.warning), "{events:#?}");

    let ingress = ingress
        .without(&nginx("whitelist-source-range"))
        .annotate(&nginx("allowlist-source-range"), "10.99.0.0/25")
        .annotate(&nginx("force-ssl-redirect"), "true")
        .annotate("timeout-member-data", "5000")
        .annotate("backend-protocol", "HTTP");
    s.apply(&ingress).await;
    newcomer.answers(308).await;
    forced.answers(308).await;
    assert_eq!(
        web.from("10.99.0.200").outcome().await,
        Outcome::Unreachable
    );
    let secure = address.https("forced.test", "/");
    until("plain HTTP", async || !secure.echo().await.tls).await;
    eventually_eq("the timeouts", [[7000, 5000, 90_000]; 2], &timeouts).await;
}

#[tokio::test]
async fn nginx_annotations_that_protect_keep_routes_closed_and_the_others_are_reported_once() {
    let s = Scenario::start().await;
    s.services(&["web", "next"]).await;
    let ignored = [
        ("rewrite-target", "/"),
        ("enable-cors", "true"),
        ("limit-rps", "5"),
    ];
    let web = ignored
        .iter()
        .fold(in_group(&s, "web"), |ingress, (name, value)| {
            ingress.annotate(&nginx(name), value)
        });
    let web = web.annotate("lb-algoritm", "source-ip");
    let guards = [
        ("auth-url", "https://login.test/check"),
        ("denylist-source-range", "10.99.0.200/32"),
        ("configuration-snippet", "deny all;"),
        ("enable-modsecurity", "true"),
        ("use-regex", "true"),
    ];
    let guarded = guards.map(|(name, value)| {
        s.ingress(name)
            .annotate("group", "all")
            .annotate(&nginx(name), value)
            .route("web.test", &format!("/{name}"), "next")
    });
    // The canary is older than the Ingress whose route it repeats.
    let canary = s
        .ingress("canary")
        .annotate("group", "all")
        .annotate(&nginx("canary"), "true")
        .route("web.test", "/", "next");
    for ingress in guarded.iter().chain([&canary, &web]) {
        s.apply(ingress).await;
    }
    let _controller = s.config().resync_often().start();

    let address = s.address(&web).await;
    assert_eq!(address.http("web.test", "/").outcome().await, "web");
    s.event(&canary, &["RoutesClosed", &nginx("canary")]).await;
    for (ingress, (name, _)) in guarded.iter().zip(guards) {
        s.event(ingress, &["RoutesClosed", &nginx(name)]).await;
        let request = address.http("web.test", &format!("/{name}"));
        assert_eq!(request.outcome().await, 503, "{name}");
    }
    s.event(&web, &["lb-algoritm", "did you mean", "/lb-algorithm"])
        .await;

    let request = address.http("web.test", "/auth-url");
    s.apply(&guarded[0].clone().without(&nginx("auth-url")))
        .await;
    request.reaches("next").await;
    s.apply(&guarded[0]).await;
    request.answers(503).await;

    s.at_rest().await;
    let events = s.events(&web).await;
    for (name, _) in ignored {
        let message = format!("{} has no effect", nginx(name));
        let about = events
            .iter()
            .filter(|event| event.message.contains(&message));
        assert_eq!(about.map(|event| event.count).sum::<u64>(), 1, "{name}");
    }
}
