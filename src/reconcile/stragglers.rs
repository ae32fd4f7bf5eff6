//! Services and Secrets that an edit names before they exist.
//!
//! `kubectl apply` sends one object after another, and `ingress.yaml` sorts before `service.yaml`.
//! Building without them would answer 503 meanwhile, and cost further writes for each.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::time::Instant;

use super::Wish;
use crate::assign::Assignment;
use crate::model::{Ingress, Name, Resources, Target};

const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Stragglers {
    awaited: BTreeSet<Reference>,
    until: Option<Instant>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Reference {
    Service(Name),
    Secret(Name),
}

impl Stragglers {
    /// What `old` named already is not waited for: it has been deleted, or was given up on.
    pub fn follow(&mut self, old: Option<&Wish>, new: &Wish) {
        let named_before: BTreeSet<_> = old.into_iter().flat_map(references).collect();
        self.awaited = references(new)
            .filter(|it| it.is_missing_from(&new.resources))
            .filter(|it| self.awaited.contains(it) || !named_before.contains(it))
            .collect();
        let until = self.until.unwrap_or_else(|| Instant::now() + PATIENCE);
        self.until = (!self.awaited.is_empty()).then_some(until);
    }

    /// How much longer to wait. Further edits do not put that off.
    pub fn pause(&mut self) -> Option<Duration> {
        let left = self.until?.saturating_duration_since(Instant::now());
        if left.is_zero() {
            *self = Self::default();
            return None;
        }
        Some(left)
    }
}

impl Reference {
    fn is_missing_from(&self, resources: &Resources) -> bool {
        match self {
            Self::Service(name) => !resources.services.contains_key(name),
            Self::Secret(name) => !matches!(resources.secrets.get(name), Some(Ok(_))),
        }
    }
}

fn references(wish: &Wish) -> impl Iterator<Item = Reference> {
    let claims = wish.assignment.iter().flat_map(Assignment::staying);
    claims.flat_map(|claim| named_by(claim.ingress()))
}

fn named_by(ingress: &Ingress) -> impl Iterator<Item = Reference> {
    let neighbour = |name: &String| Name::new(&ingress.name.namespace, name);
    let services = ingress.targets().filter_map(move |target| match target {
        Target::Service { name, .. } => Some(Reference::Service(neighbour(name))),
        Target::Resource(_) => None,
    });
    services.chain(ingress.secrets().map(Reference::Secret))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use jiff::Timestamp;
    use tokio::time::sleep;

    use super::*;
    use crate::balancer::Identity;
    use crate::cluster::overlay;
    use crate::reconcile::wishes;
    use crate::translate::Settings;

    /// An Ingress with a path for each Service in `named`, of which only `present` exist.
    fn wish(named: &[&str], present: &[&str], tls: &str) -> Wish {
        let path = |name| {
            format!(
                "{{path: /{name}, pathType: Prefix, \
                  backend: {{service: {{name: {name}, port: {{number: 80}}}}}}}}"
            )
        };
        let ingress = format!(
            "{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: web}}, spec: \
              {{ingressClassName: openstack, tls: [{tls}], rules: [{{http: {{paths: [{}]}}}}]}}}}",
            named.iter().map(path).join(", ")
        );
        let mut snapshot = overlay::snapshot(ingress.as_bytes()).unwrap();
        let service = |name: &&str| (Name::new("default", *name), Default::default());
        snapshot.resources.services = present.iter().map(service).collect();
        let identity = Identity::new("prod", "id", "openstack");
        let mut all = wishes(&identity, &Settings::default(), &snapshot, Timestamp::MIN);
        all.pop_first().unwrap().1
    }

    /// The pause after each wish, if they come 700 ms apart.
    async fn pauses(wishes: &[Wish]) -> Vec<Option<u128>> {
        let (mut stragglers, mut old, mut pauses) = (Stragglers::default(), None, Vec::new());
        for new in wishes {
            stragglers.follow(old.replace(new), new);
            pauses.push(stragglers.pause().map(|pause| pause.as_millis()));
            sleep(Duration::from_millis(700)).await;
        }
        pauses
    }

    #[tokio::test(start_paused = true)]
    async fn the_wait_ends_with_the_last_service() {
        let wishes = [&[][..], &["a"], &["a", "b"]].map(|present| wish(&["a", "b"], present, ""));
        assert_eq!(pauses(&wishes).await, [Some(2000), Some(1300), None]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_secret_that_does_not_come_is_waited_for_once() {
        let wishes = [(); 5].map(|()| wish(&["a"], &["a"], "{secretName: tls}"));
        let expected = [Some(2000), Some(1300), Some(600), None, None];
        assert_eq!(pauses(&wishes).await, expected);
    }

    #[tokio::test(start_paused = true)]
    async fn a_service_that_is_deleted_is_not_waited_for() {
        let wishes = [&["a"][..], &[]].map(|present| wish(&["a"], present, ""));
        assert_eq!(pauses(&wishes).await, [None, None]);
    }

    #[tokio::test(start_paused = true)]
    async fn edits_that_keep_naming_more_do_not_prolong_the_wait() {
        let wishes = ["a", "b", "c", "d"].map(|name| wish(&[name], &[], ""));
        let expected = [Some(2000), Some(1300), Some(600), None];
        assert_eq!(pauses(&wishes).await, expected);
    }
}
