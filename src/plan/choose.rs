//! Which of the project's load balancers is the one.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::balancer::{Head, Id, Identity, Key, Mark, Owner, Status, legacy};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Absent,
    Ours {
        head: Box<Head>,
        twins: Vec<Head>,
    },
    /// The name belongs to something that we may not touch, as this text explains.
    Taken(String),
}

/// Of several, keeps the one that clients use, else a sound one, else the oldest.
///
/// Without `owner`, nothing but the mark identifies a load balancer.
pub fn choose(
    identity: &Identity,
    key: &Key,
    owner: Option<&Owner>,
    in_use: (&BTreeSet<Id>, &BTreeSet<IpAddr>),
    heads: Vec<Head>,
) -> Choice {
    let (served_by, published) = in_use;
    let (mut marked, others): (Vec<_>, Vec<_>) = heads
        .into_iter()
        .partition(|head| identity.owns_for(key, head.mark()));
    let rank = |head: &Head| {
        let used =
            served_by.contains(&head.id) || head.vip.is_some_and(|vip| published.contains(&vip));
        let unsound = matches!(head.status, Status::Error | Status::Deleting);
        (!used, unsound, head.created_at, head.id.clone())
    };
    marked.sort_by_key(rank);
    let mut marked = marked.into_iter();
    if let Some(head) = marked.next() {
        return Choice::Ours {
            head: Box::new(head),
            twins: marked.collect(),
        };
    }

    let Some(owner) = owner else {
        return Choice::Absent;
    };
    let name = identity.load_balancer_name(owner);
    let namesakes = others.into_iter().filter(|head| head.name == name);
    let (adoptable, foreign): (Vec<_>, Vec<_>) =
        namesakes.partition(|head| legacy::built(identity, owner, head));
    match (foreign.first(), adoptable.into_iter().min_by_key(rank)) {
        (Some(head), _) => Choice::Taken(taken(head)),
        // Its doubles carry no mark, so they are not ours to delete.
        (None, Some(head)) => Choice::Ours {
            head: Box::new(head),
            twins: Vec::new(),
        },
        (None, None) => Choice::Absent,
    }
}

fn taken(
    Head {
        id,
        name,
        description,
        ..
    }: &Head,
) -> String {
    match Mark::in_description(description) {
        Some(Mark { cluster_id, .. }) => format!(
            "load balancer {name} ({id}) belongs to the cluster with the id {cluster_id}: \
             change cluster-name, or set cluster-id: {cluster_id} to take that cluster's objects over"
        ),
        None => format!(
            "load balancer {name} ({id}) was made neither by this controller nor by the Go one: \
             rename or delete it, or change cluster-name"
        ),
    }
}
