//! Answers that are lost, late, refusals, in pages or too large.

use std::time::Duration;

use itertools::Itertools;

use super::*;

fn creates(proxies: &Proxies) -> Vec<String> {
    let writes = proxies.writes().into_iter();
    let creates = writes.filter_map(|write| write.strip_prefix("POST ").map(str::to_owned));
    creates.sorted().collect()
}

#[tokio::test]
async fn a_create_whose_answer_is_lost_or_that_lands_late_is_sent_once() {
    let s = Scenario::start().await;
    s.services(&["web", "shop"]).await;
    issue(&s).await;
    let proxies = Proxies::start().await;
    let Proxies {
        octavia,
        neutron,
        barbican,
    } = &proxies;
    let late = || Fault::status(504).forwarding_after(Duration::from_secs(4));
    let faults = [
        (barbican, "secrets", Fault::Down.after_forwarding()),
        (octavia, "loadbalancers", late()),
        (neutron, "floatingips", Fault::Hang.after_forwarding()),
        (octavia, "pools", late()),
        (octavia, "l7policies", Fault::Down.after_forwarding()),
        (octavia, "rules", Fault::status(504).after_forwarding()),
    ]
    .map(|(proxy, kind, fault)| proxy.inject(Rule::on("POST", kind).times(1), fault));
    let config = proxies.config(&s).set("openstack.request-timeout", "15s");
    let _controller = config.start();

    let ingress = public_web(&s).tls(&["web.test"], "tls");
    s.apply(&ingress).await;
    let address = s.address(&ingress).await;
    assert_eq!(address.https("web.test", "/").outcome().await, "web");
    assert_eq!(
        creates(&proxies),
        ["floatingips", "loadbalancers", "secrets"]
    );

    s.apply(&ingress.route("web.test", "/shop", "shop")).await;
    address.https("web.test", "/shop").reaches("shop").await;
    assert!(faults.iter().all(|fault| fault.hits() == 1));
    let counts = creates(&proxies).into_iter().counts();
    let counts = ["pools", "l7policies", "rules"].map(|kind| counts[kind]);
    assert_eq!(counts, [1, 1, 2]);
}

#[tokio::test]
async fn of_duplicate_load_balancers_the_one_that_serves_is_kept() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    issue(&s).await;
    let proxies = Proxies::start().await;
    let controller = proxies.config(&s).resync_often().start();
    let ingress = public_web(&s).tls(&["web.test"], "tls");
    s.apply(&ingress).await;
    let address = s.address(&ingress).await;
    let (id, before) = (s.only("/loadbalancers").await, s.inventory().await);
    let traffic = address.https("web.test", "/").steadily().await;
    controller.kill();

    let sent = |summary: &str| -> Value {
        let mut calls = proxies.calls().into_iter();
        let call = calls.find(|call| call.summary() == summary).unwrap();
        serde_json::from_str(&call.body).unwrap()
    };
    let Cloud {
        octavia,
        neutron,
        barbican,
        ..
    } = &s.cloud;
    let pool = octavia.list("/pools").await.remove(0);
    let pool = json!({
        "name": pool["name"],
        "loadbalancer_id": id,
        "protocol": "HTTP",
        "lb_algorithm": "ROUND_ROBIN",
    });
    octavia.create("/pools", "pool", pool).await;
    barbican.post("/secrets", sent("POST secrets")).await;
    let duplicate = sent("POST loadbalancers");
    let duplicate = octavia.post("/loadbalancers", duplicate).await;
    let mut ip = sent("POST floatingips");
    ip["floatingip"]["port_id"] = duplicate["loadbalancer"]["vip_port_id"].clone();
    neutron.post("/floatingips", ip).await;

    controller.restart();
    s.holds(before).await;
    assert_eq!(s.only("/loadbalancers").await, id);
    assert_eq!(s.published(&ingress).await, Some(address));
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn each_kind_of_refusal_gets_its_own_treatment() {
    let s = Scenario::start().await;
    s.services(&["web", "shop", "blog"]).await;
    let proxies = Proxies::start().await;
    let Proxies {
        octavia, neutron, ..
    } = &proxies;
    let _controller = proxies.config(&s).start();
    let once = |method, kind| Rule::on(method, kind).times(1);

    s.phase("a 413 splits the create, and a 409 is waited out, with no warning");
    let populated = |call: &Call| call.is_on("loadbalancers") && call.body.contains("l7policies");
    let too_large = octavia.inject(Rule::when(populated), Fault::status(413));
    let locked = Fault::answer(409, "Load Balancer 1 is immutable and cannot be updated.");
    let locked = octavia.inject(once("POST", "l7policies"), locked);
    let ingress = s.apply_web().await;
    let request = s.address(&ingress).await.http("web.test", "/");
    assert_eq!(request.outcome().await, "web");
    assert!(too_large.hits() > 0 && locked.hits() > 0);
    let alarms = warnings(&s, &ingress).await;
    assert!(alarms.is_empty(), "{alarms:#?}");
    s.holds(Inventory::WEB).await;

    // Three seconds is longer than the controller's own backoff after one failure.
    for (status, service) in [(429, "shop"), (503, "blog")] {
        let busy = Fault::status(status).header("Retry-After", "3");
        let start = octavia.calls().len();
        octavia.inject(Rule::writes().times(1), busy);
        s.apply(&s.ingress("web").route("web.test", "/", service))
            .await;
        request.reaches(service).await;
        let calls = octavia.calls().into_iter().skip(start);
        let mut calls = calls.skip_while(|call| !call.is_write());
        let (refused, next) = calls.next_tuple().unwrap();
        assert!(next.time - refused.time >= 3.0, "{refused:?} {next:?}");
        s.holds(Inventory::WEB).await;
    }

    s.phase("each 403 and 409 names its own cause");
    let forbidden = Fault::answer(403, "Policy does not allow this request to be performed.");
    octavia.inject(once("POST", "pools"), forbidden);
    let full = Fault::answer(403, "Quota has been met for resources: Pool");
    octavia.inject(once("POST", "pools"), full);
    let full = Fault::answer(409, "Quota exceeded for resources: ['floatingip'].");
    neutron.inject(once("POST", "floatingips"), full);
    let ingress = public_web(&s).route("web.test", "/shop", "shop");
    s.apply(&ingress).await;
    for words in [
        ["403", "Policy does not allow", "needs the role"],
        ["403", "Quota has been met", "quota raised"],
        ["409", "Quota exceeded", "quota raised"],
    ] {
        assert!(s.event(&ingress, &words).await.warning);
    }
    let is_public = |address: Address| address.to_string().starts_with("10.200.");
    let address = eventually("a floating IP", async || {
        s.published(&ingress).await.filter(|it| is_public(*it))
    });
    let request = address.await.http("web.test", "/shop");
    assert_eq!(request.outcome().await, "shop");
}

/// Limits a list to one object, as a cloud with that page size would.
fn one_per_page(path: &str) -> String {
    match path.contains('?') {
        true => path.replace("&limit=100", "") + "&limit=1",
        false if path.ends_with("/members") => format!("{path}?limit=1"),
        false => path.into(),
    }
}

#[tokio::test]
async fn lists_in_pages_or_with_their_filters_ignored_change_no_plan() {
    let s = Scenario::start().await;
    s.services(&["web", "shop"]).await;
    issue(&s).await;
    s.apply(&s.secret("www", &Authority::generate().issue(&["www.test"])))
        .await;
    let proxies = Proxies::start().await;
    let config = proxies.config(&s);
    let controller = config.start();
    let ingresses = [
        (public_web(&s).route("web.test", "/shop", "shop"))
            .tls(&["web.test"], "tls")
            .tls(&["www.test"], "www"),
        (s.ingress("shop").route("shop.test", "/", "shop")).annotate("internal", "false"),
    ];
    for ingress in &ingresses {
        s.apply(ingress).await;
    }
    for ingress in &ingresses {
        s.address(ingress).await;
    }
    controller.kill();
    let finds_nothing_to_do = async || config.run(&["plan"]).await.success();

    for proxy in proxies.each() {
        proxy.inject(Rule::all(), Fault::Divert(one_per_page));
    }
    finds_nothing_to_do().await;
    let calls = proxies.calls();
    let later_pages = calls.iter().filter_map(|call| {
        let (first, _) = call.path.split_once("marker=")?;
        Some((call.collection(), first.trim_end_matches(['?', '&'])))
    });
    let mut paged = Vec::new();
    for (collection, first) in later_pages {
        assert!(calls.iter().any(|call| call.path == first), "{first}");
        paged.push(collection);
    }
    for collection in ["loadbalancers", "pools", "members", "floatingips"] {
        assert!(paged.contains(&collection), "{collection}: {paged:?}");
    }
    assert!(calls.iter().any(|call| call.path.contains("offset=1")));

    proxies.heal();
    for kind in ["listeners", "pools", "l7policies"] {
        let all = s.cloud.octavia.get(&format!("/{kind}")).await;
        let unfiltered = Fault::rewrite(move |answer| *answer = all.clone());
        let is_list = move |call: &Call| call.path.contains(&format!("/{kind}?"));
        proxies.octavia.inject(Rule::when(is_list), unfiltered);
    }
    finds_nothing_to_do().await;
}

#[tokio::test]
async fn an_answer_or_an_ingress_past_a_limit_is_refused_with_an_event() {
    let s = Scenario::start().await;
    let octavia = Proxy::start(Server::Octavia).await;
    octavia.inject(Rule::on("GET", "loadbalancers"), Fault::Oversized(8 << 20));
    let _controller = s.config().through(&octavia).start();
    let web = s.apply_web().await;
    s.event(&web, &["Failed", "larger than 8 MiB"]).await;
    octavia.heal();

    let with_too_many_routes = |ingress: Ingress| {
        (0..2001).fold(ingress, |ingress, n| {
            ingress.route("web.test", &format!("/{n}"), "web")
        })
    };
    let routes = with_too_many_routes(s.ingress("routes"));
    let hosts = (0..1001).fold(s.ingress("hosts"), |ingress, n| {
        ingress.route(&format!("{n}.test"), "/", "web")
    });
    let certificates = (0..251).fold(s.ingress("certificates"), |ingress, n| {
        let host = format!("{n}.test");
        let ingress = ingress.route(&host, "/", "web");
        ingress.tls(&[&host], &format!("tls-{n}"))
    });
    for (ingress, limit) in [
        (routes, "2000 routes"),
        (hosts, "1000 hosts"),
        (certificates, "250 certificates"),
    ] {
        s.apply(&ingress).await;
        assert!(s.event(&ingress, &["LimitExceeded", limit]).await.warning);
    }
    let request = s.address(&web).await.http("web.test", "/");
    assert_eq!(request.outcome().await, "web");

    let calls = s.calls(Server::Octavia);
    s.apply(&with_too_many_routes(web.clone())).await;
    s.event(&web, &["until the Ingress is within the limits"])
        .await;
    assert_eq!(calls.writes(), [] as [&str; 0]);
    assert_eq!(request.outcome().await, "web");
    assert_eq!(s.inventory().await, Inventory::WEB);
}
