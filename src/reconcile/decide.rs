//! From a wish and a view to a plan: the one path that the controller and the commands share.

use std::collections::BTreeMap;

use futures::future::try_join_all;
use jiff::Timestamp;

use super::view::{Subject, View};
use super::{Error, Reconciler, Survey, Wish};
use crate::assign::{self, Assignment};
use crate::balancer::{Address, Capabilities, Head, Key, Observed};
use crate::openstack::{self, Cloud};
use crate::plan::{self, Farewell, Plan};
use crate::translate::{self, Setbacks, Translation};

#[derive(Debug)]
pub enum Decision {
    Serve {
        translation: Box<Translation>,
        plan: Plan,
    },
    Remove(Plan),
    /// See [`Assignment::frozen`].
    Frozen,
    /// The load balancer's name is not ours to use, for this reason.
    Taken(String),
    /// Its Ingresses are moving away, and there is nothing to keep serving them on.
    Deserted,
}

/// One load balancer as the controller would find it now.
#[derive(Debug)]
pub struct Inspection {
    pub observed: Observed,
    pub decision: Decision,
}

/// What the cloud has refused for one load balancer.
#[derive(Default)]
pub(super) struct Refusals {
    /// The reasons by fingerprint.
    pub certificates: BTreeMap<String, String>,
    pub populated_create: bool,
    pub setbacks: Setbacks,
}

impl Reconciler {
    /// Reads one load balancer and plans for it. Writes nothing.
    pub async fn inspect(
        &self,
        key: &Key,
        wish: &Wish,
        survey: &Survey,
    ) -> Result<Inspection, Error> {
        let subject = Subject {
            identity: &self.identity,
            key,
            wish,
        };
        let mut view = View::new();
        view.absorb(survey, subject);
        view.complete(&self.cloud, subject, false)
            .await
            .map_err(Error::Observe)?;
        let decision = self
            .decide(&self.cloud, subject, &view, &Refusals::default())
            .await?;
        Ok(Inspection {
            observed: view.observed,
            decision,
        })
    }

    pub(super) async fn decide(
        &self,
        cloud: &Cloud,
        Subject { key, wish, .. }: Subject<'_>,
        view: &View,
        refusals: &Refusals,
    ) -> Result<Decision, Error> {
        let observed = &view.observed;
        let Some(assignment) = &wish.assignment else {
            return Ok(Decision::Remove(plan::removal(
                &self.identity,
                key,
                None,
                observed,
            )));
        };
        Ok(if assignment.is_frozen() {
            Decision::Frozen
        } else if assignment.served.is_empty() {
            let (address, keep_address) = assignment.last_wishes();
            let farewell = Farewell {
                owner: &assignment.owner,
                address,
                keep_address,
            };
            // What goes by the name is then someone else's, secrets included.
            let farewell = view.taken.is_none().then_some(farewell);
            Decision::Remove(plan::removal(&self.identity, key, farewell, observed))
        } else if assignment.staying().next().is_none() && observed.load_balancer.is_none() {
            Decision::Deserted
        } else if let Some(why) = &view.taken {
            Decision::Taken(why.clone())
        } else {
            self.serve(cloud, wish, assignment, observed, refusals)
                .await
                .map_err(Error::Observe)?
        })
    }

    async fn serve(
        &self,
        cloud: &Cloud,
        wish: &Wish,
        assignment: &Assignment,
        observed: &Observed,
        refusals: &Refusals,
    ) -> Result<Decision, openstack::Error> {
        let vip_subnet = observed
            .head()
            .and_then(|head| head.vip_subnet.as_ref())
            .unwrap_or(&self.site.subnet);
        let member_subnet = try_join_all(self.site.member_subnet.iter().map(|id| cloud.subnet(id)));
        let (version, vip_subnet, member_subnet) =
            tokio::try_join!(cloud.version(), cloud.subnet(vip_subnet), member_subnet)?;
        let mut capabilities = Capabilities {
            version,
            ..self.limits.get()
        };
        capabilities.populated_create &= !refusals.populated_create;

        let participants = &assignment.participants();
        let mut translation = translate::translate(&translate::Input {
            owner: &assignment.owner,
            participants,
            resources: &wish.resources,
            settings: &self.settings,
            observed,
            capabilities: &capabilities,
            vip_subnet: vip_subnet.cidr,
            member_subnet: member_subnet.first().map(|subnet| subnet.cidr),
            refused: &refusals.certificates,
            now: Timestamp::now(),
        });
        (refusals.setbacks).apply(&mut translation, participants, observed);

        let named = matches!(translation.desired.address, Address::Named(_));
        let mut abandoned_ports = Vec::new();
        for (id, key) in wish.abandoned.iter().filter(|_| named) {
            // The id comes from an annotation, so the mark has to bear it out.
            let borne_out = |head: &Head| self.identity.owns_for(key, head.mark());
            abandoned_ports.extend(
                cloud
                    .load_balancer(id)
                    .await?
                    .filter(borne_out)
                    .and_then(|head| head.vip_port),
            );
        }
        let context = plan::Context {
            identity: &self.identity,
            owner: &assignment.owner,
            site: &self.site,
            capabilities: &capabilities,
            published: &assignment.published(),
            has_served: assignment.has_served(observed),
            abandoned_ports: &abandoned_ports,
        };
        let plan = plan::plan(&context, &translation.desired, observed);
        Ok(Decision::Serve {
            translation: Box::new(translation),
            plan,
        })
    }

    /// Asks the API server itself, not the cache, whether an Ingress still needs the load balancer.
    pub async fn is_needed(&self, key: &Key, wish: &Wish) -> Result<bool, Error> {
        let namespace = wish
            .assignment
            .as_ref()
            .and_then(|assignment| assignment.owner.namespace());
        let now = self.cluster.ingresses_now(namespace).await;
        let snapshot = now.map_err(Error::cluster("confirm that the load balancer is unused"))?;
        Ok(assign::is_needed(
            &self.identity,
            &snapshot,
            key,
            Timestamp::now(),
        ))
    }
}
