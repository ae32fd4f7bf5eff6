//! Ingresses that share a load balancer.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use crate::harness::*;

const EXAMPLE: &str = include_str!("../../examples/shared-group.yaml");
const SHOP: &str = "shop.sample.com";
const INSIDE: &str = "10.99.0.0/28";
const OUTSIDER: &str = "10.99.0.200";

fn in_group(s: &Scenario, name: &str, group: &str) -> Ingress {
    s.ingress(name).annotate("group", group)
}

async fn client_timeouts(s: &Scenario) -> BTreeSet<u64> {
    let listeners = s.cloud.octavia.list("/listeners").await;
    let timeout = |listener: &Value| listener["timeout_client_data"].as_u64();
    listeners.iter().filter_map(timeout).collect()
}

#[tokio::test]
async fn ingresses_join_move_and_leave_and_disturb_no_other() {
    const RETIRE_AFTER: Duration = Duration::from_secs(20);
    let s = Scenario::start().await;
    let retire_after = format!("{}s", RETIRE_AFTER.as_secs());
    let _controller = s.config().set("ingress.retire-after", retire_after).start();
    let count = async || s.cloud.load_balancers().await.len();

    s.apply_example(EXAMPLE).await;
    let (storefront, api) = (s.ingress("storefront"), s.ingress("api"));
    let shop = s.address(&storefront).await;
    assert_eq!(s.address(&api).await, shop);
    assert_eq!(shop.http(SHOP, "/api/v1").outcome().await, "api");
    let name = format!("kube_ingress_{0}_{0}_group_shop", s.name);
    assert_eq!(s.cloud.load_balancer().await["name"], name);
    let to_storefront = shop.http(SHOP, "/").steadily().await;
    let to_api = shop.http(SHOP, "/api/v1").steadily().await;

    s.phase("a new Ingress joins with the longest path");
    s.services(&["docs", "blog"]).await;
    let docs = in_group(&s, "docs", "shop").route(SHOP, "/api/docs", "docs");
    let blog = in_group(&s, "blog", "press").route("blog.test", "/", "blog");
    s.apply(&docs).await;
    s.apply(&blog).await;
    assert_eq!(s.address(&docs).await, shop);
    assert_eq!(shop.http(SHOP, "/api/docs").outcome().await, "docs");
    let press = s.address(&blog).await;
    assert_ne!(press, shop);
    let to_blog = press.http("blog.test", "/").steadily().await;

    s.phase("an Ingress moves to another group");
    let on_old_address = shop.http(SHOP, "/api/docs").steadily().await;
    let moved_at = Instant::now();
    let docs = docs.annotate("group", "press");
    s.apply(&docs).await;
    eventually_eq("the address", Some(press), async || {
        s.published(&docs).await
    })
    .await;
    assert_eq!(press.http(SHOP, "/api/docs").outcome().await, "docs");
    let to_docs = press.http(SHOP, "/api/docs").steadily().await;
    shop.http(SHOP, "/api/docs").reaches("api").await;
    assert!(moved_at.elapsed() >= RETIRE_AFTER, "it left too early");
    assert_eq!(on_old_address.stop().await.phases(), ["docs", "api"]);

    s.phase("the oldest Ingress leaves, and then the last");
    to_storefront.stop().await.assert_only(&["storefront"]);
    s.delete(&storefront).await;
    s.gone(&storefront).await;
    assert_eq!(shop.http(SHOP, "/").outcome().await, 503);
    to_api.stop().await.assert_only(&["api"]);
    assert_eq!(s.published(&api).await, Some(shop));
    assert_eq!(count().await, 2);

    s.delete(&api).await;
    s.gone(&api).await;
    assert_eq!(count().await, 1);
    shop.http(SHOP, "/api").becomes_unreachable().await;
    to_blog.stop().await.assert_only(&["blog"]);
    to_docs.stop().await.assert_only(&["docs"]);

    s.phase("the same group name in another namespace is another group");
    let elsewhere = s.namespace("elsewhere").await;
    s.apply(&Service::new(&elsewhere, "blog")).await;
    let namesake = blog.clone().namespace(&elsewhere);
    s.apply(&namesake).await;
    let other = s.address(&namesake).await;
    assert_eq!(
        other.http("blog.test", "/").echo().await.namespace,
        elsewhere
    );
    assert_eq!(press.http("blog.test", "/").echo().await.namespace, s.name);
}

/// Ages have a grain of one second, and names break ties: here both give the same order.
#[tokio::test]
async fn the_oldest_ingress_wins_conflicts_and_a_bad_one_harms_only_itself() {
    let s = Scenario::start().await;
    s.services(&["first", "second"]).await;
    let public = |name: &str| in_group(&s, name, "all").annotate("internal", "false");
    let oldest = public("a-oldest")
        .annotate("whitelist-source-range", INSIDE)
        .annotate("timeout-client-data", "61000")
        .route("shared.test", "/", "first")
        .default_backend("first");
    let rival = public("b-rival")
        .annotate("whitelist-source-range", "10.99.0.0/25")
        .annotate("timeout-client-data", "62000")
        .annotate("floatingip", "10.200.3.250")
        .route("shared.test", "/", "second")
        .route("rival.test", "/", "second")
        .default_backend("second");
    let internal = in_group(&s, "c-internal", "all").route("internal.test", "/", "second");
    let narrow = public("d-narrow")
        .annotate("whitelist-source-range", "10.99.0.1")
        .route("narrow.test", "/", "second");
    let broken = public("e-broken")
        .annotate("lb-algorithm", "fastest")
        .route("shared.test", "/missing", "missing")
        .path(
            "shared.test",
            PathType::ImplementationSpecific,
            "/a#b",
            "second",
        )
        .route("secure.test", "/", "second")
        .tls(&["secure.test"], "missing");
    for ingress in [&oldest, &rival, &internal, &narrow, &broken] {
        s.apply(ingress).await;
    }
    let _controller = s.config().start();

    let address = s.address(&oldest).await;
    let floating_ips = s.cloud.neutron.list("/floatingips").await;
    assert_eq!(floating_ips[0]["floating_ip_address"], address.to_string());
    assert_eq!(s.address(&rival).await, address);
    let shared = address.http("shared.test", "/");
    assert_eq!(shared.outcome().await, "first");
    assert_eq!(address.http("other.test", "/").outcome().await, "first");
    let to_rival = address.http("rival.test", "/").steadily().await;
    let from_rivals_list = address.http("rival.test", "/").from("10.99.0.100");
    assert_eq!(from_rivals_list.outcome().await, Outcome::Unreachable);
    assert_eq!(client_timeouts(&s).await, [61000].into());

    s.phase("each loser gets an event");
    for lost in [
        "shared.test",
        "default backend",
        "whitelist-source-range",
        "timeout-client-data",
        "floatingip",
    ] {
        s.event(&rival, &["Conflict", lost, "a-oldest"]).await;
    }

    for (left_out, host) in [(&internal, "internal.test"), (&narrow, "narrow.test")] {
        s.event(left_out, &["LeftOut", "a-oldest"]).await;
        assert_eq!(s.published(left_out).await, None);
        assert_eq!(
            address.http(host, "/").outcome().await,
            Outcome::Status(503)
        );
    }

    s.phase("a faulty Ingress harms only itself");
    for fault in [
        "fastest",
        "/a#b",
        "BackendUnavailable",
        "CertificateUnusable",
    ] {
        s.event(&broken, &[fault]).await;
    }
    assert_eq!(address.http("shared.test", "/missing").outcome().await, 503);
    let rival = rival.route("rival.test", "/new", "first");
    s.apply(&rival).await;
    address.http("rival.test", "/new").reaches("first").await;
    let events = s.events(&oldest).await;
    assert!(events.iter().all(|event| !event.warning), "{events:#?}");

    s.phase("the oldest Ingress leaves, and the next takes over");
    let rival = rival.without("floatingip");
    s.apply(&rival).await;
    let to_shared = shared.steadily().await;
    s.delete(&oldest).await;
    s.gone(&oldest).await;
    assert_eq!(to_shared.stop().await.phases(), ["first", "second"]);
    from_rivals_list.reaches("second").await;
    assert_eq!(client_timeouts(&s).await, [62000].into());
    to_rival.stop().await.assert_only(&["second"]);
}

#[tokio::test]
async fn a_group_of_the_class_spans_namespaces_and_keeps_them_apart() {
    let s = Scenario::start().await;
    let settings = [
        ("group", "everyone"),
        ("internal", "false"),
        ("whitelist-source-range", INSIDE),
        ("timeout-client-data", "61000"),
        ("target-type", "managed-node-port"),
    ];
    s.apply(&s.own_class(&s.name, &settings)).await;
    // The namespaces' names break ties in age, so they sort as their Ingresses' ages do.
    let (rival, bank) = (s.namespace("a").await, s.namespace("b").await);
    let stock_service = |namespace: &str| {
        Service::new(namespace, "web")
            .spec("type", "ClusterIP")
            .spec("selector", json!({"app": "web"}))
    };
    let ingress = |namespace: &str, name: &str| Ingress::new(namespace, name).class_name(&s.name);
    let authority = Authority::generate();
    let apply_secret = async |namespace: &str, names: &[&str]| {
        let certificate = authority.issue(names);
        s.apply(&s.secret_in(namespace, "tls", &certificate)).await;
        certificate
    };
    s.apply(&stock_service(&rival)).await;
    s.apply(&stock_service(&bank)).await;
    let banks_certificate = apply_secret(&bank, &["www.bank.test"]).await;
    let older = ingress(&rival, "web")
        .annotate("whitelist-source-range", "0.0.0.0/0")
        .annotate("timeout-client-data", "1000")
        .route("both.test", "/", "web");
    let newer = ingress(&bank, "web")
        .annotate("ssl-redirect", "false")
        .route("www.bank.test", "/", "web")
        .route("both.test", "/bank", "web")
        .tls(&["www.bank.test"], "tls");
    s.apply(&older).await;
    s.apply(&newer).await;
    let _controller = s.config().own_classes().start();

    let address = s.address(&newer).await;
    assert_eq!(s.address(&older).await, address);
    let name = format!("kube_ingress_{}__group_everyone", s.name);
    assert_eq!(s.cloud.load_balancer().await["name"], name);
    let served_by = async |host: &str, path: &str| {
        let answer = address.http(host, path).send().await.ok()?;
        Some(answer.echo?.namespace)
    };
    assert_eq!(served_by("www.bank.test", "/").await.as_ref(), Some(&bank));

    s.phase("a free host goes to the older Ingress");
    assert_eq!(served_by("both.test", "/bank").await.as_ref(), Some(&rival));
    s.event(&newer, &["Conflict", "both.test", &rival]).await;

    s.phase("the class's settings override the oldest Ingress");
    let from_outside = address.http("both.test", "/").from(OUTSIDER);
    assert_eq!(from_outside.outcome().await, Outcome::Unreachable);
    assert_eq!(client_timeouts(&s).await, [61000].into());
    for setting in ["whitelist-source-range", "timeout-client-data"] {
        s.event(&older, &["Conflict", setting, "IngressClass"])
            .await;
    }

    s.phase("an older Ingress cannot take the host of another namespace");
    apply_secret(&rival, &["both.test", "www.bank.test"]).await;
    let older = older
        .annotate("ssl-redirect", "false")
        .route("www.bank.test", "/login", "web")
        .route("*.bank.test", "/", "web")
        .route("", "/", "web")
        .default_backend("web")
        .tls(&["both.test"], "tls")
        .route("marker.test", "/", "web");
    s.apply(&older).await;
    let challenge = "/.well-known/acme-challenge/token";
    let solver = ingress(&rival, "solver")
        .label("acme.cert-manager.io/http01-solver", "true")
        .path("www.bank.test", PathType::Exact, challenge, "web");
    s.apply(&solver).await;
    s.event(&solver, &["Conflict", "www.bank.test", &bank])
        .await;
    s.event(&older, &["Conflict", "host www.bank.test", &bank])
        .await;
    s.event(&older, &["Conflict", "*.bank.test", &bank]).await;
    s.event(&older, &["covers www.bank.test", &bank]).await;
    s.event(&older, &["without a host is refused"]).await;
    s.event(&older, &["default backend is refused"]).await;
    // The event names no step, because a step may concern another namespace.
    s.event(&older, &["Updated", "is up to date"]).await;
    assert_eq!(served_by("marker.test", "/").await.as_ref(), Some(&rival));
    s.address(&solver).await;
    for path in ["/login", challenge] {
        assert_eq!(served_by("www.bank.test", path).await.as_ref(), Some(&bank));
    }
    for host in ["mail.bank.test", "other.test"] {
        assert_eq!(address.http(host, "/").outcome().await, 503, "{host}");
    }
    let answer = address.https("www.bank.test", "/").send().await.unwrap();
    assert_eq!(answer.certificate, Some(banks_certificate.der));

    s.phase("an internal Ingress is left out");
    let left_out = ingress(&rival, "shy")
        .annotate("internal", "true")
        .route("shy.test", "/", "web");
    s.apply(&left_out).await;
    s.event(&left_out, &["LeftOut", "IngressClass"]).await;
    assert_eq!(address.http("shy.test", "/").outcome().await, 503);

    s.phase("a namespace without node ports delays and alarms no other");
    let (full, late) = (s.namespace("c").await, s.namespace("d").await);
    let no_ports = json!({"services.nodeports": "0"});
    let quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"namespace": full, "name": "ports"},
        "spec": {"hard": no_ports},
    });
    s.apply(&quota).await;
    s.patch_status(&quota, json!({"hard": no_ports, "used": no_ports}))
        .await;
    s.apply(&stock_service(&full)).await;
    let stuck = ingress(&full, "web").route("full.test", "/", "web");
    s.apply(&stuck).await;
    s.event(&stuck, &["exceeded quota"]).await;
    s.apply(&stock_service(&late)).await;
    s.apply(&ingress(&late, "web").route("late.test", "/", "web"))
        .await;
    eventually_eq("late.test", Some(late), async || {
        served_by("late.test", "/").await
    })
    .await;
    assert_eq!(address.http("full.test", "/").outcome().await, 503);
    let events = s.events(&newer).await;
    assert!(
        events.iter().all(|event| !event.message.contains("quota")),
        "{events:#?}"
    );

    s.phase("a host is free once its namespace gives it up");
    s.delete(&older).await;
    eventually_eq("both.test", Some(bank.clone()), async || {
        served_by("both.test", "/bank").await
    })
    .await;
}

#[tokio::test]
async fn endurance_an_edit_to_one_of_fifty_ingresses_writes_only_to_its_own_objects() {
    let s = Scenario::start().await;
    s.node("a").create().await;
    s.services(&["old", "new"]).await;
    let small = |number: usize, service: &str| {
        in_group(&s, &format!("app-{number:02}"), "fifty")
            .annotate("health-check", "off")
            .route(&format!("app-{number:02}.test"), "/", service)
    };
    let mut others: Vec<_> = (0..50).map(|number| small(number, "old")).collect();
    for ingress in &others {
        s.apply(ingress).await;
    }
    let _controller = s.config().own_nodes().start();
    let chosen = others.remove(25);
    // Octavia's own work grows faster than the graph, and takes minutes on a busy machine.
    let address = eventually_within(Duration::from_mins(10), "an address", async || {
        s.published(&chosen).await.ok_or("none")
    })
    .await;
    let versions = async || {
        let mut versions = Vec::new();
        for ingress in &others {
            let metadata = s.get(ingress).await.unwrap()["metadata"].take();
            versions.push((
                metadata["annotations"].clone(),
                metadata["resourceVersion"].clone(),
            ));
        }
        versions
    };
    // The last write to an Ingress shows its address, which is by then in the state annotation.
    for ingress in &others {
        s.address(ingress).await;
    }
    let versions_before = versions().await;
    for (annotations, _) in &versions_before {
        assert!(annotations.to_string().contains(&address.to_string()));
    }

    let balancer = s.cloud.load_balancer().await;
    let mut foreign = vec![text(&balancer["id"]), text(&balancer["listeners"][0]["id"])];
    let pools = s.cloud.octavia.list("/pools").await;
    let is_own = |pool: &&Value| text(&pool["name"]).contains("_app-25_");
    let own_pool = &pools.iter().find(is_own).unwrap()["id"];
    let policies = s.cloud.octavia.list("/l7policies").await;
    let of_others =
        |object: &&Value| object["id"] != *own_pool && object["redirect_pool_id"] != *own_pool;
    foreign.extend(
        pools
            .iter()
            .chain(&policies)
            .filter(of_others)
            .map(|object| text(&object["id"])),
    );
    assert_eq!(foreign.len(), 2 + 49 + 49);

    let calls = s.calls(Server::Octavia);
    let neighbour = address.http("app-26.test", "/").steadily().await;
    let swapped = small(25, "new");
    s.apply(&swapped).await;
    address.http("app-25.test", "/").reaches("new").await;
    s.apply(&swapped.route("app-25b.test", "/", "new")).await;
    address.http("app-25b.test", "/").reaches("new").await;
    until("nothing to be left to do", async || !s.has_work().await).await;

    neighbour.stop().await.assert_only(&["old"]);
    let mut writes = calls.writes();
    writes.sort();
    assert_eq!(
        writes,
        ["POST l7policies", "POST rules", "PUT members", "PUT pools"]
    );
    for call in calls.all().iter().filter(|call| call.is_write()) {
        assert!(foreign.iter().all(|id| !call.path.contains(id)), "{call:?}");
    }
    assert_eq!(versions().await, versions_before);
}
