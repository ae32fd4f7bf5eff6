//! Which nodes or pods get a Service's traffic.

use std::fs::{self, File};
use std::net::SocketAddr;

use crate::harness::*;

const EXAMPLE: &str = include_str!("../../examples/cluster-ip.yaml");

fn with_pods(s: &Scenario, name: &str) -> Service {
    s.service(name).spec("selector", json!({"app": name})).spec(
        "ports",
        json!([{"name": "http", "port": 80, "targetPort": "web"}]),
    )
}

/// `kubectl proxy`, which logs each request that it passes to the API server.
struct ApiLog {
    url: String,
    file: String,
    _proxy: tokio::process::Child,
}

impl ApiLog {
    async fn start(s: &Scenario) -> Self {
        let file = s.file("api.log", "");
        let log = || File::options().append(true).open(&file).unwrap();
        let proxy = tokio::process::Command::new("kubectl")
            .args(["proxy", "--port=0", "-v=6"])
            .stdout(log())
            .stderr(log())
            .kill_on_drop(true)
            .spawn();
        let url = eventually("kubectl proxy", async || {
            let log = fs::read_to_string(&file).unwrap();
            let address = log
                .split_once("Starting to serve on ")?
                .1
                .split_once('\n')?
                .0;
            Some(format!("http://{address}"))
        })
        .await;
        Self {
            url,
            file,
            _proxy: proxy.unwrap(),
        }
    }

    fn reads_of_endpoints(&self) -> Vec<String> {
        let log = fs::read_to_string(&self.file).unwrap();
        let reads = log
            .lines()
            .filter(|line| line.contains("https://") && line.contains("/endpoints"));
        reads.map(Into::into).collect()
    }
}

#[tokio::test]
async fn a_dead_node_leaves_the_rotation_and_a_dead_pool_is_reported() {
    let s = Scenario::start().await;
    let (a, b) = (s.node("a").create().await, s.node("b").create().await);
    let _controller = s.config().own_nodes().resync_often().start();
    let ingress = s.apply_web().await;
    let web = s.address(&ingress).await.http("web.test", "/");
    let monitors = async || {
        let monitors = s.cloud.octavia.list("/healthmonitors").await;
        let describe = |monitor: &Value| json!([monitor["type"], monitor["url_path"]]);
        monitors.iter().map(describe).collect::<Vec<_>>()
    };
    web.spreads_over(&[&a.name, &b.name]).await;

    s.phase("one node dies");
    let port = s.node_port("web").await;
    let kill = |node: &Node| lab().refuse(SocketAddr::new(node.addresses[0], port));
    let a_is_dead = kill(&a);
    until("Octavia to see the dead node", async || {
        s.cloud.octavia.list("/pools").await[0]["operating_status"] == "DEGRADED"
    })
    .await;
    web.spreads_over(&[&b.name]).await;
    let events = s.events(&ingress).await;
    assert!(events.iter().all(|event| !event.warning), "{events:#?}");

    s.phase("both nodes die, and come back");
    let b_is_dead = kill(&b);
    let event = s.event(&ingress, &["MembersDown", "web:80"]).await;
    assert!(event.warning);
    assert_eq!(web.outcome().await, 503);
    drop((a_is_dead, b_is_dead));
    web.spreads_over(&[&a.name, &b.name]).await;
    assert_eq!(monitors().await, [json!(["TCP", null])]);

    s.phase("change the health check, and turn it off");
    let traffic = web.steadily().await;
    let by_http = ingress
        .annotate("health-check", "http")
        .annotate("health-check-path", "/ready?deep=1");
    s.apply(&by_http).await;
    eventually_eq(
        "the monitors",
        [json!(["HTTP", "/ready?deep=1"])],
        &monitors,
    )
    .await;
    s.at_rest().await;
    s.apply(&by_http.annotate("health-check", "off")).await;
    until("no monitor", async || monitors().await.is_empty()).await;
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn traffic_follows_the_ready_pods_in_every_lab() {
    let s = Scenario::start().await;
    let api = ApiLog::start(&s).await;
    let config = s.config().set("kubernetes", json!({"api-host": api.url}));
    let _controller = config.start();
    s.services(&["plain"]).await;
    s.apply(&with_pods(&s, "local").spec("externalTrafficPolicy", "Local"))
        .await;
    s.apply(&with_pods(&s, "stock").spec("type", "ClusterIP"))
        .await;
    let local_pod = s.pod("local", "node-1").await;
    let (old, new) = (
        s.pod("stock", "node-1").await,
        s.pod("stock", "node-2").await,
    );
    s.set_pod_ready(&new, false).await;
    let in_group = |name: &str| {
        let host = format!("{name}.test");
        s.ingress(name)
            .annotate("group", "all")
            .route(&host, "/", name)
    };

    s.phase("a ClusterIP Service needs a target type");
    s.apply(&in_group("plain")).await;
    s.apply(&in_group("stock")).await;
    let address = s.address(&in_group("stock")).await;
    let (stock, local) = (
        address.http("stock.test", "/"),
        address.http("local.test", "/"),
    );
    let choices = [
        "ClusterIP",
        "NodePort",
        "target-type",
        "managed-node-port",
        "pod",
    ];
    s.event(&in_group("stock"), &choices).await;
    assert_eq!(stock.outcome().await, 503);
    assert_eq!(api.reads_of_endpoints(), [""; 0]);

    s.phase("pods as members");
    s.apply(&in_group("stock").annotate("target-type", "pod"))
        .await;
    stock.spreads_over(&["node-1"]).await;
    assert_eq!(stock.echo().await.address, old.address);

    s.phase("a rollout, in which the old pod answers while it terminates");
    let traffic = stock.steadily().await;
    s.set_pod_ready(&new, true).await;
    stock.spreads_over(&["node-1", "node-2"]).await;
    traffic.stop().await.assert_only(&["stock"]);
    s.delete(&old).await;
    stock.spreads_over(&["node-2"]).await;
    assert!(s.get(&old).await.is_some(), "the pod is still terminating");

    s.phase("externalTrafficPolicy: Local");
    s.apply(&in_group("local")).await;
    local.spreads_over(&["node-1"]).await;
    s.pod("local", "node-3").await;
    local.spreads_over(&["node-1", "node-3"]).await;
    s.set_pod_ready(&local_pod, false).await;
    local.spreads_over(&["node-3"]).await;

    s.phase("only the endpoints in use are read");
    let kind = if lab().kube_version.starts_with("1.18") {
        "/endpoints?"
    } else {
        "/endpointslices?"
    };
    let reads = api.reads_of_endpoints();
    assert!(!reads.is_empty());
    for read in reads {
        let needed = read.contains("%3Dstock") || read.contains("%3Dlocal");
        assert!(needed && read.contains(kind), "{read}");
    }

    s.phase("from pods to a managed node port");
    let traffic = stock.steadily().await;
    s.apply(&in_group("stock").annotate("target-type", "managed-node-port"))
        .await;
    stock.spreads_over(&["node-1", "node-2", "node-3"]).await;
    let seen = traffic.stop().await.phases();
    assert!(
        seen.iter()
            .all(|outcome| matches!(outcome, Outcome::Service(_))),
        "{seen:?}"
    );
}

#[tokio::test]
async fn a_cluster_ip_service_is_served_through_a_managed_service_that_goes_with_the_ingress() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    s.apply_example(EXAMPLE).await;
    let pod = s.pod("hello", "node-1").await;
    let (ingress, original) = (s.ingress("hello"), s.service("hello"));
    let hello = s.address(&ingress).await.http("hello.sample.com", "/");

    // The lab has no kube-proxy, so the managed Service's endpoints show where its node port leads.
    let managed = s.service(&hello.echo().await.service);
    let endpoints = format!(
        "/api/v1/namespaces/{}/endpoints/{}",
        s.name,
        hello.echo().await.service
    );
    let targets = async || {
        let endpoints = s
            .call("GET", &endpoints, &Value::Null)
            .await
            .unwrap_or_default();
        let subset = &endpoints["subsets"][0];
        json!([subset["addresses"][0]["ip"], subset["ports"][0]["port"]])
    };
    eventually_eq(
        "the managed Service's pod",
        json!([pod.address, 8080]),
        &targets,
    )
    .await;
    assert_eq!(s.get(&original).await.unwrap()["spec"]["type"], "ClusterIP");

    let next = s.pod("hello-next", "node-2").await;
    let traffic = hello.steadily().await;
    s.patch(
        &original,
        json!({"spec": {"selector": {"app": "hello-next"}}}),
    )
    .await;
    eventually_eq(
        "the managed Service's pod",
        json!([next.address, 8080]),
        &targets,
    )
    .await;
    assert_eq!(traffic.stop().await.phases().len(), 1);

    s.delete(&managed).await;
    until("the managed Service to serve again", async || {
        s.get(&managed).await.is_some() && hello.outcome().await != 503
    })
    .await;
    hello.echo().await;

    s.delete(&ingress).await;
    s.gone(&ingress).await;
    assert_eq!(s.get(&managed).await, None);
    assert!(s.get(&original).await.is_some());
}
