//! Delays an edit briefly while an object that it needs is about to appear in the cluster. Pure.
//!
//! `kubectl apply` sends one object after another, and `ingress.yaml` sorts before `service.yaml`.
//! Building without them would answer 503 meanwhile, and cost further writes for each.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::{Decision, Inputs, Mode};
use crate::ingress::Assignment;
use crate::model::{Ingress, ManagedService, Name, Resources};
use crate::schedule::{Delays, FailureKey, Failures};

/// How long an edit waits for a missing Service or Secret.
const GRACE_PERIOD: Duration = Duration::from_secs(2);
/// The time within which the watch shows a write of our own.
pub(super) const WATCH_DELAY: Duration = Duration::from_secs(3);

#[derive(Debug, Default)]
pub struct Grace {
    awaited: BTreeSet<Reference>,
    until: Option<Instant>,
    /// The managed Services that were written, each with the time by which the watch shows it.
    written: Vec<(ManagedService, Instant)>,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Reference {
    Service(Name),
    Secret(Name),
}

impl Grace {
    /// Takes in new inputs. An object that `old` named already is not waited for, as it was deleted
    /// or its wait has run out. Further edits do not prolong the wait.
    pub fn follow(&mut self, old: &Inputs, new: &Inputs, now: Instant) {
        // After a wait that ran out, there is time for a write before the next one.
        if self
            .until
            .take_if(|until| *until + GRACE_PERIOD <= now)
            .is_some()
        {
            self.awaited.clear();
        }
        let named_before: BTreeSet<_> = staying(old).flat_map(references).collect();
        self.awaited = (staying(new).flat_map(references))
            .filter(|it| it.is_missing_from(&new.resources))
            .filter(|it| self.awaited.contains(it) || !named_before.contains(it))
            .collect();
        self.until = (!self.awaited.is_empty()).then(|| self.until.unwrap_or(now + GRACE_PERIOD));
        self.written.retain(|(managed, until)| {
            let service = |inputs: &Inputs| inputs.resources.services.get(&managed.name).cloned();
            *until > now && service(old) == service(new)
        });
    }

    pub fn wrote(&mut self, managed: &ManagedService, now: Instant) {
        self.written.push((managed.clone(), now + WATCH_DELAY));
    }

    /// When the watch will have shown this managed Service, if it has been written.
    pub fn shown_by(&self, managed: &ManagedService) -> Option<Instant> {
        let written = self.written.iter().find(|(it, _)| it == managed);
        written.map(|(_, until)| *until)
    }

    /// The Ingresses whose steps wait now, and until when.
    pub fn delays(
        &self,
        inputs: &Inputs,
        decision: &Decision,
        failures: &Failures,
        now: Instant,
    ) -> Delays {
        let mut delays = Delays::default();
        // Members get no traffic before their ports are open, unless that keeps failing.
        let retry = failures.retry_at(&FailureKey::SecurityGroup, now);
        if let Some(retry) = retry.filter(|_| !failures.is_exhausted(&FailureKey::SecurityGroup)) {
            delays.add_all(retry);
        }
        if decision.mode != Mode::Serve {
            return delays;
        }
        // Nothing is built before an Ingress has the finalizer, or a deletion could leak it.
        if !inputs
            .ingresses()
            .any(|assigned| assigned.ingress().has_finalizer())
        {
            delays.add_all(now + WATCH_DELAY);
        }
        if let Some(until) = self.until.filter(|until| *until > now) {
            let waiting =
                staying(inputs).filter(|it| references(it).any(|it| self.awaited.contains(&it)));
            delays.add(waiting.map(|it| it.name.clone()), until);
        }
        for managed in &decision.compiled.stale_services {
            let until = self.shown_by(managed).unwrap_or(now + WATCH_DELAY);
            if until > now && !failures.is_exhausted(&FailureKey::Service(managed.name.clone())) {
                delays.add(inputs.users_of(managed).map(|it| it.name.clone()), until);
            }
        }
        delays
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

fn staying(inputs: &Inputs) -> impl Iterator<Item = &Ingress> {
    let claims = inputs.assignment.iter().flat_map(Assignment::staying);
    claims.map(|assigned| &**assigned.ingress())
}

fn references(ingress: &Ingress) -> impl Iterator<Item = Reference> {
    let services = ingress.services().map(Reference::Service);
    services.chain(ingress.secrets().map(Reference::Secret))
}

#[cfg(test)]
mod tests {
    use itertools::Itertools;
    use jiff::Timestamp;

    use super::*;
    use crate::balancer::Identity;
    use crate::cluster::overlay;
    use crate::ingress::Defaults;
    use crate::ingress::History;
    use crate::model::FINALIZER;

    /// An Ingress with a path for each Service in `named`, of which only `present` exist.
    fn inputs(named: &[&str], present: &[&str], tls: &str) -> Inputs {
        let path = |name| {
            format!(
                "{{path: /{name}, pathType: Prefix, \
                  backend: {{service: {{name: {name}, port: {{number: 80}}}}}}}}"
            )
        };
        let ingress = format!(
            "{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: web, finalizers: [{FINALIZER}]}}, spec: \
              {{ingressClassName: openstack, tls: [{tls}], rules: [{{http: {{paths: [{}]}}}}]}}}}",
            named.iter().map(path).join(", ")
        );
        let mut snapshot = overlay::snapshot(ingress.as_bytes()).unwrap();
        let service = |name: &&str| (Name::new("default", *name), Default::default());
        snapshot.resources.services = present.iter().map(service).collect();
        let identity = Identity::new("prod", "id", "openstack");
        let mut all = Inputs::of_all(
            &identity,
            &Defaults::default(),
            &snapshot,
            &History::default(),
            [],
            Timestamp::MIN,
        );
        all.pop_first().unwrap().1
    }

    /// The pause after each of the inputs, if they come 700 ms apart.
    fn pauses(edits: &[Inputs]) -> Vec<Option<u128>> {
        let (mut grace, mut now, none) = (Grace::default(), Instant::now(), Inputs::default());
        let decision = Decision {
            mode: Mode::Serve,
            ..Decision::default()
        };
        let pause = |(old, new)| {
            now += Duration::from_millis(700);
            grace.follow(old, new, now);
            let delays = grace.delays(new, &decision, &Failures::default(), now);
            assert_eq!(
                delays.until.is_some(),
                delays.include(&Name::new("default", "web"))
            );
            delays.until.map(|until| (until - now).as_millis())
        };
        [&none]
            .into_iter()
            .chain(edits)
            .tuple_windows()
            .map(pause)
            .collect()
    }

    #[test]
    fn the_wait_ends_with_the_last_service() {
        let edits = [&[][..], &["a"], &["a", "b"]].map(|present| inputs(&["a", "b"], present, ""));
        assert_eq!(pauses(&edits), [Some(2000), Some(1300), None]);
    }

    #[test]
    fn a_secret_that_does_not_come_is_waited_for_once() {
        let edits = [(); 5].map(|()| inputs(&["a"], &["a"], "{secretName: tls}"));
        let expected = [Some(2000), Some(1300), Some(600), None, None];
        assert_eq!(pauses(&edits), expected);
    }

    #[test]
    fn a_service_that_is_deleted_is_not_waited_for() {
        let edits = [&["a"][..], &[]].map(|present| inputs(&["a"], present, ""));
        assert_eq!(pauses(&edits), [None, None]);
    }

    #[test]
    fn edits_that_keep_naming_more_do_not_prolong_the_wait() {
        let edits = ["a", "b", "c", "d"].map(|name| inputs(&[name], &[], ""));
        let expected = [Some(2000), Some(1300), Some(600), None];
        assert_eq!(pauses(&edits), expected);
    }
}
