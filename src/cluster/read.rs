//! Reads objects once, straight from the API server and without the watches.

use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;

use super::collection::{Collection, Entry, Objects, endpoints_entry, node_list, secret_entry};
use super::{Cluster, Error, overlay};
use crate::model::{Name, Resources, Snapshot, WatchedObjects};

const CONCURRENT_LOOKUPS: usize = 8;

impl Cluster {
    /// Lists the Ingresses of one namespace or of all, and all IngressClasses.
    pub async fn ingresses_now(&self, namespace: Option<&str>) -> Result<Snapshot, Error> {
        let mut collection = self.ingresses();
        if let Some(namespace) = namespace {
            collection.path = self.ingress_resource().within(namespace)?;
        }
        Ok(Snapshot {
            ingresses: collection.list().await?,
            classes: match self.classes() {
                Some(collection) => collection.list().await?,
                None => Objects::new(),
            },
            resources: Resources::default(),
        })
    }

    /// Lists all Ingresses, IngressClasses, Services and Nodes.
    pub async fn snapshot_now(&self) -> Result<Snapshot, Error> {
        let (services, nodes) = (self.services(), self.nodes());
        let (mut snapshot, services, nodes) =
            tokio::try_join!(self.ingresses_now(None), services.list(), nodes.list())?;
        snapshot.resources.services = services;
        snapshot.resources.nodes = node_list(&nodes);
        Ok(snapshot)
    }

    /// Adds the Secrets and endpoints of `watched` that `resources` lacks.
    pub async fn look_up(
        &self,
        watched: &WatchedObjects,
        resources: &mut Resources,
    ) -> Result<(), Error> {
        let (secrets, endpoints) = (&mut resources.secrets, &mut resources.endpoints);
        let missing = watched.secrets.iter();
        let missing = missing.filter(|name| !secrets.contains_key(name));
        secrets.extend(entries(missing, |name| self.secret(name), secret_entry).await?);

        let missing = watched.endpoints.iter();
        let missing = missing.filter(|name| !endpoints.contains_key(name));
        endpoints.extend(entries(missing, |name| self.endpoints(name), endpoints_entry).await?);
        Ok(())
    }

    /// Calls [`overlay::apply`] with the current time and the namespace that kubectl would use.
    pub fn overlay(&self, snapshot: &mut Snapshot, manifests: &[u8]) -> Result<Vec<Name>, Error> {
        let namespace = self.api.0.default_namespace();
        overlay::apply(snapshot, manifests, namespace, Timestamp::now()).map_err(Error::Manifests)
    }
}

async fn entries<T: PartialEq, U>(
    names: impl Iterator<Item = &Name>,
    collection: impl Fn(&Name) -> Result<Collection<T>, Error>,
    entry: fn(&Objects<String, T>) -> Entry<U>,
) -> Result<Vec<(Name, Entry<U>)>, Error> {
    let read = async |name: &Name| collection(name)?.list().await;
    let look_up = async |name: &Name| {
        let entry = match read(name).await {
            Ok(found) => entry(&found),
            Err(error) => Err(error.denial().ok_or(error)?),
        };
        Ok((name.clone(), entry))
    };
    let lookups = stream::iter(names).map(|name| look_up(name));
    lookups.buffered(CONCURRENT_LOOKUPS).try_collect().await
}
