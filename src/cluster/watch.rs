//! Runs all watches, and keeps their objects in one [`Snapshot`] that changes in place.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures::channel::mpsc;
use futures::future::{AbortHandle, abortable};
use futures::stream::FuturesUnordered;
use futures::{Stream, StreamExt, stream};
use tokio::sync::Notify;
use tokio::sync::watch::{Receiver, Sender};
use tokio::time::{Instant, timeout, timeout_at};

use super::collection::{
    Collection, Entry, Key, Objects, endpoints_entry, node_list, secret_entry,
};
use super::connect::Cluster;
use super::error::Error;
use super::reflector::Extent::{ClusterWide, SingleObject};
use super::reflector::{Change, reflect};
use crate::model::{Name, Node, Snapshot, WatchedObjects};

/// How long Node changes are debounced, so that Nodes that join or fail together cost one write for
/// each pool.
const NODES_QUIET: Duration = Duration::from_millis(200);
const NODES_MAX_DELAY: Duration = Duration::from_secs(3);
/// How long the first list of a Secret or of endpoints may hold up a load balancer.
const LIST_DEADLINE: Duration = Duration::from_secs(3);

/// The handle through which the watches of [`Cluster::watch`] are read.
#[derive(Clone)]
pub struct Watch {
    snapshot: Sender<Snapshot>,
    watched: Sender<WatchedObjects>,
    /// The kinds that have yet to be listed.
    unlisted: Sender<BTreeSet<Kind>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Ingresses,
    Classes,
    Services,
    Nodes,
}

impl Watch {
    /// Subscribes to the snapshot, which notifies only when the model differs and is incomplete
    /// until [`Watch::synced`]. A borrow that is held across an `await` deadlocks the watches.
    pub fn snapshot(&self) -> Receiver<Snapshot> {
        self.snapshot.subscribe()
    }

    /// Waits until Ingresses, classes, Services and Nodes have all been listed.
    pub async fn synced(&self) {
        // This fails only without a sender, and `self` holds one.
        let _ = self.unlisted.subscribe().wait_for(BTreeSet::is_empty).await;
    }

    /// Starts and stops the watches on single objects. A stopped watch loses its entry.
    pub fn set_watched(&self, watched: WatchedObjects) {
        self.watched.send_if_modified(|old| set(old, watched));
    }

    fn listed(&self, kind: Kind) {
        self.unlisted.send_if_modified(|kinds| kinds.remove(&kind));
    }
}

impl Cluster {
    /// Returns the handle, and the future that runs all watches and never ends.
    pub fn watch(&self) -> (Watch, impl Future<Output = ()> + use<>) {
        let kinds = [Kind::Ingresses, Kind::Classes, Kind::Services, Kind::Nodes];
        let watch = Watch {
            snapshot: Sender::default(),
            watched: Sender::default(),
            unlisted: Sender::new(kinds.into()),
        };
        let driver = Driver {
            cluster: self.clone(),
            watch: watch.clone(),
            disconnected: Notify::new(),
        };
        (watch, Box::pin(driver.run()))
    }
}

struct Driver {
    cluster: Cluster,
    watch: Watch,
    disconnected: Notify,
}

type Entries<T> = BTreeMap<Name, Entry<T>>;

/// A kind whose objects are watched one by one.
struct OnDemand<T, U> {
    names: fn(&WatchedObjects) -> &BTreeSet<Name>,
    collection: fn(&Cluster, &Name) -> Result<Collection<T>, Error>,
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
                names: |watched| &watched.secrets,
                collection: Cluster::secret,
                entry: secret_entry,
                field: |s| &mut s.resources.secrets,
            }),
            self.on_demand(OnDemand {
                names: |watched| &watched.endpoints,
                collection: Cluster::endpoints,
                entry: endpoints_entry,
                field: |s| &mut s.resources.endpoints,
            }),
        );
    }

    async fn mirror<K: Key, T: PartialEq>(
        &self,
        kind: Kind,
        collection: Collection<T>,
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
        let sink = |change| {
            let listed = matches!(change, Change::Listed(_));
            snapshot.send_if_modified(|snapshot| change.apply(field(snapshot)));
            if listed {
                self.watch.listed(kind);
            }
        };
        reflect(&collection, ClusterWide, &self.disconnected, known, sink).await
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
                debounce(&mut changes).await;
                publish();
            }
        };
        let (collection, disconnected) = (self.cluster.nodes(), &self.disconnected);
        let known = |name: &String| latest.borrow().get(name).cloned();
        let reflecting = reflect(&collection, ClusterWide, disconnected, known, |change| {
            let first = matches!(change, Change::Listed(_))
                && self.watch.unlisted.borrow().contains(&Kind::Nodes);
            latest.send_if_modified(|nodes| change.apply(nodes));
            if first {
                publish();
                self.watch.listed(Kind::Nodes);
            }
        });
        tokio::join!(publishing, reflecting);
    }

    async fn on_demand<T: PartialEq, U: PartialEq>(&self, kind: OnDemand<T, U>) {
        let mut watched = self.watch.watched.subscribe();
        let mut running = BTreeMap::<Name, AbortHandle>::new();
        let mut watches = FuturesUnordered::new();
        loop {
            let names = (kind.names)(&watched.borrow_and_update()).clone();
            for (name, handle) in running.extract_if(.., |name, _| !names.contains(name)) {
                handle.abort();
                let snapshot = &self.watch.snapshot;
                snapshot
                    .send_if_modified(|snapshot| (kind.field)(snapshot).remove(&name).is_some());
            }
            for name in names {
                running.entry(name).or_insert_with_key(|name| {
                    let (watch, handle) = abortable(self.single(&kind, name.clone()));
                    watches.push(watch);
                    handle
                });
            }
            loop {
                tokio::select! {
                    _ = watched.changed() => break,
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
        let collection = match (kind.collection)(&self.cluster, &name) {
            Ok(collection) => collection,
            Err(error) => return publish(Err(error.to_string())),
        };
        let (sender, changes) = mpsc::unbounded();
        // This fails only without a receiver, and the two end together.
        let sink = |change| drop(sender.unbounded_send(change));
        let disconnected = &self.disconnected;
        tokio::join!(
            reflect(&collection, SingleObject, disconnected, |_| None, sink),
            publish_entries(changes, kind.entry, publish),
        );
    }
}

/// Publishes the entry after each change. While the first list is overdue, the entry is an error,
/// because a load balancer waits until all its entries exist.
async fn publish_entries<T: PartialEq, U>(
    mut changes: impl Stream<Item = Change<String, T>> + Unpin,
    entry: fn(&Objects<String, T>) -> Entry<U>,
    publish: impl Fn(Entry<U>),
) {
    let due = Instant::now() + LIST_DEADLINE;
    let mut last_status = None;
    let first = loop {
        let change = match timeout_at(due, changes.next()).await {
            Ok(change) => change,
            Err(_) => {
                publish(Err(overdue_reason(last_status)));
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

/// The reason for an overdue list. The server's message is left out, as it varies between retries.
fn overdue_reason(status: Option<u16>) -> String {
    match status {
        Some(status) => format!("the Kubernetes API server answers the list request with {status}"),
        None => "the Kubernetes API server does not answer the list request".to_owned(),
    }
}

/// Waits for a burst of changes to end, up to [`NODES_MAX_DELAY`]. A slower burst needs a longer
/// silence to end.
async fn debounce<T>(changes: &mut Receiver<T>) {
    let quiet = async {
        let (mut silence, mut last) = (NODES_QUIET, Instant::now());
        while let Ok(Ok(())) = timeout(silence, changes.changed()).await {
            (silence, last) = (silence.max(last.elapsed() * 3), Instant::now());
        }
    };
    let _ = timeout(NODES_MAX_DELAY, quiet).await;
}

/// Assigns `value`, and returns whether it differs from the old one.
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
    use std::sync::Arc;

    use tokio::time::sleep;

    use super::*;

    /// How long [`debounce`] takes if a change follows each of these pauses, in milliseconds.
    async fn debounce_time(pauses: &[u64]) -> Duration {
        let sender = Sender::new(());
        let mut receiver = sender.subscribe();
        let start = Instant::now();
        let burst = async {
            for pause in pauses {
                sleep(Duration::from_millis(*pause)).await;
                sender.send_replace(());
            }
        };
        let debouncing = async {
            debounce(&mut receiver).await;
            start.elapsed()
        };
        tokio::join!(burst, debouncing).1
    }

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_node_changes_is_waited_out() {
        assert_eq!(debounce_time(&[]).await.as_millis(), 200);
        assert_eq!(debounce_time(&[10; 9]).await.as_millis(), 90 + 200);
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_burst_may_pause_for_longer() {
        let took = debounce_time(&[150, 400, 100]).await;
        assert_eq!(took.as_millis(), 650 + 1200);
    }

    #[tokio::test(start_paused = true)]
    async fn nodes_that_keep_changing_are_still_published() {
        assert_eq!(debounce_time(&[100; 50]).await, NODES_MAX_DELAY);
    }

    /// Each new entry and its time, for changes that come after these pauses, in milliseconds.
    async fn entries(script: Vec<(u64, Change<String, u8>)>) -> Vec<(u128, Entry<usize>)> {
        let changes = stream::iter(script).then(|(pause, change)| async move {
            sleep(Duration::from_millis(pause)).await;
            change
        });
        let (start, published) = (Instant::now(), RefCell::new(Vec::new()));
        let publish = |entry| {
            let at = start.elapsed().as_millis();
            published.borrow_mut().push((at, entry));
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
            (3000, Err(overdue_reason(None))),
            (8000, Err(overdue_reason(Some(504)))),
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
    async fn a_denial_is_published_at_once_and_keeps_its_message() {
        let script = vec![
            (10, Change::Denied("no".into())),
            (5000, Change::Failed(None)),
        ];
        assert_eq!(entries(script).await, [(10, Err("no".into()))]);
    }
}
