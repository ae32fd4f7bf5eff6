//! Requests through a load balancer, each on a connection of its own.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use super::cloud::plain_client;
use super::{Authority, eventually_eq, until};

/// A dropped SYN shows only as this time-out.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
/// The pause in steady traffic. It is shorter than a write, so every state gets a request.
const STEADY_INTERVAL: Duration = Duration::from_millis(200);
/// The requests in one round. No pool has as many members, so round robin visits them all.
const ROUND: usize = 12;

/// A load balancer's VIP or floating IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(pub IpAddr);

impl Address {
    /// `host` is the Host header, and may have a port.
    pub fn http(self, host: &str, path: &str) -> Request {
        Request {
            target: SocketAddr::new(self.0, 80),
            host: host.into(),
            path: path.into(),
            tls: false,
            http2: false,
            verbatim: false,
            root_pem: None,
            source: None,
            headers: Vec::new(),
        }
    }

    /// Plain HTTP with the path exactly as written, where [`Self::http`] resolves dot segments.
    /// The request takes no other option than its port.
    pub fn verbatim(self, host: &str, path: &str) -> Request {
        Request {
            verbatim: true,
            ..self.http(host, path)
        }
    }

    /// `host` is also the SNI. Any certificate will do, unless [`Request::trusting`] is used.
    pub fn https(self, host: &str, path: &str) -> Request {
        Request {
            tls: true,
            ..self.http(host, path).port(443)
        }
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

/// What the lab's backend saw.
#[derive(Clone, Debug, Deserialize)]
pub struct Echo {
    pub service: String,
    pub namespace: String,
    pub port: u16,
    pub node: Option<String>,
    pub address: IpAddr,
    pub tls: bool,
    /// The client that a PROXY header named.
    pub proxy_client: Option<IpAddr>,
    pub path: String,
    pub host: Option<String>,
    /// Names are in lower case.
    pub headers: BTreeMap<String, String>,
}

#[derive(Clone, Debug)]
pub struct Answer {
    pub status: u16,
    pub version: http::Version,
    pub headers: http::HeaderMap,
    /// The server's leaf certificate, as DER.
    pub certificate: Option<Vec<u8>>,
    pub echo: Option<Echo>,
}

/// Where a request ended. It equals a Service's name, or a status.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    Service(String),
    Status(u16),
    Unreachable,
}

impl PartialEq<&str> for Outcome {
    fn eq(&self, service: &&str) -> bool {
        matches!(self, Self::Service(reached) if reached == service)
    }
}

impl PartialEq<u16> for Outcome {
    fn eq(&self, status: &u16) -> bool {
        *self == Self::Status(*status)
    }
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    target: SocketAddr,
    host: String,
    path: String,
    tls: bool,
    http2: bool,
    verbatim: bool,
    root_pem: Option<String>,
    source: Option<IpAddr>,
    headers: Vec<(String, String)>,
}

impl Request {
    pub fn port(mut self, port: u16) -> Self {
        self.target.set_port(port);
        self
    }

    /// The client's address, in 10.99.0.0/24 or fd00:99::/64.
    pub fn from(mut self, source: &str) -> Self {
        self.source = Some(source.parse().unwrap());
        self
    }

    /// Offers HTTP/2 by ALPN; [`Answer::version`] says whether it was taken.
    pub fn http2(mut self) -> Self {
        self.http2 = true;
        self
    }

    /// Verifies the chain and the name.
    pub fn trusting(mut self, authority: &Authority) -> Self {
        self.root_pem = Some(authority.root_pem());
        self
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    fn build(&self) -> reqwest::Result<reqwest::RequestBuilder> {
        let mut client = plain_client()
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(ANSWER_TIMEOUT)
            .local_address(self.source)
            .tls_info(true);
        client = match &self.root_pem {
            Some(pem) => client.tls_certs_only([reqwest::Certificate::from_pem(pem.as_bytes())?]),
            None => client.tls_danger_accept_invalid_certs(true),
        };
        if !self.http2 {
            client = client.http1_only();
        }
        let Self {
            target, host, path, ..
        } = self;
        let request = if self.tls {
            let url = format!("https://{host}:{}{path}", target.port());
            client.resolve(host, *target).build()?.get(url)
        } else {
            client
                .build()?
                .get(format!("http://{target}{path}"))
                .header("Host", host)
        };
        Ok(self.headers.iter().fold(request, |request, (name, value)| {
            request.header(name, value)
        }))
    }

    pub async fn send(&self) -> io::Result<Answer> {
        if self.verbatim {
            return tokio::time::timeout(ANSWER_TIMEOUT, self.send_verbatim()).await?;
        }
        self.send_by_url().await.map_err(io::Error::other)
    }

    async fn send_verbatim(&self) -> io::Result<Answer> {
        assert!(self.source.is_none() && self.headers.is_empty());
        let Self { host, path, .. } = self;
        let head = format!("GET {path} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n");
        let (mut stream, mut answer) = (TcpStream::connect(self.target).await?, String::new());
        stream.write_all(head.as_bytes()).await?;
        stream.read_to_string(&mut answer).await?;
        let parse = || {
            let (head, body) = answer.split_once("\r\n\r\n")?;
            Some(Answer {
                status: head.split(' ').nth(1)?.parse().ok()?,
                version: http::Version::HTTP_11,
                headers: http::HeaderMap::new(),
                certificate: None,
                echo: serde_json::from_str(body).ok(),
            })
        };
        parse().ok_or_else(|| io::Error::other(format!("not an HTTP answer: {answer:?}")))
    }

    async fn send_by_url(&self) -> reqwest::Result<Answer> {
        // This panics on an error, or a mistake in a test would look like a closed port.
        let (client, request) = self.build().unwrap().build_split();
        let response = client.execute(request.unwrap()).await?;
        let tls = response.extensions().get::<reqwest::tls::TlsInfo>();
        Ok(Answer {
            status: response.status().as_u16(),
            version: response.version(),
            headers: response.headers().clone(),
            certificate: tls
                .and_then(|tls| tls.peer_certificate())
                .map(<[u8]>::to_vec),
            echo: serde_json::from_slice(&response.bytes().await?).ok(),
        })
    }

    /// Sends once, and must reach a backend.
    pub async fn echo(&self) -> Echo {
        match self.send().await {
            Ok(Answer {
                echo: Some(echo), ..
            }) => echo,
            other => panic!("{self} reached no backend: {other:?}"),
        }
    }

    /// Sends once.
    pub async fn outcome(&self) -> Outcome {
        match self.send().await {
            Ok(Answer {
                echo: Some(echo), ..
            }) => Outcome::Service(echo.service),
            Ok(answer) => Outcome::Status(answer.status),
            Err(_) => Outcome::Unreachable,
        }
    }

    /// Waits until the request reaches this Service.
    pub async fn reaches(&self, service: &str) {
        eventually_eq(&self.to_string(), service, async || self.outcome().await).await;
    }

    /// Waits until the load balancer itself answers with this status.
    pub async fn answers(&self, status: u16) {
        eventually_eq(&self.to_string(), status, async || self.outcome().await).await;
    }

    pub async fn becomes_unreachable(&self) {
        eventually_eq(&self.to_string(), Outcome::Unreachable, async || {
            self.outcome().await
        })
        .await;
    }

    /// Waits until a round of requests is served by exactly these nodes, with no failure.
    pub async fn spreads_over(&self, nodes: &[&str]) {
        let expected: BTreeSet<_> = nodes.iter().map(|&node| Some(node.to_owned())).collect();
        eventually_eq(&format!("the nodes behind {self}"), expected, async || {
            let mut seen = BTreeSet::new();
            for _ in 0..ROUND.max(nodes.len() + 1) {
                seen.insert(self.send().await.ok().and_then(|answer| answer.echo?.node));
            }
            seen
        })
        .await;
    }

    /// Repeats the request in the background, from its first answer on.
    pub async fn steadily(&self) -> Traffic {
        let outcomes = Arc::new(Mutex::new(vec![self.outcome().await]));
        let (request, record) = (self.clone(), outcomes.clone());
        let task = tokio::spawn(async move {
            loop {
                tokio::time::sleep(STEADY_INTERVAL).await;
                let outcome = request.outcome().await;
                record.lock().unwrap().push(outcome);
            }
        });
        Traffic {
            request: self.to_string(),
            outcomes,
            task,
        }
    }
}

impl std::fmt::Display for Request {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(formatter, "{}{} at {}", self.host, self.path, self.target)
    }
}

#[must_use = "the traffic stops once this is dropped"]
pub struct Traffic {
    request: String,
    outcomes: Arc<Mutex<Vec<Outcome>>>,
    task: JoinHandle<()>,
}

impl Traffic {
    /// Waits for a request that began after this call, so that the record covers all before it.
    pub async fn stop(self) -> Seen {
        let count = || self.outcomes.lock().unwrap().len();
        let before = count();
        until("two more answers", async || count() >= before + 2).await;
        let outcomes = self.outcomes.lock().unwrap().clone();
        Seen {
            request: self.request.clone(),
            outcomes,
        }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Every outcome of steady traffic, in order.
#[derive(Debug)]
pub struct Seen {
    request: String,
    pub outcomes: Vec<Outcome>,
}

impl Seen {
    /// The outcomes without repeats: `["old", "new"]` for a clean switch.
    pub fn phases(&self) -> Vec<Outcome> {
        let mut phases = self.outcomes.clone();
        phases.dedup();
        phases
    }

    #[track_caller]
    pub fn assert_only(&self, services: &[&str]) {
        let allowed = |outcome: &Outcome| services.iter().any(|service| outcome == service);
        let (request, phases) = (&self.request, self.phases());
        assert!(
            phases.iter().all(allowed),
            "{request} saw {phases:?}, not only {services:?}"
        );
    }
}
