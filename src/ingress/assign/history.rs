//! Where each Ingress is served, without relying on its state annotation, which a tenant can
//! write or strip.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use super::{Assignment, StateAnnotation};
use crate::balancer::{Id, Key, Owner};
use crate::compile::InUse;
use crate::model::{Ingress, Name};

/// What one load balancer serves, as read from the cloud. The default means that it does not exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Served {
    pub owner: Option<Owner>,
    pub vip_port: Option<Id>,
    /// Its VIP and its floating IP.
    pub addresses: BTreeSet<IpAddr>,
    pub in_use: InUse,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    /// A load balancer has an entry once it has been looked for in the cloud.
    pub served: BTreeMap<Key, Arc<Served>>,
    /// The last state annotation of each Ingress, with the uid that it had.
    states: HashMap<Name, (String, StateAnnotation)>,
}

impl History {
    /// Keeps the state annotations of these Ingresses, in case a `kubectl replace` strips them.
    pub fn remember<'a>(&mut self, assignments: impl IntoIterator<Item = &'a Assignment>) {
        let all = assignments.into_iter().flat_map(Assignment::all);
        let states = all.map(|assigned| {
            let Ingress { name, uid, .. } = &**assigned.ingress();
            (name.clone(), (uid.clone(), assigned.state.clone()))
        });
        self.states = states.collect();
    }

    pub(super) fn last_state(&self, ingress: &Ingress) -> Option<&StateAnnotation> {
        let (uid, state) = self.states.get(&ingress.name)?;
        (*uid == ingress.uid).then_some(state)
    }

    /// For each Ingress, the load balancers that have routes for it.
    pub(super) fn by_ingress(&self) -> HashMap<&Name, Vec<&Served>> {
        let mut by_ingress: HashMap<_, Vec<_>> = HashMap::new();
        for served in self.served.values() {
            for ingress in served.in_use.keys() {
                by_ingress.entry(ingress).or_default().push(&**served);
            }
        }
        by_ingress
    }

    /// Whether the load balancer has routes for the Ingress, or has not been read yet.
    pub(super) fn may_serve(&self, key: &Key, ingress: &Name) -> bool {
        (self.served.get(key)).is_none_or(|served| served.in_use.contains_key(ingress))
    }
}
