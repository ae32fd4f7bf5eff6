//! Hands each step to the service that carries it out.

use serde_json::json;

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
            Step::AttachFloatingIp { id, port } => {
                self.update_floating_ip(id, json!({"port_id": port}))
                    .await?
            }
            Step::DetachFloatingIp { id } => {
                self.update_floating_ip(id, json!({"port_id": null}))
                    .await?
            }
            Step::MarkFloatingIp { id, description } => {
                let fields = json!({"description": description});
                self.update_floating_ip(id, fields).await?
            }
            Step::ReleaseFloatingIp { id } => self.release_floating_ip(id).await?,
            Step::DeleteSecret { id } => self.delete_secret(id).await?,
            _ => return self.write_to_octavia(step).await,
        }
        Ok(Outcome::Done)
    }
}
