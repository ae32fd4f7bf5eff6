//! Whether one Ingress is ours, has left, or is frozen.

use std::sync::Arc;

use super::class::{self, Selection, Verdict};
use super::{AssignedIngress, History, Placement, Served, StateAnnotation};
use crate::balancer::{Identity, Owner};
use crate::model::{Ingress, IngressClass, Snapshot};
use crate::translate::{self, ParsedIngress};

pub(super) struct Judged {
    pub claim: AssignedIngress,
    pub standing: Standing,
}

pub(super) enum Standing {
    Ours(Owner),
    Frozen(String),
    /// Deleted, or edited to another class.
    Gone,
}

/// `None` if the Ingress is nothing to us. `served` are the load balancers that have its routes.
pub(super) fn judge(
    identity: &Identity,
    snapshot: &Snapshot,
    history: &History,
    ingress: &Arc<Ingress>,
    served: &[&Served],
) -> Option<Judged> {
    let selection = class::select(ingress, &snapshot.classes, identity);
    let stored = match StateAnnotation::of(ingress) {
        Some(record) if record.is_by(identity) => Some(record),
        // Another instance serves it, and keeps it unless the Ingress names our class.
        Some(_) if selection.verdict != Verdict::Named || ingress.deleting => return None,
        _ => None,
    };
    let stored = stored.filter(|record| !record.placements.is_empty());
    if ingress.deleting && stored.is_none() && !ingress.has_finalizer() {
        return None;
    }
    let stored = match stored {
        // A load balancer that has let go of it may still have its routes.
        Some(record) if ingress.deleting => Some(record),
        stored => (stored.or_else(|| recover(identity, history, ingress, &selection, served)))
            .map(|record| record.corrected(ingress, served)),
    };
    let judged = |class, record, standing| {
        let participant = ParsedIngress {
            ingress: Arc::clone(ingress),
            class,
            leaving: !matches!(standing, Standing::Ours(_)),
        };
        let claim = AssignedIngress {
            participant,
            record,
        };
        Some(Judged { claim, standing })
    };

    if let Some(record) = &stored {
        let standing = match why_frozen(identity, ingress, &selection, record) {
            _ if ingress.deleting => Some(Standing::Gone),
            Some(why) => Some(Standing::Frozen(why)),
            None => (!selection.is_ours()).then_some(Standing::Gone),
        };
        if let Some(standing) = standing {
            let class = record
                .ingress_class
                .as_ref()
                .and_then(|name| snapshot.classes.get(name));
            let class = class.filter(|class| class.controller == identity.controller);
            return judged(class.cloned(), record.clone(), standing);
        }
    }
    if !(ingress.deleting || (selection.is_ours() && ingress.unreadable.is_none())) {
        return None;
    }

    let class = selection.class.filter(|_| selection.is_ours()).cloned();
    let owner = wanted_owner(ingress, class.as_deref(), stored.as_ref());
    let record = StateAnnotation {
        asked: selection.asked.map(str::to_owned),
        ingress_class: class.as_ref().map(|class| class.name.clone()),
        address: stored.as_ref().and_then(|record| record.address),
        placements: match stored {
            Some(record) => record.placements,
            None if ingress.deleting => vec![Placement::new(owner.clone())],
            // The Go controller may be serving it, on a load balancer of its own.
            None if !ingress.addresses.is_empty() => {
                vec![Placement::new(Owner::alone(&ingress.name))]
            }
            None => Vec::new(),
        },
        ..StateAnnotation::new(identity, ingress)
    };
    match ingress.deleting {
        true => judged(class, record, Standing::Gone),
        false => judged(class, record, Standing::Ours(owner)),
    }
}

/// A record for an Ingress that is served, and has lost its own.
fn recover(
    identity: &Identity,
    history: &History,
    ingress: &Ingress,
    selection: &Selection<'_>,
    served: &[&Served],
) -> Option<StateAnnotation> {
    if served.is_empty() {
        return None;
    }
    if let Some(record) = history.last_record(ingress) {
        return Some(record.clone());
    }
    let record = StateAnnotation::new(identity, ingress).corrected(ingress, served);
    let spans_namespaces = |it: &Placement| it.owner.namespace().is_none();
    match selection.verdict {
        Verdict::Other if record.address.is_none() => None,
        // Only an IngressClass can have put it in such a group. Without the group's address, it is a
        // new Ingress with the name of one that was deleted.
        Verdict::Named
            if record.address.is_some() && record.placements.iter().any(spans_namespaces) =>
        {
            Some(StateAnnotation {
                asked: Some(identity.class.clone()),
                ingress_class: Some(identity.class.clone()),
                ..record
            })
        }
        _ => Some(record),
    }
}

fn why_frozen(
    identity: &Identity,
    ingress: &Ingress,
    now: &Selection<'_>,
    then: &StateAnnotation,
) -> Option<String> {
    if let Some(why) = &ingress.unreadable {
        return Some(format!("the Ingress cannot be read: {why}"));
    }
    if then.class != identity.class && now.verdict != Verdict::Named {
        let (old, new) = (&then.class, &identity.class);
        return Some(format!(
            "ingress.class changed from {old} to {new}: change it back, or give the Ingress the class {new}"
        ));
    }
    if now.class.is_some() && now.is_ours() {
        return None;
    }
    // A record that was recovered from the cloud does not tell which class the Ingress had.
    let has_class = then.asked.is_some() || then.ingress_class.is_some();
    if has_class && now.asked == then.asked.as_deref() {
        return match &then.ingress_class {
            Some(name) => Some(format!(
                "the IngressClass {name} is gone, or no longer selects this controller: restore it, or give the Ingress another class"
            )),
            None => (now.verdict == Verdict::Other).then(|| {
                format!(
                    "the IngressClass {} names another controller",
                    identity.class
                )
            }),
        };
    }
    let is_taken_over =
        !ingress.addresses.is_empty() && then.address.is_some_and(|it| !ingress.shows(it));
    match (now.verdict, now.asked) {
        _ if is_taken_over => None,
        (Verdict::Unknown, Some(name)) => Some(format!(
            "the IngressClass {name} does not exist: correct the Ingress's class, or create that one"
        )),
        (Verdict::Unknown, None) => Some("the Ingress names no class, and none is the default: give it a class".into()),
        (Verdict::Other, _) if !has_class => Some(
            "the Ingress's class is another controller's, which has not published an address for it yet".into(),
        ),
        _ => None,
    }
}

/// An Ingress whose `group` cannot be read stays where it is.
pub(super) fn wanted_owner(
    ingress: &Ingress,
    class: Option<&IngressClass>,
    stored: Option<&StateAnnotation>,
) -> Owner {
    let current = || Some(stored?.placements.first()?.owner.clone());
    let owner = translate::owner(ingress, class);
    owner
        .or_else(current)
        .unwrap_or_else(|| Owner::alone(&ingress.name))
}
