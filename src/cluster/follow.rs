//! Keeps up with one set of objects: list, watch, and after any failure list again.
//!
//! A dead connection looks just like a quiet watch. So the server is asked to end each watch after
//! a while, and one that outlives its term is dead. Only the four cluster-wide watches have short
//! terms. The others may be hundreds, and reconnect when one of the four finds its connection dead.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBuilder};
use http::Method;
use serde::Deserialize;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};

use super::api::Call;
use super::error::Error;
use super::source::{Key, Objects, Source};
use super::wire::Object;

const SHORT_TERM: Duration = Duration::from_secs(10);
const LONG_TERM: Duration = Duration::from_secs(300);
/// How late the end of a watch may be.
const GRACE: Duration = Duration::from_secs(4);
/// A watch that ends sooner has failed, whatever it says.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
/// Jitter adds up to as much again.
const SLOWEST_RETRY: Duration = Duration::from_millis(1500);
/// An API server that is starting denies everything until it has loaded its RBAC rules.
const DENIAL_PATIENCE: Duration = Duration::from_secs(10);

pub enum Change<K, T> {
    Listed(Objects<K, T>),
    Put(K, T),
    Removed(K),
    /// The set may not be read, for this reason.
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

/// A watch's part in finding dead connections.
#[derive(Clone, Copy)]
pub enum Role<'a> {
    RaisesAlarm(&'a Notify),
    HeedsAlarm(&'a Notify),
}

/// Hands every change of `source` to `sink`. `known` is as for [`Source::list_over`].
pub async fn follow<K: Key, T: PartialEq>(
    source: &Source<T>,
    role: Role<'_>,
    known: impl Fn(&K) -> Option<Arc<T>>,
    mut sink: impl FnMut(Change<K, T>),
) -> Infallible {
    let mut trouble = Trouble::new(&source.path, role);
    loop {
        let error = match source.list_over(&known).await {
            Err(error) => error,
            Ok((objects, mut version)) => {
                sink(Change::Listed(objects));
                trouble.listed();
                loop {
                    match watch(source, role, &mut version, &mut sink).await {
                        Ok(()) => trouble.over(),
                        Err(error) => break error,
                    }
                }
            }
        };
        sink(match trouble.lasting_denial(&error) {
            Some(reason) => Change::Denied(reason),
            None => Change::Failed(error.status()),
        });
        sleep(trouble.note(&error)).await;
    }
}

/// One watch request, from `version`, which it moves along.
async fn watch<K: Key, T: PartialEq>(
    source: &Source<T>,
    role: Role<'_>,
    version: &mut String,
    sink: &mut impl FnMut(Change<K, T>),
) -> Result<(), Error> {
    let term = match role {
        Role::RaisesAlarm(_) => SHORT_TERM,
        Role::HeedsAlarm(_) => LONG_TERM,
    };
    let target = source.target(&[
        ("watch", "true"),
        ("allowWatchBookmarks", "true"),
        ("resourceVersion", version),
        ("timeoutSeconds", &term.as_secs().to_string()),
    ]);
    let call = Call::new(Method::GET, &target);
    let reading = call.within(term.saturating_add(GRACE), async {
        let started = Instant::now();
        let mut lines = call.within(GRACE, source.api.lines(&call)).await?;
        while let Some(line) = lines.next().await.map_err(|error| call.failed(&error))? {
            let (kind, object) = event(&call, &line)?;
            version.clone_from(&object.metadata.resource_version);
            let key = K::of(&object.metadata);
            match kind {
                Kind::Added | Kind::Modified => {
                    if let Some(object) = source.decode(object) {
                        sink(Change::Put(key, object));
                    }
                }
                Kind::Deleted => sink(Change::Removed(key)),
                Kind::Bookmark | Kind::Error => {}
            }
        }
        if started.elapsed() < SHORTEST_WATCH {
            return Err(call.failed(&std::io::Error::other("the watch ended at once")));
        }
        Ok(())
    });
    match role {
        Role::RaisesAlarm(alarm) => reading.await.inspect_err(|error| {
            if let Error::Wait { .. } | Error::Send { .. } = error {
                alarm.notify_waiters();
            }
        }),
        Role::HeedsAlarm(alarm) => tokio::select! {
            outcome = reading => outcome,
            () = alarm.notified() => Ok(()),
        },
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
enum Kind {
    Added,
    Modified,
    Deleted,
    Bookmark,
    Error,
}

fn event(call: &Call, line: &[u8]) -> Result<(Kind, Object), Error> {
    #[derive(Deserialize)]
    struct Event<T> {
        r#type: Kind,
        object: T,
    }
    #[derive(Deserialize)]
    struct Status {
        code: u16,
        message: String,
    }

    match call.decode::<Event<Object>>(line) {
        Ok(event) if event.r#type != Kind::Error => Ok((event.r#type, event.object)),
        _ => {
            let status = call.decode::<Event<Status>>(line)?.object;
            Err(call.refused(status.code, status.message))
        }
    }
}

/// A run of failures: paces the retries, and tells of each fault once.
struct Trouble<'a> {
    path: &'a str,
    role: Role<'a>,
    delays: backon::ExponentialBackoff,
    /// The statuses warned of so far. `None` stands for no answer.
    told: BTreeSet<Option<u16>>,
    has_listed: bool,
    denied_since: Option<Instant>,
}

impl<'a> Trouble<'a> {
    fn new(path: &'a str, role: Role<'a>) -> Self {
        Self {
            path,
            role,
            delays: Self::delays(),
            told: BTreeSet::new(),
            has_listed: false,
            denied_since: None,
        }
    }

    fn delays() -> backon::ExponentialBackoff {
        ExponentialBuilder::new()
            .with_min_delay(FIRST_RETRY)
            .with_max_delay(SLOWEST_RETRY)
            .with_jitter()
            .without_max_times()
            .build()
    }

    fn listed(&mut self) {
        self.has_listed = true;
        self.denied_since = None;
    }

    fn over(&mut self) {
        self.delays = Self::delays();
        if !std::mem::take(&mut self.told).is_empty() {
            tracing::info!(path = self.path, "The watch works again");
        }
    }

    fn lasting_denial(&mut self, error: &Error) -> Option<String> {
        let reason = error.denial()?;
        let since = self.denied_since.get_or_insert_with(Instant::now);
        (!self.has_listed || since.elapsed() >= DENIAL_PATIENCE).then_some(reason)
    }

    /// Returns how long to wait.
    fn note(&mut self, error: &Error) -> Duration {
        let expired = error.status() == Some(410);
        // An outage is told by the cluster-wide watches.
        let echo = matches!(self.role, Role::HeedsAlarm(_)) && error.denial().is_none();
        if expired || echo || !self.told.insert(error.status()) {
            tracing::debug!(%error, "Listing again");
        } else {
            tracing::warn!(%error, "Cannot watch; keeping the last state and retrying");
        }
        self.delays.next().unwrap_or(SLOWEST_RETRY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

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

    #[test]
    fn an_error_in_the_stream_keeps_its_status() {
        let line = br#"{"type":"ERROR","object":{"kind":"Status","metadata":{},"status":"Failure","message":"too old","code":410}}"#;
        let error = event(&Call::new(Method::GET, "/"), line).err().unwrap();
        assert_eq!(error.status(), Some(410));
    }

    #[test]
    fn a_line_that_cannot_be_read_is_not_quoted() {
        let line = br#"{"type":"ADDED","object":"PRIVATE KEY"}"#;
        let error = event(&Call::new(Method::GET, "/"), line).err().unwrap();
        assert!(!format!("{error} {error:?}").contains("PRIVATE"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_denial_displaces_what_was_read_only_once_it_lasts() {
        let denied = Call::new(Method::GET, "/").refused(403, "no".to_owned());
        let alarm = Notify::new();
        let mut trouble = Trouble::new("/", Role::HeedsAlarm(&alarm));
        assert!(trouble.lasting_denial(&denied).is_some());
        trouble.listed();
        assert!(trouble.lasting_denial(&denied).is_none());
        sleep(DENIAL_PATIENCE).await;
        assert!(trouble.lasting_denial(&denied).is_some());
    }
}
