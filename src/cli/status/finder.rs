//! Finds load balancers by the reads that are cheap on this release.

use std::collections::HashMap;

use futures::future::try_join_all;
use itertools::Itertools;

use crate::assign::Assignment;
use crate::balancer::{Id, Identity, Key, Summary};
use crate::openstack::{Cloud, Error};
use crate::plan::{self, Choice};

pub enum Finder<'a> {
    /// From one list of the project.
    Listed {
        by_id: HashMap<Id, Summary>,
        by_name: HashMap<String, Vec<Summary>>,
    },
    /// On Pike, where that list can take minutes.
    Singly(&'a Cloud),
}

impl<'a> Finder<'a> {
    pub async fn new(cloud: &'a Cloud) -> Result<Self, Error> {
        if !cloud.has_cheap_lists().await? {
            return Ok(Self::Singly(cloud));
        }
        let summaries = cloud.load_balancers().await?;
        Ok(Self::Listed {
            by_id: summaries
                .iter()
                .map(|it| (it.id.clone(), it.clone()))
                .collect(),
            by_name: summaries
                .into_iter()
                .into_group_map_by(|it| it.name.clone()),
        })
    }

    /// As the controller does: by the ids in the Ingresses' records, else by name.
    pub async fn find(
        &self,
        identity: &Identity,
        key: &Key,
        assignment: &Assignment,
    ) -> Result<Choice, Error> {
        let (ids, published) = (assignment.served_by(), assignment.published());
        let owner = &assignment.owner;
        let choose =
            |summaries| plan::choose(identity, key, Some(owner), (&ids, &published), summaries);
        let recorded = try_join_all(ids.iter().map(|id| self.with_id(id))).await?;
        Ok(match choose(recorded.into_iter().flatten().collect()) {
            Choice::Absent => choose(self.named(&identity.load_balancer_name(owner)).await?),
            choice => choice,
        })
    }

    async fn with_id(&self, id: &Id) -> Result<Option<Summary>, Error> {
        match self {
            Self::Listed { by_id, .. } => Ok(by_id.get(id).cloned()),
            Self::Singly(cloud) => cloud.load_balancer(id).await,
        }
    }

    async fn named(&self, name: &str) -> Result<Vec<Summary>, Error> {
        match self {
            Self::Listed { by_name, .. } => Ok(by_name.get(name).cloned().unwrap_or_default()),
            Self::Singly(cloud) => cloud.load_balancers_named(name).await,
        }
    }
}
