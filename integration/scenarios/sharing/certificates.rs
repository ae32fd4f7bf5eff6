//! One Ingress's certificate stops no other Ingress, and a certificate that serves is not lost.

use super::*;
use crate::addresses::delete;
use crate::tls::{presents, stored_secrets};

/// An Ingress of the group for `<name>.test`, with TLS from the Secret `name`.
fn secure(s: &Scenario, name: &str) -> Ingress {
    let host = format!("{name}.test");
    in_group(s, name)
        .route(&host, "/", "web")
        .tls(&[&host], name)
}

/// The group must still take the edit of another Ingress.
async fn assert_takes_edits(s: &Scenario, address: Address, ingress: &Ingress) {
    s.apply(&ingress.clone().route("added.test", "/", "web"))
        .await;
    address.http("added.test", "/").reaches("web").await;
}

/// A group with one valid Ingress, and an Ingress `odd` whose certificate HAProxy will reject.
struct Rejected {
    s: Scenario,
    ca: Authority,
    sound: Ingress,
    /// This Ingress is not yet applied.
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
async fn endurance_a_new_group_is_built_despite_a_certificate_that_haproxy_rejects() {
    let rejected = Rejected::prepare().await;
    let Rejected { s, sound, odd, .. } = &rejected;
    s.apply(odd).await;
    let _controller = s.config().start();

    // The wait has stages, since finding the bad certificate takes a rebuild and some forty writes.
    s.event(odd, &["Deleting", "ERROR"]).await;
    s.event(odd, &["CertificateUnusable"]).await;
    rejected.assert_is_set_aside(s.address(sound).await).await;
}

#[tokio::test]
async fn a_secret_whose_list_keeps_failing_is_reported_and_stops_no_other_ingress() {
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
    let plain = in_group(&s, "plain").route("plain.test", "/", "web");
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
async fn a_shared_wildcard_outlasts_its_last_holder_while_an_ingress_needs_it() {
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
