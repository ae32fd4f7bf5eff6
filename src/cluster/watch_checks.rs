//! Turns the faults that kube's watcher hides into errors.
//!
//! If a watch hangs or ends at once, the watcher repeats it with no error and no pause. The client
//! here fails the repeat. All watchers share it, as a client of their own would take 10 kB each.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use url::form_urlencoded;

/// How late a watch may start or end. The watcher drops a silent one a second after that.
const GRACE: Duration = Duration::from_secs(4);
/// A watch that ends sooner than this has failed, even without an error.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);
/// How long the start of a watch is remembered. No watch lasts this long.
const FORGET_AFTER: Duration = Duration::from_mins(15);

/// Wraps `client`. Requests other than watches pass through unchanged.
pub fn wrap(client: kube::Client) -> kube::Client {
    let namespace = client.default_namespace().to_owned();
    // When the latest watch of each collection began, unless a list has followed it.
    let mut began = BTreeMap::<_, Instant>::new();
    let service = tower::service_fn(move |request: http::Request<_>| {
        let (uri, client) = (request.uri(), client.clone());
        let query = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        let mut query: BTreeMap<_, _> = query.into_owned().collect();
        let selectors = ["fieldSelector", "labelSelector"].map(|name| query.remove(name));
        let collection = (uri.path().to_owned(), selectors);
        let took = began.remove(&collection).map(|at| at.elapsed());
        // Only a watch has this parameter.
        let seconds = query.get("timeoutSeconds").and_then(|it| it.parse().ok());
        if seconds.is_some() {
            began.retain(|_, at| at.elapsed() < FORGET_AFTER);
            began.insert(collection, Instant::now());
        }
        async move {
            let Some(longest) = seconds.map(|it| Duration::from_secs(it) + GRACE) else {
                return client.send(request).await;
            };
            let fault = match took {
                Some(took) if took < SHORTEST_WATCH => "the watch ended at once",
                Some(took) if took > longest => "the watch's connection is dead",
                _ => match timeout(GRACE, client.send(request)).await {
                    Ok(answer) => return answer,
                    Err(_) => "the watch did not start",
                },
            };
            Err(kube::Error::Service(fault.into()))
        }
    });
    kube::Client::new(service, namespace)
}
