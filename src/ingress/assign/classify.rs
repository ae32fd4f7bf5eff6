//! Decides whether one Ingress is ours, has left, or is frozen.

use std::collections::HashMap;
use std::sync::Arc;

use super::class::{self, ClassMatch, Selection};
use super::{AssignedIngress, History, Placement, Served, StateAnnotation};
use crate::balancer::{Identity, Owner};
use crate::ingress::{ParsedClass, ParsedIngress};
use crate::model::{Ingress, Snapshot};

pub(super) enum Ownership {
    Ours(Owner),
    Frozen(String),
    /// The Ingress is deleted, or edited to another class.
    Gone,
}

/// Returns `None` if the Ingress is not ours and never was. `served` are the load balancers that
/// have its routes.
pub(super) fn classify(
    identity: &Identity,
    snapshot: &Snapshot,
    our_classes: &HashMap<&String, Arc<ParsedClass>>,
    history: &History,
    ingress: &Arc<Ingress>,
    served: &[&Served],
) -> Option<(AssignedIngress, Ownership)> {
    let selection = class::select(ingress, &snapshot.classes, identity);
    let stored = match StateAnnotation::of(ingress) {
        Some(state) if state.is_by(identity) => Some(state),
        // Another instance serves the Ingress, and keeps it unless the Ingress names our class.
        Some(_) if selection.matched != ClassMatch::Named || ingress.deleting => return None,
        _ => None,
    };
    let stored = stored.filter(|state| !state.placements.is_empty());
    if ingress.deleting && stored.is_none() && !ingress.has_finalizer() {
        return None;
    }
    let stored = match stored {
        // The cloud may still show routes on a load balancer that has released the Ingress.
        Some(state) if ingress.deleting => Some(state),
        stored => (stored.or_else(|| recover(identity, history, ingress, &selection, served)))
            .map(|state| corrected(state, ingress, served)),
    };
    let parse = |class: Option<&String>| {
        let class = class.and_then(|name| our_classes.get(name));
        ParsedIngress::new(Arc::clone(ingress), class.cloned())
    };

    if let Some(state) = &stored {
        let ownership = match why_frozen(identity, ingress, &selection, state) {
            _ if ingress.deleting => Some(Ownership::Gone),
            Some(why) => Some(Ownership::Frozen(why)),
            None => (!selection.is_ours()).then_some(Ownership::Gone),
        };
        if let Some(ownership) = ownership {
            let (parsed, state) = (parse(state.ingress_class.as_ref()), state.clone());
            return Some((AssignedIngress { parsed, state }, ownership));
        }
    }
    if !(ingress.deleting || (selection.is_ours() && ingress.unreadable.is_none())) {
        return None;
    }

    let class = selection.class.filter(|_| selection.is_ours());
    let parsed = parse(class.map(|it| &it.name));
    let owner = wanted_owner(&parsed, stored.as_ref());
    let state = StateAnnotation {
        asked: selection.asked.map(str::to_owned),
        ingress_class: class.as_ref().map(|class| class.name.clone()),
        address: stored.as_ref().and_then(|state| state.address),
        placements: match stored {
            Some(state) => state.placements,
            None if ingress.deleting => vec![Placement::new(owner.clone())],
            // The Go controller may be serving it, on a load balancer of its own.
            None if !ingress.addresses.is_empty() => {
                vec![Placement::new(Owner::alone(&ingress.name))]
            }
            None => Vec::new(),
        },
        ..StateAnnotation::new(identity, ingress)
    };
    let ownership = match ingress.deleting {
        true => Ownership::Gone,
        false => Ownership::Ours(owner),
    };
    Some((AssignedIngress { parsed, state }, ownership))
}

/// Adds the placements and the address that the cloud shows.
fn corrected(mut state: StateAnnotation, ingress: &Ingress, served: &[&Served]) -> StateAnnotation {
    for owner in served.iter().filter_map(|it| it.owner.as_ref()) {
        state.add_placement(owner);
    }
    let mut addresses = served.iter().flat_map(|it| &it.addresses).copied();
    state.address = addresses.find(|it| ingress.shows(*it)).or(state.address);
    state
}

/// A state annotation for an Ingress that is served, and has lost its own.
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
    if let Some(state) = history.last_state(ingress) {
        return Some(state.clone());
    }
    let state = corrected(StateAnnotation::new(identity, ingress), ingress, served);
    let spans_namespaces = |it: &Placement| it.owner.namespace().is_none();
    match selection.matched {
        ClassMatch::Other if state.address.is_none() => None,
        // Only an IngressClass can have put it in such a group. Without the group's address, it is a
        // new Ingress with the name of one that was deleted.
        ClassMatch::Named
            if state.address.is_some() && state.placements.iter().any(spans_namespaces) =>
        {
            Some(StateAnnotation {
                asked: Some(identity.class.clone()),
                ingress_class: Some(identity.class.clone()),
                ..state
            })
        }
        _ => Some(state),
    }
}

/// Why an Ingress that was ours is frozen, with the fix. `then` is what its annotation says.
fn why_frozen(
    identity: &Identity,
    ingress: &Ingress,
    now: &Selection<'_>,
    then: &StateAnnotation,
) -> Option<String> {
    if let Some(why) = &ingress.unreadable {
        return Some(format!("the Ingress cannot be read: {why}"));
    }
    if then.class != identity.class && now.matched != ClassMatch::Named {
        let (old, new) = (&then.class, &identity.class);
        return Some(format!(
            "ingress.class changed from {old} to {new}: change it back, or give the Ingress the class {new}"
        ));
    }
    if now.class.is_some() && now.is_ours() {
        return None;
    }
    // An annotation that was recovered from the cloud does not tell which class the Ingress had.
    let has_class = then.asked.is_some() || then.ingress_class.is_some();
    if has_class && now.asked == then.asked.as_deref() {
        let ours = &identity.class;
        return match &then.ingress_class {
            Some(name) => Some(format!(
                "the IngressClass {name} is gone, or no longer selects this controller: restore it, or give the Ingress another class"
            )),
            None => (now.matched == ClassMatch::Other)
                .then(|| format!("the IngressClass {ours} names another controller")),
        };
    }
    let is_taken_over =
        !ingress.addresses.is_empty() && then.address.is_some_and(|it| !ingress.shows(it));
    match (now.matched, now.asked) {
        _ if is_taken_over => None,
        (ClassMatch::Unknown, Some(name)) => Some(format!(
            "the IngressClass {name} does not exist: correct the Ingress's class, or create that one"
        )),
        (ClassMatch::Unknown, None) => Some("the Ingress names no class, and none is the default: give it a class".into()),
        (ClassMatch::Other, _) if !has_class => Some(
            "the Ingress's class is another controller's, which has not published an address for it yet".into(),
        ),
        _ => None,
    }
}

/// The owner of the load balancer that the Ingress asks for. With an invalid `group`, the Ingress
/// stays where it is.
pub(super) fn wanted_owner(parsed: &ParsedIngress, stored: Option<&StateAnnotation>) -> Owner {
    let current = || Some(stored?.placements.first()?.owner.clone());
    let owner = parsed.owner().or_else(current);
    owner.unwrap_or_else(|| Owner::alone(parsed.name()))
}
