//! Single HTTP exchanges that no healthy cloud produces on demand.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use http::{HeaderValue, StatusCode};
use rcgen::CertifiedKey;
use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use rustls_pki_types::PrivateKeyDer;
use serde_json::json;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;
use url::Url;

use super::request::Request;
use super::throttle::Priority;

use super::*;
use crate::config::{Config, Environment};

const TOKEN: &str = "gAAAAABtoken";
const EMPTY: &str = "HTTP/1.1 200 OK\r\n\r\n{}";

/// A client that knows `ctrl.test` as the loopback address.
fn cloud(keys: &str, files: &[(&str, &str)]) -> Result<Cloud, SetupError> {
    let main = format!(
        "cluster-name: c\noctavia: {{subnet-id: s}}\nresolver: {{hosts: {{ctrl.test: 127.0.0.1}}}}\n\
         openstack: {{auth-url: 'http://ctrl.test', token: t, {keys}}}"
    );
    let read = |path: &Path| {
        let file = files.iter().find(|(name, _)| Path::new(name) == path);
        Ok(file.map_or(main.as_str(), |(_, text)| text).into())
    };
    let loaded = Config::load_from(Path::new("main"), &Environment::new(), &read).unwrap();
    Cloud::new(&loaded.config, Arc::new(|_, _, _| ()))
}

async fn listen(scheme: &str) -> (TcpListener, Url) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!(
        "{scheme}://ctrl.test:{}/",
        listener.local_addr().unwrap().port()
    );
    (listener, url.parse().unwrap())
}

async fn reply(
    mut stream: impl AsyncRead + AsyncWrite + Unpin,
    answer: &str,
) -> std::io::Result<()> {
    stream.read_u8().await?;
    stream.write_all(answer.as_bytes()).await?;
    stream.shutdown().await?;
    stream.read_to_end(&mut Vec::new()).await.map(drop)
}

async fn send(cloud: &Cloud, url: &Url, request: &Request) -> Result<(), Error> {
    let token = HeaderValue::from_static(TOKEN);
    let answer = cloud
        .shared
        .transport
        .send(url, request, Some(&token), Priority::Normal);
    answer.await.map(drop)
}

async fn failure(request: &Request, answer: String) -> Error {
    let (listener, url) = listen("http").await;
    tokio::spawn(async move { reply(listener.accept().await?.0, &answer).await });
    send(&cloud("", &[]).unwrap(), &url, request)
        .await
        .unwrap_err()
}

fn read() -> Request {
    Request::root(Service::KeyManager)
}

fn write() -> Request {
    Request::post(
        Service::KeyManager,
        &["secrets"],
        json!({"name": "web", "payload": "S0VZ"}),
    )
}

#[tokio::test]
async fn an_error_shows_the_request_and_the_response_without_secrets() {
    let body = json!({"description": format!("{TOKEN} may not store S0VZ.")});
    let answer = format!("HTTP/1.1 403 Forbidden\r\nx-openstack-request-id: req-1\r\n\r\n{body}");
    let error = failure(&write(), answer).await;
    let url = &error.call().unwrap().url;
    assert_eq!(
        error.to_string(),
        format!(
            "Barbican POST {url} answered 403 Forbidden: *** may not store *** (request id req-1). \
             The user needs the role member or creator in the project. \
             Request body: {{\"name\":\"web\",\"payload\":\"***\"}}"
        )
    );
}

#[tokio::test]
async fn a_lost_answer_leaves_only_a_writes_outcome_unknown() {
    for answer in ["", "HTTP/1.1 504 Gateway Timeout\r\n\r\n"] {
        assert_eq!(
            failure(&write(), answer.into()).await.kind(),
            Kind::OutcomeUnknown
        );
        assert_eq!(
            failure(&read(), answer.into()).await.kind(),
            Kind::Unavailable
        );
    }
}

#[tokio::test]
async fn a_timeout_leaves_a_writes_outcome_unknown_but_a_closed_port_does_not() {
    let cloud = cloud("request-timeout: 300ms", &[]).unwrap();
    let (listener, url) = listen("http").await;
    assert_eq!(
        send(&cloud, &url, &write()).await.unwrap_err().kind(),
        Kind::OutcomeUnknown
    );
    drop(listener);
    assert_eq!(
        send(&cloud, &url, &write()).await.unwrap_err().kind(),
        Kind::NotSent
    );
}

#[tokio::test]
async fn the_debug_log_shows_an_answer_unless_it_is_a_payload() {
    let log = tempfile::NamedTempFile::new().unwrap();
    // Global, as a thread's own subscriber misses records that other tests reach first.
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::DEBUG)
        .with_writer(log.reopen().unwrap())
        .init();
    for (request, body) in [
        (read(), "plain-answer"),
        (read().for_payload(), "key-bytes"),
    ] {
        let (listener, url) = listen("http").await;
        let answer = format!("HTTP/1.1 200 OK\r\n\r\n{body}");
        tokio::spawn(async move { reply(listener.accept().await?.0, &answer).await });
        send(&cloud("", &[]).unwrap(), &url, &request)
            .await
            .unwrap();
    }
    let log = std::fs::read_to_string(log).unwrap();
    assert!(
        log.contains("plain-answer") && !log.contains("key-bytes"),
        "{log}"
    );
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let error = failure(
        &read(),
        "HTTP/1.1 302 Found\r\nlocation: /other\r\n\r\n".into(),
    )
    .await;
    assert_eq!(error.status(), Some(StatusCode::FOUND));
}

#[tokio::test]
async fn retry_after_reaches_the_caller() {
    let answer = "HTTP/1.1 429 Too Many Requests\r\nretry-after: 7\r\n\r\n";
    let error = failure(&write(), answer.into()).await;
    assert_eq!(
        (error.kind(), error.retry_after()),
        (Kind::Busy, Some(Duration::from_secs(7)))
    );
}

#[tokio::test]
async fn an_answer_past_the_cap_is_dropped() {
    let error = failure(&read(), format!("{EMPTY}{}", " ".repeat(8 << 20))).await;
    assert!(
        error.to_string().ends_with("it is larger than 8 MiB"),
        "{error}"
    );
}

#[tokio::test]
async fn tls_takes_a_custom_ca_and_a_client_certificate() {
    let CertifiedKey { cert, signing_key } =
        rcgen::generate_simple_self_signed(["ctrl.test".into()]).unwrap();
    let (certificate, key) = (cert.pem(), signing_key.serialize_pem());
    let files = [("cert", certificate.as_str()), ("key", key.as_str())];
    let [trusting, insecure, untrusting, anonymous] = [
        "ca-file: cert, cert-file: cert, key-file: key",
        "tls-insecure: true, cert-file: cert, key-file: key",
        "cert-file: cert, key-file: key",
        "ca-file: cert",
    ]
    .map(|keys| cloud(keys, &files).unwrap());

    let mut clients = RootCertStore::empty();
    clients.add(cert.der().clone()).unwrap();
    let provider = CryptoProvider::get_default().unwrap();
    let server = ServerConfig::builder_with_provider(Arc::clone(provider))
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_client_cert_verifier(
            WebPkiClientVerifier::builder_with_provider(clients.into(), Arc::clone(provider))
                .build()
                .unwrap(),
        )
        .with_single_cert(
            vec![cert.der().clone()],
            PrivateKeyDer::try_from(signing_key.serialize_der()).unwrap(),
        );
    let acceptor = TlsAcceptor::from(Arc::new(server.unwrap()));
    let (listener, url) = listen("https").await;
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            if let Ok(stream) = acceptor.accept(stream).await {
                let _ = reply(stream, EMPTY).await;
            }
        }
    });

    send(&trusting, &url, &read()).await.unwrap();
    send(&insecure, &url, &read()).await.unwrap();
    send(&anonymous, &url, &read()).await.unwrap_err();
    let error = send(&untrusting, &url, &read()).await.unwrap_err();
    assert!(
        error.to_string().contains("Set openstack.ca-file"),
        "{error}"
    );
}

#[test]
fn a_file_that_is_not_pem_is_refused_by_name() {
    let error = cloud("ca-file: ca", &[("ca", "not PEM")]).err().unwrap();
    assert_eq!(
        error.to_string(),
        "openstack.ca-file: ca does not hold PEM certificates"
    );
}

#[test]
fn a_call_is_shown_without_its_query() {
    let call = Call {
        service: Service::Network,
        method: http::Method::GET,
        url: "http://h/v2.0/ports?fields=id&fields=name".parse().unwrap(),
        body: None,
        request_id: None,
    };
    assert_eq!(call.to_string(), "Neutron GET http://h/v2.0/ports");
}
