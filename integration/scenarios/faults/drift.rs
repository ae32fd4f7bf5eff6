//! Changes that others make to our cloud objects.

use super::*;

/// Makes the changes while the controller is paused, and then lets it finish one resync only.
async fn before_the_last_resync(
    controller: &Controller,
    octavia: &Proxy,
    changes: impl AsyncFnOnce(),
) {
    let is_resync = |call: &Call| call.is_on("pools") && call.path.contains("operating_status");
    octavia
        .inject(Rule::when(is_resync).times(2), Fault::Pass)
        .hit(2)
        .await;
    controller.signal("STOP");
    changes().await;
    octavia.inject(Rule::when(is_resync).nth(2), Fault::Hang);
    controller.signal("CONT");
}

#[tokio::test]
async fn drift_is_repaired_within_one_resync_and_what_others_added_stays() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let proxy = Proxy::start(Server::Octavia).await;
    let config = s.config().through(&proxy);
    let config = config.set("ingress.resync-interval", "4s");
    let controller = config.set("openstack.request-timeout", "10m").start();
    let ingress = public_web(&s);
    s.apply(&ingress).await;
    let address = s.address(&ingress).await;
    let request = address.http("web.test", "/");
    let id = s.only("/loadbalancers").await;
    let (pool, policy) = (s.only("/pools").await, s.only("/l7policies").await);
    let listener = s.only("/listeners").await;
    let Cloud {
        octavia, neutron, ..
    } = &s.cloud;
    let tagged = [
        ("loadbalancer", format!("/loadbalancers/{id}")),
        ("listener", format!("/listeners/{listener}")),
        ("pool", format!("/pools/{pool}")),
    ];
    let write = async |method, path: &str, body| {
        let answer = octavia.call(method, path, body).await;
        s.cloud.active(&id).await;
        answer
    };

    s.phase("members are removed and the floating IP is detached");
    before_the_last_resync(&controller, &proxy, async || {
        for (kind, path) in &tagged {
            write("PUT", path, json!({*kind: {"tags": ["billing"]}})).await;
        }
        let theirs = json!({"loadbalancer_id": id, "protocol": "TCP", "protocol_port": 2222});
        let theirs = write("POST", "/listeners", json!({"listener": theirs})).await;
        let theirs = json!({
            "listener_id": theirs["listener"]["id"],
            "protocol": "TCP",
            "lb_algorithm": "ROUND_ROBIN",
        });
        write("POST", "/pools", json!({"pool": theirs})).await;

        let members = format!("/pools/{pool}/members");
        write("PUT", &members, json!({"members": []})).await;
        let ip = text(&neutron.list("/floatingips").await[0]["id"]);
        let detached = json!({"floatingip": {"port_id": null}});
        neutron.put(&format!("/floatingips/{ip}"), detached).await;
        request.becomes_unreachable().await;
    })
    .await;
    request.reaches("web").await;

    s.phase("a rule is changed");
    proxy.heal();
    controller.restart();
    before_the_last_resync(&controller, &proxy, async || {
        let rules = format!("/l7policies/{policy}/rules");
        let rule = format!("{rules}/{}", s.only(&rules).await);
        write("PUT", &rule, json!({"rule": {"value": "elsewhere"}})).await;
        request.answers(503).await;
    })
    .await;
    request.reaches("web").await;

    s.phase("the controller's writes keep the tags of others");
    let tuned = ingress.clone().annotate("timeout-client-data", "9000");
    s.apply(&tuned.annotate("session-affinity", "source-ip"))
        .await;
    until("the new settings", async || {
        let listener = octavia.get(&tagged[1].1).await;
        let pool = octavia.get(&tagged[2].1).await;
        listener["listener"]["timeout_client_data"] == 9000
            && !pool["pool"]["session_persistence"].is_null()
    })
    .await;
    s.holds(Inventory {
        listeners: 2,
        pools: 2,
        ..PUBLIC_WEB
    })
    .await;
    for (kind, path) in &tagged {
        assert_eq!(octavia.get(path).await[kind]["tags"], json!(["billing"]));
    }

    s.phase("the load balancer is deleted");
    proxy.heal();
    controller.restart();
    before_the_last_resync(&controller, &proxy, async || {
        let path = format!("/loadbalancers/{id}?cascade=true");
        octavia.delete(&path).await;
        until("the deletion", async || {
            s.cloud.load_balancers().await.is_empty()
        })
        .await;
    })
    .await;
    s.holds(PUBLIC_WEB).await;
    request.reaches("web").await;
    assert_eq!(s.published(&ingress).await, Some(address));
}
