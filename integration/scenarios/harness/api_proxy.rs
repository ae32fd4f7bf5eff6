//! A proxy in front of the API server. It streams, so watches pass through it.

use std::io;
use std::sync::{Arc, Mutex};

use axum::body::Body;
use http::{Request, Response, StatusCode, header};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};

use super::{Call, Cluster, Config};

/// What becomes of one call.
pub enum Verdict {
    Pass,
    /// Answers 503; the server gets nothing.
    Refuse,
    /// Answers 500; the server gets nothing.
    Fail,
    Hang,
    /// Forwards the call to this path and query instead.
    Divert(String),
    /// Calls the hook once the server has done the work.
    Then(Arc<dyn Fn() + Send + Sync>),
}

impl Verdict {
    /// Lets a list or watch see only the objects that the label selector picks.
    pub fn narrowed(call: &Call, selector: &str) -> Self {
        let joint = if call.path.contains('?') { '&' } else { '?' };
        Self::Divert(format!("{}{joint}labelSelector={selector}", call.path))
    }
}

type Judge = Box<dyn Fn(&Call) -> Verdict + Send>;

struct Shared {
    client: kube::Client,
    judge: Mutex<Judge>,
    connections: Mutex<JoinSet<()>>,
}

/// A proxy for [`Config::through_api`]. It stops when dropped.
pub struct ApiProxy {
    url: String,
    shared: Arc<Shared>,
    task: JoinHandle<()>,
}

impl ApiProxy {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let shared = Arc::new(Shared {
            client: Cluster::connect().await.client,
            judge: Mutex::new(Box::new(|_| Verdict::Pass)),
            connections: Mutex::default(),
        });
        Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            task: tokio::spawn(shared.clone().accept(listener)),
            shared,
        }
    }

    /// Decides every call from now on. Watches that are open stay so.
    pub fn judge(&self, judge: impl Fn(&Call) -> Verdict + Send + 'static) {
        *self.shared.judge.lock().unwrap() = Box::new(judge);
    }

    pub fn heal(&self) {
        self.judge(|_| Verdict::Pass);
    }

    /// Closes every connection.
    pub fn cut(&self) {
        self.shared.connections.lock().unwrap().abort_all();
    }
}

impl Drop for ApiProxy {
    fn drop(&mut self) {
        self.task.abort();
        self.cut();
    }
}

impl Config {
    pub fn through_api(self, proxy: &ApiProxy) -> Self {
        self.unset("kubernetes")
            .set("kubernetes.api-host", &proxy.url)
    }
}

fn injected(status: StatusCode) -> Response<Body> {
    let answer = Response::builder().status(status);
    answer.body("injected by the proxy".into()).unwrap()
}

impl Shared {
    async fn accept(self: Arc<Self>, listener: TcpListener) {
        while let Ok((stream, _)) = listener.accept().await {
            let shared = self.clone();
            let service = hyper::service::service_fn(move |request| shared.clone().handle(request));
            let serving = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
            let mut connections = self.connections.lock().unwrap();
            connections.spawn(async { serving.await.unwrap_or_default() });
        }
    }

    async fn handle(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let (mut head, body) = request.into_parts();
        let body = axum::body::to_bytes(Body::new(body), usize::MAX).await;
        let body = body.map_err(io::Error::other)?;
        let call = Call {
            method: head.method.to_string(),
            path: head.uri.to_string(),
            ..Call::default()
        };
        let verdict = self.judge.lock().unwrap()(&call);
        match &verdict {
            Verdict::Refuse => return Ok(injected(StatusCode::SERVICE_UNAVAILABLE)),
            Verdict::Fail => return Ok(injected(StatusCode::INTERNAL_SERVER_ERROR)),
            Verdict::Hang => return std::future::pending().await,
            Verdict::Divert(path) => head.uri = path.parse().unwrap(),
            Verdict::Pass | Verdict::Then(_) => {}
        }
        head.headers.remove(header::HOST);
        let answer = self.client.send(Request::from_parts(head, body.into()));
        let answer = answer.await.map_err(io::Error::other)?;
        if let Verdict::Then(hook) = verdict {
            hook();
        }
        Ok(answer.map(Body::new))
    }
}
