//! The one poller, which serves all pending load balancers with as few reads as it can.

use std::cell::RefCell;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use itertools::Itertools;
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep_until};

use super::cadence::Cadence;
use crate::balancer::{Id, Status, Summary};
use crate::openstack::{Cloud, Error};

/// Where one list answers for all, a poll also serves those that would be due within this time.
const SHARED_WITHIN: Duration = Duration::from_secs(2);
const IDLE: Duration = Duration::from_secs(3600);

/// The load balancer once it is no longer pending, or `None` once it is gone.
pub type Settled = Result<Option<Summary>, Error>;

/// How soon the end of a write must be noticed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Haste {
    Prompt,
    /// Requests get the right answer as soon as it ends, whether or not we know.
    Leisurely,
}

pub struct Poller {
    waiters: RefCell<Vec<Waiter>>,
    creates: RefCell<Cadence>,
    changes: RefCell<Cadence>,
    arrival: Notify,
}

struct Waiter {
    id: Id,
    status: Status,
    haste: Haste,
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
    /// `accepted_at` is for a write of ours, whose length is then learnt.
    pub fn watch(
        &self,
        id: Id,
        status: Status,
        accepted_at: Option<Instant>,
        haste: Haste,
    ) -> oneshot::Receiver<Settled> {
        let (reply, receiver) = oneshot::channel();
        let (since, last_pending) = (accepted_at.unwrap_or_else(Instant::now), Duration::ZERO);
        let due = Some(since + self.cadence(status).borrow().next(last_pending));
        self.waiters.borrow_mut().push(Waiter {
            id,
            status,
            haste,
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
                    polls.push(self.poll(cloud, self.take_due(Duration::ZERO)));
                }
            }
        }
    }

    /// Those that are due `within` this time from now, each with the status that it is to leave.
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
        // A slow answer may come after the next write, of which it says nothing.
        let is_for = |it: &&mut Waiter| it.id == *id && it.due.is_none() && it.since <= asked_at;
        let Some((at, waiter)) = waiters.iter_mut().find_position(is_for) else {
            return;
        };
        let elapsed = asked_at.saturating_duration_since(waiter.since);
        let mut cadence = self.cadence(waiter.status).borrow_mut();
        match &answer {
            Ok(Some(summary)) if summary.status.is_pending() => {
                waiter.last_pending = elapsed;
                let next = match waiter.haste {
                    Haste::Leisurely => cadence.next_at_leisure(elapsed),
                    Haste::Prompt if among_others => cadence.next_among_others(elapsed),
                    Haste::Prompt => cadence.next(elapsed),
                };
                waiter.due = Some(waiter.since + next);
                return;
            }
            Ok(Some(summary)) if waiter.timed && summary.status == Status::Active => {
                match waiter.haste {
                    Haste::Prompt => cadence.learn(waiter.last_pending, elapsed),
                    Haste::Leisurely => cadence.learn_at_leisure(waiter.last_pending, elapsed),
                }
            }
            _ => {}
        }
        // Nobody listens if the wait was given up meanwhile.
        let _ = waiters.swap_remove(at).reply.send(answer);
    }

    fn cadence(&self, status: Status) -> &RefCell<Cadence> {
        if is_create(status) {
            &self.creates
        } else {
            &self.changes
        }
    }
}

fn is_create(status: Status) -> bool {
    status == Status::Creating
}
