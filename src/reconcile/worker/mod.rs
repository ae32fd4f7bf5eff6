//! One load balancer's loop: read, decide, take one step, and wait.

mod act;
mod failure;
mod wait;
mod write;

use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::time::timeout;
use tracing::{Instrument, Span, field, info_span};

use super::cache::Subject;
use super::dispatch::Inbox;
use super::events::Recorder;
use super::execute::Executor;
use super::gauges::{self, Reading};
use super::resync::Listings;
use super::writer::Writer;
use super::{Grace, Haste, Inputs, Listing, Memory, Reconciler, health};
use crate::assign::Assignment;
use crate::balancer::{Key, Summary};
use crate::openstack::Cloud;
use crate::schedule::{Failures, Turns};

/// At the start, one survey spares every worker the same lists. It is waited for this long.
const FIRST_SURVEY: Duration = Duration::from_secs(5);

/// What to wait for before planning again. New inputs end every wait.
enum Next {
    Nothing,
    /// A change in the cluster that is about to show, at most until this time.
    Cluster(Instant),
    /// The end of this load balancer's pending state, or a retry.
    Octavia(Box<Summary>, Haste, Option<Instant>),
    /// The next resync, or a retry.
    Resync(Option<Instant>),
    /// Nothing is left, in the cloud or in the cluster.
    Never,
}

pub(super) struct Worker<'a> {
    reconciler: &'a Reconciler,
    key: Key,
    inbox: Inbox,
    listings: Listings,
    executor: Executor<'a>,
    writer: Writer<'a>,
    recorder: Recorder,
    grace: Grace,
    failures: Failures,
    turns: Turns,
    memory: Memory,
    /// When the edit came that is not served yet. Until it is, our calls go ahead of resyncs.
    edited_at: Option<Instant>,
    /// True if a step was sent since the last rest.
    wrote: bool,
    stuck_told: Option<Instant>,
    /// The last survey, until its health has been looked at.
    listing: Option<Rc<Listing>>,
    health: health::Report,
    reading: Reading,
}

impl<'a> Worker<'a> {
    pub fn new(reconciler: &'a Reconciler, key: Key, inbox: Inbox, listings: Listings) -> Self {
        reconciler.firewall.set(&key, None);
        Self {
            reconciler,
            inbox,
            listings,
            executor: Executor::new(reconciler),
            writer: Writer::new(&reconciler.cluster),
            recorder: Recorder::default(),
            grace: Grace::default(),
            failures: Failures::with_seed(RandomState::new().hash_one(&key)),
            turns: Turns::default(),
            memory: Memory::default(),
            edited_at: None,
            wrote: false,
            stuck_told: None,
            listing: None,
            health: health::Report::default(),
            reading: Reading::default(),
            key,
        }
    }

    /// Returns its key once nothing is left of the load balancer.
    pub async fn run(mut self) -> Key {
        let span = info_span!("load_balancer", of = field::Empty);
        self.live().instrument(span).await;
        self.key.clone()
    }

    async fn live(&mut self) {
        let Some(mut inputs) = self.first_inputs().await else {
            return;
        };
        self.show(true);
        loop {
            let next = self.advance(&inputs).await.unwrap_or_else(|error| {
                self.failed(&inputs, None, &error);
                Next::Nothing
            });
            self.show(!matches!(next, Next::Resync(None)));
            if matches!(next, Next::Never) {
                return;
            }
            self.wait(&inputs, next).await;
            let newest = self.inbox.borrow_and_update().clone();
            if let Some(new) = newest.filter(|new| !Rc::ptr_eq(new, &inputs)) {
                self.follow(&inputs, &new);
                inputs = new;
            }
        }
    }

    fn follow(&mut self, old: &Inputs, new: &Inputs) {
        let (edited, now) = (new.edited_since(old), Instant::now());
        if !edited.is_empty() || new.has_new_surroundings(old) {
            self.edited_at.get_or_insert(now);
            self.failures.edited(&edited, now);
            self.executor.cache.age_addresses();
            // Health is read in the background, so it waits for the next resync.
            self.listing = None;
            self.show(true);
        }
        self.recorder.edited(edited);
        self.grace.follow(old, new, now);
        self.writer.follow(new);
        self.reading.certificates = gauges::certificates(new);
    }

    fn show(&mut self, busy: bool) {
        self.reading.busy = busy;
        self.reading.status = self
            .executor
            .cache
            .observed
            .summary()
            .map(|summary| summary.status);
        self.reconciler.gauges.set(&self.key, &self.reading);
    }

    async fn first_inputs(&mut self) -> Option<Rc<Inputs>> {
        let inputs = self.inbox.wait_for(Option::is_some).await.ok()?.clone()?;
        match &inputs.assignment {
            Some(assignment) => Span::current().record("of", field::display(&assignment.owner)),
            None => Span::current().record("of", self.key.as_str()),
        };
        self.reading.certificates = gauges::certificates(&inputs);
        let is_new = |a: &Assignment| a.served_by().is_empty() || !a.departed.is_empty();
        if inputs.assignment.as_ref().is_some_and(is_new) {
            self.edited_at = Some(Instant::now());
            self.grace
                .follow(&Inputs::default(), &inputs, Instant::now());
            return Some(inputs);
        }
        let mut edits = self.inbox.clone();
        tokio::select! {
            _ = timeout(FIRST_SURVEY, self.listings.wait_for(Option::is_some)) => {}
            _ = edits.changed() => {}
        }
        self.absorb_survey(&inputs);
        Some(inputs)
    }

    fn absorb_survey(&mut self, inputs: &Inputs) {
        self.listing = self.listings.borrow_and_update().clone();
        if let Some(listing) = &self.listing {
            self.executor.cache.absorb(
                listing,
                Subject {
                    identity: &self.reconciler.identity,
                    key: &self.key,
                    inputs,
                },
            );
        }
    }

    fn cloud(&self) -> Cloud {
        let cloud = &self.reconciler.cloud;
        if self.edited_at.is_some() {
            cloud.clone()
        } else {
            cloud.background()
        }
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.reconciler
            .history
            .send_if_modified(|it| it.served.remove(&self.key).is_some());
        self.reconciler.reservations.borrow_mut().remove(&self.key);
        self.reconciler.firewall.forget(&self.key);
        self.reconciler.gauges.forget(&self.key);
    }
}
