//! What a worker tells the people who watch its Ingresses. Each line is a log record and an Event.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::net::IpAddr;
use std::time::Duration;

use itertools::Itertools;
use tokio::time::Instant;
use tracing::{info, warn};

use super::Wish;
use crate::assign::Assignment;
use crate::balancer::Id;
use crate::model::{Ingress, Name};

/// Kubernetes forgets an Event after an hour, and a lasting problem should stay in sight.
const REPEAT_AFTER: Duration = Duration::from_secs(1800);
/// How many steps an `Updated` event spells out.
const STEPS_TOLD: usize = 6;

/// Something that is wrong for as long as it is found again.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Complaint {
    /// `None` if it concerns all of them.
    pub ingress: Option<Name>,
    pub reason: &'static str,
    pub message: String,
}

impl Complaint {
    pub fn general(reason: &'static str, message: impl Display) -> Self {
        Self {
            ingress: None,
            reason,
            message: message.to_string(),
        }
    }
}

#[derive(Default)]
pub(super) struct Story {
    /// By uid, so that an Ingress that joins or is made anew hears it too.
    told: BTreeMap<(String, &'static str, String), Instant>,
    /// The steps since the routes last all answered.
    steps: Vec<String>,
    created: bool,
    /// The Ingresses whose edits caused those steps.
    edited: BTreeSet<Name>,
}

impl Story {
    /// Notes who was edited, and returns whether anything changed besides our own bookkeeping.
    pub fn follow(&mut self, old: Option<&Wish>, new: &Wish) -> bool {
        let before: BTreeMap<_, _> = old
            .into_iter()
            .flat_map(ingresses)
            .map(|i| (&i.name, i))
            .collect();
        let edited = ingresses(new).filter(|now| {
            before
                .get(&now.name)
                .is_none_or(|then| !asks_the_same(then, now))
        });
        let edited: Vec<_> = edited.map(|ingress| ingress.name.clone()).collect();
        let changed = !edited.is_empty() || old.is_some_and(|old| old.resources != new.resources);
        self.edited.extend(edited);
        changed
    }

    /// Tells those complaints that are new, or were last told long ago.
    pub fn complain(&mut self, wish: &Wish, complaints: impl IntoIterator<Item = Complaint>) {
        let mut earlier = std::mem::take(&mut self.told);
        for Complaint {
            ingress: only,
            reason,
            message,
        } in complaints
        {
            for ingress in ingresses(wish)
                .filter(|ingress| only.as_ref().is_none_or(|name| *name == ingress.name))
            {
                let key = (ingress.uid.clone(), reason, message.clone());
                let recent = earlier
                    .remove(&key)
                    .filter(|at| at.elapsed() < REPEAT_AFTER);
                if recent.is_none() {
                    warning(ingress, reason, &message);
                }
                self.told.insert(key, recent.unwrap_or_else(Instant::now));
            }
        }
    }

    pub fn creating(&mut self, wish: &Wish, says: &str) {
        self.created = true;
        tell(
            wish,
            "Creating",
            if is_shared(wish) {
                "create the group's load balancer"
            } else {
                says
            },
        );
    }

    pub fn step(&mut self, says: &str) {
        self.steps.push(says.to_owned());
    }

    /// Tells what was done, now that every route answers.
    pub fn served(&mut self, wish: &Wish, load_balancer: &Id, address: Option<IpAddr>) {
        let (steps, edited) = (
            std::mem::take(&mut self.steps),
            std::mem::take(&mut self.edited),
        );
        if std::mem::take(&mut self.created) {
            let at = address
                .map(|address| format!(" at {address}"))
                .unwrap_or_default();
            return tell(
                wish,
                "Created",
                &format!("load balancer {load_balancer} is serving{at}"),
            );
        }
        if steps.is_empty() {
            return;
        }
        let more = steps
            .len()
            .checked_sub(STEPS_TOLD + 1)
            .map(|more| format!("and {} more", more + 1));
        let message = match is_shared(wish) {
            true => "the group's load balancer is up to date".to_owned(),
            false => steps.iter().take(STEPS_TOLD).chain(&more).join("; "),
        };
        for ingress in
            ingresses(wish).filter(|ingress| edited.is_empty() || edited.contains(&ingress.name))
        {
            normal(ingress, "Updated", &message);
        }
    }
}

/// A Normal event on each of the wish's Ingresses.
pub(super) fn tell(wish: &Wish, reason: &str, message: &str) {
    ingresses(wish).for_each(|ingress| normal(ingress, reason, message));
}

/// A Warning on each of the wish's Ingresses, or only in the log if it has none.
pub(super) fn alarm(wish: &Wish, reason: &str, message: &str) {
    ingresses(wish).for_each(|ingress| warning(ingress, reason, message));
    if wish.assignment.is_none() {
        warn!("{message}");
    }
}

fn normal(ingress: &Ingress, reason: &str, message: &str) {
    info!(ingress = %ingress.name, uid = %ingress.uid, reason, "{message}");
}

fn warning(ingress: &Ingress, reason: &str, message: &str) {
    warn!(ingress = %ingress.name, uid = %ingress.uid, reason, "{message}");
}

/// Steps name hosts and Services, which are no business of another namespace.
fn is_shared(wish: &Wish) -> bool {
    wish.assignment
        .as_ref()
        .is_some_and(|assignment| assignment.owner.namespace().is_none())
}

fn ingresses(wish: &Wish) -> impl Iterator<Item = &Ingress> {
    wish.assignment
        .iter()
        .flat_map(Assignment::claims)
        .map(|claim| &**claim.ingress())
}

fn asks_the_same(a: &Ingress, b: &Ingress) -> bool {
    (
        &a.uid,
        a.deleting,
        &a.annotations,
        &a.rules,
        &a.default_backend,
        &a.tls,
    ) == (
        &b.uid,
        b.deleting,
        &b.annotations,
        &b.rules,
        &b.default_backend,
        &b.tls,
    )
}
