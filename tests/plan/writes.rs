//! Counts the writes for common changes, since each write takes seconds.

use octavia_ingress_controller::balancer::{ForeignListener, Port, Status, Step, Version};
use octavia_ingress_controller::model::PathKind::{Exact, Prefix};
use octavia_ingress_controller::plan::{Hold, Stage};

use crate::world::{World, rule, service};

fn hosts(count: u16) -> World {
    let mut world = World::new(count + 1);
    world.ingress.rules = (0..count)
        .map(|n| rule(&format!("h{n:03}.test"), "/", Prefix, n))
        .collect();
    world
}

fn serving(count: u16) -> World {
    let mut world = hosts(count);
    world.converge();
    world
}

/// The writes before every route answers, and those after.
fn writes(world: &mut World) -> (usize, usize) {
    let steps = world.converge();
    let serving = steps
        .iter()
        .filter(|planned| planned.step.is_for_octavia() && planned.stage == Stage::Serve)
        .count();
    (
        serving,
        steps
            .iter()
            .filter(|planned| planned.step.is_for_octavia())
            .count()
            - serving,
    )
}

#[test]
fn a_new_ingress_is_one_write() {
    assert_eq!(writes(&mut hosts(1)), (1, 0));
    assert_eq!(writes(&mut hosts(100)), (1, 0));
}

#[test]
fn a_new_host_answers_after_four_writes() {
    let mut world = serving(10);
    world.ingress.rules.push(rule("new.test", "/", Prefix, 10));
    assert_eq!(writes(&mut world), (4, 1));
}

#[test]
fn another_service_host_or_path_answers_after_one_write() {
    let mut world = serving(10);
    world.ingress.rules[3].paths[0].target = service(10);
    assert_eq!(writes(&mut world), (1, 1));

    let mut world = World::new(1);
    world.ingress.rules = vec![rule("a.test", "/old", Prefix, 0)];
    world.converge();
    world.ingress.rules = vec![rule("a.test", "/new", Exact, 0)];
    assert_eq!(writes(&mut world), (1, 0));
    world.ingress.rules = vec![rule("b.test", "/new", Exact, 0)];
    assert_eq!(writes(&mut world), (1, 0));
}

#[test]
fn ten_new_nodes_are_one_write_for_each_pool() {
    let mut world = serving(4);
    world.set_nodes(1..=13);
    assert_eq!(writes(&mut world), (4, 0));
}

#[test]
fn a_renewed_certificate_is_one_write() {
    let mut world = hosts(2);
    world.set_tls([Some(0), Some(0)]);
    world.converge();
    world.set_tls([Some(0), Some(1)]);
    assert_eq!(writes(&mut world), (1, 0));
    assert_eq!(world.observed.secrets.len(), 2);
}

#[test]
fn a_route_in_front_of_two_hundred_moves_no_other_policy() {
    let mut world = hosts(200);
    world.capabilities.body_limit = usize::MAX;
    world.converge();
    world.ingress.rules.push(rule("a.test", "/", Prefix, 0));
    let steps: Vec<_> = world
        .converge()
        .into_iter()
        .map(|planned| planned.step)
        .collect();
    assert!(
        matches!(
            steps[..],
            [Step::CreatePolicy { index: 0, .. }, Step::CreateRule { .. }]
        ),
        "{steps:?}"
    );
}

#[test]
fn members_past_the_body_limit_follow_the_create_a_pool_at_a_time() {
    let mut world = hosts(10);
    world.set_nodes(1..=500);
    let steps = world.converge();
    assert!(
        steps.len() <= 8
            && steps[1..]
                .iter()
                .all(|planned| matches!(planned.step, Step::SetMembers { .. }))
    );
    assert!(
        world
            .observed
            .pools()
            .iter()
            .all(|pool| pool.members.len() == 500)
    );
}

#[test]
fn a_plan_reads_as_hosts_paths_and_services() {
    let mut world = World::new(3);
    world.ingress.rules = vec![
        rule("a.test", "/x&y", Prefix, 0),
        rule("*.test", "/b", Exact, 1),
    ];
    world.annotate("internal", "false");
    let mut descriptions = world.plan().steps.remove(0).details;
    descriptions.extend(world.descriptions());
    world.ingress.rules[0] = rule("b.test", "/c", Prefix, 2);
    world.ingress.default_backend = Some(service(1));
    world.set_tls([None, Some(0)]);
    descriptions.extend(world.descriptions());
    insta::assert_snapshot!(descriptions.join("\n"));
}

#[test]
fn a_lost_secret_is_replaced_before_any_other_write() {
    let mut world = hosts(1);
    world.set_tls([Some(0), None]);
    world.converge();
    world.observed.secrets.clear();
    world.set_nodes(1..=4);
    let steps = world.plan().steps;
    assert!(matches!(
        (&steps[0].step, &steps[1].step),
        (Step::StoreSecret { .. }, Step::UpdateListener { .. })
    ));

    world
        .resources
        .secrets
        .values_mut()
        .for_each(|secret| *secret = Err("it is gone".into()));
    let plan = world.plan();
    assert!(plan.steps.is_empty() && matches!(plan.hold, Some(Hold::LostCertificate(_))));
    assert!(world.observed.listener(Port::HTTPS).is_some());
}

#[test]
fn a_load_balancer_in_error_is_replaced_only_if_it_never_served_or_on_request() {
    for (has_served, asked, replaced) in
        [(false, "", true), (true, "", false), (true, "true", true)]
    {
        let mut world = serving(1);
        world
            .observed
            .load_balancer
            .as_mut()
            .unwrap()
            .summary
            .status = Status::Error;
        world.has_served = has_served;
        world.annotate("replace-on-error", asked);
        assert_eq!(writes(&mut world), if replaced { (2, 0) } else { (0, 0) });
    }
}

#[test]
fn a_pool_that_is_not_ours_is_neither_used_nor_deleted() {
    let mut world = serving(1);
    let pools = &mut world.observed.load_balancer.as_mut().unwrap().pools;
    let mut foreign = pools[0].clone();
    (foreign.id, foreign.name) = ("theirs".into(), "ssh".into());
    pools.push(foreign);
    let before = pools.clone();
    let listener = ForeignListener {
        id: "ssh".into(),
        port: None,
        pools: vec![pools[0].id.clone()],
        secrets: Vec::new(),
    };
    world
        .observed
        .load_balancer
        .as_mut()
        .unwrap()
        .foreign_listeners
        .push(listener);

    world.ingress.rules[0].paths[0].target = service(1);
    world.converge();
    assert_eq!(world.observed.pools()[..2], before);
}

#[test]
fn a_pool_is_emptied_member_by_member_where_an_empty_batch_fails() {
    for (minor, expected) in [(13, 3), (14, 1)] {
        let mut world = hosts(1);
        world.capabilities.version = Version(minor);
        world.converge();
        world.resources.services.clear();
        assert_eq!(writes(&mut world).0, expected);
    }
}
