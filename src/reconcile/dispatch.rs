//! Gives each load balancer a worker, and wakes it when its inputs change.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::worker::Worker;
use super::{Inputs, Listing, Reconciler, resync, watched};
use crate::balancer::Key;
use crate::cluster::Watch;

/// How long to wait for more changes. `kubectl apply` sends its objects milliseconds apart.
const DEBOUNCE: Duration = Duration::from_millis(50);
/// How long inputs wait for their Secrets and endpoints to be looked up. Without a limit, an
/// Ingress that keeps naming new ones would block every other change to its group.
const LONGEST_LOOKUP: Duration = Duration::from_secs(4);
/// The longest time between two rounds. Retirements are timed on the wall clock, which may jump.
const LONGEST_SLEEP: Duration = Duration::from_secs(300);

impl Reconciler {
    /// Keeps the cloud in line with the cluster, until the future is dropped.
    pub async fn run(&self, watch: &Watch) {
        // Before the first list, every load balancer would look unused.
        watch.synced().await;
        tokio::join!(dispatch(self, watch), self.poller.run(&self.cloud));
    }
}

async fn dispatch(reconciler: &Reconciler, cluster: &Watch) {
    let (identity, defaults) = (&reconciler.identity, &reconciler.defaults);
    let (mut snapshots, mut history) = (cluster.snapshot(), reconciler.history.subscribe());
    let (publisher, mut listings) = watch::channel::<Option<Rc<Listing>>>(None);
    let mut resyncs = resync::run(reconciler, publisher).boxed_local();
    let mut senders: BTreeMap<Key, watch::Sender<Option<Rc<Inputs>>>> = BTreeMap::new();
    let mut workers = FuturesUnordered::new();
    // The keys that the last resync found in the cloud. A key without an Ingress may be garbage.
    let mut marked = Vec::new();
    // The time since which each load balancer's inputs have been incomplete.
    let mut incomplete: BTreeMap<Key, Instant> = BTreeMap::new();

    loop {
        let (now, began) = (Timestamp::now(), Instant::now());
        let (all, nodes) = {
            let (snapshot, history) = (snapshots.borrow_and_update(), history.borrow_and_update());
            let others = senders.keys().cloned().chain(marked.drain(..));
            let all = Inputs::of_all(identity, defaults, &snapshot, &history, others, now);
            (all, Arc::clone(&snapshot.resources.nodes))
        };
        cluster.set_watched(watched(all.values()));
        let assignments = || all.values().flat_map(|inputs| &inputs.assignment);
        // Returns false, because saving the state annotations must not start another round.
        reconciler.history.send_if_modified(|history| {
            history.remember(assignments());
            false
        });

        let retirement = assignments().filter_map(|it| it.next_retirement()).min();
        let sleep = retirement.map_or(LONGEST_SLEEP, |at| {
            now.duration_until(at).unsigned_abs().min(LONGEST_SLEEP)
        });
        incomplete.retain(|key, _| all.get(key).is_some_and(|it| !it.is_complete()));
        for (key, inputs) in all {
            let is_due = inputs.is_complete()
                || incomplete.entry(key.clone()).or_insert(began).elapsed() > LONGEST_LOOKUP;
            let sender = senders.entry(key).or_insert_with_key(|key| {
                let (sender, receiver) = watch::channel(None);
                let worker = Worker::new(reconciler, key.clone(), receiver, listings.clone());
                workers.push(worker.run().boxed_local());
                sender
            });
            if is_due && sender.borrow().as_deref() != Some(&inputs) {
                sender.send_replace(Some(Rc::new(inputs)));
            }
        }

        let (mut due, took) = (Instant::now() + sleep, began.elapsed());
        loop {
            tokio::select! {
                () = &mut resyncs => return,
                () = sleep_until(due) => break,
                // A worker has read its load balancer, and waits for inputs that agree. The pause
                // lets many workers share a round, and leaves them half of the processor.
                Ok(()) = history.changed() => due = due.min(began + took * 2),
                Ok(()) = snapshots.changed() => {
                    // The watch has already debounced a change of nodes.
                    if !Arc::ptr_eq(&nodes, &snapshots.borrow().resources.nodes) {
                        break;
                    }
                    due = due.min(Instant::now() + DEBOUNCE);
                }
                Ok(()) = listings.changed() => {
                    marked.extend(listings.borrow().iter().flat_map(|listing| listing.keys(identity)));
                    break;
                }
                Some(key) = workers.next() => {
                    senders.remove(&key);
                    // The load balancer may have a new Ingress, whose inputs were not sent yet.
                    due = due.min(Instant::now() + DEBOUNCE);
                }
            }
        }
    }
}
