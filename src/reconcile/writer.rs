//! Sends a worker's patches to Kubernetes.

use std::collections::BTreeSet;

use super::{Error, Inputs};
use crate::cluster::{self, Cluster};
use crate::model::{Ingress, Patch};

/// Writes each version of an Ingress at most once. A write names the version that it was decided
/// on, and whether it succeeds or conflicts, the watch brings a newer version and new inputs.
pub(super) struct Writer<'a> {
    cluster: &'a Cluster,
    /// The uid and resourceVersion of each Ingress that is known to have a newer version.
    outdated: BTreeSet<(String, String)>,
}

impl<'a> Writer<'a> {
    pub fn new(cluster: &'a Cluster) -> Self {
        let outdated = BTreeSet::new();
        Self { cluster, outdated }
    }

    /// Forgets the versions that the inputs have left behind.
    pub fn follow(&mut self, inputs: &Inputs) {
        let current: BTreeSet<_> = inputs.ingresses().map(|it| version(it.ingress())).collect();
        self.outdated.retain(|outdated| current.contains(outdated));
    }

    pub async fn write(&mut self, patch: &Patch) -> Result<(), Error> {
        let cluster = self.cluster;
        let (what, written) = match patch {
            Patch::State(ingress, state) => {
                let write = cluster.set_state(ingress, state.as_deref());
                (
                    "update the Ingress's finalizer",
                    self.once(ingress, write).await,
                )
            }
            Patch::Status(ingress, address) => {
                let write = cluster.publish(ingress, *address);
                (
                    "update the Ingress's status",
                    self.once(ingress, write).await,
                )
            }
            Patch::ApplyService(service) => (
                "keep a NodePort Service",
                cluster.apply_managed_service(service).await,
            ),
            Patch::DeleteService(name, service) => (
                "delete a NodePort Service",
                cluster.delete_managed_service(name, service).await,
            ),
        };
        written.map_err(Error::cluster(what))
    }

    async fn once<T>(
        &mut self,
        ingress: &Ingress,
        write: impl Future<Output = Result<T, cluster::Error>>,
    ) -> Result<(), cluster::Error> {
        if self.outdated.contains(&version(ingress)) {
            return Ok(());
        }
        match write.await {
            Err(error) if !error.is_conflict() => return Err(error),
            _ => self.outdated.insert(version(ingress)),
        };
        Ok(())
    }
}

fn version(ingress: &Ingress) -> (String, String) {
    (ingress.uid.clone(), ingress.resource_version.clone())
}
