//! The one poller, which serves all pending load balancers with as few reads as it can.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use itertools::Itertools;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};

use super::cadence::Cadence;
use crate::balancer::{Feature, Head, Id, Status};
use crate::openstack::{Cloud, Error};

/// A poll also serves those that would be due within this time.
const SHARED_WITHIN: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(3600);

/// The load balancer once it is no longer pending, or `None` once it is gone.
pub type Settled = Result<Option<Head>, Error>;

pub struct Poller {
    waiters: RefCell<Vec<Waiter>>,
    creates: RefCell<Cadence>,
    changes: RefCell<Cadence>,
    arrival: Notify,
}

struct Waiter {
    id: Id,
    status: Status,
    since: Instant,
    /// The write is ours, so `since` is when it began.
    timed: bool,
    last_pending: Duration,
    /// `None` while a poll for it is under way.
    due: Option<Instant>,
    reply: oneshot::Sender<Settled>,
}

impl Default for Poller {
    fn default() -> Self {
        Self {
            waiters: RefCell::default(),
            creates: Cadence::for_creates().into(),
            changes: Cadence::for_changes().into(),
            arrival: Notify::new(),
        }
    }
}

impl Poller {
    /// Waits for a load balancer to leave `status`. Dropping the receiver ends the wait.
    pub fn watch(&self, id: Id, status: Status, timed: bool) -> oneshot::Receiver<Settled> {
        let (reply, receiver) = oneshot::channel();
        let (since, last_pending) = (Instant::now(), Duration::ZERO);
        let due = Some(since + self.cadence(status).borrow().next(last_pending));
        self.waiters.borrow_mut().push(Waiter {
            id,
            status,
            since,
            timed,
            last_pending,
            due,
            reply,
        });
        self.arrival.notify_one();
        receiver
    }

    pub async fn run(&self, cloud: &Cloud) {
        // Polls overlap, so that one slow answer keeps nobody else waiting.
        let mut polls = FuturesUnordered::new();
        loop {
            self.waiters
                .borrow_mut()
                .retain(|waiter| !waiter.reply.is_closed());
            let due = self
                .waiters
                .borrow()
                .iter()
                .filter_map(|waiter| waiter.due)
                .min();
            tokio::select! {
                () = self.arrival.notified() => {}
                Some(()) = polls.next() => {}
                () = sleep_until(due.unwrap_or_else(|| Instant::now() + IDLE)) => {
                    polls.push(self.poll(cloud, self.take_due()));
                }
            }
        }
    }

    fn take_due(&self) -> BTreeSet<Id> {
        let soon = Instant::now() + SHARED_WITHIN;
        let mut waiters = self.waiters.borrow_mut();
        let due = waiters.iter_mut().filter_map(|waiter| {
            waiter
                .due
                .take_if(|due| *due <= soon)
                .map(|_| waiter.id.clone())
        });
        due.collect()
    }

    async fn poll(&self, cloud: &Cloud, ids: BTreeSet<Id>) {
        let began = Instant::now();
        let cheap_lists = cloud
            .version()
            .await
            .is_ok_and(|version| version >= Feature::CheapLists.since().0);
        if cheap_lists && ids.len() > 1 {
            let heads = cloud.load_balancers().await;
            for id in &ids {
                let found = heads
                    .as_ref()
                    .map(|heads| heads.iter().find(|head| head.id == *id).cloned());
                self.deliver(id, began, found.map_err(Clone::clone));
            }
        } else {
            let read = async |id| self.deliver(id, began, cloud.load_balancer(id).await);
            futures::future::join_all(ids.iter().map(read)).await;
        }
    }

    fn deliver(&self, id: &Id, asked_at: Instant, answer: Settled) {
        let mut waiters = self.waiters.borrow_mut();
        let Some((at, waiter)) = waiters
            .iter_mut()
            .find_position(|waiter| waiter.id == *id && waiter.due.is_none())
        else {
            return;
        };
        let elapsed = asked_at.saturating_duration_since(waiter.since);
        let mut cadence = self.cadence(waiter.status).borrow_mut();
        match &answer {
            Ok(Some(head)) if head.status.is_pending() => {
                waiter.last_pending = elapsed;
                waiter.due = Some(waiter.since + cadence.next(elapsed));
                return;
            }
            Ok(Some(head)) if waiter.timed && head.status == Status::Active => {
                cadence.learn(waiter.last_pending, elapsed)
            }
            _ => {}
        }
        // Nobody listens if the wait was given up meanwhile.
        let _ = waiters.swap_remove(at).reply.send(answer);
    }

    fn cadence(&self, status: Status) -> &RefCell<Cadence> {
        if status == Status::Creating {
            &self.creates
        } else {
            &self.changes
        }
    }
}
