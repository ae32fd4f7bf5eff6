//! `status`: each Ingress and what serves it. Two small reads at most for each load balancer.

mod row;

use std::path::Path;

use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::args::Format;
use super::output::say;
use super::{Error, controller, setup};
use crate::assign::{self, Assignment};
use crate::balancer::{Capabilities, Feature, Head, Identity, Key};
use crate::model::Interest;
use crate::openstack::{self, Cloud};
use crate::plan::{self, Choice};
use row::Row;

pub async fn run(path: &Path, format: Format) -> Result<(), Error> {
    let config = setup::config(path)?;
    let connected = async { Ok(controller::identify(&config).await?) };
    let ((cluster, id), cloud) = tokio::try_join!(connected, setup::live_cloud(&config))?;
    let identity = Identity::new(&config.cluster_name, &id, &config.ingress.class);

    let mut snapshot = cluster.ingresses_now(None).await?;
    let now = Timestamp::now();
    let assignments = assign::assign(&identity, &snapshot, now);
    let claims = assignments.values().flat_map(Assignment::claims);
    let interest = Interest {
        secrets: claims.flat_map(|it| row::secrets(it.ingress())).collect(),
        ..Interest::default()
    };
    cluster.look_up(&interest, &mut snapshot.resources).await?;

    let listed = match Capabilities::of(cloud.version().await?).has(Feature::CheapLists) {
        true => Some(cloud.load_balancers().await?),
        false => None,
    };
    let read = async |key: &Key, assignment: &Assignment| {
        let choice = find(&cloud, &identity, key, assignment, listed.as_deref()).await?;
        let members = match &choice {
            Choice::Ours { head, .. } => cloud.member_health(&head.id).await?,
            Choice::Absent | Choice::Taken(_) => None,
        };
        let rows = row::rows(assignment, &choice, members, &snapshot.resources);
        Ok::<_, Error>(rows)
    };
    let rows = stream::iter(&assignments).map(|(key, assignment)| read(key, assignment));
    let mut rows: Vec<Row> = rows.buffered(setup::AT_ONCE).try_concat().await?;
    rows.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));

    say(match format {
        Format::Json => format!("{:#}", serde_json::json!(rows)),
        Format::Text if rows.is_empty() => {
            format!("No Ingress is of the class {}.", identity.class)
        }
        Format::Text => row::table(&rows, now),
    })
}

/// Without the project's list, which on Pike can take minutes, it reads by id where it can.
async fn find(
    cloud: &Cloud,
    identity: &Identity,
    key: &Key,
    assignment: &Assignment,
    listed: Option<&[Head]>,
) -> Result<Choice, openstack::Error> {
    let (owner, ids, published) = (
        &assignment.owner,
        assignment.served_by(),
        assignment.published(),
    );
    let choose = |heads| plan::choose(identity, key, Some(owner), (&ids, &published), heads);
    if let Some(heads) = listed {
        return Ok(choose(heads.to_vec()));
    }
    let recorded = try_join_all(ids.iter().map(|id| cloud.load_balancer(id))).await?;
    Ok(match choose(recorded.into_iter().flatten().collect()) {
        Choice::Absent => {
            let name = identity.load_balancer_name(owner);
            choose(cloud.load_balancers_named(&name).await?)
        }
        choice => choice,
    })
}
