//! `status`: prints each Ingress with its load balancer. Costs at most two small reads for each.

mod row;

use std::path::Path;

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::args::Format;
use super::output::say;
use super::{Error, controller, setup};
use crate::ingress::{self, Assignment, History};
use crate::model::WatchedObjects;
use crate::plan::Choice;
use crate::reconcile::{Inputs, Lookup};
use row::Row;

pub async fn run(path: &Path, format: Format) -> Result<(), Error> {
    let config = setup::config(path)?;
    let connected = async { Ok(controller::identify(&config).await?) };
    let ((cluster, id), cloud) = tokio::try_join!(connected, setup::live_cloud(&config))?;
    let identity = config.identity(&id);

    let mut snapshot = cluster.ingresses_now(None).await?;
    let now = Timestamp::now();
    let assignments = ingress::assign(&identity, &snapshot, &History::default(), now);
    let ingresses = assignments.values().flat_map(Assignment::all);
    let watched = WatchedObjects {
        secrets: ingresses.flat_map(|it| it.ingress().secrets()).collect(),
        ..WatchedObjects::default()
    };
    cluster.look_up(&watched, &mut snapshot.resources).await?;

    // One list covers all load balancers, except on Pike, where that list can take minutes.
    let list = match cloud.has_cheap_lists().await? {
        true => Some(cloud.load_balancers().await?),
        false => None,
    };
    let read = async |(key, assignment): (_, &Assignment)| {
        let inputs = Inputs {
            assignment: Some(assignment.clone()),
            ..Inputs::default()
        };
        let lookup = Lookup::new(&identity, key, &inputs);
        let choice = lookup.find(&cloud, [].into(), list.as_deref()).await?;
        let members = match &choice {
            Choice::Ours { summary, .. } => cloud.member_health(&summary.id).await?,
            Choice::Absent | Choice::Taken(_) => None,
        };
        let rows = row::rows(assignment, &choice, members, &snapshot.resources);
        Ok::<_, Error>(rows)
    };
    let rows = stream::iter(&assignments).map(&read);
    let mut rows: Vec<Row> = rows.buffered(setup::AT_ONCE).try_concat().await?;
    rows.sort_by(|a, b| (&a.namespace, &a.name).cmp(&(&b.namespace, &b.name)));

    say(match format {
        Format::Json => format!("{:#}", serde_json::json!(rows)),
        Format::Text if rows.is_empty() => "No Ingress has a class of this controller.".into(),
        Format::Text => row::table(&rows, now),
    })
}
