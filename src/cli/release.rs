//! `release`: removes our finalizers, so that Ingresses can be deleted once the controller is gone.

use std::path::Path;
use std::sync::Arc;

use futures::{StreamExt, stream};
use itertools::Itertools;
use tracing::error;

use super::output::say;
use super::{Error, setup};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::ingress::StateAnnotation;
use crate::model::{FINALIZER, Ingress};

/// How often the Ingresses are read and written. A write that conflicts is retried in the next
/// round.
const ROUNDS: usize = 5;

pub async fn run(path: &Path, yes: bool) -> Result<(), Error> {
    let config = setup::config(path)?;
    let cluster = Cluster::connect(&config).await?;
    let mut remaining = with_our_finalizer(&cluster, &config).await?;
    if remaining.is_empty() {
        return say(format!("No Ingress of ours has the finalizer {FINALIZER}."));
    }
    if !yes {
        remaining
            .iter()
            .try_for_each(|ingress| say(&ingress.name))?;
        return say(format!(
            "Nothing was changed. --yes removes the finalizer {FINALIZER} from these Ingresses."
        ));
    }

    setup::refuse_if_running(&cluster, &config).await?;
    for _ in 0..ROUNDS {
        release(&cluster, &remaining).await?;
        remaining = with_our_finalizer(&cluster, &config).await?;
        if remaining.is_empty() {
            return say("The load balancers stay, and go on serving. `cleanup` deletes them.");
        }
    }
    let names = remaining.iter().map(|ingress| &ingress.name).join(", ");
    error!("cannot release {names}: another writer keeps changing them");
    Err(Error::Unfinished)
}

async fn with_our_finalizer(
    cluster: &Cluster,
    config: &Config,
) -> Result<Vec<Arc<Ingress>>, Error> {
    let all = cluster.ingresses_now(None).await?.ingresses.into_values();
    // The id is remaining empty, as a state annotation does not hold it.
    let identity = config.identity("");
    let ours = |ingress: &Arc<Ingress>| {
        ingress.has_finalizer()
            && StateAnnotation::of(ingress).is_none_or(|state| state.is_by(&identity))
    };
    Ok(all.filter(ours).collect())
}

/// Removes our finalizer from each Ingress. A failure on one does not stop the others.
async fn release(cluster: &Cluster, ingresses: &[Arc<Ingress>]) -> Result<(), Error> {
    let write = async |ingress| (ingress, cluster.remove_finalizer(ingress).await);
    let writes = stream::iter(ingresses).map(|ingress| write(ingress));
    let mut writes = writes.buffered(setup::AT_ONCE);
    let mut outcome = Ok(());
    while let Some((ingress, written)) = writes.next().await {
        match written {
            Ok(_) => say(format!("released {}", ingress.name))?,
            Err(error) if error.is_conflict() => {}
            Err(error) => {
                error!("cannot release {}: {error}", ingress.name);
                outcome = Err(Error::Unfinished);
            }
        }
    }
    outcome
}
