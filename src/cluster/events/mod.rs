//! Log records as Kubernetes Events, so that one call tells both the log and `kubectl describe`.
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
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::Subscriber;
use tracing_subscriber::registry::LookupSpan;

pub use self::layer::EventLayer;
use self::repeats::Repeats;
use super::api::Resource;
use super::error::{Error, found};
use super::{Cluster, NAME};
use crate::model::Name;

/// Core v1, as events.k8s.io/v1 needs Kubernetes 1.19 and cuts messages at 1 kB.
const EVENTS: Resource = Resource::new("v1", "events");
/// Beyond it, records reach only the log.
const QUEUE_LENGTH: usize = 512;

/// The layer sees its records only if no filter applies to the whole subscriber: give the log
/// filter to the log's own layer, with `with_filter`.
pub fn channel<S>() -> (EventLayer<S>, EventQueue)
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let (sender, notices) = mpsc::channel(QUEUE_LENGTH);
    let repeats = Repeats::default();
    (layer::new(sender), EventQueue { notices, repeats })
}

/// The records that wait to be posted.
pub struct EventQueue {
    notices: mpsc::Receiver<Notice>,
    repeats: Repeats,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
struct Notice {
    ingress: Name,
    uid: String,
    warning: bool,
    reason: String,
    message: String,
    at: Timestamp,
}

impl Cluster {
    /// Posts Events for ever. One that fails is dropped.
    pub async fn record_events(&self, queue: &mut EventQueue) {
        while let Some(notice) = queue.notices.recv().await {
            self.post(&notice, &mut queue.repeats).await;
        }
        std::future::pending().await
    }

    /// Posts what is queued. Gives up when the API server cannot be reached.
    pub async fn flush_events(&self, queue: &mut EventQueue) {
        while let Ok(notice) = queue.notices.try_recv() {
            if !self.post(&notice, &mut queue.repeats).await {
                return;
            }
        }
    }

    /// Returns whether the API server answered.
    async fn post(&self, notice: &Notice, repeats: &mut Repeats) -> bool {
        let Err(error) = self.create_or_count(notice, repeats).await else {
            return true;
        };
        // Routine in a namespace that is being deleted.
        tracing::debug!(%error, "Cannot post an Event");
        !matches!(error, Error::Send { .. } | Error::Wait { .. })
    }

    async fn create_or_count(&self, notice: &Notice, repeats: &mut Repeats) -> Result<(), Error> {
        let series = repeats.count(notice);
        let namespace = &notice.ingress.namespace;
        let seconds = |time: Timestamp| format!("{time:.0}");
        let event: Value = json!({
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": { "name": series.name },
            "involvedObject": {
                "apiVersion": self.ingress_api(),
                "kind": "Ingress",
                "namespace": namespace,
                "name": notice.ingress.name,
                "uid": notice.uid,
            },
            "type": if notice.warning { "Warning" } else { "Normal" },
            "reason": notice.reason,
            "message": notice.message,
            "source": { "component": NAME },
            "count": series.count,
            "firstTimestamp": seconds(series.first),
            "lastTimestamp": seconds(notice.at),
        });
        if series.count > 1 {
            let path = EVENTS.object(namespace, &series.name)?;
            // Events expire, by default after an hour.
            if found(self.api.write(Method::PATCH, &path, &event).await)?.is_some() {
                return Ok(());
            }
        }
        let path = EVENTS.within(namespace)?;
        self.api.write(Method::POST, &path, &event).await
    }
}
