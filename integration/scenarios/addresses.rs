//! Floating IPs: `internal`, `floatingip` and `keep-floatingip`.

use crate::harness::*;

pub fn address_in(field: &Value) -> Address {
    Address(text(field).parse().unwrap())
}

/// Allocates a floating IP as a user would, attached to `port` unless that is null.
pub async fn allocate(s: &Scenario, description: &str, port: &Value) -> Address {
    let fields = json!({
        "floating_network_id": lab().external_network_id,
        "description": description,
        "port_id": port,
    });
    let neutron = &s.cloud.neutron;
    address_in(&neutron.create("/floatingips", "floatingip", fields).await["floating_ip_address"])
}

pub async fn floating_ip(s: &Scenario, address: Address) -> Option<Value> {
    let path = format!("/floatingips?floating_ip_address={address}");
    s.cloud.neutron.list(&path).await.pop()
}

async fn released(s: &Scenario, address: Address) {
    until(&format!("{address} to be released"), async || {
        floating_ip(s, address).await.is_none()
    })
    .await;
}

pub async fn assert_held_and_detached(s: &Scenario, address: Address) -> Value {
    let ip = floating_ip(s, address).await.expect("a floating IP");
    assert_eq!(ip["port_id"], Value::Null);
    ip
}

/// Applies an edit that changes the address, and returns the new one once it serves.
async fn moves(s: &Scenario, ingress: &Ingress) -> Address {
    let before = s.published(ingress).await;
    s.apply(ingress).await;
    let address = eventually("another address", async || {
        s.published(ingress)
            .await
            .filter(|now| Some(*now) != before)
    })
    .await;
    address.http("web.test", "/").reaches("web").await;
    address
}

pub async fn delete(s: &Scenario, ingress: &Ingress) {
    s.delete(ingress).await;
    s.gone(ingress).await;
}

pub fn public(ingress: &Ingress) -> Ingress {
    ingress.clone().annotate("internal", "false")
}

pub fn public_at(ingress: &Ingress, address: Address) -> Ingress {
    public(ingress).annotate("floatingip", &address.to_string())
}

#[tokio::test]
async fn the_address_changes_in_every_direction() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    let internal = s.apply_web().await;
    let vip = s.address(&internal).await;
    assert_eq!(
        vip,
        address_in(&s.cloud.load_balancer().await["vip_address"])
    );
    let traffic = vip.http("web.test", "/").steadily().await;
    let octavia = s.calls(Server::Octavia);
    let own = allocate(&s, "the shop's", &Value::Null).await;
    let spare = allocate(&s, "", &Value::Null).await;

    s.phase("internal to allocated, and back");
    let first = moves(&s, &public(&internal)).await;
    assert!(![own, spare].contains(&first));
    assert_eq!(moves(&s, &internal).await, vip);
    first.http("web.test", "/").becomes_unreachable().await;
    released(&s, first).await;

    s.phase("one named address to another");
    assert_eq!(moves(&s, &public_at(&internal, own)).await, own);
    assert_eq!(moves(&s, &public_at(&internal, spare)).await, spare);
    assert_held_and_detached(&s, own).await;

    s.phase("named to allocated, and back");
    let second = moves(&s, &public(&internal)).await;
    assert!(![own, spare].contains(&second));
    assert_eq!(moves(&s, &public_at(&internal, own)).await, own);
    released(&s, second).await;

    s.phase("internal overrides a named address, also through a typo");
    let hidden = public_at(&internal, own).annotate("internal", "True");
    assert_eq!(moves(&s, &hidden).await, vip);
    own.http("web.test", "/").becomes_unreachable().await;

    s.apply(&hidden.annotate("internal", "flase")).await;
    s.event(&internal, &["InvalidAnnotation", "flase"]).await;
    assert_held_and_detached(&s, own).await;

    s.phase("keep-floatingip");
    let keeping = |ingress: &Ingress| ingress.clone().annotate("keep-floatingip", "true");
    let kept = moves(&s, &keeping(&public(&internal))).await;
    assert_eq!(moves(&s, &keeping(&internal)).await, vip);
    assert_held_and_detached(&s, kept).await;
    assert_eq!(moves(&s, &public(&internal)).await, kept);
    assert_eq!(moves(&s, &public_at(&internal, own)).await, own);
    released(&s, kept).await;

    traffic.stop().await.assert_only(&["web"]);
    assert_eq!(octavia.writes(), [""; 0]);

    s.phase("deletion leaves the named addresses");
    delete(&s, &internal).await;
    for (address, description) in [(own, "the shop's"), (spare, "")] {
        let ip = assert_held_and_detached(&s, address).await;
        assert_eq!(ip["description"], description);
    }
    assert_eq!(s.cloud.neutron.list("/floatingips").await.len(), 2);
}

#[tokio::test]
async fn an_address_in_use_or_kept_for_another_namespace_is_refused() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    s.services(&["web"]).await;
    let web = |name| s.ingress(name).route("web.test", "/", "web");
    let holder = public(&web("holder")).annotate("keep-floatingip", "1");
    let address = moves(&s, &holder).await;

    let elsewhere = s.namespace("other").await;
    s.apply(&Service::new(&elsewhere, "web")).await;
    let rival = public_at(&web("rival"), address).namespace(&elsewhere);
    s.apply(&rival).await;
    s.event(&rival, &["AddressRefused", "in use"]).await;
    let request = address.http("web.test", "/");
    assert_eq!(request.echo().await.namespace, s.name);

    delete(&s, &holder).await;
    let rival = rival.annotate("timeout-client-data", "9000");
    s.apply(&rival).await;
    s.event(&rival, &["AddressRefused", "another namespace"])
        .await;
    assert_held_and_detached(&s, address).await;
    assert_eq!(s.published(&rival).await, None);

    let heir = public_at(&web("heir"), address);
    assert_eq!(moves(&s, &heir).await, address);
    assert_eq!(request.echo().await.namespace, s.name);

    s.apply(&rival.clone().annotate("floatingip", "192.0.2.1"))
        .await;
    s.event(&rival, &["AddressRefused", "holds no floating IP"])
        .await;
    let allocated = moves(&s, &rival.clone().without("floatingip")).await;
    delete(&s, &rival).await;
    assert_eq!(floating_ip(&s, allocated).await, None);
}
