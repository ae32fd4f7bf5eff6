//! What a tenant can write or strip decides nothing for anyone else.

use super::*;
use crate::access::{ALLOW, FRIEND, STRANGER};
use crate::addresses::{allocate, public, public_at};

const STATE: &str = "octavia.ingress.kubernetes.io/state";

/// Waits for rest. By then, nothing that `replace` does may have led to a write to the cloud.
async fn assert_no_writes_after(s: &Scenario, replace: impl Future) {
    s.at_rest().await;
    let logs = [Server::Octavia, Server::Neutron].map(|server| s.calls(server));
    replace.await;
    s.at_rest().await;
    for log in logs {
        assert_eq!(log.writes(), [""; 0]);
    }
}

/// Waits until the annotation and the finalizer are back.
async fn is_held_again(s: &Scenario, ingress: &Ingress) {
    until("the state annotation and the finalizer", async || {
        let metadata = s.get(ingress).await.unwrap()["metadata"].take();
        metadata["annotations"][STATE].is_string() && metadata["finalizers"].is_array()
    })
    .await;
}

#[tokio::test]
async fn replacing_the_oldest_member_keeps_the_group_internal_and_its_allow_list() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let oldest = member(&s, "a-oldest")
        .annotate(ALLOW, FRIEND)
        .route("oldest.test", "/", "web");
    let overruled = public(&member(&s, "b-overruled")).route("overruled.test", "/", "web");
    apply_all(&s, &[&oldest, &overruled]).await;
    let _controller = start_resyncing(s.config());
    let address = s.address(&oldest).await;
    let request = address.http("oldest.test", "/");
    let friend = request.clone().from(FRIEND).steadily().await;
    let stranger = request.from(STRANGER).steadily().await;

    assert_no_writes_after(&s, s.replace(&oldest)).await;
    is_held_again(&s, &oldest).await;
    assert_eq!(s.published(&overruled).await, Some(address));
    assert_eq!(stranger.stop().await.phases(), [Outcome::Unreachable]);
    friend.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn replacing_the_oldest_member_while_the_controller_is_down_keeps_the_shared_address() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let oldest = public(&member(&s, "oldest")).route("oldest.test", "/", "web");
    s.apply(&oldest).await;
    let controller = start_resyncing(s.config());
    let address = s.address(&oldest).await;
    let spare = allocate(&s, "", &Value::Null).await;
    let overruled = public_at(&member(&s, "overruled"), spare).route("overruled.test", "/", "web");
    s.apply(&overruled).await;
    assert_eq!(s.address(&overruled).await, address);
    let traffic = address.http("oldest.test", "/").steadily().await;

    assert_no_writes_after(&s, async {
        controller.kill();
        s.replace(&oldest).await;
        controller.restart();
        is_held_again(&s, &oldest).await;
    })
    .await;
    assert_eq!(s.published(&oldest).await, Some(address));
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn replacing_a_frozen_ingress_leaves_it_frozen() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let name = format!("{}-class", s.name);
    let class = s.own_class(&name, &[]);
    s.apply(&class).await;
    let ingress = unchecked(&s, "web")
        .class_name(&name)
        .route("web.test", "/", "web");
    s.apply(&ingress).await;
    let _controller = start_resyncing(s.config().own_classes());
    let address = s.address(&ingress).await;
    let traffic = address.http("web.test", "/").steadily().await;
    s.delete(&class).await;
    s.event(&ingress, &["Frozen"]).await;

    assert_no_writes_after(&s, s.replace(&ingress)).await;
    is_held_again(&s, &ingress).await;
    assert_eq!(s.published(&ingress).await, Some(address));
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn replacing_a_moving_ingress_keeps_it_on_its_old_address() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let _controller = start_resyncing(s.config());
    let ingress = member(&s, "web").route("web.test", "/", "web");
    s.apply(&ingress).await;
    let old = s.address(&ingress).await;
    let traffic = old.http("web.test", "/").steadily().await;
    let moving = ingress.annotate("group", "next");
    s.apply(&moving).await;
    until("the new address", async || s.address(&moving).await != old).await;

    assert_no_writes_after(&s, s.replace(&moving)).await;
    is_held_again(&s, &moving).await;
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn a_replace_that_changes_the_class_withdraws_the_released_address() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let _controller = s.config().resync_often().start();
    let ingress = public(&unchecked(&s, "web")).route("web.test", "/", "web");
    s.apply(&ingress).await;
    let request = s.address(&ingress).await.http("web.test", "/");
    request.reaches("web").await;

    s.replace(&ingress.clone().class_name(&s.foreign_class().await))
        .await;
    s.holds(Inventory::EMPTY).await;
    eventually_eq("the address", None, async || s.published(&ingress).await).await;
}

#[tokio::test]
async fn a_hand_written_state_annotation_puts_nobody_on_a_load_balancer() {
    let s = Scenario::start().await;
    let config = class_group(&s, &[]).await;
    let (host, guest) = (
        Tenant::create(&s, "host").await,
        Tenant::create(&s, "guest").await,
    );
    s.apply(&host.ingress).await;
    let _controller = start_resyncing(config);
    let address = s.address(&host.ingress).await;

    let foreign = s.foreign_class().await;
    assert_no_writes_after(&s, async {
        let served = s.get(&host.ingress).await.unwrap();
        let state = text(&served["metadata"]["annotations"][STATE]);
        let mut state: Value = serde_json::from_str(&state).unwrap();
        state["ingress"] = json!(format!("{}/guest", guest.namespace));
        state["asked"] = json!(foreign);
        let copy = guest.ingress.clone().class_name(&foreign);
        s.apply(&copy.annotate(STATE, &state.to_string())).await;
    })
    .await;
    assert_eq!(address.http("guest.apps.test", "/").outcome().await, 503);
    assert_eq!(s.published(&guest.ingress).await, None);
    assert_eq!(address.http("host.apps.test", "/").outcome().await, "host");
}

#[tokio::test]
async fn an_allow_list_added_to_the_oldest_member_closes_it_and_not_its_neighbour() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let oldest = member(&s, "a-oldest").route("oldest.test", "/", "web");
    let neighbour = member(&s, "b-neighbour").route("neighbour.test", "/", "web");
    apply_all(&s, &[&oldest, &neighbour]).await;
    let _controller = s.config().start();
    let address = s.address(&neighbour).await;
    let from_outside = |host| address.http(host, "/").from(STRANGER);
    let traffic = from_outside("neighbour.test").steadily().await;

    s.apply(&oldest.clone().annotate(ALLOW, FRIEND)).await;
    from_outside("oldest.test").answers(503).await;
    s.event(&oldest, &["LeftOut"]).await;
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn a_failure_of_a_classs_group_shows_no_namespace_the_names_of_another() {
    let s = Scenario::start().await;
    let config = class_group(&s, &[]).await;
    let (bank, shop) = (
        Tenant::create(&s, "bank").await,
        Tenant::create(&s, "shop").await,
    );
    apply_all(&s, &[&bank.ingress, &shop.ingress]).await;
    let controller = config.set("octavia.provider", "no-such-provider").start();

    // The cloud's words may quote the request, so only the log has them.
    controller.logged(&["400", "no-such-provider"]).await;
    for (tenant, other) in [(&bank, "shop"), (&shop, "bank")] {
        s.event(&tenant.ingress, &["Failed", "400", "request id"])
            .await;
        for event in s.events(&tenant.ingress).await {
            assert!(!event.message.contains(other), "{event:?}");
        }
    }
}
