//! HTTPS through Barbican: what is served, what is redirected, and what happens to bad Secrets.

use std::fs;

use base64::prelude::*;
use jiff::{SignedDuration, Timestamp, tz::TimeZone};
use rcgen::KeyPair;

use crate::harness::*;

/// Waits until `host` is served with this certificate, by a chain that leads to the root.
pub async fn presents(address: Address, host: &str, ca: &Authority, certificate: &Certificate) {
    let request = address.https(host, "/").trusting(ca);
    until(&format!("the certificate of {request}"), async || {
        let answer = request.send().await;
        answer.is_ok_and(|answer| answer.certificate.as_ref() == Some(&certificate.der))
    })
    .await;
}

pub async fn stored_secrets(s: &Scenario) -> Vec<String> {
    let secrets = s.cloud.barbican.list("/secrets?limit=100").await;
    secrets.iter().map(|each| text(&each["name"])).collect()
}

pub async fn openssl(args: &[&str]) -> String {
    let mut command = tokio::process::Command::new("openssl");
    Finished::run(command.args(args)).await.success()
}

/// A certificate for a key that `generate` makes, with the key as `convert` writes it.
async fn issue_with_openssl(
    s: &Scenario,
    ca: &Authority,
    host: &str,
    (generate, convert): (&[&str], &[&str]),
) -> Certificate {
    let file = s.file(&format!("{host}.key"), openssl(generate).await);
    let key = KeyPair::from_pem(&openssl(&["pkey", "-in", &file]).await).unwrap();
    Certificate {
        key_pem: match convert {
            [] => fs::read_to_string(file).unwrap(),
            _ => openssl(&[convert, &["-in", &file]].concat()).await,
        },
        ..ca.issue_with(&[host], &key, |_| ())
    }
}

fn as_notepad_saves(pem: &str) -> Vec<u8> {
    format!("\u{feff}{}", pem.trim_end().replace('\n', "\r\n")).into()
}

fn as_powershell_saves(pem: &str) -> Vec<u8> {
    let text = format!("\u{feff}{}", pem.replace('\n', "\r\n"));
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[track_caller]
fn assert_no_backend(seen: &Seen) {
    let reached = |outcome: &Outcome| matches!(outcome, Outcome::Service(_));
    assert!(!seen.outcomes.iter().any(reached), "{:?}", seen.phases());
}

#[tokio::test]
async fn every_form_of_key_is_served_by_name_with_its_chain() {
    type Form<'a> = (&'a str, (&'a [&'a str], &'a [&'a str]), fn(&str) -> Vec<u8>);
    let rsa: &[&str] = &["genpkey", "-algorithm", "RSA"];
    let p256: &[&str] = &["ecparam", "-genkey", "-name", "prime256v1"];
    let p384: &[&str] = &["ecparam", "-genkey", "-name", "secp384r1"];
    let (pkcs1, pkcs8): (&[&str], &[&str]) = (&["rsa", "-traditional"], &["pkey"]);
    let plain = |pem: &str| pem.as_bytes().to_vec();
    let forms: [Form; 6] = [
        ("rsa-pkcs1", (rsa, pkcs1), plain),
        ("rsa-pkcs8", (rsa, pkcs8), plain),
        ("sec1-after-parameters", (p256, &[]), plain),
        ("ecdsa-pkcs8", (p384, pkcs8), plain),
        ("notepad", (rsa, pkcs1), as_notepad_saves),
        ("powershell", (p256, &["ec"]), as_powershell_saves),
    ];
    let s = Scenario::start().await;
    let ca = Authority::generate();
    s.services(&["web"]).await;
    let mut ingress = s.ingress("web").route("", "/", "web");
    ingress = ingress.annotate("ssl-redirect", "false");
    let mut issued = Vec::new();
    for (name, commands, save) in forms {
        let host = format!("{name}.test");
        let certificate = issue_with_openssl(&s, &ca, &host, commands).await;
        let mut secret = s.secret(name, &certificate);
        secret["data"] = json!({
            "tls.crt": BASE64_STANDARD.encode(save(&certificate.chain_pem)),
            "tls.key": BASE64_STANDARD.encode(save(&certificate.key_pem)),
        });
        s.apply(&secret).await;
        ingress = ingress.tls(&[&host], name);
        issued.push((host, certificate));
    }
    s.apply(&ingress).await;
    let octavia = s.calls(Server::Octavia);
    let _controller = s.config().start();

    let address = s.address(&ingress).await;
    for (host, certificate) in &issued {
        presents(address, host, &ca, certificate).await;
        assert_eq!(address.https(host, "/").outcome().await, "web");
    }
    let unknown = address.https("unknown.test", "/").send().await.unwrap();
    assert_eq!(unknown.certificate.as_ref(), Some(&issued[0].1.der));
    assert_eq!(address.http(&issued[0].0, "/").outcome().await, "web");
    assert_eq!(octavia.writes(), ["POST loadbalancers"]);
}

#[tokio::test]
async fn tls_is_added_renewed_broken_and_removed_on_a_live_ingress() {
    let s = Scenario::start().await;
    let _controller = s.config().resync_often().start();
    s.services(&["web"]).await;
    let plain = s.ingress("web").route("web.test", "/", "web");
    let plain = plain.route("plain.test", "/", "web");
    s.apply(&plain).await;
    let address = s.address(&plain).await;
    let bystander = address.http("plain.test", "/").steadily().await;

    s.phase("add TLS");
    let ca = Authority::generate();
    let first = ca.issue(&["web.test"]);
    let http = address.http("web.test", "/a/b?c=d");
    let moving = http.steadily().await;
    s.apply(&s.secret("tls", &first)).await;
    s.apply(&plain.clone().tls(&["web.test"], "tls")).await;
    http.answers(308).await;
    let https = address.https("web.test", "/").trusting(&ca);
    assert_eq!(https.echo().await.headers["x-forwarded-proto"], "https");
    let redirect = http.send().await.unwrap();
    assert_eq!(redirect.headers["location"], "https://web.test/a/b?c=d");
    let expected = [Outcome::Service("web".into()), Outcome::Status(308)];
    assert_eq!(moving.stop().await.phases(), expected);

    s.phase("renew the certificate");
    let secure = https.steadily().await;

    s.at_rest().await;
    let (octavia, barbican) = (s.calls(Server::Octavia), s.calls(Server::Barbican));
    let soon = (Timestamp::now() + SignedDuration::from_hours(72)).to_zoned(TimeZone::UTC);
    let (month, day) = (soon.month().unsigned_abs(), soon.day().unsigned_abs());
    let renewed = ca.issue_with(&["web.test"], &KeyPair::generate().unwrap(), |params| {
        params.not_after = rcgen::date_time_ymd(soon.year().into(), month, day);
    });
    s.apply(&s.secret("tls", &renewed)).await;
    presents(address, "web.test", &ca, &renewed).await;
    let rotation = ["POST secrets", "DELETE secrets"];
    eventually_eq("Barbican's writes", rotation, async || barbican.writes()).await;
    let time_of = |log: &AccessLog, method: &str| {
        let mut calls = log.all().into_iter();
        calls.find(|call| call.method == method).unwrap().time
    };
    assert!(time_of(&octavia, "PUT") < time_of(&barbican, "DELETE"));
    let warning = ["CertificateExpiring", &soon.date().to_string()];
    assert!(s.event(&plain, &warning).await.warning);

    s.phase("break the Secret, and delete it");
    let mismatched = Certificate {
        key_pem: first.key_pem.clone(),
        ..ca.issue(&["web.test"])
    };
    let broken = Certificate {
        chain_pem: "not a certificate".into(),
        ..first
    };
    for (pair, why) in [(mismatched, "does not match"), (broken, "holds no PEM")] {
        s.apply(&s.secret("tls", &pair)).await;
        s.event(&plain, &["CertificateUnusable", why, "last good"])
            .await;
    }
    s.delete(&s.secret("tls", &renewed)).await;
    s.event(&plain, &["CertificateUnusable", "exist", "last good"])
        .await;
    s.at_rest().await;
    presents(address, "web.test", &ca, &renewed).await;
    assert_eq!(octavia.writes(), ["PUT listeners"]);
    assert_eq!(barbican.writes(), rotation);
    secure.stop().await.assert_only(&["web"]);

    s.phase("remove TLS");
    let returning = http.steadily().await;
    s.apply(&plain).await;
    https.becomes_unreachable().await;
    assert_eq!(http.outcome().await, "web");
    let expected = [Outcome::Status(308), Outcome::Service("web".into())];
    assert_eq!(returning.stop().await.phases(), expected);
    eventually_eq("the secrets", 0, async || stored_secrets(&s).await.len()).await;
    bystander.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn a_secret_that_comes_late_blocks_nothing_and_exposes_nothing() {
    const CHALLENGE: &str = "/.well-known/acme-challenge/token";
    let s = Scenario::start().await;
    let _controller = s.config().start();
    let ca = Authority::generate();
    s.services(&["web", "solver"]).await;
    s.apply(&s.secret("ready", &ca.issue(&["ready.test"])))
        .await;
    let ingress = (s.ingress("web").default_backend("web"))
        .route("ready.test", "/", "web")
        .route("late.test", "/", "web")
        .route("late.test", CHALLENGE, "solver")
        .tls(&["ready.test"], "ready")
        .tls(&["late.test"], "late");
    s.apply(&ingress).await;

    let address = s.address(&ingress).await;
    let ready = address.https("ready.test", "/").trusting(&ca);
    assert_eq!(ready.outcome().await, "web");
    assert_eq!(address.http("other.test", "/").outcome().await, "web");
    let challenge = address.http("late.test", CHALLENGE).steadily().await;
    let plain_text = address.http("late.test", "/").steadily().await;
    s.event(&ingress, &["CertificateUnusable", "late", "wait"])
        .await;

    let late = ca.issue(&["late.test"]);
    s.apply(&s.secret("late", &late)).await;
    presents(address, "late.test", &ca, &late).await;
    address.http("late.test", "/").answers(308).await;
    assert_no_backend(&plain_text.stop().await);
    challenge.stop().await.assert_only(&["solver"]);
}

#[tokio::test]
async fn deleting_web_leaves_the_secrets_of_web_2() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    let ca = Authority::generate();
    s.services(&["web"]).await;
    s.apply(&s.secret("tls", &ca.issue(&["web.test"]))).await;
    let ingress = |name| {
        let ingress = s.ingress(name).route("web.test", "/", "web");
        ingress.tls(&["web.test"], "tls")
    };
    s.apply(&ingress("web-2")).await;
    let address = s.address(&ingress("web-2")).await;
    let its_own = stored_secrets(&s).await;
    s.apply(&ingress("web")).await;
    s.address(&ingress("web")).await;
    assert_eq!((its_own.len(), stored_secrets(&s).await.len()), (1, 2));

    s.delete(&ingress("web")).await;
    s.gone(&ingress("web")).await;
    assert_eq!(stored_secrets(&s).await, its_own);
    let request = address.https("web.test", "/").trusting(&ca);
    assert_eq!(request.outcome().await, "web");
}

/// The controller cannot store certificates, and must say why with these words.
async fn assert_only_tls_hosts_fail(s: &Scenario, config: Config, words: &[&str]) {
    let _controller = config.start();
    let plain = s.apply_web().await;
    let certificate = Authority::generate().issue(&["secure.test"]);
    s.apply(&s.secret("tls", &certificate)).await;
    let mixed = (s.ingress("mixed").default_backend("web"))
        .route("secure.test", "/", "web")
        .tls(&["secure.test"], "tls");
    s.apply(&mixed).await;

    assert!(s.event(&mixed, words).await.warning);
    let address = s.address(&mixed).await;
    assert_eq!(address.http("other.test", "/").outcome().await, "web");
    assert_eq!(address.http("secure.test", "/").outcome().await, 503);
    let https = address.https("secure.test", "/");
    assert_eq!(https.outcome().await, Outcome::Unreachable);

    let address = s.address(&plain).await;
    assert_eq!(address.http("web.test", "/").outcome().await, "web");
    for ingress in [&plain, &mixed] {
        s.delete(ingress).await;
    }
    for ingress in [&plain, &mixed] {
        s.gone(ingress).await;
    }
    let events = s.events(&plain).await;
    assert!(events.iter().all(|event| !event.warning), "{events:#?}");
    assert_eq!(stored_secrets(s).await.len(), 0);
}

#[tokio::test]
async fn a_barbican_that_denies_access_affects_only_tls_hosts() {
    let s = Scenario::start().await;
    let user = s.user("limited", &["member", "no-secrets"]).await;
    let words = ["CertificateUnusable", "Barbican", "403"];
    assert_only_tls_hosts_fail(&s, s.config().user(&user), &words).await;
}

#[tokio::test]
async fn a_cloud_without_barbican_affects_only_tls_hosts() {
    let s = Scenario::start().await;
    let keystone = Proxy::start(Server::Keystone).await;
    let without_barbican = Fault::rewrite(|answer| {
        let catalog = answer["token"]["catalog"].as_array_mut().unwrap();
        catalog.retain(|service| service["type"] != "key-manager");
    });
    keystone.inject(Rule::on("POST", "tokens"), without_barbican);
    let words = ["CertificateUnusable", "catalog", "key-manager"];
    assert_only_tls_hosts_fail(&s, s.config().through(&keystone), &words).await;
}

#[tokio::test]
async fn pike_says_that_it_takes_no_certificates_and_exposes_no_tls_host() {
    let s = Scenario::start().await;
    let words = ["Unsupported", "TLS needs Octavia API 2.1"];
    assert_only_tls_hosts_fail(&s, s.config(), &words).await;
}
