//! Reading a load balancer's secrets, and doing without when Barbican fails.

use std::collections::HashSet;
use std::sync::Arc;

use futures::future::{join_all, try_join_all};
use tokio::time::Instant;
use tracing::debug;

use super::{Age, Cache, Subject};
use crate::balancer::{Id, Origin, StoredSecret, legacy, mark};
use crate::openstack::{Cloud, Error};
use crate::reconcile::error::cause;

impl Cache {
    /// Those that the listener uses and that are not known to exist.
    pub(super) fn unknown_secrets(&self) -> impl Iterator<Item = &Id> {
        self.used_but_not_in(&self.observed.secrets)
    }

    pub(super) async fn read_secrets(
        &mut self,
        cloud: &Cloud,
        subject: Subject<'_>,
    ) -> Result<(), Error> {
        self.barbican_fault = None;
        match self.list_secrets(cloud, subject).await {
            Ok(secrets) => self.observed.secrets = secrets,
            Err(error) if subject.is_removal() => {
                // A resync collects what has our mark. Nothing would find the Go controller's later.
                let mut claims = subject.inputs.claims();
                if !cause(&error, &self.observed).is_lasting()
                    && claims.any(|claim| !claim.ingress().tls.is_empty())
                {
                    return Err(error);
                }
                debug!(%error, "cannot list secrets");
                self.observed.secrets.clear();
            }
            Err(error) => {
                let presume = |id: &Id| StoredSecret {
                    id: id.clone(),
                    name: String::new(),
                };
                let presumed: Vec<_> = self.unknown_secrets().map(presume).collect();
                self.observed.secrets.extend(presumed);
                self.barbican_fault = Some(error);
            }
        }
        self.secrets = Age::Fresh;
        Ok(())
    }

    /// Reads back a group's certificates that no Kubernetes Secret holds any more. They go on
    /// claiming their names.
    pub(super) async fn read_certificates(&mut self, cloud: &Cloud, subject: Subject<'_>) {
        let in_use: HashSet<_> = self.observed.used_secrets().cloned().collect();
        self.observed
            .certificates
            .retain(|id, _| in_use.contains(id));
        if subject.is_lone() || subject.is_removal() || self.barbican_fault.is_some() {
            return;
        }
        let held = subject.inputs.resources.secrets.values().flatten();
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
                    self.barbican_fault = Some(error)
                }
                read => {
                    _ = self
                        .observed
                        .certificates
                        .insert(id, read.ok().flatten().map(Arc::new))
                }
            }
        }
    }

    /// Makes no call for a load balancer that cannot have any.
    async fn list_secrets(
        &mut self,
        cloud: &Cloud,
        subject: Subject<'_>,
    ) -> Result<Vec<StoredSecret>, Error> {
        let load_balancer = self.observed.load_balancer.as_ref();
        let inherits =
            subject.is_removal() || load_balancer.is_some_and(|lb| lb.origin() != Origin::Created);
        let has_tls = self.observed.terminates_tls()
            || !self.observed.secrets.is_empty()
            || !subject.inputs.interest.secrets.is_empty();
        if !has_tls && !inherits {
            return Ok(Vec::new());
        }
        let ours = subject.identity.secret_pattern(Some(subject.key));
        let inherited = subject
            .name()
            .filter(|_| inherits)
            .map(|name| legacy::secret_pattern(&name));
        let lists = inherited
            .iter()
            .chain([&ours])
            .map(|pattern| cloud.secrets(pattern));
        let mut secrets = try_join_all(lists).await?.concat();
        let others =
            try_join_all(self.used_but_not_in(&secrets).map(|id| cloud.secret(id))).await?;
        secrets.extend(others.into_iter().flatten());
        self.touched = Some(Instant::now());
        Ok(secrets)
    }

    fn used_but_not_in<'a>(&'a self, known: &'a [StoredSecret]) -> impl Iterator<Item = &'a Id> {
        let used = self.observed.used_secrets();
        used.filter(|id| known.iter().all(|secret| secret.id != **id))
    }
}
