//! Under steady traffic, an edit sends each request to its old backend or its new one.

use futures::future::join_all;
use itertools::Itertools;

use crate::harness::*;

const PROBES: [(&str, &str); 5] = [
    ("a.test", "/"),
    ("a.test", "/api/users"),
    ("a.test", "/api/v1/users"),
    ("b.test", "/"),
    ("b.test", "/shop"),
];

/// What is done, the routes as (host, path, Service), and where each probe then ends.
type Edit = (
    &'static str,
    &'static [(&'static str, &'static str, &'static str)],
    [&'static str; PROBES.len()],
);

#[rustfmt::skip]
const EDITS: [Edit; 7] = [
    ("create", &[("a.test", "/", "red")],
        ["red", "red", "red", "rest", "rest"]),
    ("add nested routes", &[("a.test", "/", "red"), ("a.test", "/api", "green"), ("a.test", "/api/v1", "blue")],
        ["red", "green", "blue", "rest", "rest"]),
    ("exchange two backends", &[("a.test", "/", "green"), ("a.test", "/api", "red"), ("a.test", "/api/v1", "blue")],
        ["green", "red", "blue", "rest", "rest"]),
    ("move a route to another host and path", &[("a.test", "/", "green"), ("a.test", "/api", "red"), ("b.test", "/shop", "blue")],
        ["green", "red", "red", "rest", "blue"]),
    ("move a route to another path", &[("a.test", "/", "green"), ("a.test", "/api/v1", "red"), ("b.test", "/shop", "blue")],
        ["green", "green", "red", "rest", "blue"]),
    ("swap a backend for a new one", &[("a.test", "/", "green"), ("a.test", "/api/v1", "red"), ("b.test", "/shop", "gold")],
        ["green", "green", "red", "rest", "gold"]),
    ("remove nested routes", &[("b.test", "/shop", "gold")],
        ["rest", "rest", "rest", "rest", "gold"]),
];

fn ingress(s: &Scenario, (_, routes, _): Edit) -> Ingress {
    let empty = s.ingress("web").default_backend("rest");
    routes.iter().fold(empty, |ingress, (host, path, service)| {
        ingress.route(host, path, service)
    })
}

/// Makes a change, and checks that each request goes from `before` straight to `after`.
async fn assert_clean_switch(
    s: &Scenario,
    requests: &[Request],
    (before, after): (Edit, Edit),
    change: impl Future,
) {
    let traffic = join_all(requests.iter().map(Request::steadily)).await;
    change.await;
    for (request, service) in requests.iter().zip(after.2) {
        request.reaches(service).await;
    }
    s.at_rest().await;
    let seen = join_all(traffic.into_iter().map(Traffic::stop)).await;
    for (request, seen, old, new) in itertools::izip!(requests, seen, before.2, after.2) {
        let expected = [old, new].into_iter().dedup().collect_vec();
        assert_eq!(seen.phases(), expected, "{}: {request}", after.0);
    }
}

async fn start() -> (Scenario, Controller) {
    let s = Scenario::start().await;
    s.services(&["red", "green", "blue", "gold", "rest"]).await;
    let controller = s.config().set("ingress.resync-interval", "1s").start();
    (s, controller)
}

#[tokio::test]
async fn every_kind_of_edit_sends_requests_to_the_old_or_the_new_backend() {
    let (s, _controller) = start().await;
    s.apply(&ingress(&s, EDITS[0])).await;
    let address = s.address(&s.ingress("web")).await;
    let requests = PROBES.map(|(host, path)| address.http(host, path));
    for (before, after) in EDITS.into_iter().tuple_windows() {
        let edited = ingress(&s, after);
        assert_clean_switch(&s, &requests, (before, after), s.apply(&edited)).await;
    }
}
