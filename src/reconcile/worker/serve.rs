//! Acting on a plan for a load balancer that is wanted.

use super::{ECHO, Next, Worker};
use crate::assign::Assignment;
use crate::balancer::{Head, Observed, Status, Step};
use crate::model::{Name, Twin};
use crate::plan::{Hold, Plan, Planned, Stage};
use crate::reconcile::ledger::Served;
use crate::reconcile::story::Complaint;
use crate::reconcile::{Error, Haste, Wish};
use crate::translate::Translation;

impl Worker<'_> {
    pub(super) async fn serve(
        &mut self,
        wish: &Wish,
        assignment: &Assignment,
        translation: &Translation,
        mut plan: Plan,
    ) -> Result<Next, Error> {
        if !translation.stale_twins.is_empty() && !std::mem::replace(&mut self.twins_applied, true)
        {
            return Ok(self.apply_twins(&translation.stale_twins).await);
        }
        // Those who are moving away ask for their address at the new place.
        plan.refusal
            .take_if(|_| assignment.staying().next().is_none());
        if plan.refusal.is_some()
            && self.survey.is_none()
            && !self.executor.view.supports_conclusion()
        {
            return Ok(Next::Nothing);
        }
        let mut complaints = self.complaints(translation, &plan).await;
        match &plan.hold {
            Some(Hold::Busy(_)) | None => self.story.complain(wish, complaints),
            Some(hold) if plan.steps.is_empty() => {
                complaints.push(Complaint::general("Failed", hold));
                return self.stand_still(wish, complaints).await;
            }
            Some(_) => {}
        }

        let head = self.executor.view.observed.head().cloned();
        let next = plan
            .steps
            .iter()
            .find(|planned| !self.passed_over.contains(&planned.says));
        // The members' ports are opened before they get traffic, and while a new load balancer builds.
        if head.is_some() && next.is_none_or(|next| next.stage != Stage::Prepare) {
            self.open_ports(wish, Some(&translation.desired)).await?;
        }
        if let Some(head) = head
            .as_ref()
            .filter(|head| plan.is_routed() && !head.status.is_pending())
        {
            self.report(wish, assignment, translation, &plan, head)
                .await?;
        }
        match (next, head.filter(|head| head.status.is_pending())) {
            (next, Some(head)) if next.is_none_or(|next| must_wait(next, &head)) => {
                let haste = haste(assignment, &plan, &self.executor.view.observed);
                Ok(Next::Octavia(head.into(), haste))
            }
            (Some(next), _) => self.take_or_go_around(wish, assignment, next).await,
            (None, _) => self.rest(),
        }
    }

    async fn complaints(&mut self, translation: &Translation, plan: &Plan) -> Vec<Complaint> {
        let observed = &self.executor.view.observed;
        if let Some(survey) = self.survey.take() {
            let cloud = self.reconciler.cloud.background();
            self.health.update(&cloud, &survey, observed).await;
            self.reading.members_down = self.health.members_down();
        }
        let problems = translation.problems.iter().map(|problem| Complaint {
            ingress: Some(problem.ingress.clone()),
            reason: problem.reason.as_str(),
            message: problem.message.clone(),
        });
        let refusal = plan
            .refusal
            .as_ref()
            .map(|why| Complaint::general("AddressRefused", why));
        problems
            .chain(refusal)
            .chain(self.health.complaints(translation, observed))
            .collect()
    }

    /// Tells the cluster that the routes are in place.
    async fn report(
        &mut self,
        wish: &Wish,
        assignment: &Assignment,
        translation: &Translation,
        plan: &Plan,
        head: &Head,
    ) -> Result<(), Error> {
        let mut published = Ok(());
        if plan.is_serving() {
            self.executor.serving();
            self.story.served(wish, &head.id, plan.address);
            if let Some(at) = self.edited_at.take().filter(|_| self.wrote) {
                self.reconciler.metrics.change_served(at.elapsed());
            }
            let served = Served {
                load_balancer: &head.id,
                address: plan.address,
                left_out: &translation.left_out,
                set_back: &self.executor.refusals.setbacks.ingresses,
            };
            published = self.ledger.publish(assignment, served).await;
        }
        let cleared = self
            .ledger
            .delete_twins(
                &self.key,
                wish,
                &translation.twins,
                self.executor.view.observed.pools(),
            )
            .await;
        let released = self.ledger.release(assignment).await;
        self.tolerate(published.and(cleared).and(released))
    }

    /// A step that fails for one Ingress of a group, or only tidies, holds up no other.
    async fn take_or_go_around(
        &mut self,
        wish: &Wish,
        assignment: &Assignment,
        planned: &Planned,
    ) -> Result<Next, Error> {
        let error = match self.take(wish, planned).await {
            Err(error) => error,
            next => return next,
        };
        if self
            .executor
            .spare_the_others(assignment, &planned.step, &error)
        {
            return Ok(Next::Nothing);
        }
        if planned.stage != Stage::Tidy || !self.is_impatient() {
            return Err(error);
        }
        self.executor.failed(&error);
        self.passed_over.insert(planned.says.clone());
        self.put_off = Some(error);
        Ok(Next::Nothing)
    }

    /// One that fails stops no other, and only those who need it are told.
    async fn apply_twins(&mut self, twins: &[Twin]) -> Next {
        let mut next = Next::Nothing;
        for twin in twins {
            match self.ledger.apply_twin(twin).await {
                Ok(()) => next = Next::Time(ECHO),
                Err(error) => {
                    let service = Name::new(&twin.name.namespace, &twin.original.0);
                    let setbacks = &mut self.executor.refusals.setbacks;
                    setbacks.services.insert(service, error.to_string());
                }
            }
        }
        next
    }
}

/// Prompt if the pending write holds up an address, a finalizer, or more than a pool's new name.
fn haste(assignment: &Assignment, plan: &Plan, observed: &Observed) -> Haste {
    let renames = |planned: &Planned| match &planned.step {
        Step::UpdatePool { id, settings, .. } => {
            (observed.pools().iter()).any(|pool| pool.id == *id && pool.settings == *settings)
        }
        _ => false,
    };
    let is_last = observed.head().map(|head| head.status) == Some(Status::Updating)
        && plan.is_serving()
        && plan.steps.iter().all(renames);
    match plan.address {
        Some(address) if is_last && assignment.is_settled_at(address) => Haste::Leisurely,
        _ => Haste::Prompt,
    }
}

fn must_wait(planned: &Planned, head: &Head) -> bool {
    // Pike names the VIP port only once it has built the load balancer.
    !planned.stage.runs_during(head.status)
        || (planned.stage == Stage::Expose && head.vip_port.is_none())
}
