//! Polls all pending load balancers, with as few reads as possible.

use std::cell::RefCell;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use itertools::Itertools;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};

use super::poll_schedule::PollSchedule;
use crate::balancer::{Id, Status, Summary};
use crate::openstack::{Cloud, Error};

/// If one list covers all load balancers, a poll also serves the waiters due within this time.
const SHARED_WITHIN: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(3600);

/// The load balancer once it is no longer pending, or `None` once it is gone.
pub type Settled = Result<Option<Summary>, Error>;

pub struct Poller {
    waiters: RefCell<Vec<Waiter>>,
    creates: RefCell<PollSchedule>,
    changes: RefCell<PollSchedule>,
    arrival: Notify,
}

/// One wait for one load balancer.
struct Waiter {
    id: Id,
    status: Status,
    since: Instant,
    /// True if the write is ours. `since` is then its start, so its length can be measured.
    timed: bool,
    /// How long after `since` the load balancer was last seen pending.
    last_pending: Duration,
    /// The time of the next poll, or `None` while a poll is under way.
    due: Option<Instant>,
    reply: oneshot::Sender<Settled>,
}

impl Default for Poller {
    fn default() -> Self {
        Self {
            waiters: RefCell::default(),
            creates: PollSchedule::for_creates().into(),
            changes: PollSchedule::for_changes().into(),
            arrival: Notify::new(),
        }
    }
}

impl Poller {
    /// Waits for a load balancer to leave `status`. Dropping the receiver ends the wait.
    /// `accepted_at` is the start of a write of ours. Its length then adjusts the poll schedule.
    pub fn watch(
        &self,
        id: Id,
        status: Status,
        accepted_at: Option<Instant>,
    ) -> oneshot::Receiver<Settled> {
        let (reply, receiver) = oneshot::channel();
        let (since, last_pending) = (accepted_at.unwrap_or_else(Instant::now), Duration::ZERO);
        let due = Some(since + self.schedule(status).borrow().next(last_pending));
        self.waiters.borrow_mut().push(Waiter {
            id,
            status,
            since,
            timed: accepted_at.is_some(),
            last_pending,
            due,
            reply,
        });
        self.arrival.notify_one();
        receiver
    }

    pub async fn run(&self, cloud: &Cloud) {
        // Polls overlap, so that one slow answer delays no other load balancer.
        let mut polls = FuturesUnordered::new();
        loop {
            (self.waiters.borrow_mut()).retain(|it| !it.reply.is_closed());
            let due = self.waiters.borrow().iter().filter_map(|it| it.due).min();
            tokio::select! {
                () = self.arrival.notified() => {}
                Some(()) = polls.next() => {}
                () = sleep_until(due.unwrap_or_else(|| Instant::now() + IDLE)) => {
                    polls.push(self.poll(cloud, self.take_due(Duration::ZERO)));
                }
            }
        }
    }

    /// Marks the waiters that are due `within` this time as being polled, and returns them.
    fn take_due(&self, within: Duration) -> Vec<(Id, Status)> {
        let soon = Instant::now() + within;
        let mut waiters = self.waiters.borrow_mut();
        let due = waiters.iter_mut().filter_map(|waiter| {
            waiter.due.take_if(|due| *due <= soon)?;
            Some((waiter.id.clone(), waiter.status))
        });
        due.collect()
    }

    async fn poll(&self, cloud: &Cloud, mut due: Vec<(Id, Status)>) {
        let is_shared = cloud.has_cheap_lists().await.unwrap_or_default();
        if is_shared {
            due.extend(self.take_due(SHARED_WITHIN));
        }
        let began = Instant::now();
        let alike = due.iter().counts_by(|(_, status)| is_create(*status));
        let read = async |(id, status): &(Id, Status)| {
            let among_others = is_shared && alike.get(&is_create(*status)) > Some(&1);
            self.deliver(id, began, among_others, cloud.load_balancer(id).await);
        };
        join_all(due.iter().map(read)).await;
    }

    fn deliver(&self, id: &Id, asked_at: Instant, among_others: bool, answer: Settled) {
        let mut waiters = self.waiters.borrow_mut();
        // A slow answer may arrive after the next write began, and says nothing about that write.
        let is_for = |it: &&mut Waiter| it.id == *id && it.due.is_none() && it.since <= asked_at;
        let Some((at, waiter)) = waiters.iter_mut().find_position(is_for) else {
            return;
        };
        let elapsed = asked_at.saturating_duration_since(waiter.since);
        let mut schedule = self.schedule(waiter.status).borrow_mut();
        match &answer {
            Ok(Some(summary)) if summary.status.is_pending() => {
                waiter.last_pending = elapsed;
                let next = match among_others {
                    true => schedule.next_among_others(elapsed),
                    false => schedule.next(elapsed),
                };
                waiter.due = Some(waiter.since + next);
                return;
            }
            Ok(Some(summary)) if waiter.timed && summary.status == Status::Active => {
                schedule.learn(waiter.last_pending, elapsed);
            }
            _ => {}
        }
        // The send fails if the wait was cancelled meanwhile.
        let _ = waiters.swap_remove(at).reply.send(answer);
    }

    fn schedule(&self, status: Status) -> &RefCell<PollSchedule> {
        match is_create(status) {
            true => &self.creates,
            false => &self.changes,
        }
    }
}

fn is_create(status: Status) -> bool {
    status == Status::Creating
}
