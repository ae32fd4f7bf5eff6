//! What must be deleted, and what must never be.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use super::*;

fn lists(call: &Call, kind: &str) -> bool {
    !call.is_write() && call.is_on(kind)
}

fn is_watch(call: &Call) -> bool {
    call.path.contains("watch=true")
}

#[tokio::test]
async fn ingresses_that_leave_in_any_way_leave_nothing_and_unmarked_objects_stay() {
    let s = Scenario::start().await;
    let api = ApiProxy::start().await;
    let controller = s.config().through_api(&api).resync_often().start();
    let deleted = s.namespace("deleted").await;
    s.services(&["web"]).await;
    s.apply(&Service::new(&deleted, "web")).await;
    issue(&s).await;
    let stripped = public_web(&s).tls(&["web.test"], "tls");
    let reclassed = s.ingress("reclassed").route("web.test", "/", "web");
    let ingresses = [&stripped, &reclassed, &public_web(&s).namespace(&deleted)];
    for ingress in ingresses {
        s.apply(ingress).await;
    }
    // These objects are as the Go controller leaves them, for an Ingress that does not exist.
    let (name, cloud) = (&s.name, &s.cloud);
    let described = format!("Kubernetes ingress old in namespace {name} from cluster {name}");
    let base = format!("kube_ingress_{name}_{name}_old");
    let old = json!({"name": base, "description": described, "vip_subnet_id": lab().subnet_id});
    let old = cloud.octavia.create("/loadbalancers", "loadbalancer", old);
    let old = text(&old.await["id"]);
    let ip = json!({
        "description": format!("Floating IP for {described}"),
        "floating_network_id": lab().external_network_id,
    });
    cloud.neutron.create("/floatingips", "floatingip", ip).await;
    let secret = json!({"name": format!("{base}_tls")});
    cloud.barbican.post("/secrets", secret).await;
    for ingress in ingresses {
        s.address(ingress).await;
    }

    s.phase("a class changes and a namespace is deleted");
    let other = s.foreign_class().await;
    s.apply(&reclassed.clone().class(&other)).await;
    s.kubectl(&["delete", "namespace", &deleted]).await;
    until("the finalizer to go", async || {
        s.get(&reclassed).await.unwrap()["metadata"]["finalizers"].is_null()
    })
    .await;
    assert_eq!(s.published(&reclassed).await, None);
    let before = s.inventory().await;
    assert_eq!((before.load_balancers, before.floating_ips), (2, 2));

    s.phase("a forced deletion that no list can confirm");
    controller.kill();
    s.patch(&stripped, json!({"metadata": {"finalizers": null}}))
        .await;
    s.delete(&stripped).await;
    let synced = AtomicBool::new(false);
    api.judge(move |call| {
        let is_list = lists(call, "ingresses") && !is_watch(call);
        match is_list && synced.swap(true, SeqCst) {
            true => Verdict::Refuse,
            false => Verdict::Pass,
        }
    });
    controller.restart();
    controller.logged(&["cannot confirm", "unused"]).await;
    s.resyncs(1).await;
    assert_eq!(s.inventory().await, before);

    s.phase("a list confirms the deletion");
    api.heal();
    let unmarked = Inventory {
        load_balancers: 1,
        floating_ips: 1,
        secrets: 1,
        ..Inventory::EMPTY
    };
    s.holds(unmarked).await;
    s.resyncs(2).await;
    assert_eq!(s.inventory().await, unmarked);
    assert_eq!(s.only("/loadbalancers").await, old);
}

#[tokio::test]
async fn no_failed_list_and_no_new_class_deletes_a_load_balancer_or_empties_a_pool() {
    let s = Scenario::start().await;
    let node = s.node("a").create().await;
    let api = ApiProxy::start().await;
    let config = s.config().own_nodes().resync_often();
    let controller = config.clone().through_api(&api).start();
    let ingress = s.apply_web().await;
    let address = s.address(&ingress).await;
    let calls = s.calls(Server::Octavia);
    let assert_untouched = async |after: &str| {
        assert_eq!(calls.writes(), [] as [&str; 0], "after {after}");
        assert_eq!(address.http("web.test", "/").outcome().await, "web");
        assert_eq!(s.published(&ingress).await, Some(address));
    };

    s.set_ready(&node, false).await;
    s.event(&ingress, &[&node.name]).await;
    s.resyncs(2).await;
    assert_untouched("every node turned unready").await;
    s.set_ready(&node, true).await;

    api.judge(|_| Verdict::Refuse);
    api.cut();
    s.resyncs(2).await;
    assert_untouched("the API server failed").await;

    for kind in ["ingresses", "services", "nodes"] {
        controller.kill();
        let (refusals, mut refused) = tokio::sync::watch::channel(0);
        api.judge(move |call| {
            if !lists(call, kind) {
                return Verdict::Pass;
            }
            refusals.send_modify(|count| *count += 1);
            Verdict::Refuse
        });
        controller.restart();
        refused.wait_for(|count| *count >= 5).await.unwrap();
        assert_eq!(controller.get("/readyz").await.unwrap().0, 503);
        assert_eq!(controller.get("/healthz").await.unwrap().0, 200);
        assert_untouched(&format!("{kind} could not be listed")).await;
    }

    // The first list and the watch show no Ingresses. Only a later list shows the real ones.
    controller.kill();
    let synced = AtomicBool::new(false);
    api.judge(move |call| {
        match lists(call, "ingresses") && (is_watch(call) || !synced.swap(true, SeqCst)) {
            true => Verdict::narrowed(call, "nothing"),
            false => Verdict::Pass,
        }
    });
    controller.restart();
    controller.ready().await;
    s.resyncs(3).await;
    assert_untouched("the cache was empty").await;

    controller.kill();
    let _renamed = config.set("ingress.class", "renamed").start();
    s.event(&ingress, &["Frozen", "ingress.class"]).await;
    s.resyncs(2).await;
    assert_untouched("ingress.class changed").await;
}

#[tokio::test]
async fn two_clusters_with_one_name_never_touch_each_others_objects() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    issue(&s).await;
    // Each controller sees only the Ingresses with its label, as if in a cluster of its own.
    let cluster = async |id: &'static str| {
        let api = ApiProxy::start().await;
        api.judge(move |call| match lists(call, "ingresses") {
            true => Verdict::narrowed(call, id),
            false => Verdict::Pass,
        });
        let config = s.config().through_api(&api).set("cluster-id", id);
        (config.resync_often().start(), api)
    };
    let (east, _api) = cluster("east").await;
    let ingress = public_web(&s).tls(&["web.test"], "tls");
    s.apply(&ingress.clone().label("east", "")).await;
    let request = s.address(&ingress).await.https("web.test", "/");
    let before = s.inventory().await;
    east.kill();

    let logs = [Server::Octavia, Server::Neutron, Server::Barbican].map(|it| s.calls(it));
    let _west = cluster("west").await;
    s.resyncs(2).await;

    s.patch(&ingress, json!({"metadata": {"finalizers": null}}))
        .await;
    s.delete(&ingress).await;
    s.apply(&ingress.clone().label("west", "")).await;
    s.event(&ingress, &["NameTaken", "cluster-name", "cluster-id: east"])
        .await;
    assert_eq!(s.published(&ingress).await, None);
    s.delete(&ingress).await;
    s.gone(&ingress).await;
    s.resyncs(2).await;

    for log in logs {
        assert_eq!(log.writes(), [] as [&str; 0]);
    }
    assert_eq!(s.inventory().await, before);
    assert_eq!(request.outcome().await, "web");
}

#[tokio::test]
async fn the_longest_names_are_shortened_and_stay_distinct() {
    let s = Scenario::start().await;
    s.services(&["a", "b"]).await;
    issue(&s).await;
    let _controller = s.config().start();
    let ingresses = ["a", "b"].map(|last| {
        let ingress = s.ingress(&format!("{last:n>253}"));
        let ingress = ingress.route("web.test", "/", last);
        let ingress = ingress.annotate("internal", "false");
        (last, ingress.tls(&["web.test"], "tls"))
    });
    for (_, ingress) in &ingresses {
        s.apply(ingress).await;
    }

    for (service, ingress) in &ingresses {
        let request = s.address(ingress).await.https("web.test", "/");
        assert_eq!(request.outcome().await, *service);
        s.event(ingress, &["Created"]).await;
    }
    let all = s.cloud.load_balancers().await;
    assert_ne!(all[0]["name"], all[1]["name"]);

    let [(_, a), (_, b)] = &ingresses;
    s.delete(a).await;
    s.gone(a).await;
    let request = s.address(b).await.https("web.test", "/");
    assert_eq!(request.outcome().await, "b");
    let left = s.inventory().await;
    assert_eq!(
        (left.load_balancers, left.floating_ips, left.secrets),
        (1, 1, 1)
    );
}
