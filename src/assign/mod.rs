//! Which Ingresses belong to which load balancer. Pure.
//!
//! Only an edit or a deletion takes an Ingress off its load balancer. If it stops being ours for
//! any other reason, the load balancer is frozen as it is.

mod class;
mod record;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::sync::Arc;

use jiff::Timestamp;

pub use record::{Placement, Record};

use crate::balancer::{Address, Id, Identity, Key, Observed, Origin, Owner};
use crate::model::{Ingress, IngressClass, Name, Snapshot};
use crate::translate::{self, Participant};
use class::{Selection, Verdict};

/// The Ingresses of one load balancer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Assignment {
    pub owner: Owner,
    /// Those that it serves, whether they stay or are moving away.
    pub served: Vec<Claim>,
    /// Those whose routes are to go, and that are let go of afterwards.
    pub departed: Vec<Claim>,
    /// Those that are no longer ours through no edit of theirs, each with the reason.
    pub frozen: Vec<(Claim, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub participant: Participant,
    /// What its record should say now.
    pub record: Record,
}

impl Claim {
    pub fn ingress(&self) -> &Arc<Ingress> {
        &self.participant.ingress
    }
}

impl Assignment {
    pub fn staying(&self) -> impl Iterator<Item = &Claim> {
        self.served
            .iter()
            .filter(|claim| !claim.participant.leaving)
    }

    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.served
            .iter()
            .chain(&self.departed)
            .chain(self.frozen.iter().map(|(claim, _)| claim))
    }

    /// In a group that spans namespaces, no tenant can stop the others from being served.
    pub fn is_frozen(&self) -> bool {
        !self.frozen.is_empty()
            && (self.owner.namespace().is_some() || self.staying().next().is_none())
    }

    /// Those whose routes the load balancer is to have.
    pub fn participants(&self) -> Vec<Participant> {
        let claims = self
            .served
            .iter()
            .chain(self.frozen.iter().map(|(claim, _)| claim));
        claims.map(|claim| claim.participant.clone()).collect()
    }

    /// The load balancers that its Ingresses have answered on.
    pub fn served_by(&self) -> BTreeSet<Id> {
        self.claims()
            .filter_map(|claim| claim.record.placement(&self.owner)?.load_balancer.clone())
            .collect()
    }

    pub fn published(&self) -> BTreeSet<IpAddr> {
        let addresses = self.claims().flat_map(|claim| &claim.ingress().addresses);
        addresses
            .filter_map(|address| address.parse().ok())
            .collect()
    }

    /// Whether clients may depend on the load balancer that is there.
    pub fn has_served(&self, observed: &Observed) -> bool {
        let Some(lb) = &observed.load_balancer else {
            return false;
        };
        let recorded = self.served_by();
        if !recorded.is_empty() {
            return recorded.contains(&lb.head.id);
        }
        // The Go controller kept no record, and ours can be lost.
        let published = self.published();
        let attached = observed
            .floating_ips
            .iter()
            .filter(|ip| observed.is_attached(ip));
        let mut addresses = attached.map(|ip| ip.address).chain(lb.head.vip);
        addresses.any(|address| published.contains(&address))
            || (lb.origin() != Origin::Created && !published.is_empty())
    }

    /// What the departed last wished for their floating IP, and whether to keep it.
    pub fn last_wishes(&self) -> (Address, bool) {
        let participants: Vec<_> = self
            .departed
            .iter()
            .map(|claim| claim.participant.clone())
            .collect();
        let (address, keep) = translate::address(&self.owner, &participants);
        let lost_defaults = |claim: &Claim| {
            claim.record.ingress_class.is_some() && claim.participant.class.is_none()
        };
        match address {
            Address::Allocated if self.departed.iter().any(lost_defaults) => {
                (Address::Unchanged, keep)
            }
            address => (address, keep),
        }
    }

    /// When the next of those that are moving away may be let go.
    pub fn next_retirement(&self) -> Option<Timestamp> {
        self.served
            .iter()
            .filter_map(|claim| claim.record.placement(&self.owner)?.until)
            .min()
    }
}

pub fn assign(
    identity: &Identity,
    snapshot: &Snapshot,
    now: Timestamp,
) -> BTreeMap<Key, Assignment> {
    let mut judged: Vec<_> = snapshot
        .ingresses
        .values()
        .filter_map(|i| judge(identity, snapshot, i))
        .collect();
    join_solvers(&mut judged);

    let mut assignments = BTreeMap::new();
    for Judged {
        mut claim,
        standing,
    } in judged
    {
        if let Standing::Ours(owner) = &standing {
            claim.record.placements = placements(&claim, owner);
        }
        for placement in &claim.record.placements {
            let assignment =
                assignments
                    .entry(placement.owner.key())
                    .or_insert_with(|| Assignment {
                        owner: placement.owner.clone(),
                        served: Vec::new(),
                        departed: Vec::new(),
                        frozen: Vec::new(),
                    });
            let mut claim = claim.clone();
            claim.participant.joined = placement.since;
            claim.participant.leaving =
                !matches!(&standing, Standing::Ours(owner) if *owner == placement.owner);
            match &standing {
                Standing::Frozen(why) => assignment.frozen.push((claim, why.clone())),
                Standing::Ours(_) if !has_left(&claim, placement, now) => {
                    assignment.served.push(claim)
                }
                Standing::Ours(_) | Standing::Gone => assignment.departed.push(claim),
            }
        }
    }
    assignments
}

/// Whether any Ingress needs the load balancer `key`, or may: what is not needed is garbage.
pub fn is_needed(identity: &Identity, snapshot: &Snapshot, key: &Key, now: Timestamp) -> bool {
    let may_be_ours = |ingress: &Arc<Ingress>| {
        !ingress.deleting
            && Record::of(ingress).is_none()
            && (ingress.unreadable.is_some()
                || class::select(ingress, &snapshot.classes, &identity.class).verdict
                    == Verdict::Unknown)
            && wanted_owner(ingress, None, None).key() == *key
    };
    match assign(identity, snapshot, now).remove(key) {
        Some(assignment) => !assignment.served.is_empty() || !assignment.frozen.is_empty(),
        None => snapshot.ingresses.values().any(may_be_ours),
    }
}

struct Judged {
    claim: Claim,
    standing: Standing,
}

enum Standing {
    Ours(Owner),
    Frozen(String),
    /// Deleted, or edited to another class.
    Gone,
}

/// `None` if the Ingress is nothing to us.
fn judge(identity: &Identity, snapshot: &Snapshot, ingress: &Arc<Ingress>) -> Option<Judged> {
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
fn wanted_owner(ingress: &Ingress, class: Option<&IngressClass>, stored: Option<&Record>) -> Owner {
    let current = || Some(stored?.placements.first()?.owner.clone());
    let owner = translate::owner(ingress, class);
    owner
        .or_else(current)
        .unwrap_or_else(|| alone(&ingress.name))
}

fn alone(Name { namespace, name }: &Name) -> Owner {
    Owner::Ingress {
        namespace: namespace.clone(),
        name: name.clone(),
    }
}

/// Puts each of cert-manager's solvers on the load balancer that serves its namespace and host.
/// Of several, it takes one of its own class, then a public one, then the oldest Ingress's.
fn join_solvers(judged: &mut [Judged]) {
    let (solvers, others): (Vec<_>, Vec<_>) = judged
        .iter_mut()
        .partition(|each| translate::is_solver(each.claim.ingress()));
    if solvers.is_empty() {
        return;
    }
    let mut servers: HashMap<_, Vec<_>> = HashMap::new();
    for Judged { claim, standing } in others.iter().map(|each| &**each) {
        let (Standing::Ours(owner), ingress) = (standing, claim.ingress()) else {
            continue;
        };
        for host in hosts(ingress).chain(ingress.tls.iter().flat_map(|tls| &tls.hosts)) {
            servers
                .entry((ingress.name.namespace.clone(), host.clone()))
                .or_default()
                .push((claim, owner));
        }
    }
    for Judged { claim, standing } in solvers {
        let (Standing::Ours(owner), solver) = (standing, claim.ingress()) else {
            continue;
        };
        let wildcards =
            hosts(solver).filter_map(|host| Some(format!("*.{}", host.split_once('.')?.1)));
        let mut names = hosts(solver).cloned().chain(wildcards);
        let candidates = names.find_map(|host| servers.get(&(solver.name.namespace.clone(), host)));
        let best = candidates
            .into_iter()
            .flatten()
            .min_by_key(|(server, owner)| {
                let (address, _) =
                    translate::address(owner, std::slice::from_ref(&server.participant));
                let is_public = matches!(address, Address::Allocated | Address::Named(_));
                (
                    server.record.ingress_class != claim.record.ingress_class,
                    !is_public,
                    server.ingress().created,
                )
            });
        if let Some((_, found)) = best {
            owner.clone_from(found);
        }
    }
}

fn hosts(ingress: &Ingress) -> impl Iterator<Item = &String> {
    ingress.rules.iter().filter_map(|rule| rule.host.as_ref())
}

/// The placement that it asks for, then those that it has yet to leave.
fn placements(claim: &Claim, owner: &Owner) -> Vec<Placement> {
    let known = claim.record.placement(owner).cloned();
    let current = Placement {
        until: None,
        ..known.unwrap_or_else(|| Placement::new(owner.clone()))
    };
    [current]
        .into_iter()
        .chain(claim.record.clone().without(owner).placements)
        .collect()
}

/// No DNS record points at a solver, or at an Ingress that never had an address.
fn has_left(claim: &Claim, placement: &Placement, now: Timestamp) -> bool {
    let ingress = claim.ingress();
    claim.participant.leaving
        && (translate::is_solver(ingress)
            || (ingress.addresses.is_empty() && placement.load_balancer.is_none())
            || placement.until.is_some_and(|until| until <= now))
}
