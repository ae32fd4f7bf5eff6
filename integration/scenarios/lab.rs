//! The lab and the harness alone, with no controller. If these fail, trust no other scenario.

use std::net::SocketAddr;
use std::time::Duration;

use base64::prelude::*;

use crate::harness::*;

/// Creates a load balancer in front of the Service `web` on these nodes.
async fn create_by_hand(s: &Scenario, subnet: &str, nodes: &[&Node], listeners: Value) -> Value {
    let port = s.node_port("web").await;
    let member = |node: &&Node| json!({"address": node.addresses[0], "protocol_port": port});
    let pool = json!({
        "name": "web",
        "protocol": "HTTP",
        "lb_algorithm": "ROUND_ROBIN",
        "members": nodes.iter().map(member).collect::<Value>(),
    });
    let fields = json!({"vip_subnet_id": subnet, "pools": [pool], "listeners": listeners});
    let created = s
        .cloud
        .octavia
        .create("/loadbalancers", "loadbalancer", fields)
        .await;
    s.cloud.active(&text(&created["id"])).await;
    created
}

fn listener(protocol: &str, port: u16) -> Value {
    json!({"protocol": protocol, "protocol_port": port, "default_pool": {"name": "web"}})
}

fn address(value: &Value) -> Address {
    Address(text(value).parse().unwrap())
}

async fn store(s: &Scenario, certificate: &Certificate) -> Value {
    let pem = s.file(
        "pair.pem",
        format!("{}{}", certificate.key_pem, certificate.chain_pem),
    );
    let bundle = s.file("pair.p12", "");
    let mut openssl = tokio::process::Command::new("openssl");
    openssl.args([
        "pkcs12", "-export", "-passout", "pass:", "-in", &pem, "-out", &bundle,
    ]);
    Finished::run(&mut openssl).await.success();
    let secret = json!({
        "payload": BASE64_STANDARD.encode(std::fs::read(bundle).unwrap()),
        "payload_content_type": "application/octet-stream",
        "payload_content_encoding": "base64",
    });
    s.cloud.barbican.post("/secrets", secret).await["secret_ref"].take()
}

#[tokio::test]
async fn a_load_balancer_made_by_hand_carries_traffic_in_every_lab() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let a = s.node("a").create().await;
    let b = s.node("b").subnets(&[Subnet::Second]).create().await;
    let created = create_by_hand(
        &s,
        &lab().subnet_id,
        &[&a, &b],
        json!([listener("HTTP", 80)]),
    )
    .await;
    let request = address(&created["vip_address"]).http("web.test", "/");
    request.spreads_over(&[&a.name, &b.name]).await;

    let fields = json!({"floating_network_id": lab().external_network_id, "port_id": created["vip_port_id"]});
    let floating = s
        .cloud
        .neutron
        .create("/floatingips", "floatingip", fields)
        .await;
    address(&floating["floating_ip_address"])
        .http("web.test", "/")
        .reaches("web")
        .await;

    let port = s.node_port("web").await;
    let traffic = request.steadily().await;
    let refusals = [&a, &b].map(|node| lab().refuse(SocketAddr::new(node.addresses[0], port)));
    request.answers(503).await;
    let expected = [Outcome::Service("web".into()), Outcome::Status(503)];
    assert_eq!(traffic.stop().await.phases(), expected);
    drop(refusals);
    request.reaches("web").await;

    lab()
        .set_provisioning_status("load_balancer", &text(&created["id"]), "ERROR")
        .await;
    assert_eq!(
        s.cloud.load_balancer().await["provisioning_status"],
        "ERROR"
    );
    drop(s);
    request.becomes_unreachable().await;
}

#[tokio::test]
async fn tls_http2_and_allow_lists_work_over_ipv6() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let node = s.node("a").subnets(&[Subnet::Ipv6]).create().await;
    let authority = Authority::generate();
    let certificate = authority.issue(&["web.test"]);
    let mut https = listener("TERMINATED_HTTPS", 443);
    https["default_tls_container_ref"] = store(&s, &certificate).await;
    https["allowed_cidrs"] = json!(["fd00:99::7/128"]);
    let created = create_by_hand(&s, &lab().ipv6_subnet_id, &[&node], json!([https])).await;

    let stranger = address(&created["vip_address"]).https("web.test", "/");
    let allowed = stranger.clone().from("fd00:99::7");
    allowed.reaches("web").await;
    let answer = allowed
        .clone()
        .trusting(&authority)
        .http2()
        .send()
        .await
        .unwrap();
    assert_eq!(answer.version, http::Version::HTTP_2);
    assert_eq!(answer.certificate, Some(certificate.der));
    assert_eq!(answer.echo.unwrap().address, node.addresses[0]);
    assert!(
        allowed
            .trusting(&Authority::generate())
            .send()
            .await
            .is_err()
    );
    assert_eq!(stranger.outcome().await, Outcome::Unreachable);
}

#[tokio::test]
async fn the_proxy_fails_the_chosen_calls_and_the_log_attributes_them_in_every_lab() {
    let s = Scenario::start().await;
    let (authority, clients) = (Authority::generate(), Authority::generate());
    let proxy = Proxy::start_tls(Server::Octavia, &authority, Some(&clients)).await;
    let log = s.calls(Server::Octavia);
    let Certificate {
        chain_pem, key_pem, ..
    } = clients.issue(&["client"]);
    let client = reqwest::Client::builder()
        .user_agent("octavia-ingress-controller/0")
        .tls_certs_only([reqwest::Certificate::from_pem(authority.root_pem().as_bytes()).unwrap()])
        .identity(reqwest::Identity::from_pem((key_pem + &chain_pem).as_bytes()).unwrap())
        .build()
        .unwrap();
    let (url, token) = (
        format!("{}/v2.0/lbaas/pools", proxy.url),
        s.cloud.token().await,
    );
    let get = async |fault| {
        proxy.inject(Rule::on("GET", "pools").times(1), fault);
        client.get(&url).header("X-Auth-Token", &token).send().await
    };

    assert!(get(Fault::Down).await.is_err());
    let busy = get(Fault::status(429).header("Retry-After", "3"))
        .await
        .unwrap();
    assert_eq!(
        (
            busy.status().as_u16(),
            busy.headers()["Retry-After"].as_bytes()
        ),
        (429, &b"3"[..])
    );
    assert_eq!(log.reads().len(), 0);
    assert!(get(Fault::Down.after_forwarding()).await.is_err());
    assert_eq!(log.reads().len(), 1);
    let late = Fault::status(504).forwarding_after(Duration::from_millis(300));
    assert_eq!(get(late).await.unwrap().status(), 504);
    eventually_eq("the server's reads", 2, async || log.reads().len()).await;
    let padded = get(Fault::Oversized(1 << 20)).await.unwrap();
    assert!(padded.bytes().await.unwrap().len() > 1 << 20);

    s.cloud.load_balancers().await;
    assert_eq!(log.reads().len(), 3, "the harness's own calls do not count");
}

#[tokio::test]
async fn barbican_denies_a_user_whom_octavia_admits() {
    let s = Scenario::start().await;
    let limited = Cloud::new(s.user("limited", &["member", "no-secrets"]).await);
    let post = async |cloud: &Cloud| {
        cloud
            .barbican
            .try_call("POST", "/secrets", json!({}))
            .await
            .0
    };

    assert_eq!((post(&s.cloud).await, post(&limited).await), (201, 403));
    assert_eq!(
        limited
            .octavia
            .try_call("GET", "/loadbalancers", Value::Null)
            .await
            .0,
        200
    );
}

#[tokio::test]
async fn applying_again_drops_only_what_the_manifest_dropped_in_every_lab() {
    let s = Scenario::start().await;
    let ingress = s.ingress("web").route("web.test", "/", "web:http");
    s.apply(
        &ingress
            .clone()
            .annotate("internal", "false")
            .default_backend("web"),
    )
    .await;
    s.patch(
        &ingress,
        json!({"metadata": {"finalizers": ["lab.test/keep"]}}),
    )
    .await;
    s.patch_status(
        &ingress,
        json!({"loadBalancer": {"ingress": [{"ip": "10.0.0.9"}]}}),
    )
    .await;

    let stored = s.apply(&ingress).await;
    assert_eq!(stored["spec"], ingress.manifest()["spec"]);
    assert_eq!(
        stored["metadata"]["annotations"],
        ingress.manifest()["metadata"]["annotations"]
    );
    assert_eq!(stored["metadata"]["finalizers"], json!(["lab.test/keep"]));
    assert_eq!(s.address(&ingress).await.to_string(), "10.0.0.9");
}
