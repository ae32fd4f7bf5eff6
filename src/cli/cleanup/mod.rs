//! `cleanup`: lists and deletes the cloud objects that carry this controller's mark.

mod inventory;

use std::cell::Cell;
use std::fmt::Display;
use std::path::Path;
use std::time::Duration;

use futures::{StreamExt, TryFutureExt, stream};
use tokio::time::{Instant, sleep};
use tracing::{error, warn};

use super::output::{count, print, say};
use super::{Error, controller, setup};
use crate::balancer::{Head, Id, Identity, Step};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::openstack::{self, Cloud, Kind};
use crate::plan::Planned;
use crate::reconcile;
use inventory::Inventory;

const POLL: Duration = Duration::from_secs(1);
/// A load balancer that is pending for longer is taken to be stuck.
const LONGEST_WAIT: Duration = Duration::from_secs(600);

pub async fn run(path: &Path, yes: bool) -> Result<(), Error> {
    let config = setup::config(path)?;
    let (id, cloud) = tokio::try_join!(cluster_id(&config, yes), setup::live_cloud(&config))?;
    setup::expect_answers(&cloud).await?;
    let identity = Identity::new(&config.cluster_name, &id, &config.ingress.class);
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

    let sweep = Sweep {
        cloud: &cloud,
        done: Cell::new(0),
        total,
    };
    let removals = stream::iter(&inventory.removals).map(|steps| sweep.remove(steps));
    let outcomes: Vec<_> = removals.buffer_unordered(setup::AT_ONCE).collect().await;
    outcomes.into_iter().collect::<Result<(), _>>()?;
    // Planned again, as the ports may have moved on to another revision by now.
    for step in reconcile::firewall_removal(&identity, &cloud).await? {
        let outcome = cloud.execute_firewall(&step).err_into().await;
        sweep.report(&step, outcome)?;
    }
    Ok(())
}

/// Before `deleting`, also makes sure that no controller would build it all again.
async fn cluster_id(config: &Config, deleting: bool) -> Result<String, Error> {
    let Some(id) = &config.cluster_id else {
        let (cluster, id) = controller::identify(config).await?;
        if deleting {
            setup::refuse_if_running(&cluster, config).await?;
        }
        return Ok(id);
    };
    let guard = async { setup::refuse_if_running(&Cluster::connect(config).await?, config).await };
    if deleting {
        match guard.await {
            // The cluster may be gone for good, which is what `cluster-id` is set for.
            Err(Error::Cluster(error)) => warn!("cannot tell whether a controller runs: {error}"),
            outcome => outcome?,
        }
    }
    Ok(id.clone())
}

async fn take_inventory(identity: &Identity, cloud: &Cloud) -> Result<Inventory, openstack::Error> {
    let secrets = async {
        match cloud.secrets(&identity.secret_pattern(None)).await {
            Err(error) if matches!(error.kind(), Kind::NoEndpoint | Kind::Forbidden) => {
                warn!("any certificates in Barbican stay: {error}");
                Ok(Vec::new())
            }
            all => all,
        }
    };
    let (heads, ips, secrets, firewall) = tokio::try_join!(
        cloud.load_balancers(),
        cloud.floating_ips(),
        secrets,
        reconcile::firewall_removal(identity, cloud)
    )?;
    Ok(Inventory::new(identity, heads, ips, secrets, firewall))
}

struct Sweep<'a> {
    cloud: &'a Cloud,
    done: Cell<usize>,
    total: usize,
}

impl Sweep<'_> {
    async fn remove(&self, steps: &[Planned]) -> Result<(), Error> {
        for Planned { step, says, .. } in steps {
            self.report(says, self.take(step).await)?;
        }
        Ok(())
    }

    async fn take(&self, step: &Step) -> Result<(), Error> {
        let Step::DeleteLoadBalancer { id } = step else {
            return Ok(self.cloud.execute(step).await.map(drop)?);
        };
        if self.settled(id).await?.is_some() {
            self.cloud.execute(step).await?;
        }
        self.settled(id).await?.map_or(Ok(()), stays)
    }

    /// The load balancer once it is no longer pending, or `None` once it is gone.
    async fn settled(&self, id: &Id) -> Result<Option<Head>, Error> {
        let began = Instant::now();
        loop {
            match self.cloud.load_balancer(id).await? {
                Some(head) if !head.status.is_pending() => return Ok(Some(head)),
                Some(head) if began.elapsed() > LONGEST_WAIT => return stays(head),
                Some(_) => sleep(POLL).await,
                None => return Ok(None),
            }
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

fn stays<T>(Head { id, status, .. }: Head) -> Result<T, Error> {
    let status = status.as_str();
    Err(Error::Delete { id, status })
}
