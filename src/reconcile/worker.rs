//! One load balancer's life: plan, take one step, and plan again with the newest wish.

use std::rc::Rc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{Instrument, Span, debug, field, info_span};

use super::dispatch::Inbox;
use super::error::Backoff;
use super::execute::{self, Executor};
use super::firewall::Access;
use super::gauges::{self, Reading};
use super::ledger::{Ledger, Served};
use super::story::{self, Complaint, Story};
use super::survey::Surveys;
use super::view::Subject;
use super::{Decision, Error, Reconciler, Survey, Wish, health};
use crate::assign::Assignment;
use crate::balancer::{Desired, Head, Key, Mark, Origin, Step};
use crate::metrics::Outcome;
use crate::model::{Name, Twin};
use crate::openstack::{Cloud, Kind};
use crate::plan::{Hold, Plan, Planned, Stage};
use crate::translate::{Setbacks, Translation};

/// At the start, one survey spares every worker the same lists. It is waited for this long.
const FIRST_SURVEY: Duration = Duration::from_secs(5);
/// The watch brings a twin Service's node ports well within this time.
const TWIN_ECHO: Duration = Duration::from_secs(3);
/// After so many failures in a row, a side matter no longer holds up the routes.
const PATIENCE: u32 = 2;
/// A load balancer that has been pending for this long is reported, and then as often again.
const STUCK_AFTER: Duration = Duration::from_secs(300);
const LASTING_FAILURE_PAUSE: Duration = Duration::from_secs(5);
const SETBACK_PAUSE: Duration = Duration::from_secs(15);

/// What to wait for before planning again. A new wish ends every wait.
enum Next {
    Nothing,
    /// The end of this load balancer's pending state.
    Octavia(Box<Head>),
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
    failures: Backoff,
    /// A failure that the routes did not wait for.
    put_off: Option<Error>,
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
            failures: Backoff::new(Duration::from_millis(500), Duration::from_secs(30)),
            put_off: None,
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
        loop {
            let next = match self.advance(&wish).await {
                Ok(next) => next,
                Err(error) => self.failed(&wish, &error),
            };
            self.reading.busy = !matches!(next, Next::Resync);
            self.reading.status = self.executor.view.observed.head().map(|head| head.status);
            self.reconciler.gauges.set(&self.key, &self.reading);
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
                }
                self.ledger.follow(&new);
                self.reading.certificates = gauges::certificates(&new);
                self.forget_setbacks();
                wish = new;
            }
        }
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

    async fn advance(&mut self, wish: &Wish) -> Result<Next, Error> {
        if let Some(assignment) = wish
            .assignment
            .as_ref()
            .filter(|assignment| !assignment.is_frozen())
        {
            let claimed = self.ledger.claim(assignment).await;
            // Nothing is built that no finalizer answers for. The watch will show our own write.
            if !assignment.served.is_empty()
                && !assignment.claims().any(|claim| claim.ingress().is_held())
            {
                return claimed.map(|()| Next::Time(TWIN_ECHO));
            }
            self.tolerate(claimed)?;
        }

        let (cloud, patient) = (self.cloud(), self.edited_at.is_none());
        let subject = Subject {
            identity: &self.reconciler.identity,
            key: &self.key,
            wish,
        };
        let mut edits = self.inbox.clone();
        tokio::select! {
            read = self.executor.view.complete(&cloud, subject, patient) => read.map_err(Error::Observe)?,
            // An edit must not queue behind a resync.
            _ = edits.changed(), if patient => return Ok(Next::Nothing),
        }
        let Executor { view, refusals, .. } = &self.executor;
        match (
            self.reconciler
                .decide(&cloud, subject, view, refusals)
                .await?,
            &wish.assignment,
        ) {
            (Decision::Serve { translation, plan }, Some(assignment)) => {
                self.serve(wish, assignment, &translation, plan).await
            }
            (Decision::Remove(plan), _) => self.remove(wish, plan).await,
            (Decision::Taken(why), _) => {
                self.stand_still(wish, vec![Complaint::general("NameTaken", why)])
                    .await
            }
            (_, assignment) => {
                let frozen = assignment
                    .iter()
                    .flat_map(|assignment| &assignment.frozen)
                    .map(|(claim, why)| {
                        let message = format!(
                            "the load balancer is left as it is, because of {}: {why}",
                            claim.ingress().name
                        );
                        Complaint::general("Frozen", message)
                    });
                self.stand_still(wish, frozen.take(1).collect()).await
            }
        }
    }

    async fn serve(
        &mut self,
        wish: &Wish,
        assignment: &Assignment,
        translation: &Translation,
        plan: Plan,
    ) -> Result<Next, Error> {
        if !translation.stale_twins.is_empty() && !std::mem::replace(&mut self.twins_applied, true)
        {
            return Ok(self.apply_twins(&translation.stale_twins).await);
        }
        let staying = assignment.staying().next().is_some();
        let refusal = plan.refusal.as_ref().filter(|_| staying);
        if refusal.is_some() && self.survey.is_none() && !self.executor.view.supports_conclusion() {
            return Ok(Next::Nothing);
        }
        let problems = translation.problems.iter().map(|problem| Complaint {
            ingress: Some(problem.ingress.clone()),
            reason: problem.reason.as_str(),
            message: problem.message.clone(),
        });
        let mut complaints: Vec<_> = problems
            .chain(refusal.map(|why| Complaint::general("AddressRefused", why)))
            .collect();
        let observed = &self.executor.view.observed;
        let head = observed.head().cloned();
        if let Some(survey) = self.survey.take() {
            self.health
                .update(&self.reconciler.cloud.background(), &survey, observed)
                .await;
            self.reading.members_down = self.health.members_down();
        }
        complaints.extend(self.health.complaints(translation, observed));
        match &plan.hold {
            Some(Hold::Busy(_)) | None => self.story.complain(wish, complaints),
            Some(hold) if plan.steps.is_empty() => {
                complaints.push(Complaint::general("Failed", hold));
                return self.stand_still(wish, complaints).await;
            }
            Some(_) => {}
        }

        // The members' ports are opened before they get traffic, and while a new load balancer builds.
        if head.is_some()
            && plan
                .steps
                .first()
                .is_none_or(|first| first.stage != Stage::Prepare)
        {
            self.open_ports(wish, Some(&translation.desired)).await?;
        }
        if let Some(head) = head
            .as_ref()
            .filter(|head| plan.is_serving() && !head.status.is_pending())
        {
            self.executor.serving();
            self.story.served(wish, &head.id, plan.address);
            if let Some(at) = self.edited_at.take().filter(|_| self.wrote) {
                self.reconciler.metrics.change_served(at.elapsed());
            }
            let served = Served {
                load_balancer: &head.id,
                address: plan.address,
                left_out: &translation.left_out,
            };
            let published = self.ledger.publish(assignment, served).await;
            let cleared = self
                .ledger
                .delete_twins(&self.key, wish, &translation.twins)
                .await;
            let released = self.ledger.release(assignment).await;
            self.tolerate(published.and(cleared).and(released))?;
        }
        match (
            plan.steps.first(),
            head.filter(|head| head.status.is_pending()),
        ) {
            (Some(first), Some(head)) if !first.stage.runs_during(head.status) => {
                Ok(Next::Octavia(head.into()))
            }
            // Pike names the VIP port only once it has built the load balancer.
            (Some(first), Some(head))
                if first.stage == Stage::Expose && head.vip_port.is_none() =>
            {
                Ok(Next::Octavia(head.into()))
            }
            (Some(first), _) => match self.take(wish, first).await {
                Err(error)
                    if self
                        .executor
                        .spare_the_others(assignment, &first.step, &error) =>
                {
                    Ok(Next::Nothing)
                }
                next => next,
            },
            (None, Some(head)) => Ok(Next::Octavia(head.into())),
            (None, None) => self.rest(),
        }
    }

    /// One that fails stops no other, and only those who need it are told.
    async fn apply_twins(&mut self, twins: &[Twin]) -> Next {
        let mut next = Next::Nothing;
        for twin in twins {
            match self.ledger.apply_twin(twin).await {
                Ok(()) => next = Next::Time(TWIN_ECHO),
                Err(error) => {
                    let service = Name::new(&twin.name.namespace, &twin.original.0);
                    let setbacks = &mut self.executor.refusals.setbacks;
                    setbacks.services.insert(service, error.to_string());
                }
            }
        }
        next
    }

    fn forget_setbacks(&mut self) {
        self.executor.refusals.setbacks = Setbacks::default();
        self.twins_applied = false;
    }

    async fn remove(&mut self, wish: &Wish, plan: Plan) -> Result<Next, Error> {
        if !self.executor.view.supports_conclusion() {
            return Ok(Next::Nothing);
        }
        if (!plan.steps.is_empty() || plan.hold.is_some())
            && self.reconciler.is_needed(&self.key, wish).await?
        {
            debug!("an Ingress may still need it");
            // Its members are unknown, so the security group keeps all that it has.
            return self.rest();
        }
        if let Some(first) = plan.steps.first() {
            return self.take(wish, first).await;
        }
        let observed = &self.executor.view.observed;
        if let Some(head) = observed
            .twins
            .iter()
            .chain(observed.head())
            .find(|head| head.status.is_pending())
        {
            return Ok(Next::Octavia(head.clone().into()));
        }
        self.open_ports(wish, None).await?;
        self.ledger.delete_twins(&self.key, wish, &[]).await?;
        if let Some(assignment) = &wish.assignment {
            self.ledger.release(assignment).await?;
        }
        let next = self.rest()?;
        Ok(if wish.assignment.is_none() {
            Next::Never
        } else {
            next
        })
    }

    /// Leaves the load balancer as it is. The departed are not kept waiting for it.
    async fn stand_still(
        &mut self,
        wish: &Wish,
        complaints: Vec<Complaint>,
    ) -> Result<Next, Error> {
        self.story.complain(wish, complaints);
        self.open_ports(wish, None).await?;
        if let Some(assignment) = &wish.assignment {
            self.ledger.release(assignment).await?;
        }
        self.rest()
    }

    async fn take(&mut self, wish: &Wish, planned: &Planned) -> Result<Next, Error> {
        if !self.executor.view.supports(&planned.step) {
            return Ok(Next::Nothing);
        }
        if let Some(pause) = self.executor.embargo(planned) {
            return Ok(Next::Time(pause));
        }
        let adopting = self
            .executor
            .view
            .observed
            .head()
            .is_some_and(|head| Mark::in_description(&head.description).is_none());
        let impatient = self.failures.count >= PATIENCE;
        if self
            .executor
            .send(&self.cloud(), planned, impatient)
            .await?
        {
            self.wrote = true;
            match planned.step {
                Step::CreateLoadBalancer { .. } => self.story.creating(wish, &planned.says),
                Step::DeleteLoadBalancer { .. } => story::tell(wish, "Deleting", &planned.says),
                Step::MarkLoadBalancer { .. } if adopting => {
                    story::tell(wish, "Adopted", &planned.says)
                }
                _ if planned.stage == Stage::Tidy => {}
                _ => self.story.step(&planned.says),
            }
        }
        Ok(Next::Nothing)
    }

    async fn open_ports(&mut self, wish: &Wish, desired: Option<&Desired>) -> Result<(), Error> {
        let Reconciler {
            firewall,
            identity,
            site,
            cloud,
            ..
        } = self.reconciler;
        if !firewall.enabled {
            return Ok(());
        }
        let view = &self.executor.view;
        let taken_over = match view.observed.head() {
            Some(head) => Mark::in_description(&head.description)
                .is_some_and(|mark| mark.origin() != Origin::Created),
            None => view.taken.is_none(),
        };
        let replaces = wish
            .assignment
            .as_ref()
            .filter(|_| taken_over)
            .map(|assignment| assignment.owner.clone());
        firewall.set(
            &self.key,
            Some(Access::new(site, desired, &view.observed, replaces)),
        );
        if matches!(self.put_off, Some(Error::Firewall(_))) {
            return Ok(());
        }
        self.tolerate(
            firewall
                .apply(identity, cloud)
                .await
                .map_err(Error::Firewall),
        )
    }

    /// Lets a side matter fail the run, unless it has done so too often: then it is told at the end.
    fn tolerate(&mut self, outcome: Result<(), Error>) -> Result<(), Error> {
        match outcome {
            Err(error) if self.failures.count >= PATIENCE => self.put_off = Some(error),
            outcome => outcome?,
        }
        Ok(())
    }

    /// Ends a run that has no step left.
    fn rest(&mut self) -> Result<Next, Error> {
        self.edited_at = None;
        if let Some(error) = self.put_off.take() {
            return Err(error);
        }
        let outcome = match std::mem::take(&mut self.wrote) {
            _ if !self.executor.refusals.setbacks.is_empty() => Outcome::Failed,
            true => Outcome::Changed,
            false => Outcome::Unchanged,
        };
        self.reconciler.metrics.reconciled(outcome);
        if !self.executor.refusals.certificates.is_empty() {
            return Ok(Next::Time(self.failures.next().max(LASTING_FAILURE_PAUSE)));
        }
        self.failures.reset();
        Ok(Next::Resync)
    }

    fn failed(&mut self, wish: &Wish, error: &Error) -> Next {
        self.executor.failed(error);
        (self.put_off, self.twins_applied) = (None, false);
        let cloud = error.cloud();
        let kind = cloud.map(crate::openstack::Error::kind);
        // Someone else got there first. Reading again usually settles it.
        let raced = matches!(
            (error, kind),
            (
                Error::Write { .. },
                Some(Kind::Locked | Kind::Conflict | Kind::NotFound | Kind::ChildInError)
            )
        );
        if raced && self.failures.count < PATIENCE {
            debug!(%error, "reading again");
            self.reconciler.metrics.reconciled(Outcome::Waiting);
        } else {
            story::alarm(wish, "Failed", &format!("will retry: {error}"));
            self.reconciler.metrics.reconciled(Outcome::Failed);
        }
        let lasting = kind
            .is_some_and(execute::is_lasting)
            .then_some(LASTING_FAILURE_PAUSE);
        let asked = cloud.and_then(crate::openstack::Error::retry_after);
        Next::Time(
            self.failures
                .next()
                .max(asked.max(lasting).unwrap_or_default()),
        )
    }

    async fn wait(&mut self, wish: &Wish, next: Next) -> Result<(), Error> {
        let mut edits = self.inbox.clone();
        match next {
            Next::Nothing | Next::Never => tokio::task::yield_now().await,
            Next::Time(pause) => {
                if timeout(pause, edits.changed()).await.is_err() {
                    self.executor.refusals.certificates.clear();
                }
                self.executor.view.age();
            }
            Next::Resync => {
                let set_back = !self.executor.refusals.setbacks.is_empty();
                if set_back {
                    self.forget_setbacks();
                }
                let surveyed = tokio::select! {
                    _ = edits.changed() => false,
                    () = sleep(SETBACK_PAUSE), if set_back => false,
                    Ok(()) = self.surveys.changed() => true,
                };
                self.executor.view.age();
                if surveyed {
                    self.absorb_survey(wish);
                }
            }
            Next::Octavia(head) => {
                let age = pending_for(&head);
                let report_at = self.stuck_told.map_or_else(
                    || Instant::now() + STUCK_AFTER.saturating_sub(age),
                    |at| at + STUCK_AFTER,
                );
                tokio::select! {
                    _ = edits.changed() => {}
                    () = sleep_until(report_at) => self.report_stuck(wish, &head),
                    Some(settled) = self.executor.settled(&head.id, head.status) => {
                        self.stuck_told = None;
                        let confirmed = self.executor.confirm(&self.cloud(), settled).await?;
                        if confirmed && self.put_off.is_none() && self.executor.refusals.certificates.is_empty() {
                            self.failures.reset();
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn report_stuck(&mut self, wish: &Wish, head: &Head) {
        self.stuck_told = Some(Instant::now());
        self.reconciler.metrics.reconciled(Outcome::Waiting);
        let age = SignedDuration::from_mins(
            i64::try_from(pending_for(head).as_secs() / 60).unwrap_or_default(),
        );
        let (id, status) = (&head.id, head.status.as_str());
        let message = format!(
            "load balancer {id} has been {status} for {age:#} and takes no changes until that ends; \
             if it does not, only the cloud's operator can reset it"
        );
        story::alarm(wish, "Waiting", &message);
    }
}

impl Drop for Worker<'_> {
    fn drop(&mut self) {
        self.reconciler.firewall.forget(&self.key);
        self.reconciler.gauges.forget(&self.key);
    }
}

fn pending_for(head: &Head) -> Duration {
    let since = head.updated_at.unwrap_or(head.created_at);
    Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default()
}
