//! Whether one Ingress is ours, has left, or is frozen.

use std::sync::Arc;

use super::class::{self, Selection, Verdict};
use super::{Claim, Placement, Record};
use crate::balancer::{Identity, Owner};
use crate::model::{Ingress, IngressClass, Name, Snapshot};
use crate::translate::{self, Participant};

pub(super) struct Judged {
    pub claim: Claim,
    pub standing: Standing,
}

pub(super) enum Standing {
    Ours(Owner),
    Frozen(String),
    /// Deleted, or edited to another class.
    Gone,
}

/// `None` if the Ingress is nothing to us.
pub(super) fn judge(
    identity: &Identity,
    snapshot: &Snapshot,
    ingress: &Arc<Ingress>,
) -> Option<Judged> {
    let selection = class::select(ingress, &snapshot.classes, &identity.class);
    let selected = matches!(selection.verdict, Verdict::Named | Verdict::ByController);
    let stored = match Record::of(ingress) {
        Some(record) if record.is_by(&identity.cluster_name, &identity.class) => Some(record),
        // Another instance serves it, and keeps it unless the Ingress names our class.
        Some(_) if selection.verdict != Verdict::Named || ingress.deleting => return None,
        _ => None,
    };
    let stored = stored.filter(|record| !record.placements.is_empty());

    if let Some(record) = &stored {
        let standing = match why_frozen(identity, ingress, &selection, record) {
            _ if ingress.deleting => Some(Standing::Gone),
            Some(why) => Some(Standing::Frozen(why)),
            None => (!selected).then_some(Standing::Gone),
        };
        if let Some(standing) = standing {
            let class = record
                .ingress_class
                .as_ref()
                .and_then(|name| snapshot.classes.get(name))
                .cloned();
            let participant = Participant {
                ingress: Arc::clone(ingress),
                class,
                leaving: true,
                joined: None,
            };
            return Some(Judged {
                claim: Claim {
                    participant,
                    record: record.clone(),
                },
                standing,
            });
        }
    }
    if !(if ingress.deleting {
        ingress.is_held()
    } else {
        selected && ingress.unreadable.is_none()
    }) {
        return None;
    }

    let class = selection.class.filter(|_| selected).cloned();
    let owner = wanted_owner(ingress, class.as_deref(), stored.as_ref());
    let record = Record {
        ingress: ingress.name.to_string(),
        cluster: identity.cluster_name.clone(),
        class: identity.class.clone(),
        asked: selection.asked.map(str::to_owned),
        ingress_class: class.as_ref().map(|class| class.name.clone()),
        address: stored.as_ref().and_then(|record| record.address),
        placements: match stored {
            Some(record) => record.placements,
            None if ingress.deleting => vec![Placement::new(owner.clone())],
            // The Go controller may be serving it, on a load balancer of its own.
            None if !ingress.addresses.is_empty() => vec![Placement::new(alone(&ingress.name))],
            None => Vec::new(),
        },
    };
    let standing = if ingress.deleting {
        Standing::Gone
    } else {
        Standing::Ours(owner)
    };
    let participant = Participant {
        ingress: Arc::clone(ingress),
        class,
        leaving: false,
        joined: None,
    };
    Some(Judged {
        claim: Claim {
            participant,
            record,
        },
        standing,
    })
}

fn why_frozen(
    identity: &Identity,
    ingress: &Ingress,
    now: &Selection<'_>,
    then: &Record,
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
    let still_ours = now.class.is_some() && now.verdict != Verdict::Other;
    match &then.ingress_class {
        _ if still_ours || now.asked != then.asked.as_deref() => None,
        Some(name) => Some(format!(
            "the IngressClass {name} is gone, or no longer selects this controller: restore it, or give the Ingress another class"
        )),
        None => (now.verdict == Verdict::Other).then(|| {
            format!(
                "the IngressClass {} names another controller",
                identity.class
            )
        }),
    }
}

/// An Ingress whose `group` cannot be read stays where it is.
pub(super) fn wanted_owner(
    ingress: &Ingress,
    class: Option<&IngressClass>,
    stored: Option<&Record>,
) -> Owner {
    let current = || Some(stored?.placements.first()?.owner.clone());
    let owner = translate::owner(ingress, class);
    owner
        .or_else(current)
        .unwrap_or_else(|| alone(&ingress.name))
}

pub(super) fn alone(Name { namespace, name }: &Name) -> Owner {
    Owner::Ingress {
        namespace: namespace.clone(),
        name: name.clone(),
    }
}
