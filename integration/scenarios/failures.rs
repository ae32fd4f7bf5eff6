//! The ways in which the Go controller failed its first user, and a config that cannot be right.

use crate::harness::*;

#[tokio::test]
async fn an_unresolvable_auth_url_is_explained_and_ends_nothing() {
    let s = Scenario::start().await;
    let controller = s.config().unset("resolver").start();
    let ingress = s.apply_web().await;

    s.event(&ingress, &["iaas-ctrl", "resolver.hosts"]).await;
    assert_eq!(controller.get("/healthz").await.unwrap().0, 200);
}

#[tokio::test]
async fn an_unresolvable_catalog_endpoint_is_explained_and_ends_nothing() {
    let s = Scenario::start().await;
    let keystone = Proxy::start(Server::Keystone).await;
    let controller = s.config().unset("resolver").through(&keystone).start();
    let ingress = s.apply_web().await;

    s.event(&ingress, &["iaas-ctrl", "resolver.hosts"]).await;
    assert!(
        keystone.calls().iter().any(|call| call.status == 201),
        "the login itself worked"
    );
    assert_eq!(controller.get("/healthz").await.unwrap().0, 200);
}

#[tokio::test]
async fn ingresses_of_both_beta_groups_are_served_once_each_beside_pike() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let _controller = s.config().start();
    let versions = [
        ("old", "extensions/v1beta1"),
        ("new", "networking.k8s.io/v1beta1"),
    ];
    let ingresses = versions.map(|(name, version)| {
        Ingress::in_version(version, &s.name, name)
            .class(&s.name)
            .route("web.test", "/", "web:http")
    });
    for ingress in &ingresses {
        s.apply(ingress).await;
    }

    for ingress in &ingresses {
        assert_eq!(
            s.address(ingress)
                .await
                .http("web.test", "/")
                .outcome()
                .await,
            "web"
        );
    }
    assert_eq!(s.cloud.load_balancers().await.len(), 2);
}

#[tokio::test]
async fn an_ingress_made_while_octavia_is_down_is_served_when_it_returns() {
    let s = Scenario::start().await;
    let octavia = Proxy::start(Server::Octavia).await;
    let down = octavia.inject(Rule::all(), Fault::Down);
    let controller = s.config().through(&octavia).start();
    let ingress = s.apply_web().await;

    s.event(&ingress, &[&octavia.address.to_string()]).await;
    down.hit(3).await;
    assert_eq!(s.published(&ingress).await, None);

    octavia.heal();
    assert_eq!(
        s.address(&ingress)
            .await
            .http("web.test", "/")
            .outcome()
            .await,
        "web"
    );
    assert!(controller.is_running());
}

#[tokio::test]
async fn pike_refuses_the_batch_member_update_once_and_gets_members_one_by_one() {
    let s = Scenario::start().await;
    let calls = s.calls(Server::Octavia);
    let mut nodes = vec![s.node("a").create().await.name];
    let _controller = s.config().own_nodes().start();
    let ingress = s.apply_web().await;
    let request = s.address(&ingress).await.http("web.test", "/");

    for name in ["b", "c"] {
        nodes.push(s.node(name).create().await.name);
        request
            .spreads_over(&nodes.iter().map(String::as_str).collect::<Vec<_>>())
            .await;
    }

    let count = |summary| {
        calls
            .writes()
            .iter()
            .filter(|write| *write == summary)
            .count()
    };
    assert!(
        count("PUT members") <= 1,
        "asked again: {:?}",
        calls.writes()
    );
    assert_eq!(count("POST members"), 2, "{:?}", calls.writes());
    let events = s.events(&ingress).await;
    assert!(events.iter().all(|event| !event.warning), "{events:#?}");
}

#[tokio::test]
async fn a_refused_call_is_reported_with_its_request_body_in_every_lab() {
    let s = Scenario::start().await;
    let controller = s
        .config()
        .set("octavia.provider", "no-such-provider")
        .start();
    let ingress = s.apply_web().await;

    let event = s
        .event(
            &ingress,
            &["Failed", "POST", "loadbalancers", "400", "no-such-provider"],
        )
        .await;
    assert!(event.warning);
    // Only the request's body holds this field and its value.
    controller
        .logged(&["400", "vip_subnet_id", &lab().subnet_id])
        .await;
}

#[tokio::test]
async fn a_bad_config_gets_one_message_with_the_key_and_line_and_no_password() {
    let s = Scenario::start().await;
    let config = "\
cluster-name: demo
openstack:
  auth-url: http://iaas-ctrl:5000/v3
  username: demo
  password: hunter2-next-door
  tls-insecure: perhaps
octavia:
  subnet-id: any
";
    let Finished {
        code,
        stdout,
        stderr,
    } = s.config().text(config).run(&[]).await;

    let output = stdout + &stderr;
    assert!(
        code.is_some_and(|code| code != 0 && code != 101),
        "{code:?}: {output}"
    );
    assert_eq!(
        output
            .lines()
            .filter(|line| line.contains("tls-insecure"))
            .count(),
        1,
        "{output}"
    );
    assert!(output.contains("line 6"), "{output}");
    assert!(!output.contains("hunter2"), "{output}");
}
