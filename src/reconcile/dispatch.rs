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
use super::{Inputs, Listing, Reconciler, interest, resync};
use crate::balancer::Key;
use crate::cluster::Watch;

/// `kubectl apply` sends an Ingress and its Services a few milliseconds apart.
const SETTLE: Duration = Duration::from_millis(50);
/// How long inputs wait for their Secrets and endpoints to be looked up. An Ingress that keeps
/// naming new ones must not keep its group from hearing of anything else.
const LONGEST_LOOKUP: Duration = Duration::from_secs(4);
/// Retirements are timed on the wall clock, which may jump.
const LONGEST_NAP: Duration = Duration::from_secs(300);

/// `None` until all that it refers to has been looked up.
pub(super) type Inbox = watch::Receiver<Option<Rc<Inputs>>>;

pub(super) async fn run(reconciler: &Reconciler, cluster: &Watch) {
    let Reconciler {
        identity, settings, ..
    } = reconciler;
    let (mut snapshots, mut history) = (cluster.snapshot(), reconciler.history.subscribe());
    let (publisher, mut listings) = watch::channel::<Option<Rc<Listing>>>(None);
    let mut surveying = resync::run(reconciler, publisher).boxed_local();
    let mut inboxes: BTreeMap<Key, watch::Sender<Option<Rc<Inputs>>>> = BTreeMap::new();
    let mut workers = FuturesUnordered::new();
    // What the last survey found our mark on. Without an Ingress, it may be garbage.
    let mut marked = Vec::new();
    // Since when the inputs of a load balancer have been incomplete.
    let mut incomplete: BTreeMap<Key, Instant> = BTreeMap::new();

    loop {
        let (now, began) = (Timestamp::now(), Instant::now());
        let (all, nodes) = {
            let (snapshot, history) = (snapshots.borrow_and_update(), history.borrow_and_update());
            let others = inboxes.keys().cloned().chain(marked.drain(..));
            let all = Inputs::of_all(identity, settings, &snapshot, &history, others, now);
            (all, Arc::clone(&snapshot.resources.nodes))
        };
        cluster.set_watched(interest(all.values()));
        let assignments = || all.values().flat_map(|inputs| &inputs.assignment);
        reconciler.history.send_if_modified(|history| {
            history.remember(assignments());
            false
        });

        let retirement = assignments().filter_map(|it| it.next_retirement()).min();
        let nap = retirement.map_or(LONGEST_NAP, |at| {
            now.duration_until(at).unsigned_abs().min(LONGEST_NAP)
        });
        incomplete.retain(|key, _| all.get(key).is_some_and(|it| !it.is_complete()));
        for (key, inputs) in all {
            let is_due = inputs.is_complete()
                || incomplete.entry(key.clone()).or_insert(began).elapsed() > LONGEST_LOOKUP;
            let inbox = inboxes.entry(key).or_insert_with_key(|key| {
                let (sender, inbox) = watch::channel(None);
                workers.push(
                    Worker::new(reconciler, key.clone(), inbox, listings.clone())
                        .run()
                        .boxed_local(),
                );
                sender
            });
            if is_due && inbox.borrow().as_deref() != Some(&inputs) {
                inbox.send_replace(Some(Rc::new(inputs)));
            }
        }

        let (mut due, took) = (Instant::now() + nap, began.elapsed());
        loop {
            tokio::select! {
                () = &mut surveying => return,
                () = sleep_until(due) => break,
                // A worker waits for inputs that agree with what it has read. When many start, they
                // share a round, so that the rounds leave them half of the processor.
                Ok(()) = history.changed() => due = due.min(began + took * 2),
                Ok(()) = snapshots.changed() => {
                    // Nodes are published only once they have settled.
                    if !Arc::ptr_eq(&nodes, &snapshots.borrow().resources.nodes) {
                        break;
                    }
                    due = due.min(Instant::now() + SETTLE);
                }
                Ok(()) = listings.changed() => {
                    marked.extend(listings.borrow().iter().flat_map(|listing| listing.keys(identity)));
                    break;
                }
                Some(key) = workers.next() => {
                    inboxes.remove(&key);
                    // An Ingress may have asked for it again while its inputs were incomplete.
                    due = due.min(Instant::now() + SETTLE);
                }
            }
        }
    }
}
