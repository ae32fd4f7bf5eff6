//! `cleanup`: lists and deletes the cloud objects that carry this controller's mark.

mod inventory;

use std::cell::Cell;
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, TryFutureExt, stream};
use tokio::time::timeout;
use tracing::{error, warn};

use super::output::{count, print, say};
use super::{Error, controller, setup};
use crate::balancer::{Id, Identity, Status, Step, Summary};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::openstack::{self, Cloud, Kind};
use crate::plan::Planned;
use crate::reconcile::{self, Poller};
use inventory::Inventory;

/// A load balancer that is pending for longer counts as stuck.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub async fn run(path: &Path, yes: bool) -> Result<(), Error> {
    let config = setup::config(path)?;
    let (id, cloud) = tokio::try_join!(cluster_id(&config, yes), setup::live_cloud(&config))?;
    setup::expect_answers(&cloud).await?;
    let identity = config.identity(&id);
    let inventory = take_inventory(&identity, &cloud).await?;

    print(&inventory)?;
    let (name, total) = (&config.cluster_name, inventory.steps());
    if total == 0 {
        return say(format!("Nothing to delete for cluster {name} ({id})."));
    }
    let summary = format!("{} for cluster {name} ({id})", count(total, "step"));
    if !yes {
        return say(format!("\n{summary}. Nothing was changed: add --yes."));
    }
    say(format!("\n{summary}:"))?;

    let deletion = Deletion {
        cloud: &cloud,
        poller: Poller::default(),
        done: Cell::new(0),
        total,
    };
    let removals = stream::iter(&inventory.removals).map(|steps| deletion.remove(steps));
    let outcomes: Vec<_> = tokio::select! {
        outcomes = removals.buffer_unordered(setup::AT_ONCE).collect() => outcomes,
        () = deletion.poller.run(&cloud) => return Err(Error::Unfinished),
    };
    outcomes.into_iter().collect::<Result<(), _>>()?;
    // The steps are planned again, because the ports' revisions may have changed by now.
    for step in reconcile::security_group_removal(&identity, &cloud).await? {
        let outcome = cloud.execute_security_group(&step).err_into().await;
        deletion.report(&step, outcome)?;
    }
    Ok(())
}

/// Finds the cluster's id. If `deleting`, fails while a controller runs that would rebuild it all.
async fn cluster_id(config: &Config, deleting: bool) -> Result<String, Error> {
    let Some(id) = &config.cluster_id else {
        let (cluster, id) = controller::identify(config).await?;
        if deleting {
            setup::refuse_if_running(&cluster, config).await?;
        }
        return Ok(id);
    };
    let check = async { setup::refuse_if_running(&Cluster::connect(config).await?, config).await };
    if deleting {
        match check.await {
            // The cluster may be gone for good, which is what `cluster-id` is set for.
            Err(Error::Cluster(error)) if error.status().is_none() => {
                warn!("cannot check whether a controller is running: {error}")
            }
            outcome => outcome?,
        }
    }
    Ok(id.clone())
}

async fn take_inventory(identity: &Identity, cloud: &Cloud) -> Result<Inventory, openstack::Error> {
    let secrets = async {
        match cloud.secrets(&identity.secret_pattern(None)).await {
            Err(error) if matches!(error.kind(), Kind::NoEndpoint | Kind::Forbidden) => {
                warn!("cannot list Barbican secrets, so none will be deleted: {error}");
                Ok(Vec::new())
            }
            all => all,
        }
    };
    let (summaries, ips, secrets, group) = tokio::try_join!(
        cloud.load_balancers(),
        cloud.floating_ips(),
        secrets,
        reconcile::security_group_removal(identity, cloud)
    )?;
    Ok(Inventory::new(identity, summaries, ips, secrets, group))
}

/// Takes the steps of an inventory, and prints the progress.
struct Deletion<'a> {
    cloud: &'a Cloud,
    poller: Poller,
    done: Cell<usize>,
    total: usize,
}

impl Deletion<'_> {
    async fn remove(&self, steps: &[Planned]) -> Result<(), Error> {
        for planned in steps {
            self.report(&planned.description, self.execute(&planned.step).await)?;
        }
        Ok(())
    }

    async fn execute(&self, step: &Step) -> Result<(), Error> {
        let Step::DeleteLoadBalancer { id } = step else {
            return Ok(self.cloud.execute(step).await.map(drop)?);
        };
        let mut summary = self.cloud.load_balancer(id).await?;
        if let Some(pending) = summary.take_if(|summary| summary.status.is_pending()) {
            summary = self.settled(id, pending.status).await?;
        }
        if summary.is_none() {
            return Ok(());
        }
        self.cloud.execute(step).await?;
        match self.settled(id, Status::Deleting).await? {
            Some(summary) => Err(not_deleted(id, summary.status)),
            None => Ok(()),
        }
    }

    /// Waits until the load balancer is no longer pending. Gives `None` if it is gone.
    async fn settled(&self, id: &Id, pending: Status) -> Result<Option<Summary>, Error> {
        let settled = self.poller.watch(id.clone(), pending, None);
        match timeout(LONGEST_WAIT, settled).await {
            Ok(Ok(summary)) => Ok(summary?),
            _ => Err(not_deleted(id, pending)),
        }
    }

    fn report(&self, step: impl Display, outcome: Result<(), Error>) -> Result<(), Error> {
        if let Err(error) = outcome {
            error!("cannot {step}: {error}");
            return Err(Error::Unfinished);
        }
        self.done.update(|done| done + 1);
        say(format!("[{}/{}] done: {step}", self.done.get(), self.total))
    }
}

fn not_deleted(id: &Id, status: Status) -> Error {
    let (id, status) = (id.clone(), status.as_str());
    Error::Delete { id, status }
}
