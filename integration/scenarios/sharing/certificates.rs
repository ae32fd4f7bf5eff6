//! One member's certificate stops nobody else, and a certificate that serves is not lost.

use std::fs;

use super::*;
use crate::addresses::delete;
use crate::tls::{openssl, presents, stored_secrets};

/// A member for `<name>.test`, with TLS from the Secret `name`.
fn secure(s: &Scenario, name: &str) -> Ingress {
    let host = format!("{name}.test");
    member(s, name).route(&host, "/", "web").tls(&[&host], name)
}

/// The group must still take the edit of another member.
async fn assert_takes_edits(s: &Scenario, address: Address, ingress: &Ingress) {
    s.apply(&ingress.clone().route("added.test", "/", "web"))
        .await;
    address.http("added.test", "/").reaches("web").await;
}

#[tokio::test]
async fn an_rsa_1024_certificate_is_never_sent_and_the_group_goes_on() {
    let s = Scenario::start().await;
    let (ca, sound, weak) = (
        Authority::generate(),
        secure(&s, "sound"),
        secure(&s, "weak"),
    );
    s.services(&["web"]).await;
    s.apply(&s.secret("sound", &ca.issue(&["sound.test"])))
        .await;
    s.apply(&sound).await;
    let _controller = s.config().start();
    let address = s.address(&sound).await;
    let traffic = address
        .https("sound.test", "/")
        .trusting(&ca)
        .steadily()
        .await;
    let barbican = s.calls(Server::Barbican);

    let key = s.file("weak.key", openssl(&["genrsa", "1024"]).await);
    let certificate = Certificate {
        chain_pem: openssl(&["req", "-x509", "-key", &key, "-subj", "/CN=weak.test"]).await,
        key_pem: fs::read_to_string(key).unwrap(),
        der: Vec::new(),
    };
    s.apply(&s.secret("weak", &certificate)).await;
    s.apply(&weak).await;
    s.event(&weak, &["CertificateUnusable", "RSA"]).await;
    assert_takes_edits(&s, address, &sound).await;
    assert_eq!(barbican.writes(), [""; 0]);
    traffic.stop().await.assert_only(&["web"]);
}

/// A group with one sound member, and a member `odd` whose certificate HAProxy will reject.
struct Rejected {
    s: Scenario,
    ca: Authority,
    sound: Ingress,
    /// Not yet applied.
    odd: Ingress,
}

impl Rejected {
    async fn prepare() -> Self {
        let (s, ca) = (Scenario::start().await, Authority::generate());
        let (sound, odd) = (secure(&s, "sound"), secure(&s, "odd"));
        s.services(&["web"]).await;
        s.apply(&s.secret("sound", &ca.issue(&["sound.test"])))
            .await;
        s.apply(&s.secret("odd", &ca.issue_unloadable(&["odd.test"])))
            .await;
        s.apply(&sound).await;
        Self { s, ca, sound, odd }
    }

    async fn assert_is_set_aside(&self, address: Address) {
        let Self { s, ca, sound, odd } = self;
        s.event(odd, &["CertificateUnusable", "/odd"]).await;
        assert_takes_edits(s, address, sound).await;
        address
            .https("sound.test", "/")
            .trusting(ca)
            .reaches("web")
            .await;
    }
}

#[tokio::test]
async fn a_certificate_that_haproxy_rejects_is_set_aside_until_it_is_reissued() {
    let rejected = Rejected::prepare().await;
    let Rejected { s, ca, sound, odd } = &rejected;
    let _controller = s.config().start();
    let address = s.address(sound).await;
    let traffic = address
        .https("sound.test", "/")
        .trusting(ca)
        .steadily()
        .await;

    s.apply(odd).await;
    rejected.assert_is_set_aside(address).await;
    let events = s.events(sound).await;
    let is_blamed = events.iter().any(|it| it.reason == "CertificateUnusable");
    assert!(!is_blamed, "{events:#?}");

    let reissued = ca.issue(&["odd.test"]);
    s.apply(&s.secret("odd", &reissued)).await;
    presents(address, "odd.test", ca, &reissued).await;
    address.https("odd.test", "/").reaches("web").await;
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn a_certificate_that_haproxy_rejects_does_not_keep_a_new_group_from_being_built() {
    let rejected = Rejected::prepare().await;
    let Rejected { s, sound, odd, .. } = &rejected;
    s.apply(odd).await;
    let _controller = s.config().start();

    // In stages, since finding the culprit takes a rebuild and some forty writes.
    s.event(odd, &["Deleting", "ERROR"]).await;
    s.event(odd, &["CertificateUnusable"]).await;
    rejected.assert_is_set_aside(s.address(sound).await).await;
}

#[tokio::test]
async fn a_rejected_certificate_goes_with_its_ingress_also_after_a_restart() {
    let Rejected { s, ca, sound, odd } = Rejected::prepare().await;
    let octavia = Proxy::start(Server::Octavia).await;
    let controller = s.config().through(&octavia).start();
    let address = s.address(&sound).await;
    let traffic = address
        .https("sound.test", "/")
        .trusting(&ca)
        .steadily()
        .await;

    let kill = Fault::hook(controller.killer()).after_forwarding();
    octavia.inject(Rule::on("PUT", "listeners").times(1), kill);
    s.apply(&odd).await;
    let listeners_in_error = async || {
        let listeners = s.cloud.octavia.list("/listeners").await;
        listeners
            .iter()
            .any(|it| it["provisioning_status"] == "ERROR")
    };
    until("a listener in ERROR", &listeners_in_error).await;
    s.delete(&odd).await;
    controller.restart();

    s.gone(&odd).await;
    assert_takes_edits(&s, address, &sound).await;
    eventually_eq("a listener in ERROR", false, &listeners_in_error).await;
    eventually_eq("the stored secrets", 1, async || {
        stored_secrets(&s).await.len()
    })
    .await;
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn a_secret_whose_list_keeps_failing_is_reported_and_stops_nobody() {
    let s = Scenario::start().await;
    let api = ApiProxy::start().await;
    api.judge(|call| match call.is_on("secrets") {
        true => Verdict::Fail,
        false => Verdict::Pass,
    });
    let ca = Authority::generate();
    let certificate = ca.issue(&["unread.test"]);
    s.services(&["web"]).await;
    s.apply(&s.secret("unread", &certificate)).await;
    let plain = member(&s, "plain").route("plain.test", "/", "web");
    let unread = secure(&s, "unread");
    apply_all(&s, &[&plain, &unread]).await;
    let _controller = s.config().through_api(&api).start();

    let address = s.address(&plain).await;
    assert_eq!(address.http("plain.test", "/").outcome().await, "web");
    s.event(&unread, &["CertificateUnusable"]).await;
    assert_eq!(address.http("unread.test", "/").outcome().await, 503);

    api.heal();
    presents(address, "unread.test", &ca, &certificate).await;
}

/// Gives the tenant's host TLS with this certificate, and returns the Secret.
async fn apply_with_tls(s: &Scenario, tenant: &Tenant, certificate: &Certificate) -> Value {
    let secret = s.secret_in(&tenant.namespace, "tls", certificate);
    s.apply(&secret).await;
    let host = text(&tenant.ingress.manifest()["spec"]["rules"][0]["host"]);
    s.apply(&tenant.ingress.clone().tls(&[&host], "tls")).await;
    secret
}

#[tokio::test]
async fn a_last_good_certificate_keeps_its_names_from_other_namespaces() {
    let s = Scenario::start().await;
    let config = class_group(&s, &[]).await;
    let (bank, rival) = (
        Tenant::create(&s, "bank").await,
        Tenant::create(&s, "rival").await,
    );
    let certificate = Authority::generate().issue(&["bank.apps.test", "login.test"]);
    let secret = apply_with_tls(&s, &bank, &certificate).await;
    let controller = config.start();
    let address = s.address(&bank.ingress).await;

    // After a restart, only Barbican knows the names.
    controller.kill();
    s.delete(&secret).await;
    let claiming = rival.ingress.route("login.test", "/", "rival");
    s.apply(&claiming).await;
    controller.restart();

    s.address(&claiming).await;
    assert_eq!(address.https("login.test", "/").outcome().await, 503);
    assert_eq!(
        address.http("rival.apps.test", "/").outcome().await,
        "rival"
    );
    s.event(&claiming, &["Conflict", "login.test"]).await;
}

#[tokio::test]
async fn a_shared_wildcard_outlasts_its_last_holder_while_a_member_needs_it() {
    let s = Scenario::start().await;
    let config = class_group(&s, &[]).await;
    let (holder, needy) = (
        Tenant::create(&s, "holder").await,
        Tenant::create(&s, "needy").await,
    );
    let ca = Authority::generate();
    let wildcard = ca.issue(&["*.apps.test"]);
    apply_with_tls(&s, &holder, &wildcard).await;
    let copy = apply_with_tls(&s, &needy, &wildcard).await;
    let _controller = start_resyncing(config);
    let request = s
        .address(&needy.ingress)
        .await
        .https("needy.apps.test", "/");
    let traffic = request.trusting(&ca).steadily().await;

    s.delete(&copy).await;
    s.event(&needy.ingress, &["CertificateUnusable"]).await;
    delete(&s, &holder.ingress).await;
    s.at_rest().await;
    traffic.stop().await.assert_only(&["needy"]);
    assert_eq!(stored_secrets(&s).await.len(), 1);
}
