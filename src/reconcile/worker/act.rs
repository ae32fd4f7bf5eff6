//! Reading, deciding, and acting on the decision.

use tracing::debug;

use super::{ECHO, Next, Worker};
use crate::balancer::{Desired, Origin, Step};
use crate::plan::{Plan, Planned, Stage};
use crate::reconcile::execute::Executor;
use crate::reconcile::firewall::Access;
use crate::reconcile::story::{self, Complaint};
use crate::reconcile::view::Subject;
use crate::reconcile::{Decision, Error, Haste, Reconciler, Wish};

impl Worker<'_> {
    pub(super) async fn advance(&mut self, wish: &Wish) -> Result<Next, Error> {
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
                return claimed.map(|()| Next::Time(ECHO));
            }
            self.tolerate(claimed)?;
        }
        if let Some(pause) = self.stragglers.pause() {
            return Ok(Next::Time(pause));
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
            return Ok(Next::Octavia(head.clone().into(), Haste::Prompt));
        }
        self.open_ports(wish, None).await?;
        self.ledger.delete_twins(&self.key, wish, &[], &[]).await?;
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
    pub(super) async fn stand_still(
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

    pub(super) async fn take(&mut self, wish: &Wish, planned: &Planned) -> Result<Next, Error> {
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
            .is_some_and(|head| head.mark().is_none());
        let impatient = self.is_impatient();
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

    pub(super) async fn open_ports(
        &mut self,
        wish: &Wish,
        desired: Option<&Desired>,
    ) -> Result<(), Error> {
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
            Some(head) => head
                .mark()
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
                .apply(&self.key, identity, cloud)
                .await
                .map_err(Error::Firewall),
        )
    }
}
