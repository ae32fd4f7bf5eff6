//! One load balancer's loop. [`Worker::run`] alternates between a round and a wait.
//!
//! A round (`round.rs`) reads what the cache lacks, plans, and sends at most one step (`write.rs`).
//! It returns a [`Next`], which says what to wait for (`wait.rs`). Nothing of the plan is kept: the
//! next round plans again. A failure sets a time for the retry and records an event (`failure.rs`).

mod failure;
mod round;
mod wait;
mod write;

use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use tokio::time::timeout;
use tracing::{Instrument, Span, field, info_span};

use super::cache::{Cache, Lookup, Part};
use super::events::Recorder;
use super::execute::Executor;
use super::gauges::{self, Reading};
use super::resync::Listings;
use super::security_group::Requirements;
use super::writer::Writer;
use super::{Grace, Inputs, Listing, Memory, Reconciler, health};
use crate::balancer::{Key, Summary};
use crate::ingress::Assignment;
use crate::openstack::Cloud;
use crate::schedule::{Failures, Turns};

/// How long a new worker waits for the first resync, whose lists save each worker its own reads.
const FIRST_LISTING: Duration = Duration::from_secs(5);

/// A worker's newest inputs. `None` until the objects that they refer to have been looked up.
type Updates = watch::Receiver<Option<Rc<Inputs>>>;

/// What follows a round. New inputs end every wait.
enum Next {
    /// Start another round at once.
    Replan,
    /// Invalidate these stale parts of the cache, so that another round reads them at once.
    Refresh(Vec<Part>),
    /// Wait for an expected change in the cluster, at most until this time.
    Cluster(Instant),
    /// Wait until this load balancer is no longer pending, or until a retry is due.
    Octavia(Box<Summary>, Option<Instant>),
    /// Wait for the next resync, or until a retry is due.
    Idle(Option<Instant>),
    /// End the worker. Nothing is left in the cloud or in the cluster.
    Exit,
}

pub(super) struct Worker<'a> {
    reconciler: &'a Reconciler,
    key: Key,
    updates: Updates,
    listings: Listings,
    cache: Cache,
    executor: Executor<'a>,
    writer: Writer<'a>,
    recorder: Recorder,
    grace: Grace,
    failures: Failures,
    turns: Turns,
    memory: Memory,
    /// When the oldest edit that is not served yet arrived. While set, calls go ahead of resyncs.
    edited_at: Option<Instant>,
    /// True if a step was sent since the worker was last idle.
    wrote: bool,
    stuck_reported_at: Option<Instant>,
    /// The last resync's listing, until the members' health has been taken from it.
    listing: Option<Rc<Listing>>,
    health: health::Health,
    reading: Reading,
}

impl<'a> Worker<'a> {
    pub fn new(reconciler: &'a Reconciler, key: Key, updates: Updates, listings: Listings) -> Self {
        reconciler.security_group.set(&key, Requirements::unknown());
        Self {
            reconciler,
            updates,
            listings,
            cache: Cache::default(),
            executor: Executor::new(reconciler),
            writer: Writer::new(&reconciler.cluster),
            recorder: Recorder::default(),
            grace: Grace::default(),
            failures: Failures::with_seed(RandomState::new().hash_one(&key)),
            turns: Turns::default(),
            memory: Memory::default(),
            edited_at: None,
            wrote: false,
            stuck_reported_at: None,
            listing: None,
            health: health::Health::default(),
            reading: Reading::default(),
            key,
        }
    }

    /// Runs until nothing is left of the load balancer, and returns its key.
    pub async fn run(mut self) -> Key {
        let span = info_span!("load_balancer", of = field::Empty);
        self.run_rounds().instrument(span).await;
        self.key.clone()
    }

    async fn run_rounds(&mut self) {
        let Some(mut inputs) = self.start().await else {
            return;
        };
        self.update_gauges(true);
        loop {
            let next = self.round(&inputs).await.unwrap_or_else(|error| {
                self.record_failure(&inputs, None, &error);
                Next::Replan
            });
            self.update_gauges(!matches!(next, Next::Idle(None)));
            if matches!(next, Next::Exit) {
                return;
            }
            self.wait(&inputs, next).await;
            let newest = self.updates.borrow_and_update().clone();
            if let Some(new) = newest.filter(|new| !Rc::ptr_eq(new, &inputs)) {
                self.inputs_changed(&inputs, &new);
                inputs = new;
            }
        }
    }

    fn inputs_changed(&mut self, old: &Inputs, new: &Inputs) {
        let (edited, now) = (new.edited_since(old), Instant::now());
        if !edited.is_empty() || new.has_new_resources(old) {
            self.edited_at.get_or_insert(now);
            self.failures.edited(&edited, now);
            self.cache.expire_floating_ips();
            // Counting failing members would delay the edit, so it waits for the next resync.
            self.listing = None;
            self.update_gauges(true);
        }
        self.recorder.edited(edited);
        self.grace.follow(old, new, now);
        self.writer.follow(new);
        self.reading.certificates = gauges::certificates(new);
    }

    fn update_gauges(&mut self, busy: bool) {
        self.reading.busy = busy;
        self.reading.status = self.cache.observed.summary().map(|it| it.status);
        self.reconciler.gauges.set(&self.key, &self.reading);
    }

    /// Waits for the first inputs. Unless they hold an edit, also waits for the first resync.
    async fn start(&mut self) -> Option<Rc<Inputs>> {
        let inputs = self.updates.wait_for(Option::is_some).await.ok()?.clone()?;
        match &inputs.assignment {
            Some(assignment) => Span::current().record("of", field::display(&assignment.owner)),
            None => Span::current().record("of", self.key.as_str()),
        };
        self.reading.certificates = gauges::certificates(&inputs);
        let is_new = |a: &Assignment| a.served_by().is_empty() || !a.departed.is_empty();
        if inputs.assignment.as_ref().is_some_and(is_new) {
            self.edited_at = Some(Instant::now());
            (self.grace).follow(&Inputs::default(), &inputs, Instant::now());
            return Some(inputs);
        }
        let mut edits = self.updates.clone();
        tokio::select! {
            _ = timeout(FIRST_LISTING, self.listings.wait_for(Option::is_some)) => {}
            _ = edits.changed() => {}
        }
        self.apply_listing(&inputs);
        Some(inputs)
    }

    fn apply_listing(&mut self, inputs: &Inputs) {
        self.listing = self.listings.borrow_and_update().clone();
        if let Some(listing) = &self.listing {
            let lookup = Lookup::new(&self.reconciler.identity, &self.key, inputs);
            self.cache.apply_listing(listing, lookup);
        }
    }

    /// The client to use now. Its calls have low priority unless an edit waits for them.
    fn cloud(&self) -> Cloud {
        match self.edited_at {
            Some(_) => self.reconciler.cloud.clone(),
            None => self.reconciler.cloud.background(),
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        (self.reconciler.history).send_if_modified(|it| it.served.remove(&self.key).is_some());
        self.reconciler.reservations.borrow_mut().remove(&self.key);
        self.reconciler.security_group.forget(&self.key);
        self.reconciler.gauges.forget(&self.key);
    }
}
