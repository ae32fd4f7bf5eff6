//! Two replicas, of which one writes.

use std::time::{Duration, Instant};

use super::*;

/// A controller with its own proxies, so that its calls can be identified and blocked.
struct Replica {
    controller: Controller,
    octavia: Proxy,
    api: ApiProxy,
}

impl Replica {
    async fn start(s: &Scenario) -> Self {
        let (octavia, api) = (Proxy::start(Server::Octavia).await, ApiProxy::start().await);
        let config = s.config().unset("leader-election").resync_often();
        let controller = config.through(&octavia).through_api(&api).start();
        controller.ready().await;
        Self {
            controller,
            octavia,
            api,
        }
    }

    async fn leads(&self) -> bool {
        let metrics = self.controller.get("/metrics").await;
        metrics.is_some_and(|(_, text)| text.contains("\noctavia_ingress_leader 1"))
    }

    /// Returns when it was first seen leading.
    async fn takes_over(&self) -> Instant {
        until("the standby to lead", async || self.leads().await).await;
        Instant::now()
    }
}

#[tokio::test]
async fn a_standby_takes_over_from_a_leader_that_is_killed_cut_off_or_terminated() {
    let s = Scenario::start().await;
    s.services(&["second", "third", "fourth"]).await;
    let first = Replica::start(&s).await;
    first.takes_over().await;
    let second = Replica::start(&s).await;
    let ingress = s.apply_web().await;
    let request = s.address(&ingress).await.http("web.test", "/");
    let point_at = async |service| {
        s.apply(&s.ingress("web").route("web.test", "/", service))
            .await
    };
    assert!(!second.leads().await);
    assert!(second.octavia.calls().is_empty());

    s.phase("the leader is killed");
    let killed = Instant::now();
    first.controller.kill();
    point_at("second").await;
    let took = second.takes_over().await - killed;
    assert!(took < Duration::from_secs(20), "{took:?}");
    request.reaches("second").await;

    s.phase("the leader cannot renew its Lease, and keeps retrying a write");
    let third = Replica::start(&s).await;
    let tries = second.octavia.inject(Rule::writes(), Fault::status(503));
    point_at("third").await;
    tries.hit(1).await;
    second
        .api
        .judge(|call| match call.path.contains("/leases") {
            true => Verdict::Refuse,
            false => Verdict::Pass,
        });
    third.takes_over().await;
    assert!(!second.leads().await);
    request.reaches("third").await;
    let (old, new) = (second.octavia.calls(), third.octavia.calls());
    assert!(old.last().unwrap().time < new[0].time);

    s.phase("the leader is terminated during a write that hangs");
    second.api.heal();
    second.octavia.heal();
    let hung = third.octavia.inject(Rule::writes(), Fault::Hang);
    point_at("fourth").await;
    hung.hit(1).await;
    let terminated = Instant::now();
    let exit = async { (third.controller.terminate().await, terminated.elapsed()) };
    let ((status, ended), led) = tokio::join!(exit, second.takes_over());
    assert_eq!(status.code(), Some(0));
    assert!(ended < Duration::from_secs(5), "{ended:?}");
    let took = led - terminated;
    assert!(took < Duration::from_secs(2), "{took:?}");
    request.reaches("fourth").await;
}

#[tokio::test]
async fn sigterm_ends_a_leader_whose_api_server_has_failed() {
    let s = Scenario::start().await;
    let leader = Replica::start(&s).await;
    leader.takes_over().await;
    leader.api.judge(|_| Verdict::Hang);

    let terminated = Instant::now();
    assert_eq!(leader.controller.terminate().await.code(), Some(0));
    assert!(terminated.elapsed() < Duration::from_secs(5));
}
