//! A tenant's edits, and a stripped state annotation, change nothing for other Ingresses.

use super::*;
use crate::access::{ALLOW, FRIEND, STRANGER};
use crate::addresses::public;

const STATE: &str = "octavia.ingress.kubernetes.io/state";

/// Runs `replace`, and asserts that it has caused no cloud write once the controller is at rest.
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
async fn state_is_restored(s: &Scenario, ingress: &Ingress) {
    until("the state annotation and the finalizer", async || {
        let metadata = s.get(ingress).await.unwrap()["metadata"].take();
        metadata["annotations"][STATE].is_string() && metadata["finalizers"].is_array()
    })
    .await;
}

#[tokio::test]
async fn replacing_the_oldest_ingress_keeps_the_group_internal_and_its_allow_list() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let oldest = in_group(&s, "a-oldest")
        .annotate(ALLOW, FRIEND)
        .route("oldest.test", "/", "web");
    let overruled = public(&in_group(&s, "b-overruled")).route("overruled.test", "/", "web");
    apply_all(&s, &[&oldest, &overruled]).await;
    let _controller = start_resyncing(s.config());
    let address = s.address(&oldest).await;
    let request = address.http("oldest.test", "/");
    let friend = request.clone().from(FRIEND).steadily().await;
    let stranger = request.from(STRANGER).steadily().await;

    assert_no_writes_after(&s, s.replace(&oldest)).await;
    state_is_restored(&s, &oldest).await;
    assert_eq!(s.published(&overruled).await, Some(address));
    assert_eq!(stranger.stop().await.phases(), [Outcome::Unreachable]);
    friend.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn a_replace_that_changes_the_class_withdraws_the_released_address() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let _controller = s.config().resync_often().start();
    let ingress = public(&unmonitored(&s, "web")).route("web.test", "/", "web");
    s.apply(&ingress).await;
    let request = s.address(&ingress).await.http("web.test", "/");
    request.reaches("web").await;

    s.replace(&ingress.clone().class_name(&s.foreign_class().await))
        .await;
    s.holds(Inventory::EMPTY).await;
    eventually_eq("the address", None, async || s.published(&ingress).await).await;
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

    // The cloud's message may quote the request, so only the log has it.
    controller.logged(&["400", "no-such-provider"]).await;
    for (tenant, other) in [(&bank, "shop"), (&shop, "bank")] {
        s.event(&tenant.ingress, &["Failed", "400", "request id"])
            .await;
        for event in s.events(&tenant.ingress).await {
            assert!(!event.message.contains(other), "{event:?}");
        }
    }
}
