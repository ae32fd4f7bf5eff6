//! Chooses which of the project's load balancers belongs to an owner.

use std::collections::BTreeSet;
use std::net::IpAddr;

use crate::balancer::{Id, Identity, Key, Mark, Owner, Status, Summary, legacy};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Choice {
    Absent,
    Ours {
        summary: Box<Summary>,
        duplicates: Vec<Summary>,
    },
    /// A load balancer that is not ours has the name. The text says which, and what to do.
    Taken(String),
}

/// Of several load balancers, prefers the one that clients use, then a healthy one, then the
/// oldest.
///
/// Without `owner`, nothing but the mark identifies a load balancer.
pub fn choose(
    identity: &Identity,
    key: &Key,
    owner: Option<&Owner>,
    in_use: (&BTreeSet<Id>, &BTreeSet<IpAddr>),
    summaries: Vec<Summary>,
) -> Choice {
    let (served_by, published) = in_use;
    let (mut marked, others): (Vec<_>, Vec<_>) = summaries
        .into_iter()
        .partition(|summary| identity.owns_for(key, summary.mark()));
    let rank = |summary: &Summary| {
        let used = served_by.contains(&summary.id)
            || summary.vip.is_some_and(|vip| published.contains(&vip));
        let unsound = matches!(summary.status, Status::Error | Status::Deleting);
        (!used, unsound, summary.created_at, summary.id.clone())
    };
    marked.sort_by_key(rank);
    let mut marked = marked.into_iter();
    if let Some(summary) = marked.next() {
        return Choice::Ours {
            summary: Box::new(summary),
            duplicates: marked.collect(),
        };
    }

    let Some(owner) = owner else {
        return Choice::Absent;
    };
    let name = identity.load_balancer_name(owner);
    let same_name = others.into_iter().filter(|summary| summary.name == name);
    let (adoptable, foreign): (Vec<_>, Vec<_>) =
        same_name.partition(|summary| legacy::built(identity, owner, summary));
    match (foreign.first(), adoptable.into_iter().min_by_key(rank)) {
        (Some(summary), _) => Choice::Taken(taken(summary)),
        // The Go controller's duplicates carry no mark, so they are not ours to delete.
        (None, Some(summary)) => Choice::Ours {
            summary: Box::new(summary),
            duplicates: Vec::new(),
        },
        (None, None) => Choice::Absent,
    }
}

fn taken(summary: &Summary) -> String {
    let Summary { id, name, .. } = summary;
    match summary.mark() {
        Some(Mark { cluster_id, .. }) => format!(
            "load balancer {name} ({id}) belongs to the cluster with the id {cluster_id}: \
             change cluster-name. Only if that cluster is gone, set cluster-id: {cluster_id} to take its objects over"
        ),
        None => format!(
            "load balancer {name} ({id}) was made neither by this controller nor by the Go one: \
             rename it, or change cluster-name"
        ),
    }
}
