//! Hands each step to the service that carries it out.

use super::{Cloud, Error};
use crate::balancer::{FloatingIp, Id, LoadBalancer, Step};

/// What a write's answer adds to its step.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    Created(Id),
    LoadBalancer(Box<LoadBalancer>),
    FloatingIp(FloatingIp),
}

impl Cloud {
    /// Makes one write. Octavia has then only accepted it: see [`Cloud::took_effect`].
    /// Deleting what is gone already succeeds.
    pub async fn execute(&self, step: &Step) -> Result<Outcome, Error> {
        match step {
            Step::AllocateFloatingIp {
                network,
                port,
                description,
                ..
            } => {
                let allocated = self.allocate_floating_ip(network, port, description).await;
                return allocated.map(Outcome::FloatingIp);
            }
            Step::StoreSecret {
                name, certificate, ..
            } => {
                let stored = self.store_secret(name, certificate.pkcs12()).await;
                return stored.map(Outcome::Created);
            }
            Step::AttachFloatingIp { id, port } => self.move_floating_ip(id, Some(port)).await?,
            Step::DetachFloatingIp { id } => self.move_floating_ip(id, None).await?,
            Step::MarkFloatingIp { id, description } => {
                self.describe_floating_ip(id, description).await?
            }
            Step::ReleaseFloatingIp { id } => self.release_floating_ip(id).await?,
            Step::DeleteSecret { id } => self.delete_secret(id).await?,
            _ => return self.write_to_octavia(step).await,
        }
        Ok(Outcome::Done)
    }
}
