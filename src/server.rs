//! The two HTTP servers: the controller's probes and metrics, and the default backend.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::routing::{any, get};
use axum::{Router, extract::State, response::IntoResponse};
use backon::{ExponentialBuilder, Retryable};
use http::{StatusCode, header};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::metrics::{self, Metrics};

const BIND_BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(250))
    .with_max_delay(Duration::from_secs(10))
    .with_jitter()
    .without_max_times();

/// Why the default backend could not start.
#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {address}: {cause}")]
pub struct Error {
    address: SocketAddr,
    cause: io::Error,
}

/// Whether the watches have synced, as `/readyz` reports it. Clones share the flag.
#[derive(Clone, Debug, Default)]
pub struct Readiness(Arc<AtomicBool>);

impl Readiness {
    pub fn set(&self, ready: bool) {
        self.0.store(ready, Ordering::Relaxed);
    }
}

/// Serves `/healthz`, `/readyz` and `/metrics` until `shutdown`.
///
/// A busy port is retried, because on the host network another pod may hold it, and the controller
/// can work without these endpoints.
pub async fn serve_probes(
    address: SocketAddr,
    metrics: Metrics,
    readiness: Readiness,
    shutdown: CancellationToken,
) {
    let routes = Router::new()
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz).with_state(readiness))
        .route("/metrics", get(scrape).with_state(metrics));
    let listening = (|| TcpListener::bind(address))
        .retry(BIND_BACKOFF)
        .notify(|error, _| {
            warn!(%address, %error, "cannot listen for probes and metrics; retrying (see http.listen)");
        });
    if let Some(Ok(listener)) = shutdown.run_until_cancelled(listening).await {
        serve(listener, routes, shutdown).await;
    }
}

/// Answers 404 to everything but `/healthz`, until `shutdown`.
pub async fn serve_default_backend(
    address: SocketAddr,
    shutdown: CancellationToken,
) -> Result<(), Error> {
    let routes = Router::new()
        .route("/healthz", any(healthz))
        .fallback((StatusCode::NOT_FOUND, "404 Not Found\n"));
    let listener = TcpListener::bind(address).await;
    let listener = listener.map_err(|cause| Error { address, cause })?;
    serve(listener, routes, shutdown).await;
    Ok(())
}

/// Serves until `shutdown`, without draining: every answer is immediate, and a stalled client must
/// not delay the exit.
async fn serve(listener: TcpListener, routes: Router, shutdown: CancellationToken) {
    if let Ok(address) = listener.local_addr() {
        info!(%address, "listening");
    }
    // axum retries a failed accept itself, so only the cancellation ends this.
    let serving = axum::serve(listener, routes).into_future();
    shutdown.run_until_cancelled(serving).await;
}

async fn healthz() -> &'static str {
    "ok\n"
}

async fn readyz(State(readiness): State<Readiness>) -> (StatusCode, &'static str) {
    if readiness.0.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        let reason = "the watches on Kubernetes have not synced\n";
        (StatusCode::SERVICE_UNAVAILABLE, reason)
    }
}

async fn scrape(State(metrics): State<Metrics>) -> Result<impl IntoResponse, StatusCode> {
    let text = (metrics.encode()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(header::CONTENT_TYPE, metrics::CONTENT_TYPE)], text))
}

#[cfg(test)]
mod tests {
    use std::pin::pin;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::{net::TcpStream, time::timeout};

    use super::*;

    fn taken_port() -> (std::net::TcpListener, SocketAddr) {
        let holder = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let address = holder.local_addr().unwrap();
        (holder, address)
    }

    /// Sends a request as soon as the server listens, and returns the whole answer.
    async fn ask(address: SocketAddr, request: &str) -> String {
        let patiently = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(5))
            .with_max_times(12);
        let connect = || TcpStream::connect(address);
        let mut stream = connect.retry(patiently).await.unwrap();
        let request = format!("{request} HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n");
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await.unwrap();
        answer
    }

    async fn status(address: SocketAddr, request: &str) -> u16 {
        let answer = ask(address, request).await;
        answer.split(' ').nth(1).unwrap().parse().unwrap()
    }

    #[tokio::test]
    async fn the_probes_answer_once_a_busy_port_is_free() {
        let (holder, address) = taken_port();
        let (metrics, readiness) = (Metrics::default(), Readiness::default());
        let stop = CancellationToken::new();
        let server = serve_probes(address, metrics.clone(), readiness.clone(), stop.clone());
        let mut server = Box::pin(server);
        assert!(futures::poll!(&mut server).is_pending());
        drop(holder);
        let server = tokio::spawn(server);

        assert_eq!(status(address, "GET /healthz").await, 200);
        assert_eq!(status(address, "GET /readyz").await, 503);
        readiness.set(true);
        assert_eq!(status(address, "GET /readyz").await, 200);
        metrics.set_leader(true);
        let scraped = ask(address, "GET /metrics").await;
        assert!(scraped.contains(metrics::CONTENT_TYPE), "{scraped}");
        assert!(scraped.contains("\noctavia_ingress_leader 1\n"));

        stop.cancel();
        server.await.unwrap();
        assert!(TcpStream::connect(address).await.is_err());
    }

    #[tokio::test(start_paused = true)]
    async fn only_shutdown_ends_the_wait_for_a_busy_port() {
        let (_holder, address) = taken_port();
        let stop = CancellationToken::new();
        let (metrics, readiness) = Default::default();
        let mut server = pin!(serve_probes(address, metrics, readiness, stop.clone()));
        let hour = Duration::from_secs(3600);
        assert!(timeout(hour, &mut server).await.is_err());
        stop.cancel();
        assert!(timeout(Duration::ZERO, server).await.is_ok());
    }

    #[tokio::test]
    async fn the_default_backend_answers_404_to_everything_but_healthz() {
        let (_, address) = taken_port();
        let stop = CancellationToken::new();
        let server = tokio::spawn(serve_default_backend(address, stop.clone()));
        assert_eq!(status(address, "GET /healthz").await, 200);
        for request in ["GET /", "GET /metrics", "GET /healthz/x", "DELETE /a?b=c"] {
            assert_eq!(status(address, request).await, 404, "{request}");
        }
        stop.cancel();
        server.await.unwrap().unwrap();
    }

    #[tokio::test]
    async fn the_default_backend_names_the_address_that_it_cannot_have() {
        let (_holder, address) = taken_port();
        let result = serve_default_backend(address, CancellationToken::new()).await;
        let message = result.unwrap_err().to_string();
        let expected = format!("cannot listen on {address}: Address already in use");
        assert!(message.starts_with(&expected), "{message}");
    }
}
