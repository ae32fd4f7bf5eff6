//! Whether an Ingress is of our class.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::balancer::Identity;
use crate::model::{Ingress, IngressClass};

pub(super) struct Selection<'a> {
    /// The class that the Ingress names. The old annotation wins over the field.
    pub asked: Option<&'a str>,
    pub class: Option<&'a Arc<IngressClass>>,
    pub matched: ClassMatch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ClassMatch {
    /// The Ingress names `ingress.class`.
    Named,
    /// Its IngressClass names our controller, as it may for any other instance of it.
    ByController,
    /// Its IngressClass does not exist, and may have been ours.
    Unknown,
    Other,
}

impl Selection<'_> {
    pub fn is_ours(&self) -> bool {
        matches!(self.matched, ClassMatch::Named | ClassMatch::ByController)
    }
}

pub(super) fn select<'a>(
    ingress: &'a Ingress,
    classes: &'a BTreeMap<String, Arc<IngressClass>>,
    identity: &Identity,
) -> Selection<'a> {
    let asked = ingress
        .class_annotation
        .as_deref()
        .or(ingress.class_name.as_deref());
    let class = match asked {
        Some(name) => classes.get(name),
        // Of several defaults, the API server takes the newest.
        None => classes
            .values()
            .rev()
            .filter(|class| class.is_default)
            .max_by_key(|class| class.created),
    };
    let matched = match class {
        Some(class) if class.controller != identity.controller => ClassMatch::Other,
        _ if asked == Some(&identity.class) => ClassMatch::Named,
        Some(_) => ClassMatch::ByController,
        None => ClassMatch::Unknown,
    };
    Selection {
        asked,
        class,
        matched,
    }
}
