//! Reports every change to one collection, with kube's watcher. After a failure it lists again.
//!
//! A dead connection looks like a quiet watch. So the API server is asked to end each watch after a
//! timeout, and a watch that outlasts its timeout is dead. Only the four cluster-wide watches have
//! a short timeout. The watches on single objects may be hundreds, so they have a long one, and
//! restart when one of the four finds its connection dead.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use futures::TryStreamExt;
use kube::runtime::watcher::Event;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, sleep_until};

use super::collection::{Collection, Key, Objects};
use super::error::Error;
use super::wire::Watched;

const SHORT_TIMEOUT_SECONDS: u32 = 10;
const LONG_TIMEOUT_SECONDS: u32 = 290;
/// A watch that lasts this long has recovered. A dead cluster-wide watch would have failed by then.
const RECOVERED_AFTER: Duration = Duration::from_secs(16);
/// The delays between retries. Jitter makes each up to twice as long.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_millis(1500))
    .with_jitter()
    .without_max_times();
/// How long a denial is ignored once a list has worked. An API server that is starting denies
/// everything until it has loaded its RBAC rules.
const DENIAL_GRACE: Duration = Duration::from_secs(10);

pub enum Change<K, T> {
    Listed(Objects<K, T>),
    Put(K, T),
    Removed(K),
    /// We may not read the collection, for this reason.
    Denied(String),
    /// A list or watch failed and will be retried. Holds the status, if there was an answer.
    Failed(Option<u16>),
}

impl<K: Key, T: PartialEq> Change<K, T> {
    /// Returns whether `objects` differs afterwards.
    pub fn apply(self, objects: &mut Objects<K, T>) -> bool {
        match self {
            Self::Listed(listed) => std::mem::replace(objects, listed) != *objects,
            Self::Put(key, new) => {
                let differs = objects.get(&key).map(Arc::as_ref) != Some(&new);
                if differs {
                    objects.insert(key, Arc::new(new));
                }
                differs
            }
            Self::Removed(key) => objects.remove(&key).is_some(),
            Self::Denied(_) | Self::Failed(_) => false,
        }
    }
}

/// How much a watch covers.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    ClusterWide,
    SingleObject,
}

/// Passes every change of `collection` to `sink`. `known` is as for [`Collection::read_list`].
/// Cluster-wide watches notify `disconnected`, and the others restart when it is notified.
pub async fn reflect<K: Key, T: PartialEq>(
    collection: &Collection<T>,
    extent: Extent,
    disconnected: &Notify,
    known: impl Fn(&K) -> Option<Arc<T>>,
    mut sink: impl FnMut(Change<K, T>),
) -> Infallible {
    let seconds = match extent {
        Extent::ClusterWide => SHORT_TIMEOUT_SECONDS,
        Extent::SingleObject => LONG_TIMEOUT_SECONDS,
    };
    let mut failures = Failures::default();
    loop {
        let mut events = collection.events(Some(seconds));
        let list_and_watch = async {
            let objects = collection.read_list(&mut events, &known).await?;
            sink(Change::Listed(objects));
            (failures.has_listed, failures.denied_since) = (true, None);
            let recovered_at = Instant::now() + RECOVERED_AFTER;
            loop {
                let event = tokio::select! {
                    event = events.try_next() => event,
                    () = disconnected.notified(), if extent == Extent::SingleObject => return Ok(()),
                    () = sleep_until(recovered_at), if failures.delays.is_some() => {
                        failures.clear(&collection.path);
                        continue;
                    }
                };
                if extent == Extent::ClusterWide && matches!(event, Err(Error::Send { .. })) {
                    disconnected.notify_waiters();
                }
                match event? {
                    Some(Event::Apply(Watched { object, .. })) => {
                        let key = K::of(&object.metadata);
                        if let Some(object) = collection.decode(object) {
                            sink(Change::Put(key, object));
                        }
                    }
                    Some(Event::Delete(it)) => sink(Change::Removed(K::of(&it.object.metadata))),
                    // The watcher lists again only after an error, so this is not expected.
                    _ => return Ok::<_, Error>(()),
                }
            }
        };
        // After an error the watcher would resume, and so skip an event that it could not decode.
        // A new watcher lists first.
        if let Err(error) = list_and_watch.await {
            drop(events);
            sink(failures.classify(&error));
            sleep(failures.record(&error, extent)).await;
        }
    }
}

/// The recent failures of one watch. Sets the pace of retries, and warns once of each fault.
#[derive(Default)]
struct Failures {
    /// The delays before further retries. `None` while the watch is healthy.
    delays: Option<ExponentialBackoff>,
    /// The statuses that were logged as warnings. `None` stands for no answer.
    warned: BTreeSet<Option<u16>>,
    has_listed: bool,
    denied_since: Option<Instant>,
}

impl Failures {
    fn clear(&mut self, path: &str) {
        self.delays = None;
        if !std::mem::take(&mut self.warned).is_empty() {
            tracing::info!(path, "The watch works again");
        }
    }

    /// Notes when a denial began. It is a [`Change::Denied`] only before the first list, or once
    /// it has lasted.
    fn classify<K, T>(&mut self, error: &Error) -> Change<K, T> {
        let denial = error.denial().filter(|_| {
            let since = self.denied_since.get_or_insert_with(Instant::now);
            !self.has_listed || since.elapsed() >= DENIAL_GRACE
        });
        denial.map_or(Change::Failed(error.status()), Change::Denied)
    }

    /// Logs the failure, and returns the delay before the retry.
    fn record(&mut self, error: &Error, extent: Extent) -> Duration {
        let expired = error.status() == Some(410);
        // The cluster-wide watches already warn of an outage.
        let redundant = extent == Extent::SingleObject && error.denial().is_none();
        if expired || redundant || !self.warned.insert(error.status()) {
            tracing::debug!(%error, "Listing again");
        } else {
            tracing::warn!(%error, "Cannot watch; keeping the last state and retrying");
        }
        let delays = self.delays.get_or_insert_with(|| BACKOFF.build());
        delays.next().unwrap_or(RECOVERED_AFTER)
    }
}

#[cfg(test)]
mod tests {
    use std::future::ready;

    use axum::body::Body;
    use futures::{FutureExt, StreamExt, stream};
    use http::{Method, Response};
    use tokio::time::timeout;

    use super::*;
    use crate::cluster::api::{Api, Call};
    use crate::cluster::{watch_checks, wire};

    #[test]
    fn only_a_difference_counts_as_a_change() {
        let mut objects = Objects::<String, u8>::new();
        let listed = |value| Change::Listed([("a".to_owned(), Arc::new(value))].into());
        assert!(listed(1).apply(&mut objects));
        assert!(!listed(1).apply(&mut objects));
        assert!(!Change::Put("a".to_owned(), 1).apply(&mut objects));
        assert!(Change::Put("a".to_owned(), 2).apply(&mut objects));
        assert!(!Change::Denied("no".to_owned()).apply(&mut objects));
        assert!(!Change::Failed(Some(500)).apply(&mut objects));
        assert!(Change::Removed("a".to_owned()).apply(&mut objects));
        assert!(!Change::Removed("a".to_owned()).apply(&mut objects));
    }

    /// An answer that never ends.
    const SILENT: &str = " ";
    const PAGE: &str = r#"{"metadata":{"continue":"2"},"items":[{"metadata":{"name":"a"}}]}"#;
    const LAST_PAGE: &str = r#"{"metadata":{"resourceVersion":"1"},"items":[
        {"metadata":{"name":"bad"},"spec":7},{"metadata":{"name":"b"}}]}"#;

    /// Services on a server that gives these answers in turn.
    fn serving(answers: &[&'static str]) -> Collection<crate::model::Service> {
        let mut answers = Vec::from(answers).into_iter();
        let server = tower::service_fn(move |_| {
            let text = answers.next().unwrap_or(SILENT);
            let silence = stream::pending().take((text == SILENT).into());
            let body = stream::iter([Ok::<_, Infallible>(text)]).chain(silence);
            ready(Ok::<_, Infallible>(Response::new(Body::from_stream(body))))
        });
        Collection {
            api: Api(watch_checks::wrap(kube::Client::new(server, ""))),
            path: "/".into(),
            options: Default::default(),
            decode: Box::new(wire::service),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn each_fault_of_a_watch_is_noticed_and_followed_by_a_list() {
        let too_old = r#"{"type":"ERROR","object":{"message":"too old","code":410}}"#;
        let (ended, dead, garbled) = ("", SILENT, r#"{"type":"ADDED","object":7}"#);
        for (watch, status, second, disconnects) in [
            (too_old, Some(410), 0, false),
            (garbled, None, 0, false),
            (ended, None, 0, true),
            (dead, None, 15, true),
        ] {
            let services = serving(&[PAGE, LAST_PAGE, watch, LAST_PAGE]);
            let (start, signal, mut seen) = (Instant::now(), Notify::new(), Vec::new());
            let notified = signal.notified();
            let sink = |change: Change<String, _>| match change {
                Change::Listed(all) => seen.push(Ok(all.into_keys().collect::<String>())),
                Change::Failed(status) => seen.push(Err((status, start.elapsed().as_secs()))),
                _ => unreachable!(),
            };
            let reflecting = reflect(&services, Extent::ClusterWide, &signal, |_| None, sink);
            let _ = timeout(Duration::from_secs(second + 1), reflecting).await;
            assert_eq!(
                seen,
                [Ok("ab".into()), Err((status, second)), Ok("b".into())]
            );
            assert_eq!(notified.now_or_never().is_some(), disconnects);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_that_cannot_be_read_is_not_quoted() {
        let (list, event) = (r#"{"items":"KEY"}"#, r#"{"type":"ADDED","object":"KEY"}"#);
        for answers in [[list, ""], [LAST_PAGE, event], [LAST_PAGE, r#""KEY""#]] {
            let events = serving(&answers).events(None);
            let error = events.try_for_each(|_| ready(Ok(()))).await.unwrap_err();
            assert!(matches!(error, Error::Decode { .. }), "{error}");
            assert!(!format!("{error} {error:?}").contains("KEY"));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_denial_displaces_what_was_read_only_once_it_lasts() {
        let error = Call::new(Method::GET, "/").refused(403, "no".to_owned());
        let denied = |it: &mut Failures| matches!(it.classify::<(), ()>(&error), Change::Denied(_));
        let mut failures = Failures::default();
        assert!(denied(&mut failures));
        failures.has_listed = true;
        assert!(!denied(&mut failures));
        sleep(DENIAL_GRACE).await;
        assert!(denied(&mut failures));
    }
}
