//! The state annotation on each Ingress. This is a stored format: every later release must read it.
//!
//! The cloud tells where an Ingress is served, but not why it stopped being ours, nor when it is
//! to leave. A tenant can edit or strip the annotation. So a placement in it gets an Ingress onto
//! no load balancer, and a missing one is put back: see [`super::History`].

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::balancer::{Id, Identity, Owner};
use crate::model::Ingress;

/// The most placements that are read. No run of quick moves leaves nearly as many.
const MAX_PLACEMENTS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct StateAnnotation {
    /// The Ingress as `namespace/name`, since a copy of the manifest brings the annotation along.
    pub ingress: String,
    /// The controller's [`Identity::installation`].
    pub cluster: String,
    /// The controller's `ingress.class`.
    pub class: String,
    /// The class that the Ingress named, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<String>,
    /// The IngressClass that gave the Ingress its defaults, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ingress_class: Option<String>,
    /// The address that we published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The load balancer that the Ingress asks for, and then the ones that it has yet to leave.
    pub placements: Vec<Placement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Placement {
    pub owner: Owner,
    /// The load balancer's id, once the Ingress's routes have answered there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<Id>,
    /// The id of that load balancer's project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// When the Ingress leaves this load balancer. It is set once its new address is published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Placement {
    pub fn new(owner: Owner) -> Self {
        Self {
            owner,
            load_balancer: None,
            project: None,
            until: None,
        }
    }
}

impl StateAnnotation {
    pub(super) fn new(identity: &Identity, ingress: &Ingress) -> Self {
        Self {
            ingress: ingress.name.to_string(),
            cluster: identity.installation(),
            class: identity.class.clone(),
            ..Self::default()
        }
    }

    /// Adds a placement that the cloud shows, if the annotation lacks it.
    pub(super) fn add_placement(&mut self, owner: &Owner) {
        if self.placement(owner).is_none() {
            self.placements.truncate(MAX_PLACEMENTS - 1);
            self.placements.push(Placement::new(owner.clone()));
        }
    }

    /// The annotation on this Ingress, without placements that the Ingress could not have asked for.
    pub fn of(ingress: &Ingress) -> Option<Self> {
        let mut state: Self = serde_json::from_str(ingress.state.as_deref()?).ok()?;
        state.placements.retain(|Placement { owner, .. }| {
            owner
                .namespace()
                .is_none_or(|namespace| namespace == ingress.name.namespace)
        });
        state.placements.truncate(MAX_PLACEMENTS);
        (state.ingress == ingress.name.to_string()).then_some(state)
    }

    /// Whether this controller wrote it. Its `cluster-name` or its class may have changed since.
    pub fn is_by(&self, identity: &Identity) -> bool {
        self.cluster == identity.installation() || self.class == identity.class
    }

    /// The annotation's value, or `None` once nothing is left to remember.
    pub fn encode(&self) -> Option<String> {
        serde_json::to_string(self)
            .ok()
            .filter(|_| !self.placements.is_empty())
    }

    pub fn placement(&self, owner: &Owner) -> Option<&Placement> {
        self.placements
            .iter()
            .find(|placement| placement.owner == *owner)
    }

    pub fn without(mut self, owner: &Owner) -> Self {
        self.placements
            .retain(|placement| placement.owner != *owner);
        self
    }

    /// Notes that the Ingress answers on the load balancer of `owner`. With `retire_at`, it has
    /// published that address, and leaves the other load balancers at that time.
    pub fn served(
        mut self,
        owner: &Owner,
        load_balancer: &Id,
        project: &str,
        retire_at: Option<Timestamp>,
    ) -> Self {
        for placement in &mut self.placements {
            if placement.owner == *owner {
                placement.load_balancer = Some(load_balancer.clone());
                placement.project = Some(project.to_owned());
            } else {
                placement.until = placement.until.or(retire_at);
            }
        }
        self
    }
}
