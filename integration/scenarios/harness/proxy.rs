//! A proxy in front of a real server, which fails the calls that a rule picks.

use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use axum::body::{Body, Bytes};
use http::{Request, Response, header};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls_pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde_json::Value;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio_rustls::TlsAcceptor;

use super::cloud::plain_client;
use super::{Authority, Call, Server, lab, until};

type Hook = Arc<dyn Fn() + Send + Sync>;
type Condition = Box<dyn Fn(&Call) -> bool + Send + Sync>;

#[derive(Clone)]
pub enum Fault {
    /// Closes the connection; the server gets nothing. [`super::Lab::refuse`] refuses it instead.
    Down,
    /// Never answers; the server gets nothing.
    Hang,
    /// Answers in the server's place.
    Answer {
        status: u16,
        headers: Vec<(&'static str, String)>,
        body: String,
    },
    /// The server does the work, and then the client gets the inner fault.
    LoseAnswer(Box<Fault>),
    /// The client gets the inner fault at once, and the server gets the call after this time.
    Late(Duration, Box<Fault>),
    /// Forwards after this time.
    Slow(Duration),
    /// The real answer, padded with this many bytes of white space.
    Oversized(usize),
    /// The real answer, edited.
    Rewrite(Arc<dyn Fn(&mut Value) + Send + Sync>),
    /// Forwards to this function of the path and query.
    Divert(fn(&str) -> String),
    /// Calls a hook, such as [`super::Controller::killer`], then goes on with the inner fault.
    Hook(Hook, Box<Fault>),
    /// Only forwards, so that the rule counts calls.
    Pass,
}

impl Fault {
    pub fn status(status: u16) -> Self {
        Self::answer(status, "injected by the proxy")
    }

    /// Answers with this status, and with a message in Octavia's `faultstring`.
    pub fn answer(status: u16, faultstring: &str) -> Self {
        let body = serde_json::json!({"faultstring": faultstring}).to_string();
        Self::Answer {
            status,
            headers: Vec::new(),
            body,
        }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        let Self::Answer { headers, .. } = &mut self else {
            panic!("only an answer has headers")
        };
        headers.push((name, value.into()));
        self
    }

    pub fn after_forwarding(self) -> Self {
        Self::LoseAnswer(Box::new(self))
    }

    pub fn forwarding_after(self, delay: Duration) -> Self {
        Self::Late(delay, Box::new(self))
    }

    pub fn rewrite(edit: impl Fn(&mut Value) + Send + Sync + 'static) -> Self {
        Self::Rewrite(Arc::new(edit))
    }

    /// Calls the hook and closes the connection: before the server gets the call, or with
    /// [`Self::after_forwarding`], once it has done the work.
    pub fn hook(hook: impl Fn() + Send + Sync + 'static) -> Self {
        Self::Hook(Arc::new(hook), Box::new(Self::Down))
    }
}

/// Which calls get a fault.
#[must_use]
pub struct Rule {
    condition: Condition,
    skip: usize,
    times: usize,
}

impl Rule {
    pub fn when(condition: impl Fn(&Call) -> bool + Send + Sync + 'static) -> Self {
        Self {
            condition: Box::new(condition),
            skip: 0,
            times: usize::MAX,
        }
    }

    pub fn all() -> Self {
        Self::when(|_| true)
    }

    pub fn writes() -> Self {
        Self::when(Call::is_write)
    }

    /// By method and [`Call::collection`], such as `on("PUT", "members")`.
    pub fn on(method: &'static str, collection: &'static str) -> Self {
        Self::when(move |call| call.method == method && call.is_on(collection))
    }

    pub fn times(self, times: usize) -> Self {
        Self { times, ..self }
    }

    /// Only the nth call that matches, counted from 1.
    pub fn nth(self, n: usize) -> Self {
        Self {
            skip: n - 1,
            times: 1,
            ..self
        }
    }
}

/// A rule in force.
#[derive(Clone, Default)]
pub struct Injected(Arc<AtomicUsize>);

impl Injected {
    pub fn hits(&self) -> usize {
        self.0.load(SeqCst)
    }

    pub async fn hit(&self, times: usize) {
        until(&format!("{times} injected faults"), async || {
            self.hits() >= times
        })
        .await;
    }
}

struct Shared {
    server: Server,
    http: reqwest::Client,
    rules: Mutex<Vec<(Rule, Fault, Injected)>>,
    calls: Mutex<Vec<Call>>,
    /// A lock that is held for reading by each call that the server is working on.
    forwarding: tokio::sync::RwLock<()>,
}

/// A proxy for [`super::Config::through`]. It stops when dropped.
pub struct Proxy {
    pub server: Server,
    pub address: SocketAddr,
    pub url: String,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

impl Proxy {
    pub async fn start(server: Server) -> Self {
        Self::listen(server, None).await
    }

    /// Serves TLS with a certificate from `authority`, and asks clients for one from `clients`.
    pub async fn start_tls(
        server: Server,
        authority: &Authority,
        clients: Option<&Authority>,
    ) -> Self {
        lab(); // installs the provider
        let provider = CryptoProvider::get_default().unwrap();
        let verifier = clients.map_or_else(WebPkiClientVerifier::no_client_auth, |clients| {
            let mut roots = rustls::RootCertStore::empty();
            let root = CertificateDer::from_pem_slice(clients.root_pem().as_bytes());
            roots.add(root.unwrap()).unwrap();
            WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone())
                .build()
                .unwrap()
        });
        let own = authority.issue(&["127.0.0.1"]);
        let chain = CertificateDer::pem_slice_iter(own.chain_pem.as_bytes())
            .flatten()
            .collect();
        let key = PrivateKeyDer::from_pem_slice(own.key_pem.as_bytes()).unwrap();
        let config = rustls::ServerConfig::builder_with_provider(provider.clone())
            .with_safe_default_protocol_versions()
            .unwrap()
            .with_client_cert_verifier(verifier);
        let config = config.with_single_cert(chain, key).unwrap();
        Self::listen(server, Some(Arc::new(config).into())).await
    }

    async fn listen(server: Server, tls: Option<TlsAcceptor>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let url = format!(
            "{}://{address}",
            if tls.is_some() { "https" } else { "http" }
        );
        let http = plain_client().build().unwrap();
        let shared = Arc::new(Shared {
            server,
            http,
            rules: Mutex::default(),
            calls: Mutex::default(),
            forwarding: Default::default(),
        });
        let task = tokio::spawn(shared.clone().accept(listener, tls));
        Self {
            server,
            address,
            url,
            shared,
            task,
        }
    }

    /// The earliest rule that matches a call decides.
    pub fn inject(&self, rule: Rule, fault: Fault) -> Injected {
        let injected = Injected::default();
        self.shared
            .rules
            .lock()
            .unwrap()
            .push((rule, fault, injected.clone()));
        injected
    }

    /// Removes every rule.
    pub fn heal(&self) {
        self.shared.rules.lock().unwrap().clear();
    }

    /// Waits until the server has finished the calls that it has been sent.
    pub async fn drained(&self) {
        drop(self.shared.forwarding.write().await);
    }

    /// Every call so far, forwarded or not.
    pub fn calls(&self) -> Vec<Call> {
        self.shared.calls.lock().unwrap().clone()
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.task.abort();
    }
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener, tls: Option<TlsAcceptor>) {
        let mut connections = JoinSet::new();
        while let Ok((stream, _)) = listener.accept().await {
            while connections.try_join_next().is_some() {}
            let (shared, tls) = (self.clone(), tls.clone());
            connections.spawn(async move {
                match tls {
                    None => shared.serve(stream).await,
                    Some(tls) => shared.serve(tls.accept(stream).await.ok()?).await,
                }
            });
        }
    }

    async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin) -> Option<()> {
        let service = hyper::service::service_fn(|request: Request<_>| {
            let shared = self.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = axum::body::to_bytes(Body::new(body), usize::MAX).await;
                let request = Request::from_parts(head, body.map_err(io::Error::other)?);
                // The call runs in its own task, as a real server finishes the work of a client
                // that left.
                let answer = tokio::spawn(shared.handle(request)).await??;
                io::Result::Ok(answer.map(Body::from))
            }
        });
        http1::Builder::new()
            .serve_connection(TokioIo::new(stream), service)
            .await
            .ok()
    }

    /// An error closes the connection.
    async fn handle(self: Arc<Self>, request: Request<Bytes>) -> io::Result<Response<Vec<u8>>> {
        let call = Call {
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs_f64(),
            method: request.method().to_string(),
            path: request.uri().to_string(),
            body: String::from_utf8_lossy(request.body()).into(),
            ..Call::default()
        };
        let mut fault = self.pick(&call);
        let index = {
            let mut calls = self.calls.lock().unwrap();
            calls.push(call);
            calls.len() - 1
        };
        let forward = || self.clone().forward(request.clone(), index);
        loop {
            fault = match fault {
                Fault::Pass => return forward().await,
                Fault::Down => return Err(io::ErrorKind::ConnectionAborted.into()),
                Fault::Hang => return std::future::pending().await,
                Fault::Answer {
                    status,
                    headers,
                    body,
                } => {
                    let mut answer = Response::builder().status(status);
                    for (name, value) in headers {
                        answer = answer.header(name, value);
                    }
                    let answer = answer.header(header::CONTENT_TYPE, "application/json");
                    return Ok(answer.body(body.into_bytes()).unwrap());
                }
                Fault::Oversized(padding) => {
                    return Ok(forward()
                        .await?
                        .map(|body| [body, vec![b' '; padding]].concat()));
                }
                Fault::Rewrite(edit) => {
                    let (head, body) = forward().await?.into_parts();
                    let mut json = serde_json::from_slice(&body)?;
                    edit(&mut json);
                    return Ok(Response::from_parts(head, json.to_string().into_bytes()));
                }
                Fault::Divert(divert) => {
                    let mut diverted = request.clone();
                    *diverted.uri_mut() = divert(&request.uri().to_string()).parse().unwrap();
                    return self.clone().forward(diverted, index).await;
                }
                Fault::LoseAnswer(then) => {
                    forward().await?;
                    *then
                }
                Fault::Late(delay, then) => {
                    let forwarding = forward();
                    tokio::spawn(async move {
                        tokio::time::sleep(delay).await;
                        forwarding.await
                    });
                    *then
                }
                Fault::Slow(delay) => {
                    tokio::time::sleep(delay).await;
                    Fault::Pass
                }
                Fault::Hook(hook, then) => {
                    hook();
                    *then
                }
            };
        }
    }

    fn pick(&self, call: &Call) -> Fault {
        for (rule, fault, injected) in self.rules.lock().unwrap().iter_mut() {
            if injected.hits() >= rule.times || !(rule.condition)(call) {
                continue;
            }
            if rule.skip > 0 {
                rule.skip -= 1;
                continue;
            }
            injected.0.fetch_add(1, SeqCst);
            return fault.clone();
        }
        Fault::Pass
    }

    async fn forward(
        self: Arc<Self>,
        request: Request<Bytes>,
        index: usize,
    ) -> io::Result<Response<Vec<u8>>> {
        let _forwarding = self.forwarding.read().await;
        let (mut head, body) = request.into_parts();
        head.headers.remove(header::HOST);
        let url = format!("{}{}", lab().direct_urls[&self.server], head.uri);
        let request = self
            .http
            .request(head.method, url)
            .headers(head.headers)
            .body(body);
        let real = request.send().await.map_err(io::Error::other)?;
        self.calls.lock().unwrap()[index].status = real.status().as_u16();

        let mut answer = Response::new(Vec::new());
        *answer.status_mut() = real.status();
        *answer.headers_mut() = real.headers().clone();
        for framing in [
            header::CONTENT_LENGTH,
            header::TRANSFER_ENCODING,
            header::CONNECTION,
        ] {
            answer.headers_mut().remove(framing);
        }
        *answer.body_mut() = real.bytes().await.map_err(io::Error::other)?.into();
        Ok(answer)
    }
}
