//! What we remember on each Ingress. This is a stored format: every later release must read it.
//!
//! The cloud tells where an Ingress is served, but not why it stopped being ours, nor when it is
//! to leave. Whoever may edit the Ingress may edit or strip the record, so a placement gets an
//! Ingress onto no load balancer, and one that is missing is put back: see [`super::History`].

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Served;
use crate::balancer::{Id, Identity, Owner};
use crate::model::Ingress;

/// Far more than any run of quick moves leaves.
const MAX_PLACEMENTS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct StateAnnotation {
    /// Whose record it is, as `namespace/name`. A copy of the manifest brings the annotation along.
    pub ingress: String,
    /// The controller's [`Identity::installation`].
    pub cluster: String,
    /// The controller's `ingress.class`.
    pub class: String,
    /// The class that the Ingress named, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub asked: Option<String>,
    /// The IngressClass that gave it its defaults, if any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ingress_class: Option<String>,
    /// The address that we published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<IpAddr>,
    /// The load balancer that it asks for, and those that it has yet to leave.
    pub placements: Vec<Placement>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Placement {
    pub owner: Owner,
    /// Set once its routes have answered there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub load_balancer: Option<Id>,
    /// The id of that load balancer's project.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub project: Option<String>,
    /// When it leaves. Set once its new address is published.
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

    /// Adds what the cloud shows and the record lacks.
    pub(super) fn corrected(mut self, ingress: &Ingress, served: &[&Served]) -> Self {
        for owner in served.iter().filter_map(|it| it.owner.as_ref()) {
            if self.placement(owner).is_none() {
                self.placements.truncate(MAX_PLACEMENTS - 1);
                self.placements.push(Placement::new(owner.clone()));
            }
        }
        let mut addresses = served.iter().flat_map(|it| &it.addresses).copied();
        self.address = addresses.find(|it| ingress.shows(*it)).or(self.address);
        self
    }

    /// The record on this Ingress, without placements that it could not have asked for.
    pub fn of(ingress: &Ingress) -> Option<Self> {
        let mut record: Self = serde_json::from_str(ingress.state.as_deref()?).ok()?;
        record.placements.retain(|Placement { owner, .. }| {
            owner
                .namespace()
                .is_none_or(|namespace| namespace == ingress.name.namespace)
        });
        record.placements.truncate(MAX_PLACEMENTS);
        (record.ingress == ingress.name.to_string()).then_some(record)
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

    /// Notes that it answers on `owner`'s load balancer. With `retire_at`, that is its published one.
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
