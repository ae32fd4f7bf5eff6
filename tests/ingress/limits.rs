//! Input at and past the limits.

use std::sync::Arc;

use octavia_ingress_controller::balancer::Port;
use octavia_ingress_controller::compile::MAX_MEMBERS;
use octavia_ingress_controller::ingress::{MAX_CERTIFICATES, MAX_HOSTS, MAX_ROUTES, references};
use octavia_ingress_controller::model::{Ingress, PathKind, Tls};
use octavia_ingress_controller::spec::Reason;

use crate::world::{World, answer, ingress, name, node, rule};

fn sized(name: &str, routes: usize, hosts: usize) -> Ingress {
    let route = |n| {
        rule(
            &format!("{name}{}.test", n % hosts),
            &format!("/{n}"),
            PathKind::Prefix,
            "web",
        )
    };
    ingress(name, &[("group", "shop")], (0..routes).map(route).collect())
}

#[test]
fn an_ingress_at_the_limits_is_served_whole() {
    let mut world = World::new();
    world.add(sized("web", MAX_ROUTES, MAX_HOSTS));
    let compiled = world.translate();
    assert_eq!(compiled.problems, []);
    assert_eq!(
        compiled.desired.listeners[&Port::HTTP].routes.len(),
        MAX_ROUTES
    );
}

#[test]
fn a_lone_ingress_past_a_limit_is_not_taken_to_want_no_routes() {
    let mut world = World::new();
    world.add(sized("web", MAX_ROUTES + 1, 1));
    assert!(world.translate().desired.oversized);
}

#[test]
fn only_the_ingress_that_passes_a_limit_is_refused() {
    let tls = |n| Tls {
        hosts: vec![],
        secret: Some(format!("tls{n}")),
    };
    let certificates = Ingress {
        tls: (0..=MAX_CERTIFICATES).map(tls).collect(),
        ..sized("big", 1, 1)
    };
    let cases = [
        (sized("big", MAX_ROUTES + 1, 1), "routes"),
        (sized("big", MAX_HOSTS + 1, MAX_HOSTS + 1), "hosts"),
        (certificates, "certificates"),
    ];
    for (big, limit) in cases {
        let mut world = World::new();
        world.add(big);
        world.add(sized("small", 1, 1));
        let compiled = world.translate();
        assert_eq!(compiled.left_out, [name("big")].into());
        assert!(!compiled.desired.oversized);
        assert_eq!(compiled.problems.len(), 1);
        assert!(compiled.problems[0].message.ends_with(limit));
        assert_eq!(
            answer(&compiled, Port::HTTP, "small0.test", "/0"),
            "Service default/web:80"
        );

        let (_, watched) = references(
            &world.owner(),
            &world.ingresses(),
            &world.defaults,
            &Default::default(),
            &world.cluster.resources,
        );
        assert!(watched.secrets.is_empty());
    }
}

#[test]
fn an_older_ingress_that_grows_displaces_no_other() {
    let mut world = World::new();
    world.add(sized("big", 1, 1));
    world.add(sized("small", 1, 1));
    world.converge();
    world.add(sized("big", MAX_ROUTES, 1));
    assert_eq!(world.converge().left_out, [name("big")].into());
}

#[test]
fn a_pool_past_the_limit_keeps_its_members_when_more_nodes_join() {
    let members = |nodes: u16| {
        let mut world = World::new();
        world.cluster.resources.nodes = Arc::new((1..=nodes).map(node).collect());
        world.add(sized("web", 1, 1));
        let mut compiled = world.translate();
        assert_eq!(compiled.problems[0].reason, Reason::LimitExceeded);
        compiled.desired.pools.pop_first().unwrap().1.members
    };
    assert_eq!(members(1_000).len(), MAX_MEMBERS);
    assert_eq!(members(1_000), members(1_100));
}

#[test]
fn the_events_of_one_ingress_are_bounded() {
    let mut world = World::new();
    let names: Vec<_> = (0..500).map(|n| format!("unknown-{n}")).collect();
    let annotations: Vec<_> = names.iter().map(|name| (name.as_str(), "x")).collect();
    world.add(ingress(
        "web",
        &annotations,
        vec![rule("", "/", PathKind::Prefix, "missing")],
    ));
    let problems = world.translate().problems;
    assert_eq!(
        (problems.len(), problems[0].reason),
        (25, Reason::BackendUnavailable)
    );
}
