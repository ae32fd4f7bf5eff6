//! Plans the storing and deleting of certificates in Barbican.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::builder::{PlanBuilder, StepMeta};
use super::{Context, Readiness, Stage};
use crate::balancer::{
    Desired, DesiredListener, Id, Identity, Key, ListenerCertificate, Mark, Observed, Origin, Port,
    Step, StoredSecret, legacy, mark,
};
use crate::certificate::Certificate;
use crate::model::Name;

/// The secrets that one listener is to use.
#[derive(Clone, Default)]
pub(super) struct Certificates<'a> {
    pub ids: Vec<Id>,
    /// The readiness of a step that names them.
    pub stored: Readiness,
    /// The readiness of a step that needs a certificate which the listener does not wait for.
    pub deferred: Readiness,
    /// The sources of the certificates, apart from the last good ones.
    pub sources: Vec<&'a Name>,
    /// The sources whose certificates the listener does not have yet.
    pub awaited_by: Vec<&'a Name>,
}

/// Plans to store the certificates that Barbican lacks, and returns each listener's secrets.
pub(super) fn store<'a>(
    context: &Context<'_>,
    desired: &'a Desired,
    observed: &Observed,
    builder: &mut PlanBuilder,
) -> BTreeMap<Port, Certificates<'a>> {
    let mut secrets = ours(context.identity, &context.owner.key(), None, observed);
    secrets.sort_by_key(|secret| (!is_used(observed, secret), &secret.id));
    let mut store = Store {
        context,
        observed,
        secrets,
        planned: HashMap::new(),
    };
    let listeners = desired.listeners.iter();
    let each = listeners.map(|(port, it)| (*port, store.secrets_for(*port, it, builder)));
    each.collect()
}

struct Store<'s> {
    context: &'s Context<'s>,
    observed: &'s Observed,
    /// Our secrets in Barbican, starting with the ones in use.
    secrets: Vec<&'s StoredSecret>,
    /// The secrets that this plan stores, by name. Listeners share them.
    planned: HashMap<String, (Id, Readiness)>,
}

impl Store<'_> {
    fn secrets_for<'a>(
        &mut self,
        port: Port,
        desired: &'a DesiredListener,
        builder: &mut PlanBuilder,
    ) -> Certificates<'a> {
        let (wanted, listener) = (&desired.certificates, self.observed.listener(port));
        let is_served = |id: &Id| listener.is_some_and(|it| it.config.certificates.contains(id));
        // One write names all certificates, so a frozen source's certificate would hold up the rest.
        let obstacles = self.context.obstacles;
        let is_frozen = |it: &ListenerCertificate| matches!(it, ListenerCertificate::Current { source, .. } if obstacles.is_frozen(Some(source)));
        let skips_frozen = !obstacles.all_frozen && !wanted.iter().all(is_frozen);
        let has_stored_one = (wanted.iter()).any(|it| !is_frozen(it) && self.find(it).is_some());

        let mut result = Certificates::default();
        for entry in wanted {
            let found = self.find(entry);
            let ListenerCertificate::Current {
                secret,
                source,
                certificate,
            } = entry
            else {
                result.ids.extend(found);
                continue;
            };
            let is_version = |it: &StoredSecret| mark::secret_is_from(&it.name, secret);
            let mut served = self.secrets.iter().filter(|it| is_served(&it.id));
            let served = served.find(|it| is_version(it) || holds(it, certificate));
            let served = served.map(|it| it.id.clone());
            if skips_frozen && is_frozen(entry) {
                result.ids.extend(served);
                continue;
            }
            result.sources.push(source);
            if !found.as_ref().is_some_and(is_served) {
                result.awaited_by.push(source);
            }
            if let Some(id) = found {
                result.ids.push(id);
                continue;
            }
            let (id, stored) = self.add(secret, source, certificate, builder);
            // A Secret that changed again before its last version was served may never stop
            // changing, so the other certificates do not wait for it.
            let keeps_changing =
                (self.secrets.iter()).any(|it| is_version(it) && !is_used(self.observed, it));
            if keeps_changing && (served.is_some() || has_stored_one) {
                result.deferred = result.deferred.max(stored);
                result.ids.extend(served);
            } else {
                result.stored = result.stored.max(stored);
                result.ids.push(id);
            }
        }
        result.ids = normalised(result.ids);
        result
    }

    /// The existing secret that holds this certificate.
    fn find(&self, wanted: &ListenerCertificate) -> Option<Id> {
        match wanted {
            ListenerCertificate::LastGood(id) => Some(id.clone()),
            ListenerCertificate::Current {
                secret,
                certificate,
                ..
            } => (self.secrets.iter())
                .find(|it| mark::secret_is_from(&it.name, secret) && holds(it, certificate))
                .map(|it| it.id.clone()),
        }
    }

    /// Plans to store a certificate. Returns its id, and the readiness of a step that names it.
    fn add(
        &mut self,
        secret: &str,
        source: &Name,
        certificate: &Arc<Certificate>,
        builder: &mut PlanBuilder,
    ) -> (Id, Readiness) {
        let (identity, owner) = (self.context.identity, self.context.owner);
        let name = identity.secret_name(owner, secret, &certificate.fingerprint);
        let planned = self.planned.entry(name.clone()).or_insert_with(|| {
            let (id, certificate) = (builder.placeholder_id(), Arc::clone(certificate));
            let text = format!("store the certificate of Secret {secret} in Barbican");
            let meta = StepMeta::serve(Some(source)).at(Stage::Prepare);
            let step = Step::StoreSecret {
                id: id.clone(),
                name,
                certificate,
            };
            (id, builder.push(meta, text, step))
        });
        planned.clone()
    }
}

fn holds(secret: &StoredSecret, certificate: &Certificate) -> bool {
    mark::secret_fingerprint(&secret.name) == Some(&certificate.fingerprint)
}

fn is_used(observed: &Observed, secret: &StoredSecret) -> bool {
    observed.used_secrets().any(|id| *id == secret.id)
}

/// Sorts the ids into the form of [`crate::balancer::ListenerConfig::certificates`].
pub(super) fn normalised(mut ids: Vec<Id>) -> Vec<Id> {
    let default = ids.first().cloned();
    ids.sort_by_key(|id| (default.as_ref() != Some(id), id.clone()));
    ids.dedup();
    ids
}

/// Whether a listener refers to a deleted secret. Any other write would then leave it stuck.
pub(super) fn is_one_lost(observed: &Observed) -> bool {
    (observed.used_secrets()).any(|id| observed.secrets.iter().all(|it| it.id != *id))
}

/// The secrets in use whose Kubernetes Secret is no longer referred to.
pub(super) fn departing(desired: &DesiredListener, served: &[Id], observed: &Observed) -> Vec<Id> {
    let is_renewed = |stored: &StoredSecret| {
        desired.certificates.iter().any(|wanted| {
            matches!(wanted, ListenerCertificate::Current { secret, .. } if mark::secret_is_from(&stored.name, secret))
        })
    };
    let departing =
        (observed.secrets.iter()).filter(|it| served.contains(&it.id) && !is_renewed(it));
    departing.map(|secret| secret.id.clone()).collect()
}

pub(super) fn tidy(
    context: &Context<'_>,
    observed: &Observed,
    used: &[&Id],
    builder: &mut PlanBuilder,
) {
    // A duplicate that cannot be deleted yet may use any of them.
    if observed.duplicates.iter().any(|it| it.status.is_pending()) {
        return;
    }
    let load_balancer = observed.load_balancer.as_ref();
    let adopted = load_balancer.filter(|lb| lb.origin() != Origin::Created);
    let legacy_name = adopted.map(|_| context.identity.load_balancer_name(context.owner));

    let duplicates = builder.after_all(|it| matches!(it.step, Step::DeleteLoadBalancer { .. }));
    let (identity, key) = (context.identity, context.owner.key());
    for secret in ours(identity, &key, legacy_name.as_deref(), observed) {
        if !used.contains(&&secret.id) && !observed.is_shared(&secret.id) {
            let mut meta = StepMeta::tidy(None).after(duplicates);
            if is_used(observed, secret) {
                meta = meta.after(Readiness::Waiting);
            }
            delete(secret, meta, builder);
        }
    }
}

/// The secrets with our mark, and the Go controller's for the load balancer `legacy_name`.
pub(super) fn ours<'a>(
    identity: &Identity,
    key: &Key,
    legacy_name: Option<&str>,
    observed: &'a Observed,
) -> Vec<&'a StoredSecret> {
    let is_ours = |secret: &&StoredSecret| {
        identity.owns_for(key, Mark::in_secret_name(&secret.name))
            || legacy_name.is_some_and(|name| legacy::secret_source(name, &secret.name).is_some())
    };
    observed.secrets.iter().filter(is_ours).collect()
}

pub(super) fn delete(secret: &StoredSecret, meta: StepMeta, builder: &mut PlanBuilder) {
    let id = secret.id.clone();
    let text = format!("delete Barbican secret {id}");
    builder.push(meta, text, Step::DeleteSecret { id });
}
