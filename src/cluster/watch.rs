//! All watches together, as one [`Snapshot`] that changes in place.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::channel::mpsc;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt, stream};
use tokio::sync::Notify;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, timeout, timeout_at};

use super::Cluster;
use super::error::Error;
use super::follow::{Change, Role, follow};
use super::source::{Entry, Key, Objects, Source, endpoints_entry, node_list, secret_entry};
use crate::model::{Name, Node, Snapshot, WatchedObjects};

/// Nodes that join or fail together should cost one write for each pool.
const NODES_QUIET: Duration = Duration::from_millis(200);
const NODES_PATIENCE: Duration = Duration::from_secs(3);
/// How long the first list of a Secret or of endpoints may hold up a load balancer.
const LIST_PATIENCE: Duration = Duration::from_secs(3);

/// The reading end of [`Cluster::watch`].
#[derive(Clone)]
pub struct Watch {
    snapshot: Sender<Snapshot>,
    interest: Sender<WatchedObjects>,
    /// The kinds that have yet to be listed.
    awaited: Sender<BTreeSet<Kind>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Ingresses,
    Classes,
    Services,
    Nodes,
}

impl Watch {
    /// Notified only when the model differs. Incomplete until [`Watch::synced`]. A borrow that is
    /// held across an `await` deadlocks the watches.
    pub fn snapshot(&self) -> Receiver<Snapshot> {
        self.snapshot.subscribe()
    }

    /// Waits until Ingresses, classes, Services and Nodes have all been listed.
    pub async fn synced(&self) {
        // This fails only without a sender, and `self` holds one.
        let _ = self.awaited.subscribe().wait_for(BTreeSet::is_empty).await;
    }

    /// Starts and stops the watches on single objects. The entries of those stopped are dropped.
    pub fn set_watched(&self, interest: WatchedObjects) {
        self.interest.send_if_modified(|old| set(old, interest));
    }

    fn listed(&self, kind: Kind) {
        self.awaited.send_if_modified(|kinds| kinds.remove(&kind));
    }
}

impl Cluster {
    /// The future drives all watches, and never ends.
    pub fn watch(&self) -> (Watch, impl Future<Output = ()> + use<>) {
        let kinds = [Kind::Ingresses, Kind::Classes, Kind::Services, Kind::Nodes];
        let watch = Watch {
            snapshot: Sender::default(),
            interest: Sender::default(),
            awaited: Sender::new(kinds.into()),
        };
        let driver = Driver {
            cluster: self.clone(),
            watch: watch.clone(),
            alarm: Notify::new(),
        };
        (watch, Box::pin(driver.run()))
    }
}

struct Driver {
    cluster: Cluster,
    watch: Watch,
    alarm: Notify,
}

type Entries<T> = BTreeMap<Name, Entry<T>>;

/// A kind whose objects are watched one by one.
struct OnDemand<T, U> {
    wanted: fn(&WatchedObjects) -> &BTreeSet<Name>,
    source: fn(&Cluster, &Name) -> Result<Source<T>, Error>,
    entry: fn(&Objects<String, T>) -> Entry<U>,
    field: fn(&mut Snapshot) -> &mut Entries<U>,
}

impl Driver {
    async fn run(self) {
        let cluster = &self.cluster;
        let classes = async {
            match cluster.classes() {
                Some(all) => match self.mirror(Kind::Classes, all, |s| &mut s.classes).await {},
                None => self.watch.listed(Kind::Classes),
            }
        };
        tokio::join!(
            classes,
            self.mirror(Kind::Ingresses, cluster.ingresses(), |s| &mut s.ingresses),
            self.mirror(Kind::Services, cluster.services(), |s| {
                &mut s.resources.services
            }),
            self.nodes(),
            self.on_demand(OnDemand {
                wanted: |interest| &interest.secrets,
                source: Cluster::secret,
                entry: secret_entry,
                field: |s| &mut s.resources.secrets,
            }),
            self.on_demand(OnDemand {
                wanted: |interest| &interest.endpoints,
                source: Cluster::endpoints,
                entry: endpoints_entry,
                field: |s| &mut s.resources.endpoints,
            }),
        );
    }

    async fn mirror<K: Key, T: PartialEq>(
        &self,
        kind: Kind,
        source: Source<T>,
        field: fn(&mut Snapshot) -> &mut Objects<K, T>,
    ) -> Infallible {
        let snapshot = &self.watch.snapshot;
        let known = |key: &K| {
            let mut found = None;
            snapshot.send_if_modified(|snapshot| {
                found = field(snapshot).get(key).cloned();
                false
            });
            found
        };
        follow(&source, Role::RaisesAlarm(&self.alarm), known, |change| {
            let listed = matches!(change, Change::Listed(_));
            snapshot.send_if_modified(|snapshot| change.apply(field(snapshot)));
            if listed {
                self.watch.listed(kind);
            }
        })
        .await
    }

    async fn nodes(&self) {
        let latest = Sender::<Objects<String, Node>>::default();
        let publish = || {
            let nodes = node_list(&latest.borrow());
            let snapshot = &self.watch.snapshot;
            snapshot.send_if_modified(|snapshot| set(&mut snapshot.resources.nodes, nodes));
        };
        let mut changes = latest.subscribe();
        let publishing = async {
            while changes.changed().await.is_ok() {
                settle(&mut changes).await;
                publish();
            }
        };
        let source = self.cluster.nodes();
        let known = |name: &String| latest.borrow().get(name).cloned();
        let following = follow(&source, Role::RaisesAlarm(&self.alarm), known, |change| {
            let first = matches!(change, Change::Listed(_))
                && self.watch.awaited.borrow().contains(&Kind::Nodes);
            latest.send_if_modified(|nodes| change.apply(nodes));
            if first {
                publish();
                self.watch.listed(Kind::Nodes);
            }
        });
        tokio::join!(publishing, following);
    }

    async fn on_demand<T: PartialEq, U: PartialEq>(&self, kind: OnDemand<T, U>) {
        let mut interest = self.watch.interest.subscribe();
        let mut running = BTreeMap::<Name, AbortHandle>::new();
        let mut watches = FuturesUnordered::new();
        loop {
            let wanted = (kind.wanted)(&interest.borrow_and_update()).clone();
            for (name, handle) in running.extract_if(.., |name, _| !wanted.contains(name)) {
                handle.abort();
                let snapshot = &self.watch.snapshot;
                snapshot
                    .send_if_modified(|snapshot| (kind.field)(snapshot).remove(&name).is_some());
            }
            for name in wanted {
                running.entry(name).or_insert_with_key(|name| {
                    let (watch, handle) = abortable(self.single(&kind, name.clone()));
                    watches.push(watch);
                    handle
                });
            }
            loop {
                tokio::select! {
                    _ = interest.changed() => break,
                    Some(_) = watches.next() => {}
                }
            }
        }
    }

    async fn single<T: PartialEq, U: PartialEq>(&self, kind: &OnDemand<T, U>, name: Name) {
        let publish = |entry: Entry<U>| {
            self.watch.snapshot.send_if_modified(|snapshot| {
                let entries = (kind.field)(snapshot);
                entries.insert(name.clone(), entry.clone()) != Some(entry)
            });
        };
        let source = match (kind.source)(&self.cluster, &name) {
            Ok(source) => source,
            Err(error) => return publish(Err(error.to_string())),
        };
        let (sender, changes) = mpsc::unbounded();
        // This fails only without a receiver, and the two end together.
        let sink = |change| drop(sender.unbounded_send(change));
        let nothing_known = |_: &String| None::<Arc<T>>;
        tokio::join!(
            follow(&source, Role::HeedsAlarm(&self.alarm), nothing_known, sink),
            publish_entries(changes, kind.entry, publish),
        );
    }
}

/// Publishes the entry after each change. While the first list is overdue, the entry is an error,
/// as a load balancer waits for all its entries.
async fn publish_entries<T: PartialEq, U>(
    mut changes: impl Stream<Item = Change<String, T>> + Unpin,
    entry: fn(&Objects<String, T>) -> Entry<U>,
    publish: impl Fn(Entry<U>),
) {
    let due = Instant::now() + LIST_PATIENCE;
    let mut last_status = None;
    let first = loop {
        let change = match timeout_at(due, changes.next()).await {
            Ok(change) => change,
            Err(_) => {
                publish(Err(overdue(last_status)));
                changes.next().await
            }
        };
        match change {
            Some(Change::Failed(status)) => last_status = status.or(last_status),
            change => break change,
        }
    };
    let mut changes = stream::iter(first).chain(changes);
    let mut found = Objects::new();
    while let Some(change) = changes.next().await {
        match change {
            Change::Failed(_) => {}
            Change::Denied(reason) => publish(Err(reason)),
            change => {
                change.apply(&mut found);
                publish(entry(&found));
            }
        }
    }
}

/// Why there is no list yet. The server's own words are left out, as they vary between retries.
fn overdue(status: Option<u16>) -> String {
    match status {
        Some(status) => format!("the Kubernetes API server answers the list request with {status}"),
        None => "the Kubernetes API server does not answer the list request".to_owned(),
    }
}

/// Waits for a burst of changes to end, but not for ever. The slower the burst, the longer the
/// silence that ends it.
async fn settle<T>(changes: &mut Receiver<T>) {
    let quiet = async {
        let (mut silence, mut last) = (NODES_QUIET, Instant::now());
        while let Ok(Ok(())) = timeout(silence, changes.changed()).await {
            (silence, last) = (silence.max(last.elapsed() * 3), Instant::now());
        }
    };
    let _ = timeout(NODES_PATIENCE, quiet).await;
}

/// Returns whether that made a difference.
fn set<T: PartialEq>(place: &mut T, value: T) -> bool {
    let differs = *place != value;
    if differs {
        *place = value;
    }
    differs
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;
    use std::pin::pin;

    use tokio::time::sleep;

    use super::*;

    /// With further changes after each of these pauses, in milliseconds.
    async fn time_to_settle(pauses: &[u64]) -> Duration {
        let sender = Sender::new(());
        let mut receiver = sender.subscribe();
        let start = Instant::now();
        let burst = async {
            for pause in pauses {
                sleep(Duration::from_millis(*pause)).await;
                sender.send_replace(());
            }
        };
        let settling = async {
            settle(&mut receiver).await;
            start.elapsed()
        };
        tokio::join!(burst, settling).1
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_node_changes_is_waited_out() {
        assert_eq!(time_to_settle(&[]).await.as_millis(), 200);
        assert_eq!(time_to_settle(&[10; 9]).await.as_millis(), 90 + 200);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_burst_may_falter() {
        assert_eq!(
            time_to_settle(&[150, 400, 100]).await.as_millis(),
            650 + 1200
        );
    }

    #[tokio::test(start_paused = true)]
    async fn nodes_that_never_rest_are_published_all_the_same() {
        assert_eq!(time_to_settle(&[100; 50]).await, NODES_PATIENCE);
    }

    /// Each new entry and its time, for changes that come after these pauses, in milliseconds.
    async fn entries(script: Vec<(u64, Change<String, u8>)>) -> Vec<(u128, Entry<usize>)> {
        let changes = stream::iter(script).then(|(pause, change)| async move {
            sleep(Duration::from_millis(pause)).await;
            change
        });
        let (start, published) = (Instant::now(), RefCell::new(Vec::new()));
        let publish = |entry| {
            published
                .borrow_mut()
                .push((start.elapsed().as_millis(), entry))
        };
        publish_entries(pin!(changes), |found| Ok(found.len().into()), publish).await;
        let mut published = published.into_inner();
        published.dedup_by(|later, earlier| later.1 == earlier.1);
        published
    }

    fn listed() -> Change<String, u8> {
        Change::Listed([("a".to_owned(), Arc::new(0))].into())
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_keeps_failing_is_one_error_until_it_works() {
        let failures = [Some(500), Some(500), None, Some(500), None];
        let failures = failures.map(|status| (900, Change::Failed(status)));
        let script = failures.into_iter().chain([(500, listed())]).collect();
        let why = "the Kubernetes API server answers the list request with 500";
        assert_eq!(
            entries(script).await,
            [(3000, Err(why.into())), (5000, Ok(1.into()))]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_list_that_hangs_is_an_error_and_gains_its_status() {
        let script = vec![(8000, Change::Failed(Some(504))), (1000, listed())];
        let expected = [
            (3000, Err(overdue(None))),
            (8000, Err(overdue(Some(504)))),
            (9000, Ok(1.into())),
        ];
        assert_eq!(entries(script).await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_failure_before_the_list_is_due_or_after_it_worked_is_no_error() {
        let failed = || Change::Failed(Some(500));
        let script = vec![
            (100, failed()),
            (2800, listed()),
            (60_000, failed()),
            (60_000, failed()),
        ];
        assert_eq!(entries(script).await, [(2900, Ok(1.into()))]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_denial_is_published_at_once_and_keeps_its_words() {
        let script = vec![
            (10, Change::Denied("no".into())),
            (5000, Change::Failed(None)),
        ];
        assert_eq!(entries(script).await, [(10, Err("no".into()))]);
    }
}
