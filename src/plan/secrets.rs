//! Certificates in Barbican.

use std::sync::Arc;

use super::script::{Script, Terms};
use super::{Context, Readiness, Stage};
use crate::balancer::{
    Desired, Id, Identity, Key, ListenerCertificate, Mark, Observed, Origin, Port, Step,
    StoredSecret, legacy, mark,
};
use crate::model::Name;

/// The secrets that the HTTPS listener is to use.
#[derive(Default)]
pub(super) struct Certificates<'a> {
    pub ids: Vec<Id>,
    /// The readiness of a step that names them.
    pub stored: Readiness,
    /// The same for the certificates that the listener does not wait for.
    pub deferred: Readiness,
    /// The Ingresses that they are for, last good certificates aside.
    pub ingresses: Vec<&'a Name>,
    /// Those whose certificates the listener does not have yet.
    pub awaited_by: Vec<&'a Name>,
}

/// Stores what is missing.
pub(super) fn store<'a>(
    context: &Context<'_>,
    desired: &'a Desired,
    observed: &Observed,
    script: &mut Script,
) -> Certificates<'a> {
    let mut certificates = Certificates::default();
    let in_use = in_use(observed);
    let mut stored: Vec<_> = ours(context.identity, &context.owner.key(), None, observed).collect();
    stored.sort_by_key(|secret| (!in_use.contains(&secret.id), &secret.id));

    // One write names all certificates, so a frozen Ingress's would hold up the others'.
    let is_frozen = |wanted: &ListenerCertificate| match wanted {
        ListenerCertificate::Current { ingress, .. } => context.obstacles.is_frozen(Some(ingress)),
        ListenerCertificate::LastGood(_) => false,
    };
    let has_others = !context.obstacles.all_frozen && !wanted(desired).iter().all(is_frozen);
    let has_stored_one = wanted(desired).iter().any(|listed| match listed {
        ListenerCertificate::Current {
            source,
            certificate,
            ..
        } if !is_frozen(listed) => stored.iter().any(|it| {
            mark::secret_is_from(&it.name, source)
                && mark::secret_fingerprint(&it.name) == Some(&certificate.fingerprint)
        }),
        listed => matches!(listed, ListenerCertificate::LastGood(_)),
    });
    let mut ids = Vec::new();
    for listed in wanted(desired) {
        let (source, ingress, certificate) = match listed {
            ListenerCertificate::LastGood(id) => {
                ids.push(id.clone());
                continue;
            }
            ListenerCertificate::Current {
                source,
                ingress,
                certificate,
            } => (source, ingress, certificate),
        };
        let is_from_source = |it: &&&StoredSecret| mark::secret_is_from(&it.name, source);
        let is_current = |it: &&&StoredSecret| {
            mark::secret_fingerprint(&it.name) == Some(&certificate.fingerprint)
        };
        let mut served = stored.iter().filter(|it| in_use.contains(&it.id));
        let served = served.find(|it| is_from_source(it) || is_current(it));
        let served = served.map(|it| it.id.clone());
        if has_others && is_frozen(listed) {
            ids.extend(served);
            continue;
        }
        let mut versions = stored.iter().filter(is_from_source);
        let found = versions.clone().find(is_current);
        certificates.ingresses.push(ingress);
        if found.is_none_or(|it| !in_use.contains(&it.id)) {
            certificates.awaited_by.push(ingress);
        }
        if let Some(secret) = found {
            ids.push(secret.id.clone());
            continue;
        }
        let id = script.placeholder_id();
        let step = Step::StoreSecret {
            id: id.clone(),
            name: (context.identity).secret_name(context.owner, source, &certificate.fingerprint),
            certificate: Arc::clone(certificate),
        };
        let says = format!("store the certificate of Secret {source} in Barbican");
        let storing = script.push(Terms::serve(Some(ingress)).at(Stage::Prepare), says, step);
        // A Secret that changed again before its last version was served may never stop changing.
        // The other certificates do not wait for it.
        let is_restless = versions.any(|it| !in_use.contains(&it.id));
        match (is_restless, served) {
            (true, served) if served.is_some() || has_stored_one => {
                certificates.deferred = certificates.deferred.max(storing);
                ids.extend(served);
            }
            _ => {
                certificates.stored = certificates.stored.max(storing);
                ids.push(id);
            }
        }
    }
    certificates.ids = normalised(ids);
    certificates
}

/// In the form of [`crate::balancer::ListenerConfig::certificates`].
pub(super) fn normalised(mut ids: Vec<Id>) -> Vec<Id> {
    let default = ids.first().cloned();
    ids.sort_by_key(|id| (default.as_ref() != Some(id), id.clone()));
    ids.dedup();
    ids
}

/// Whether the listener refers to a secret that is gone, which makes any other write wedge it.
pub(super) fn is_one_lost(observed: &Observed) -> bool {
    in_use(observed)
        .iter()
        .any(|id| observed.secrets.iter().all(|secret| secret.id != *id))
}

/// The secrets in use whose Kubernetes Secret is no longer referred to.
pub(super) fn departing(desired: &Desired, observed: &Observed) -> Vec<Id> {
    let renewed = |secret: &StoredSecret| {
        wanted(desired).iter().any(|wanted| {
            matches!(wanted, ListenerCertificate::Current { source, .. } if mark::secret_is_from(&secret.name, source))
        })
    };
    let used = observed
        .secrets
        .iter()
        .filter(|secret| in_use(observed).contains(&secret.id));
    used.filter(|secret| !renewed(secret))
        .map(|secret| secret.id.clone())
        .collect()
}

pub(super) fn tidy(context: &Context<'_>, observed: &Observed, used: &[Id], script: &mut Script) {
    // A duplicate that cannot be deleted yet may use any of them.
    if observed
        .duplicates
        .iter()
        .any(|twin| twin.status.is_pending())
    {
        return;
    }
    let load_balancer = observed.load_balancer.as_ref();
    let adopted = load_balancer.filter(|lb| lb.origin() != Origin::Created);
    let legacy_name = adopted.map(|_| context.identity.load_balancer_name(context.owner));
    let borrowed = load_balancer.map_or(&[][..], |lb| &lb.borrowed_secrets);
    let duplicates = script.after_all(|it| matches!(it.step, Step::DeleteLoadBalancer { .. }));
    for secret in ours(
        context.identity,
        &context.owner.key(),
        legacy_name.as_deref(),
        observed,
    ) {
        if !used.contains(&secret.id) && !borrowed.contains(&secret.id) {
            let mut terms = Terms::tidy(None).after(duplicates);
            if in_use(observed).contains(&secret.id) {
                terms = terms.after(Readiness::Waiting);
            }
            delete(secret, terms, script);
        }
    }
}

/// Those with the mark, and those that the Go controller stored for the load balancer `legacy_name`.
pub(super) fn ours<'a>(
    identity: &Identity,
    key: &Key,
    legacy_name: Option<&str>,
    observed: &'a Observed,
) -> std::vec::IntoIter<&'a StoredSecret> {
    let is_ours = |secret: &&StoredSecret| {
        identity.owns_for(key, Mark::in_secret_name(&secret.name))
            || legacy_name.is_some_and(|name| legacy::secret_source(name, &secret.name).is_some())
    };
    observed
        .secrets
        .iter()
        .filter(is_ours)
        .collect::<Vec<_>>()
        .into_iter()
}

pub(super) fn delete(secret: &StoredSecret, terms: Terms, script: &mut Script) {
    let says = format!("delete the unused Barbican secret {}", secret.id);
    script.push(
        terms,
        says,
        Step::DeleteSecret {
            id: secret.id.clone(),
        },
    );
}

fn wanted(desired: &Desired) -> &[ListenerCertificate] {
    desired
        .listeners
        .get(&Port::Https)
        .map_or(&[], |frontend| &frontend.certificates)
}

fn in_use(observed: &Observed) -> &[Id] {
    observed
        .listener(Port::Https)
        .map_or(&[], |listener| &listener.config.certificates)
}
