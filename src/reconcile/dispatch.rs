//! Gives each load balancer a worker, and wakes it when its wish changes.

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
use super::{Reconciler, Survey, Wish, survey, wish};
use crate::balancer::Key;
use crate::cluster::Watch;

/// `kubectl apply` sends an Ingress and its Services a few milliseconds apart.
const SETTLE: Duration = Duration::from_millis(50);
/// Retirements are timed on the wall clock, which may jump.
const LONGEST_NAP: Duration = Duration::from_secs(300);

/// `None` until all that it refers to has been looked up.
pub(super) type Inbox = watch::Receiver<Option<Rc<Wish>>>;

pub(super) async fn run(reconciler: &Reconciler, cluster: &Watch) {
    let mut snapshots = cluster.snapshot();
    let (publisher, mut surveys) = watch::channel::<Option<Rc<Survey>>>(None);
    let mut surveying = survey::run(reconciler, publisher).boxed_local();
    let mut inboxes: BTreeMap<Key, watch::Sender<Option<Rc<Wish>>>> = BTreeMap::new();
    let mut workers = FuturesUnordered::new();
    // What the last survey found our mark on. Without an Ingress, it may be garbage.
    let mut marked = Vec::new();

    loop {
        let now = Timestamp::now();
        let (wishes, nodes) = {
            let snapshot = snapshots.borrow_and_update();
            let mut wishes =
                wish::wishes(&reconciler.identity, &reconciler.settings, &snapshot, now);
            for key in inboxes.keys().cloned().chain(marked.drain(..)) {
                wishes
                    .entry(key)
                    .or_insert_with_key(|key| Wish::garbage(key, &snapshot));
            }
            (wishes, Arc::clone(&snapshot.resources.nodes))
        };
        cluster.set_interest(wish::interest(wishes.values()));

        let retirement = wishes
            .values()
            .filter_map(|wish| wish.assignment.as_ref()?.next_retirement())
            .min();
        let nap = retirement.map_or(LONGEST_NAP, |at| {
            now.duration_until(at).unsigned_abs().min(LONGEST_NAP)
        });
        for (key, wish) in wishes {
            let inbox = inboxes.entry(key).or_insert_with_key(|key| {
                let (sender, inbox) = watch::channel(None);
                workers.push(
                    Worker::new(reconciler, key.clone(), inbox, surveys.clone())
                        .run()
                        .boxed_local(),
                );
                sender
            });
            if wish.is_complete() && inbox.borrow().as_deref() != Some(&wish) {
                inbox.send_replace(Some(Rc::new(wish)));
            }
        }

        let mut due = Instant::now() + nap;
        loop {
            tokio::select! {
                () = &mut surveying => return,
                () = sleep_until(due) => break,
                Ok(()) = snapshots.changed() => {
                    // Nodes are published only once they have settled.
                    if !Arc::ptr_eq(&nodes, &snapshots.borrow().resources.nodes) {
                        break;
                    }
                    due = due.min(Instant::now() + SETTLE);
                }
                Ok(()) = surveys.changed() => {
                    marked.extend(surveys.borrow().iter().flat_map(|survey| survey.keys(&reconciler.identity)));
                    break;
                }
                Some(key) = workers.next() => {
                    inboxes.remove(&key);
                    // An Ingress may have asked for it again while its wish was incomplete.
                    due = due.min(Instant::now() + SETTLE);
                }
            }
        }
    }
}
