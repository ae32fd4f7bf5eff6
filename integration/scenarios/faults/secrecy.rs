//! Passwords, tokens and keys appear nowhere.

use std::sync::{Arc, Mutex};

use base64::prelude::*;

use super::*;

/// Any stretch of a key this long counts as a leak.
const LEAK_LENGTH: usize = 24;
/// The start of every token that Keystone issues.
const FERNET: &str = "gAAAAA";

fn stretches(secret: &str) -> impl Iterator<Item = String> {
    let chunks = secret.as_bytes().chunks_exact(LEAK_LENGTH);
    chunks.map(|chunk| String::from_utf8_lossy(chunk).into())
}

/// Returns pieces of a key, both as PEM and in the API server's Base64.
fn traces_of_key(pem: &str) -> Vec<String> {
    let body = pem.lines().filter(|line| !line.starts_with("-----"));
    let encoded = BASE64_STANDARD.encode(pem);
    let traces = body.flat_map(stretches).chain(stretches(&encoded));
    traces.collect()
}

#[tokio::test]
async fn the_most_verbose_log_the_events_and_the_metrics_hold_no_secret() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let good = issue(&s).await;
    let mut mismatched = Authority::generate().issue(&["bad.test"]);
    mismatched.key_pem = Authority::generate().issue(&["bad.test"]).key_pem;
    s.apply(&s.secret("mismatched", &mismatched)).await;
    let ingress = s.ingress("web").route("web.test", "/", "web");
    let ingress = ingress.tls(&["web.test"], "tls");
    let ingress = ingress.tls(&["bad.test"], "mismatched");
    s.apply(&ingress).await;

    // A server may quote the request in its error, so the proxies do so here.
    let password = &s.cloud.user.password;
    let keystone = Proxy::start(Server::Keystone).await;
    let wrong = Fault::answer(401, &format!("{password} is wrong"));
    keystone.inject(Rule::writes(), wrong);
    let barbican = Proxy::start(Server::Barbican).await;
    let stored = Arc::new(Mutex::new(String::new()));
    let (sent, quoted) = (stored.clone(), stored.clone());
    let stores = Rule::when(move |call| {
        sent.lock().unwrap().clone_from(&call.body);
        call.is_write()
    });
    let quotes = Fault::rewrite(move |answer| *answer = json!(*quoted.lock().unwrap()));
    barbican.inject(stores.times(1), quotes);

    let config = s.config().through(&keystone).through(&barbican);
    let config = config.arg("--debug").arg("-v=10").env("RUST_LOG", "trace");
    let controller = config.start();
    s.event(&ingress, &["401", "is wrong"]).await;
    keystone.heal();
    s.event(&ingress, &["no secret_ref"]).await;
    s.event(&ingress, &["mismatched"]).await;
    let request = s.address(&ingress).await.https("web.test", "/");
    request.reaches("web").await;

    let log = controller.log();
    assert!(log.contains("OpenStack answer") && log.contains("payload"));
    let mut outputs = vec![
        ("the log", log),
        ("the events", format!("{:?}", s.events(&ingress).await)),
        ("the metrics", controller.get("/metrics").await.unwrap().1),
        ("the Ingress", s.get(&ingress).await.unwrap().to_string()),
    ];
    for command in ["check", "plan", "status"] {
        let config = config.clone().arg("--log-format=json");
        let Finished { stdout, stderr, .. } = config.run(&[command]).await;
        outputs.push((command, stdout + &stderr));
    }

    assert!(s.cloud.token().await.starts_with(FERNET));
    let kubeconfig = std::fs::read(&lab().kubeconfig).unwrap();
    let kubeconfig: Value = serde_json::from_slice(&kubeconfig).unwrap();
    let stored: Value = serde_json::from_str(&stored.lock().unwrap()).unwrap();
    let mut secrets = vec![password.clone(), FERNET.to_owned()];
    secrets.push(text(&kubeconfig["users"][0]["user"]["token"]));
    secrets.extend(stretches(&text(&stored["payload"])));
    secrets.extend(traces_of_key(&good.key_pem));
    secrets.extend(traces_of_key(&mismatched.key_pem));
    for (place, output) in &outputs {
        for secret in &secrets {
            assert!(!output.contains(secret), "{secret} is in {place}");
        }
    }
}
