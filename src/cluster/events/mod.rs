//! Posts log records as Kubernetes Events, so that one call reaches the log and `kubectl describe`.
//!
//! ```
//! # let (name, uid) = ("shop/web", "6d2c");
//! tracing::info!(ingress = %name, uid, reason = "Created", "Serving on 192.0.2.7");
//! ```

mod layer;
mod repeats;
#[cfg(test)]
mod tests;

use http::Method;
use jiff::Timestamp;
use serde_json::json;
use tokio::sync::mpsc;
use tracing::Subscriber;
use tracing_subscriber::registry::LookupSpan;

use self::layer::{EventLayer, Record};
use self::repeats::Repeats;
use super::api::Resource;
use super::connect::{Cluster, NAME};
use super::error::{Error, found};

/// The core API is used, as events.k8s.io/v1 needs Kubernetes 1.19 and cuts messages at 1 kB.
const EVENTS: Resource = Resource("v1", "events");
/// While this many Events are queued, further records reach only the log.
const QUEUE_LENGTH: usize = 512;

/// Returns the `tracing` layer and the queue that it fills. A filter on the whole subscriber would
/// hide records from the layer, so give the log filter to the log's layer, with `with_filter`.
pub fn channel<S: Subscriber + for<'a> LookupSpan<'a>>() -> (EventLayer<S>, EventQueue) {
    let (sender, records) = mpsc::channel(QUEUE_LENGTH);
    let repeats = Repeats::default();
    (layer::new(sender), EventQueue { records, repeats })
}

/// The records that wait to be posted.
pub struct EventQueue {
    records: mpsc::Receiver<Record>,
    repeats: Repeats,
}

impl Cluster {
    /// Posts queued Events, and never returns. An Event that cannot be posted is dropped.
    pub async fn record_events(&self, queue: &mut EventQueue) {
        while let Some(record) = queue.records.recv().await {
            self.post(&record, &mut queue.repeats).await;
        }
        std::future::pending().await
    }

    /// Posts what is queued. Gives up when the API server cannot be reached.
    pub async fn flush_events(&self, queue: &mut EventQueue) {
        while let Ok(record) = queue.records.try_recv() {
            if !self.post(&record, &mut queue.repeats).await {
                return;
            }
        }
    }

    /// Posts one Event, and returns whether the API server answered.
    async fn post(&self, record: &Record, repeats: &mut Repeats) -> bool {
        let Err(error) = self.create_or_count(record, repeats).await else {
            return true;
        };
        // This is only a debug line, as every post fails in a namespace that is being deleted.
        tracing::debug!(%error, "Cannot post an Event");
        !matches!(error, Error::Send { .. } | Error::Wait { .. })
    }

    async fn create_or_count(&self, record: &Record, repeats: &mut Repeats) -> Result<(), Error> {
        let series = repeats.count(record);
        let namespace = &record.ingress.namespace;
        let seconds = |time: Timestamp| format!("{time:.0}");
        let event = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": series.name },
            "involvedObject": {
                "apiVersion": self.ingress_api(),
                "kind": "Ingress",
                "namespace": namespace,
                "name": record.ingress.name,
                "uid": record.uid,
            },
            "type": if record.warning { "Warning" } else { "Normal" },
            "reason": record.reason,
            "message": record.message,
            "source": { "component": NAME },
            "count": series.count,
            "firstTimestamp": seconds(series.first),
            "lastTimestamp": seconds(record.at),
        });
        if series.count > 1 {
            let path = EVENTS.object(namespace, &series.name)?;
            // The Event may have expired, by default after an hour. It is then created again.
            if found(self.api.write(Method::PATCH, &path, &event).await)?.is_some() {
                return Ok(());
            }
        }
        let path = EVENTS.within(namespace)?;
        self.api.write(Method::POST, &path, &event).await
    }
}
