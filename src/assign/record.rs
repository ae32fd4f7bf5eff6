//! What we remember on each Ingress. This is a stored format: every later release must read it.
//!
//! The cloud tells which load balancers exist, but not why an Ingress stopped being ours, nor
//! which one it is moving away from. Whoever may edit the Ingress may edit this, so it is believed
//! only as far as [`Record::of`] allows.

use std::net::IpAddr;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::balancer::{Id, Owner};
use crate::model::Ingress;

/// Far more than any run of quick moves leaves.
const MAX_PLACEMENTS: usize = 32;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub struct Record {
    /// Whose record it is, as `namespace/name`. A copy of the manifest brings the annotation along.
    pub ingress: String,
    /// The controller's `cluster-name`.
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
    /// When they first did.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<Timestamp>,
    /// When it leaves. Set once its new address is published.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Timestamp>,
}

impl Placement {
    pub fn new(owner: Owner) -> Self {
        Self {
            owner,
            load_balancer: None,
            since: None,
            until: None,
        }
    }
}

impl Record {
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

    /// Whether the controller with these settings wrote it. Either may have changed since.
    pub fn is_by(&self, cluster_name: &str, class: &str) -> bool {
        self.cluster == cluster_name || self.class == class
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

    /// Notes that `owner`'s load balancer has no routes for it, so that it would join anew.
    pub fn left_out(mut self, owner: &Owner) -> Self {
        let placements = self
            .placements
            .iter_mut()
            .filter(|placement| placement.owner == *owner);
        placements.for_each(|placement| placement.since = None);
        self
    }

    /// Notes that it answers on `owner`'s load balancer. With `retire_at`, that is its published one.
    pub fn served(
        mut self,
        owner: &Owner,
        load_balancer: &Id,
        now: Timestamp,
        retire_at: Option<Timestamp>,
    ) -> Self {
        for placement in &mut self.placements {
            if placement.owner == *owner {
                placement.load_balancer = Some(load_balancer.clone());
                placement.since.get_or_insert(now);
            } else {
                placement.until = placement.until.or(retire_at);
            }
        }
        self
    }
}
