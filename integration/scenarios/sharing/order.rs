//! Writes that remove access go first, and every namespace gets a turn.

use std::time::Duration;

use itertools::Itertools;

use super::*;
use crate::addresses::{assert_held_and_detached, delete, floating_ip, public, public_at};
use crate::options::nginx;
use crate::security_groups::opens_only;

const CHANGE_DELAY: f64 = 1.0;

#[tokio::test]
async fn on_a_slow_cloud_closing_a_route_is_the_next_write_during_a_cordon() {
    const BUSY: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
    let s = Scenario::start().await;
    let (cordoned, _) = (s.node("a").create().await, s.node("b").create().await);
    s.services(&BUSY).await;
    s.services(&["vault"]).await;
    let busy = BUSY.iter().fold(in_group(&s, "busy"), |ingress, name| {
        ingress.route("busy.test", &format!("/{name}"), name)
    });
    let vault = in_group(&s, "vault").route("vault.test", "/", "vault");
    apply_all(&s, &[&busy, &vault]).await;
    let octavia = Proxy::start(Server::Octavia).await;
    let _controller = s.config().own_nodes().through(&octavia).start();
    let request = s.address(&vault).await.http("vault.test", "/");
    assert_eq!(request.outcome().await, "vault");

    s.set_delays(0.0, CHANGE_DELAY);
    let writes = octavia.inject(Rule::writes(), Fault::Pass);
    s.patch(&cordoned, json!({"spec": {"unschedulable": true}}))
        .await;
    writes.hit(1).await;
    s.apply(&vault.annotate(&nginx("auth-type"), "basic")).await;
    let earlier = octavia.calls().len();
    request.answers(503).await;

    let later = octavia.calls().split_off(earlier);
    let mut later = later.iter().filter(|call| call.is_write());
    let ahead = later.position(|call| call.body.contains(r#""members":[]"#));
    // One write may have been chosen before the watch brought the edit.
    assert!(matches!(ahead, Some(0 | 1)), "{ahead:?} writes went first");
}

async fn place_pod(s: &Scenario, tenant: &Tenant, address: &str) {
    for object in tenant.service.endpoints(8080, &[(address, "node-1")]) {
        s.apply(&object).await;
    }
}

#[tokio::test]
async fn on_a_slow_cloud_one_namespaces_pod_churn_starves_no_other() {
    // These addresses are in a part of the pod range that `Scenario::pod` leaves free.
    let pod = |number: u8| format!("10.244.0.{number}");
    let s = Scenario::start().await;
    let config = class_group(&s, &[("target-type", "pod")]).await;
    let (busy, calm) = (
        Tenant::create(&s, "busy").await,
        Tenant::create(&s, "calm").await,
    );
    place_pod(&s, &calm, &pod(1)).await;
    place_pod(&s, &busy, &pod(3)).await;
    let route = |name: &str| {
        let ingress = unmonitored(&s, name).namespace(&calm.namespace);
        ingress.route(&format!("{name}.test"), "/", "calm")
    };
    let (leaver, newcomer) = (route("leaver"), route("newcomer"));
    apply_all(&s, &[&busy.ingress, &calm.ingress, &leaver]).await;
    let octavia = Proxy::start(Server::Octavia).await;
    let _controller = config.through(&octavia).start();
    let address = s.address(&leaver).await;
    s.address(&calm.ingress).await;

    s.set_delays(0.0, CHANGE_DELAY);
    let writes = octavia.inject(Rule::writes(), Fault::Pass);
    let churn = async {
        let mut pace = tokio::time::interval(Duration::from_secs_f64(CHANGE_DELAY / 2.0));
        for number in (4..255).cycle() {
            pace.tick().await;
            place_pod(&s, &busy, &pod(number)).await;
        }
    };
    let others = async {
        writes.hit(1).await;
        place_pod(&s, &calm, &pod(2)).await;
        s.apply(&newcomer).await;
        s.delete(&leaver).await;
        let earlier = octavia.calls().len();

        assert_eq!(s.address(&newcomer).await, address);
        let echo = address.http("newcomer.test", "/").echo().await;
        assert_eq!(echo.address.to_string(), pod(2));
        s.gone(&leaver).await;
        assert_eq!(address.http("leaver.test", "/").outcome().await, 503);
        eventually_eq("the moved pod", Some(pod(2)), async || {
            let answer = address.http("calm.apps.test", "/").send().await.ok()?;
            Some(answer.echo?.address.to_string())
        })
        .await;

        // One write may have been chosen before the watch brought the edits.
        let later = octavia.calls().split_off(earlier).into_iter();
        let is_churn = |call: &Call| {
            call.body.contains("10.244.0.") && !call.body.contains(&format!("\"{}\"", pod(2)))
        };
        let turns = later
            .filter(Call::is_write)
            .map(|it| is_churn(&it))
            .collect_vec();
        let others_last = turns.iter().rposition(|is_churn| !is_churn).unwrap();
        let twice = turns[1..others_last].windows(2).any(|it| it[0] && it[1]);
        assert!(!twice, "the churn had two turns in a row: {turns:?}");
    };
    tokio::select! {
        () = others => {}
        () = churn => unreachable!(),
    }
}

#[tokio::test]
async fn on_a_slow_cloud_a_floating_ip_moves_only_to_a_load_balancer_that_serves_and_is_kept() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let _controller = s.config().start();
    let alone = public(&unmonitored(&s, "web").route("web.test", "/", "web"));
    s.apply(&alone).await;
    let address = s.address(&alone).await;
    address.http("web.test", "/").reaches("web").await;
    let port = async || floating_ip(&s, address).await.unwrap()["port_id"].take();
    let old_port = port().await;

    s.set_delays(5.0, 0.0);
    let traffic = address.http("web.test", "/").steadily().await;
    let grouped = public_at(&alone, address).annotate("group", "all");
    s.apply(&grouped).await;
    until(
        "the floating IP to move, and both load balancers to be ACTIVE",
        async || port().await != old_port && s.inventory().await.unsettled == 0,
    )
    .await;
    traffic.stop().await.assert_only(&["web"]);
    assert_eq!(s.published(&grouped).await, Some(address));

    delete(&s, &grouped).await;
    assert_held_and_detached(&s, address).await;
}

#[tokio::test]
async fn on_a_slow_cloud_the_security_group_keeps_a_node_port_until_the_pool_has_left_it() {
    let s = Scenario::start().await;
    s.node("a").create().await;
    s.services(&["old", "new"]).await;
    let to = |service| unmonitored(&s, "web").route("web.test", "/", service);
    s.apply(&to("old")).await;
    let config = s.config().own_nodes();
    let _controller = config.set("octavia.manage-security-groups", true).start();
    let request = s.address(&to("old")).await.http("web.test", "/");
    opens_only(&s, &["old"]).await;

    s.set_delays(0.0, 3.0 * CHANGE_DELAY);
    s.apply(&to("new")).await;
    opens_only(&s, &["new"]).await;
    assert_eq!(request.outcome().await, "new", "its rule went too early");
}

/// A load balancer on one node, for a Service `gone` that is about to be deleted.
struct Stale {
    s: Scenario,
    node: Node,
    ingress: Ingress,
    address: Address,
    _controller: Controller,
}

impl Stale {
    async fn start() -> Self {
        let s = Scenario::start().await;
        let node = s.node("a").create().await;
        s.services(&["web", "gone"]).await;
        let ingress =
            unmonitored(&s, "web")
                .route("app.test", "/", "web")
                .route("gone.test", "/", "gone");
        s.apply(&ingress).await;
        let controller = s.config().own_nodes().start();
        let address = s.address(&ingress).await;
        assert_eq!(address.http("gone.test", "/").outcome().await, "gone");
        Self {
            s,
            node,
            ingress,
            address,
            _controller: controller,
        }
    }

    /// Deletes `gone`, and gives its node port to a Service of another namespace.
    async fn assert_members_are_dropped(&self) {
        let Self { s, address, .. } = self;
        let (elsewhere, port) = (s.namespace("other").await, s.node_port("gone").await);
        let ports = json!([{"port": 80, "nodePort": port}]);
        s.delete(&s.service("gone")).await;
        s.apply(&Service::new(&elsewhere, "heir").spec("ports", ports))
            .await;
        // Until the node answers again, a stale member gives a 503 as well.
        let on_node = Address(self.node.addresses[0]).http("gone.test", "/");
        on_node.port(port).reaches("heir").await;

        address.http("gone.test", "/").answers(503).await;
        assert_eq!(address.http("app.test", "/").outcome().await, "web");
    }
}

#[tokio::test]
async fn a_deleted_services_members_are_dropped_with_the_member_quota_full() {
    let stale = Stale::start().await;
    let s = &stale.s;
    s.set_quotas(json!({"member": 2})).await;
    // Two nodes join, so that dropping one member does not make room for both.
    for name in ["b", "c"] {
        s.node(name).create().await;
    }
    s.event(&stale.ingress, &["Failed", "Quota has been met"])
        .await;
    stale.assert_members_are_dropped().await;
}

#[tokio::test]
async fn a_deleted_services_members_are_dropped_over_the_route_limit() {
    let stale = Stale::start().await;
    let huge = (0..2000).fold(stale.ingress.clone(), |ingress, number| {
        ingress.route("app.test", &format!("/{number}"), "web")
    });
    stale.s.apply(&huge).await;
    stale.s.event(&huge, &["LimitExceeded"]).await;
    stale.assert_members_are_dropped().await;
}

#[tokio::test]
async fn with_the_policy_quota_full_three_routes_become_two_of_which_one_is_new() {
    let s = Scenario::start().await;
    s.set_quotas(json!({"l7policy": 3})).await;
    s.services(&["web"]).await;
    let for_hosts = |hosts: &[&str]| {
        let route = |ingress: Ingress, host: &&str| ingress.route(host, "/", "web");
        hosts.iter().fold(unmonitored(&s, "web"), route)
    };
    let three = for_hosts(&["kept.test", "old.test", "older.test"]);
    s.apply(&three).await;
    let _controller = s.config().start();
    let address = s.address(&three).await;
    let kept = address.http("kept.test", "/").steadily().await;

    s.apply(&for_hosts(&["kept.test", "new.test"])).await;
    address.http("new.test", "/").reaches("web").await;
    for host in ["old.test", "older.test"] {
        address.http(host, "/").answers(503).await;
    }
    kept.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn a_namespace_that_is_over_the_quota_holds_up_no_other_and_alone_is_warned() {
    let s = Scenario::start().await;
    let config = class_group(&s, &[]).await;
    let (modest, greedy) = (
        Tenant::create(&s, "modest").await,
        Tenant::create(&s, "greedy").await,
    );
    s.set_quotas(json!({"pool": 1})).await;
    s.apply(&modest.ingress).await;
    let _controller = config.start();
    let address = s.address(&modest.ingress).await;

    s.apply(&greedy.ingress).await;
    s.event(&greedy.ingress, &["Failed", "Quota has been met"])
        .await;
    s.apply(&modest.ingress.clone().route("more.test", "/", "modest"))
        .await;
    address.http("more.test", "/").reaches("modest").await;
    assert_eq!(s.published(&greedy.ingress).await, None);
    for event in s.events(&modest.ingress).await {
        assert!(
            !event.warning && !event.message.contains("greedy"),
            "{event:?}"
        );
    }

    s.set_quotas(json!({"pool": -1})).await;
    assert_eq!(s.address(&greedy.ingress).await, address);
    assert_eq!(
        address.http("greedy.apps.test", "/").outcome().await,
        "greedy"
    );
}

#[tokio::test]
async fn a_managed_node_port_stays_until_the_pool_has_left_it() {
    let s = Scenario::start().await;
    let service = s
        .service("web")
        .port("next", 8080)
        .spec("type", "ClusterIP");
    s.apply(&service.spec("selector", json!({"app": "web"})))
        .await;
    let to = |backend| {
        let ingress = unmonitored(&s, "web").annotate("target-type", "managed-node-port");
        ingress.route("web.test", "/", backend)
    };
    s.apply(&to("web:80")).await;
    let octavia = Proxy::start(Server::Octavia).await;
    let _controller = s.config().through(&octavia).start();
    let request = s.address(&to("web:80")).await.http("web.test", "/");
    let managed = request.echo().await.service;
    let ports = async || {
        let service = s.get(&s.service(&managed)).await.unwrap();
        let ports = service["spec"]["ports"].as_array().unwrap().iter();
        ports.map(|port| port["port"].clone()).collect::<Vec<_>>()
    };

    let traffic = request.steadily().await;
    let refused = octavia.inject(Rule::writes(), Fault::status(503));
    s.apply(&to("web:8080")).await;
    refused.hit(1).await;
    until("the new port", async || {
        ports().await.contains(&json!(8080))
    })
    .await;
    assert_eq!(ports().await.len(), 2, "the old port closed too early");

    octavia.heal();
    eventually_eq("the managed ports", [8080], &ports).await;
    assert_eq!(
        request.echo().await.port,
        8080,
        "the old port closed before Octavia was done"
    );
    traffic.stop().await.assert_only(&[&managed]);
}
