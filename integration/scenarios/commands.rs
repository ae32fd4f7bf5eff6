//! `plan`, `status`, `release` and `cleanup`, beside a real controller.

use crate::harness::*;

/// Runs a command that must exit with `code`, and returns all that it printed.
async fn run(config: &Config, args: &[&str], code: i32) -> String {
    let ended = config.run(args).await;
    let output = ended.stdout + &ended.stderr;
    println!("$ {}\n{output}", args.join(" "));
    assert_eq!(ended.code, Some(code));
    output
}

#[track_caller]
fn assert_line(output: &str, words: &[&str]) {
    let mut lines = output.lines();
    let found = lines.any(|line| words.iter().all(|word| line.contains(word)));
    assert!(found, "no line has {words:?}");
}

async fn until_nothing_is_planned(config: &Config) {
    eventually_within(
        std::time::Duration::from_secs(180),
        "an empty plan",
        async || {
            let ended = config.run(&["plan"]).await;
            let idle = ended.code == Some(0) && ended.stdout.starts_with("0 steps, 0 problems");
            if idle { Ok(()) } else { Err(ended) }
        },
    )
    .await;
}

async fn status(config: &Config) -> Value {
    serde_json::from_str(&config.run(&["status", "-o", "json"]).await.success()).unwrap()
}

#[tokio::test]
async fn plan_and_status_follow_an_ingress_from_its_manifest_to_garbage_in_every_lab() {
    let s = Scenario::start().await;
    let node = s.node("a").create().await;
    let config = s.config().own_nodes().unset("leader-election");
    let config = config.set("octavia.manage-security-groups", true);
    assert_line(&run(&config, &["plan"], 0).await, &["0 steps"]);
    assert_eq!(status(&config).await, json!([]));

    s.phase("plan a manifest");
    let logs = [Server::Octavia, Server::Neutron].map(|it| s.calls(it));
    let ingress = s.ingress("web").route("web.test", "/api", "web");
    let foreign = s.ingress("foreign").class("nginx").default_backend("web");
    let manifests = [
        s.service("web").manifest(),
        ingress.manifest(),
        foreign.manifest(),
    ];
    let file = s.file(
        "app.yaml",
        manifests.map(|it| it.to_string()).join("\n---\n"),
    );
    let preview = run(&config, &["plan", "-f", &file], 1).await;
    let service = format!("Service {}/web:80", s.name);
    assert_line(&preview, &["create load balancer", "web.test"]);
    assert_line(&preview, &["route web.test/api", &service]);
    assert_line(&preview, &["create security group"]);
    assert_line(&preview, &["security groups of port", &node.port_ids[0]]);
    assert_line(&preview, &["foreign would be ignored"]);
    assert_eq!(s.get(&ingress).await, None);
    assert!(logs.iter().all(|log| log.writes().is_empty()));
    let broken = s.file("broken.yaml", "kind: [");
    let refused = run(&config, &["plan", "-f", &broken], 2).await;
    assert_line(&refused, &["broken.yaml", "not valid YAML"]);
    let mut unreadable = ingress.manifest();
    unreadable["spec"]["rules"] = "none".into();
    let unreadable = s.file("unreadable.yaml", unreadable.to_string());
    let refused = run(&config, &["plan", "-f", &unreadable], 2).await;
    assert_line(&refused, &["unreadable.yaml", "cannot read Ingress"]);

    s.phase("status of a served Ingress");
    s.services(&["web"]).await;
    s.apply(&ingress).await;
    assert_eq!(status(&config).await[0]["load_balancer"], Value::Null);
    let controller = config.start();
    let address = s.address(&ingress).await.to_string();
    until_nothing_is_planned(&config).await;
    controller.terminate().await;

    let id = text(&s.cloud.load_balancer().await["id"]);
    let calls = s.calls(Server::Octavia);
    let table = run(&config, &["status"], 0).await;
    assert_line(&table, &[&s.name, "web", &address, &id, "ACTIVE", " 1 "]);
    let reads = calls.reads();
    assert_eq!(reads.len(), 2, "{reads:#?}");
    let by_id = reads.iter().all(|call| call.path.contains(&id));
    assert_eq!(by_id, lab().is_pike(), "{reads:#?}");

    s.phase("plan an edit");
    let edited = ingress.clone().route("shop.test", "/", "shop");
    let file = s.file("edited.json", edited.manifest().to_string());
    let preview = run(&config, &["plan", "-f", &file], 1).await;
    assert_line(&preview, &["route shop.test", "/shop:80"]);
    assert_line(&preview, &["!", "BackendUnavailable", "/shop"]);

    s.phase("release, delete and clean up");
    run(&config, &["release", "--yes"], 0).await;
    s.delete(&ingress).await;
    s.gone(&ingress).await;
    let garbage = run(&config, &["plan"], 1).await;
    assert_line(&garbage, &["Left by an Ingress that is gone", &id]);
    assert_line(&garbage, &["delete load balancer", &id]);
    assert_line(&garbage, &["delete security group"]);
    run(&config, &["cleanup", "--yes"], 0).await;
    assert_line(&run(&config, &["plan"], 0).await, &["0 steps"]);
    assert!(s.cloud.load_balancers().await.is_empty());
}

#[tokio::test]
async fn plan_shows_a_takeover_from_the_go_controller_and_cleanup_leaves_its_objects() {
    let s = Scenario::start().await;
    let fields = json!({
        "name": format!("kube_ingress_{0}_{0}_web", s.name),
        "description": format!("Kubernetes ingress web in namespace {0} from cluster {0}", s.name),
        "vip_subnet_id": lab().subnet_id,
        "listeners": [{"protocol": "HTTP", "protocol_port": 80}],
    });
    let octavia = &s.cloud.octavia;
    let id = text(
        &octavia
            .create("/loadbalancers", "loadbalancer", fields)
            .await["id"],
    );
    s.cloud.active(&id).await;
    let _ = s.apply_web().await;

    let (config, calls) = (s.config(), s.calls(Server::Octavia));
    let plan = run(&config, &["plan"], 1).await;
    assert_line(&plan, &[&id, "built by the Go controller"]);
    assert_line(&plan, &["adopt load balancer", &id]);
    assert_line(&plan, &["route web.test"]);
    assert!(!plan.contains("create load balancer"));
    assert_line(
        &run(&config, &["status"], 0).await,
        &[&id, "not adopted yet"],
    );
    let cleanup = run(&config, &["cleanup", "--yes"], 0).await;
    assert_line(&cleanup, &["Nothing to delete"]);
    assert!(calls.writes().is_empty());
}

#[tokio::test]
async fn uninstalling_releases_and_deletes_what_is_ours_once_the_controller_has_stopped() {
    let s = Scenario::start().await;
    s.node("a").create().await;
    let config = (s.config().own_nodes().unset("leader-election"))
        .set("cluster-id", "ours")
        .set("octavia.manage-security-groups", true);
    let other = (s.config().set("cluster-name", format!("other-{}", s.name)))
        .set("ingress.class", format!("other-{}", s.name));
    let (controller, _other) = (config.start(), other.start());

    s.services(&["web"]).await;
    let certificate = Authority::generate().issue(&["web.test"]);
    s.apply(&s.secret("tls", &certificate)).await;
    let public = |name| {
        let ingress = s.ingress(name).route("web.test", "/", "web");
        ingress.annotate("internal", "false")
    };
    let secure = public("secure").tls(&["web.test"], "tls");
    let kept = public("kept").annotate("keep-floatingip", "true");
    let theirs = public("theirs").class(&format!("other-{}", s.name));
    for ingress in [&secure, &kept, &theirs] {
        s.apply(ingress).await;
    }
    let secure_address = s.address(&secure).await;
    let (kept_address, their_address) = (s.address(&kept).await, s.address(&theirs).await);
    until_nothing_is_planned(&config).await;
    let row = &status(&config).await[1];
    assert_eq!(row["addresses"], json!([secure_address.to_string()]));
    assert_eq!(row["certificates"][0]["not_after"], "4096-01-01T00:00:00Z");

    s.phase("the commands refuse while the controller runs");
    for command in ["release", "cleanup"] {
        let refusal = run(&config, &[command, "--yes"], 2).await;
        assert_line(&refusal, &["holds the Lease"]);
    }
    // A killed controller still holds the Lease, but no longer renews it.
    controller.kill();

    s.phase("release");
    let finalizers = async |ingress| s.get(ingress).await.unwrap()["metadata"]["finalizers"].take();
    let listed = run(&config, &["release"], 0).await;
    assert!(listed.contains("/kept") && listed.contains("/secure") && !listed.contains("theirs"));
    assert_ne!(finalizers(&secure).await, Value::Null);
    run(&config, &["release", "--yes"], 0).await;
    assert_eq!(finalizers(&secure).await, Value::Null);
    assert_eq!(finalizers(&kept).await, Value::Null);
    assert_ne!(finalizers(&theirs).await, Value::Null);
    let request = secure_address.https("web.test", "/");
    assert_eq!(request.outcome().await, "web");

    s.phase("cleanup lists its steps");
    let clusterless = config.set("kubernetes.api-host", "127.0.0.1:9");
    let listed = run(&clusterless, &["cleanup"], 0).await;
    assert_line(&listed, &[&kept_address.to_string(), "stays"]);
    assert_eq!(s.cloud.load_balancers().await.len(), 3);
    assert_line(&listed, &["6 steps"]);

    s.phase("cleanup meets a failure");
    let octavia = Proxy::start(Server::Octavia).await;
    let id = text(&row["load_balancer"]["id"]);
    let its_deletion = Rule::when(move |call| call.is_write() && call.path.contains(&id));
    octavia.inject(its_deletion, Fault::answer(500, "out of order"));
    let hindered = clusterless.clone().through(&octavia);
    let progress = run(&hindered, &["cleanup", "--yes"], 2).await;
    assert_line(&progress, &["cannot delete load balancer", "out of order"]);
    assert_line(&progress, &["done: delete load balancer", "_kept"]);
    let secrets = s.cloud.barbican.list("/secrets").await;
    assert_eq!(secrets.len(), 1, "a secret went before its load balancer");

    s.phase("cleanup finishes");
    let progress = run(&clusterless, &["cleanup", "--yes"], 0).await;
    assert_line(&progress, &["[4/4] done: delete security group"]);

    let remaining = text(&s.cloud.load_balancer().await["name"]);
    assert!(remaining.ends_with("theirs"));
    assert_eq!(their_address.http("web.test", "/").outcome().await, "web");
    let floating = s.cloud.neutron.list("/floatingips").await;
    let mut addresses: Vec<_> = (floating.iter())
        .map(|ip| Address(text(&ip["floating_ip_address"]).parse().unwrap()))
        .collect();
    addresses.retain(|address| *address != their_address);
    assert_eq!(addresses, [kept_address]);
    assert!(s.cloud.barbican.list("/secrets").await.is_empty());
    let groups = s.cloud.neutron.list("/security-groups").await;
    assert!(
        groups
            .iter()
            .all(|it| !text(&it["name"]).starts_with("kube_ingress"))
    );
}
