//! What the controller costs the cloud: calls at rest, polls, and writes for a burst of changes.

use std::collections::BTreeSet;

use futures::future::join_all;
use itertools::Itertools;

use crate::harness::*;

const APPS: [&str; 3] = ["a", "b", "c"];

fn app(s: &Scenario, name: &str, service: &str) -> Ingress {
    s.ingress(name).route("web.test", "/", service)
}

async fn serve(s: &Scenario, names: &[&str]) -> Vec<Request> {
    join_all(names.iter().map(async |name| {
        let ingress = app(s, name, "web");
        s.apply(&ingress).await;
        s.address(&ingress).await.http("web.test", "/")
    }))
    .await
}

/// Waits for a run of resyncs in which each makes these four calls, and no other.
async fn resyncs_cost_four_lists(s: &Scenario) {
    let lists = [
        "GET floatingips",
        "GET loadbalancers",
        "GET pools",
        "GET secrets",
    ];
    let expected = (BTreeSet::from(lists.map(String::from)), true);
    eventually_eq(
        "the calls, and that each is made once",
        expected,
        async || {
            let logs = [Server::Octavia, Server::Neutron, Server::Barbican].map(|it| s.calls(it));
            s.resyncs(2).await;
            let calls = logs.iter().flat_map(AccessLog::all);
            let counts = calls.counts_by(|call| call.summary());
            // The first and the last resync may be caught in part.
            let (fewest, most) = counts.values().minmax().into_option().unwrap();
            let evenly = most - fewest <= 1;
            (counts.into_keys().collect::<BTreeSet<_>>(), evenly)
        },
    )
    .await;
}

#[tokio::test]
async fn a_resync_is_four_lists_for_one_load_balancer_as_for_five_which_share_lists_when_read() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let controller = s.config().resync_often().start();

    serve(&s, &["a"]).await;
    resyncs_cost_four_lists(&s).await;
    serve(&s, &["b", "c", "d", "e"]).await;
    resyncs_cost_four_lists(&s).await;

    // A child that was taken for another load balancer's would show as a step.
    controller.kill();
    let octavia = s.calls(Server::Octavia);
    assert_eq!(s.config().run(&["plan"]).await.code, Some(0));
    let reads = octavia.reads();
    let counts = reads.iter().map(Call::collection).counts();
    let expected = [
        ("listeners", 1),
        ("l7policies", 1),
        ("healthmonitors", 1),
        ("rules", 5),
        ("members", 5),
    ];
    assert_eq!(expected.map(|(kind, _)| (kind, counts[kind])), expected);
    // The killed controller's last resync may add one.
    assert!(counts["pools"] <= 2, "{counts:?}");
}

async fn metric(controller: &Controller, series: &str) -> u64 {
    let (_, metrics) = controller.get("/metrics").await.unwrap();
    let prefix = format!("octavia_ingress_{series} ");
    let value = metrics.lines().find_map(|line| line.strip_prefix(&prefix));
    value.expect(series).parse().unwrap()
}

async fn idle(controller: &Controller) {
    let depth = async || metric(controller, "queue_depth").await;
    eventually_eq("the load balancers in progress", 0, depth).await;
}

async fn set_all(s: &Scenario, status: &str) {
    let project = &s.project_id;
    let update = format!(
        "UPDATE load_balancer SET provisioning_status = '{status}' WHERE project_id = '{project}'"
    );
    lab().sql(&update).await;
}

#[tokio::test]
async fn polls_are_shared_bursts_are_merged_and_noise_is_ignored() {
    let s = Scenario::start().await;
    s.services(&["web", "next", "last"]).await;
    let first = s.node("first").create().await;
    let spare = join_all((0..10).map(|n| s.node(&format!("spare-{n}")).unready().create())).await;
    let controller = s.config().own_nodes().start();
    let requests = serve(&s, &APPS).await;
    idle(&controller).await;
    let member_updates = |log: &AccessLog| {
        let writes = log.writes().into_iter();
        writes.filter(|write| write == "PUT members").count()
    };

    s.phase("three pending load balancers get under ten polls in four seconds");
    set_all(&s, "PENDING_UPDATE").await;
    let octavia = s.calls(Server::Octavia);
    join_all(APPS.map(async |name| s.apply(&app(&s, name, "next")).await)).await;
    let polls = eventually("four seconds of polls", async || {
        let mut polls = octavia.reads();
        polls.retain(|call| call.is_on("loadbalancers"));
        let end = polls.first()?.time + 4.0;
        polls.iter().position(|call| call.time > end)
    })
    .await;
    assert!(polls < 10, "{:#?}", octavia.reads());

    s.phase("twenty edits cost as many writes as the last one");
    for service in ["web", "next"]
        .repeat(10)
        .into_iter()
        .skip(1)
        .chain(["last"])
    {
        s.apply(&app(&s, "a", service)).await;
    }
    set_all(&s, "ACTIVE").await;
    for (request, service) in requests.iter().zip(["last", "next", "next"]) {
        request.reaches(service).await;
    }
    idle(&controller).await;
    assert_eq!(member_updates(&octavia), APPS.len());

    s.phase("ten nodes together cost one write for each pool");
    let octavia = s.calls(Server::Octavia);
    // The controller is paused, so that the nodes arrive together however busy the API server is.
    controller.signal("STOP");
    join_all(spare.iter().map(|node| s.set_ready(node, true))).await;
    controller.signal("CONT");
    let all = spare.iter().chain([&first]).map(|node| node.name.as_str());
    let all = all.collect_vec();
    for request in &requests {
        request.spreads_over(&all).await;
    }
    idle(&controller).await;
    assert_eq!(octavia.writes(), ["PUT members"; APPS.len()]);

    // Unrelated changes must cause no reconcile. The edit after them leaves time for one to show.
    let unchanged = async || metric(&controller, r#"reconciles_total{outcome="unchanged"}"#).await;
    let before = unchanged().await;
    let beat =
        json!({"type": "Ready", "status": "True", "lastHeartbeatTime": "2030-01-01T00:00:00Z"});
    s.patch_status(&first, json!({"conditions": [beat]})).await;
    s.node("not-ready-yet").unready().create().await;
    s.services(&["unrelated"]).await;
    let certificate = Authority::generate().issue(&["unrelated.test"]);
    s.apply(&s.secret("unrelated", &certificate)).await;
    s.apply(&app(&s, "a", "web")).await;
    requests[0].reaches("web").await;
    idle(&controller).await;
    assert_eq!(unchanged().await, before);
}
