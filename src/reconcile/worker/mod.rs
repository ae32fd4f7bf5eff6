//! One load balancer's life: plan, take one step, and plan again with the newest wish.

mod act;
mod outcome;
mod serve;
mod wait;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span, field, info_span};

use super::dispatch::Inbox;
use super::error::Backoff;
use super::execute::Executor;
use super::gauges::{self, Reading};
use super::ledger::Ledger;
use super::story::Story;
use super::stragglers::Stragglers;
use super::survey::Surveys;
use super::view::Subject;
use super::{Error, Haste, Reconciler, Survey, Wish, health};
use crate::assign::Assignment;
use crate::balancer::{Head, Key};
use crate::openstack::Cloud;
use crate::translate::Setbacks;

/// At the start, one survey spares every worker the same lists. It is waited for this long.
const FIRST_SURVEY: Duration = Duration::from_secs(5);
/// The watch shows a write of our own well within this time.
const ECHO: Duration = Duration::from_secs(3);

/// What to wait for before planning again. A new wish ends every wait.
enum Next {
    Nothing,
    /// The end of this load balancer's pending state.
    Octavia(Box<Head>, Haste),
    Time(Duration),
    Resync,
    /// Nothing is left, in the cloud or in the cluster.
    Never,
}

pub(super) struct Worker<'a> {
    reconciler: &'a Reconciler,
    key: Key,
    inbox: Inbox,
    surveys: Surveys,
    executor: Executor<'a>,
    ledger: Ledger<'a>,
    story: Story,
    stragglers: Stragglers,
    failures: Backoff,
    /// A failure that the routes did not wait for.
    put_off: Option<Error>,
    /// The words of the tidying steps that keep failing, and are passed over in this run.
    passed_over: BTreeSet<String>,
    /// When the edit came that is not served yet. Until it is, our calls go ahead of resyncs.
    edited_at: Option<Instant>,
    wrote: bool,
    /// Twin Services were written for this wish, and the next should have their node ports.
    twins_applied: bool,
    stuck_told: Option<Instant>,
    /// The last survey, until its health has been looked at.
    survey: Option<Rc<Survey>>,
    health: health::Report,
    reading: Reading,
}

impl<'a> Worker<'a> {
    pub fn new(reconciler: &'a Reconciler, key: Key, inbox: Inbox, surveys: Surveys) -> Self {
        reconciler.firewall.set(&key, None);
        Self {
            reconciler,
            key,
            inbox,
            surveys,
            executor: Executor::new(reconciler),
            ledger: Ledger::new(reconciler),
            story: Story::default(),
            stragglers: Stragglers::default(),
            failures: Backoff::new(Duration::from_millis(500), Duration::from_secs(30)),
            put_off: None,
            passed_over: BTreeSet::new(),
            edited_at: None,
            wrote: false,
            twins_applied: false,
            stuck_told: None,
            survey: None,
            health: health::Report::default(),
            reading: Reading::default(),
        }
    }

    /// Returns its key once nothing is left of the load balancer.
    pub async fn run(mut self) -> Key {
        let span = info_span!("load_balancer", of = field::Empty);
        self.live().instrument(span).await;
        self.key.clone()
    }

    async fn live(&mut self) {
        let Some(mut wish) = self.first_wish().await else {
            return;
        };
        self.show(true);
        loop {
            let next = match self.advance(&wish).await {
                Ok(next) => next,
                Err(error) => self.failed(&wish, &error),
            };
            self.show(!matches!(next, Next::Resync));
            if matches!(next, Next::Never) {
                return;
            }
            if let Err(error) = self.wait(&wish, next).await {
                let next = self.failed(&wish, &error);
                let _ = self.wait(&wish, next).await;
            }
            let newest = self.inbox.borrow_and_update().clone();
            if let Some(new) = newest.filter(|new| !Rc::ptr_eq(new, &wish)) {
                if self.story.follow(Some(&wish), &new) {
                    self.edited_at.get_or_insert_with(Instant::now);
                    self.executor.view.age_addresses();
                    // Health is read in the background, so it waits for the next resync.
                    self.survey = None;
                    self.show(true);
                }
                self.stragglers.follow(Some(&wish), &new);
                self.ledger.follow(&new);
                self.reading.certificates = gauges::certificates(&new);
                self.forget_setbacks();
                wish = new;
            }
        }
    }

    fn show(&mut self, busy: bool) {
        self.reading.busy = busy;
        self.reading.status = self.executor.view.observed.head().map(|head| head.status);
        self.reconciler.gauges.set(&self.key, &self.reading);
    }

    async fn first_wish(&mut self) -> Option<Rc<Wish>> {
        let wish = self.inbox.wait_for(Option::is_some).await.ok()?.clone()?;
        match &wish.assignment {
            Some(assignment) => Span::current().record("of", field::display(&assignment.owner)),
            None => Span::current().record("of", self.key.as_str()),
        };
        self.reading.certificates = gauges::certificates(&wish);
        let is_new = |a: &Assignment| a.served_by().is_empty() || !a.departed.is_empty();
        if wish.assignment.as_ref().is_some_and(is_new) {
            self.edited_at = Some(Instant::now());
            self.stragglers.follow(None, &wish);
            return Some(wish);
        }
        let mut edits = self.inbox.clone();
        tokio::select! {
            _ = timeout(FIRST_SURVEY, self.surveys.wait_for(Option::is_some)) => {}
            _ = edits.changed() => {}
        }
        self.absorb_survey(&wish);
        Some(wish)
    }

    fn absorb_survey(&mut self, wish: &Wish) {
        self.survey = self.surveys.borrow_and_update().clone();
        if let Some(survey) = &self.survey {
            self.executor.view.absorb(
                survey,
                Subject {
                    identity: &self.reconciler.identity,
                    key: &self.key,
                    wish,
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

    fn forget_setbacks(&mut self) {
        self.executor.refusals.setbacks = Setbacks::default();
        self.twins_applied = false;
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.reconciler.firewall.forget(&self.key);
        self.reconciler.gauges.forget(&self.key);
    }
}
