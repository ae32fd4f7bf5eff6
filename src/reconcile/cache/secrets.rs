//! Reads a load balancer's Barbican secrets. Most steps can go on while Barbican fails.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use tokio::time::Instant;
use tracing::debug;

use super::{Cache, Freshness, Lookup};
use crate::balancer::{Id, Origin, StoredSecret, legacy, mark};
use crate::openstack::{Cloud, Error};
use crate::reconcile::error::cause;

impl Cache {
    /// The secrets that the listener uses and that are not known to exist.
    pub(super) fn unknown_secrets(&self) -> impl Iterator<Item = &Id> {
        self.used_but_not_in(&self.observed.secrets)
    }

    pub(super) async fn read_secrets(
        &mut self,
        cloud: &Cloud,
        lookup: Lookup<'_>,
    ) -> Result<(), Error> {
        self.barbican_error = None;
        match self.list_secrets(cloud, lookup).await {
            Ok(secrets) => self.observed.secrets = secrets,
            Err(error) if lookup.is_removal() => {
                // A later resync finds the secrets with our mark, but not the Go controller's.
                let mut ingresses = lookup.inputs.ingresses();
                if !cause(&error, &self.observed).is_lasting()
                    && ingresses.any(|it| !it.ingress().tls.is_empty())
                {
                    return Err(error);
                }
                debug!(%error, "cannot list secrets");
                self.observed.secrets.clear();
            }
            Err(error) => {
                // The secrets in use are presumed to exist, or the plan would replace them.
                let presume = |id: &Id| StoredSecret {
                    id: id.clone(),
                    name: String::new(),
                };
                let presumed: Vec<_> = self.unknown_secrets().map(presume).collect();
                self.observed.secrets.extend(presumed);
                self.barbican_error = Some(error);
            }
        }
        self.secrets = Freshness::Fresh;
        Ok(())
    }

    /// Reads back a group's certificates that no Kubernetes Secret holds any more. Their host
    /// names stay claimed.
    pub(super) async fn read_certificates(&mut self, cloud: &Cloud, lookup: Lookup<'_>) {
        let in_use: HashSet<_> = self.observed.used_secrets().cloned().collect();
        (self.observed.certificates).retain(|id, _| in_use.contains(id));
        if lookup.is_ungrouped() || lookup.is_removal() || self.barbican_error.is_some() {
            return;
        }
        let held = lookup.inputs.resources.secrets.values().flatten();
        let held: HashSet<_> = held.map(|it| it.fingerprint.as_str()).collect();
        let unknown = self.observed.secrets.iter().filter(|secret| {
            in_use.contains(&secret.id)
                && !self.observed.certificates.contains_key(&secret.id)
                && mark::secret_fingerprint(&secret.name).is_some_and(|it| !held.contains(it))
        });
        let reads =
            unknown.map(async |secret| (secret.id.clone(), cloud.certificate(&secret.id).await));
        for (id, read) in join_all(reads).await {
            match read {
                Err(error) if !cause(&error, &self.observed).is_lasting() => {
                    self.barbican_error = Some(error)
                }
                read => {
                    let certificate = read.ok().flatten().map(Arc::new);
                    self.observed.certificates.insert(id, certificate);
                }
            }
        }
    }

    /// Lists the load balancer's secrets. Makes no call if it cannot have any.
    async fn list_secrets(
        &mut self,
        cloud: &Cloud,
        lookup: Lookup<'_>,
    ) -> Result<Vec<StoredSecret>, Error> {
        let load_balancer = self.observed.load_balancer.as_ref();
        let inherits =
            lookup.is_removal() || load_balancer.is_some_and(|lb| lb.origin() != Origin::Created);
        let has_tls = self.observed.terminates_tls()
            || !self.observed.secrets.is_empty()
            || !lookup.inputs.watched.secrets.is_empty();
        if !has_tls && !inherits {
            return Ok(Vec::new());
        }
        let ours = lookup.identity.secret_pattern(Some(lookup.key));
        let name = lookup.name().filter(|_| inherits);
        let inherited = name.map(|name| legacy::secret_pattern(&name));
        let lists = inherited.iter().chain([&ours]).map(|it| cloud.secrets(it));
        let mut secrets = try_join_all(lists).await?.concat();
        let others =
            try_join_all(self.used_but_not_in(&secrets).map(|id| cloud.secret(id))).await?;
        secrets.extend(others.into_iter().flatten());
        self.updated = Some(Instant::now());
        Ok(secrets)
    }

    fn used_but_not_in<'a>(&'a self, known: &'a [StoredSecret]) -> impl Iterator<Item = &'a Id> {
        let used = self.observed.used_secrets();
        used.filter(|id| known.iter().all(|secret| secret.id != **id))
    }
}
