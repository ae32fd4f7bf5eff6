//! Logging in, staying logged in, and finding the services.

use std::time::Duration;

use crate::harness::*;

/// Starts a controller, which must serve an Ingress from the scenario's project.
async fn assert_serves(s: &Scenario, config: Config) -> Controller {
    let controller = config.start();
    let address = s.address(&s.apply_web().await).await;
    assert_eq!(address.http("web.test", "/").outcome().await, "web");
    assert_eq!(
        s.cloud.load_balancer().await["vip_address"],
        address.to_string()
    );
    controller
}

/// A config whose `openstack` section has these credentials and no others.
fn with_only(s: &Scenario, credentials: Value) -> Config {
    s.config()
        .set("openstack", credentials)
        .set("openstack.auth-url", &lab().auth_url)
}

fn logins(keystone: &Proxy) -> usize {
    keystone
        .calls()
        .iter()
        .filter(|call| call.summary() == "POST tokens")
        .count()
}

#[tokio::test]
async fn a_password_with_project_and_domain_names_logs_in() {
    let s = Scenario::start().await;
    let credentials = json!({
        "username": s.name,
        "password": s.cloud.user.password,
        "user-domain-name": "Default",
        "project-name": s.name,
        "project-domain-id": "default",
        "os-endpoint-type": "internal",
    });
    let _controller = assert_serves(&s, with_only(&s, credentials)).await;
}

#[tokio::test]
async fn an_application_credential_logs_in() {
    let s = Scenario::start().await;
    let path = format!("/users/{}/application_credentials", s.cloud.user.id);
    let made = s
        .cloud
        .keystone
        .create(&path, "application_credential", json!({"name": "ingress"}))
        .await;
    let credentials = json!({
        "application-credential-id": made["id"],
        "application-credential-secret": made["secret"],
    });
    let _controller = assert_serves(&s, with_only(&s, credentials)).await;
}

#[tokio::test]
async fn a_trust_logs_in_with_what_magnum_gives() {
    let s = Scenario::start().await;
    let trustee = s.user("trustee", &[]).await;
    let fields = json!({
        "trustor_user_id": s.cloud.user.id,
        "trustee_user_id": trustee.id,
        "project_id": s.project_id,
        "impersonation": true,
        "roles": [{"name": "member"}, {"name": "load-balancer_member"}],
    });
    let trust = s
        .cloud
        .keystone
        .create("/OS-TRUST/trusts", "trust", fields)
        .await;
    let credentials =
        json!({"user-id": trustee.id, "password": trustee.password, "trust-id": trust["id"]});
    let _controller = assert_serves(&s, with_only(&s, credentials)).await;
}

#[tokio::test]
async fn a_token_logs_in() {
    let s = Scenario::start().await;
    let credentials = json!({"token": s.cloud.token().await, "project-id": s.project_id});
    let _controller = assert_serves(&s, with_only(&s, credentials)).await;
}

#[tokio::test]
async fn a_token_is_renewed_before_it_expires() {
    let s = Scenario::start().await;
    let keystone = Proxy::start(Server::Keystone).await;
    // The real token stays good for an hour, so no 401 can be what prompts the renewal.
    let short_lived = Fault::rewrite(|answer| {
        let soon = jiff::Timestamp::now() + Duration::from_secs(10);
        answer["token"]["expires_at"] = json!(soon);
    });
    keystone.inject(Rule::on("POST", "tokens").times(1), short_lived);
    let _controller = assert_serves(&s, s.config().through(&keystone).resync_often()).await;

    eventually_eq("the logins", 2, async || logins(&keystone)).await;
    s.at_rest().await;
    assert_eq!(logins(&keystone), 2, "the second token is good for an hour");
}

#[tokio::test]
async fn a_401_brings_one_new_login_and_no_failure() {
    let s = Scenario::start().await;
    let (keystone, octavia) = (
        Proxy::start(Server::Keystone).await,
        Proxy::start(Server::Octavia).await,
    );
    let refused = octavia.inject(
        Rule::on("POST", "loadbalancers").times(1),
        Fault::status(401),
    );
    let _controller = assert_serves(&s, s.config().through(&keystone).through(&octavia)).await;

    assert_eq!((refused.hits(), logins(&keystone)), (1, 2));
    let events = s.events(&s.ingress("web")).await;
    assert!(events.iter().all(|event| !event.warning), "{events:#?}");
}

#[tokio::test]
async fn a_private_ca_and_a_client_certificate_are_used_and_required() {
    let s = Scenario::start().await;
    let (servers, clients) = (Authority::generate(), Authority::generate());
    let keystone = Proxy::start_tls(Server::Keystone, &servers, Some(&clients)).await;
    let octavia = Proxy::start_tls(Server::Octavia, &servers, Some(&clients)).await;
    let client = clients.issue(&["controller"]);
    let config = s
        .config()
        .through(&keystone)
        .through(&octavia)
        .set(
            "openstack.cert-file",
            s.file("client.crt", client.chain_pem),
        )
        .set("openstack.key-file", s.file("client.key", client.key_pem));

    let distrustful = config.start();
    s.event(&s.apply_web().await, &["certificate"]).await;
    assert_eq!(
        logins(&keystone),
        0,
        "the password went to a server that was not verified"
    );
    drop(distrustful);

    let config = config.set("openstack.ca-file", s.file("ca.crt", servers.root_pem()));
    let _controller = assert_serves(&s, config).await;
    assert!(octavia.calls().iter().any(Call::is_write));
}

#[tokio::test]
async fn a_missing_catalog_entry_lists_what_the_catalog_has() {
    let s = Scenario::start().await;
    let controller = s.config().set("openstack.region", "Atlantis").start();

    s.event(
        &s.apply_web().await,
        &["load-balancer", "Atlantis", &lab().region],
    )
    .await;
    assert!(controller.is_running());
}
