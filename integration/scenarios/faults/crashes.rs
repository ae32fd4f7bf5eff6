//! The controller is killed after each of its writes, before it gets the answer.
//!
//! That covers every state in which a kill can leave the cloud and the cluster.

use std::sync::Arc;

use super::*;

/// A controller that is killed after each write.
struct Crashing {
    proxies: Proxies,
    controller: Controller,
    _api: ApiProxy,
}

impl Crashing {
    async fn start(s: &Scenario, adjust: impl FnOnce(Config) -> Config) -> Self {
        let (proxies, api) = (Proxies::start().await, ApiProxy::start().await);
        let config = proxies.config(s).through_api(&api).resync_often();
        let controller = adjust(config).start();
        for proxy in proxies.each() {
            let kill = Fault::hook(controller.killer()).after_forwarding();
            proxy.inject(Rule::writes(), kill);
        }
        let kill = Arc::new(controller.killer());
        api.judge(
            move |call| match call.is_write() && call.path.contains("/ingresses/") {
                true => Verdict::Then(kill.clone()),
                false => Verdict::Pass,
            },
        );
        Self {
            proxies,
            controller,
            _api: api,
        }
    }

    async fn run(&self, work: impl Future<Output = ()>) {
        supervised(&self.controller, async || (), work).await;
    }

    #[track_caller]
    fn assert_killed_at(&self, expected: &[&str]) {
        let writes = self.proxies.writes();
        for write in expected {
            assert!(writes.contains(&write.to_string()), "{write}: {writes:?}");
        }
    }
}

#[tokio::test]
async fn endurance_kills_throughout_a_life_with_tls_leave_nothing_spare() {
    let s = Scenario::start().await;
    s.services(&["web", "shop"]).await;
    s.node("a").create().await;
    issue(&s).await;
    let with_group = |config: Config| config.set("octavia.manage-security-groups", true);
    let crashing = Crashing::start(&s, |config| with_group(config.own_nodes())).await;
    let expected = Inventory {
        listeners: 2,
        policies: 2,
        secrets: 1,
        security_groups: 1,
        ..PUBLIC_WEB
    };

    crashing
        .run(async {
            let ingress = public_web(&s).tls(&["web.test"], "tls");
            s.apply(&ingress).await;
            let address = s.address(&ingress).await;
            assert_eq!(address.https("web.test", "/").outcome().await, "web");
            s.holds(expected).await;

            let traffic = address.https("web.test", "/").steadily().await;
            let renewed = issue(&s).await;
            s.apply(&ingress.clone().route("web.test", "/shop", "shop"))
                .await;
            address.https("web.test", "/shop").reaches("shop").await;
            let answer = address.https("web.test", "/").send().await.unwrap();
            assert_eq!(answer.certificate, Some(renewed.der));
            s.holds(Inventory {
                pools: 2,
                monitors: 2,
                policies: 3,
                ..expected
            })
            .await;

            s.apply(&ingress).await;
            s.holds(expected).await;
            traffic.stop().await.assert_only(&["web"]);
            assert_eq!(s.published(&ingress).await, Some(address));

            s.delete(&ingress).await;
            s.gone(&ingress).await;
            assert_eq!(s.inventory().await, Inventory::EMPTY);
        })
        .await;
    crashing.assert_killed_at(&[
        "POST secrets",
        "POST loadbalancers",
        "POST floatingips",
        "POST security-groups",
        "PUT listeners",
        "POST pools",
        "POST l7policies",
        "POST rules",
        "DELETE l7policies",
        "DELETE pools",
        "DELETE floatingips",
        "DELETE loadbalancers",
        "DELETE secrets",
    ]);
}

#[tokio::test]
async fn kills_throughout_a_build_step_by_step_leave_nothing_spare_in_every_lab() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let (a, b) = (s.node("a").create().await, s.node("b").create().await);
    let serial = |config: Config| config.set("octavia.provider-requires-serial-api-calls", true);
    let crashing = Crashing::start(&s, |config| serial(config.own_nodes())).await;

    crashing
        .run(async {
            let ingress = public_web(&s);
            s.apply(&ingress).await;
            let request = s.address(&ingress).await.http("web.test", "/");
            assert_eq!(request.outcome().await, "web");
            request.spreads_over(&[&a.name, &b.name]).await;
            s.holds(PUBLIC_WEB).await;

            s.delete(&ingress).await;
            s.gone(&ingress).await;
            assert_eq!(s.inventory().await, Inventory::EMPTY);
        })
        .await;
    crashing.assert_killed_at(&["POST listeners", "POST members", "POST healthmonitors"]);
}
