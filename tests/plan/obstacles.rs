//! One Ingress of a group is refused, frozen or keeps changing, and the others go on.

use octavia_ingress_controller::balancer::{Owner, Port, Step, StoredSecret};
use octavia_ingress_controller::model::{Ingress, NGINX_PREFIX, Name, PathKind};
use octavia_ingress_controller::plan::{Readiness, RefusedStep};

use crate::world::{World, rule};

/// `web` has the host a.test, and its neighbour b.test.
fn group() -> World {
    let mut world = World::new(2);
    let (namespace, name) = ("shop".into(), "all".into());
    world.owner = Owner::Group { namespace, name };
    world.ingress.rules = vec![rule("a.test", "/a", PathKind::Prefix, 0)];
    let neighbour = Ingress {
        name: Name::new("shop", "neighbour"),
        rules: vec![rule("b.test", "/b", PathKind::Prefix, 1)],
        ..Ingress::default()
    };
    world.neighbours.push(neighbour.into());
    world
}

/// Takes the steps that are ready, other than those that `passes_over` names.
fn take_ready_steps(world: &mut World, passes_over: impl Fn(&Step) -> bool) {
    let next = |world: &World| {
        let mut steps = world.plan().steps.into_iter();
        steps.find(|it| it.readiness == Readiness::Ready && !passes_over(&it.step))
    };
    while let Some(planned) = next(world) {
        world.apply(planned.as_next());
    }
}

#[test]
fn a_new_listener_answers_without_the_route_whose_rule_is_refused() {
    let mut world = group();
    world.capabilities.populated_create = false;
    let is_refused =
        |step: &Step| matches!(step, Step::CreateRule { rule, .. } if rule.value.starts_with("^a"));
    take_ready_steps(&mut world, is_refused);
    let refused = world
        .plan()
        .steps
        .into_iter()
        .find(|it| is_refused(&it.step))
        .unwrap();
    world.obstacles.refused.push(RefusedStep {
        key: refused.key,
        source: refused.source,
        for_quota: false,
    });
    take_ready_steps(&mut world, |_| false);

    let listener = world.observed.listener(Port::HTTP).unwrap();
    let live = listener.policies.iter().filter(|it| it.is_live());
    assert!(listener.config.enabled);
    assert_eq!(live.map(|it| it.rules.len()).collect::<Vec<_>>(), [2]);

    world.obstacles.refused.clear();
    assert_eq!(world.converge().len(), 2, "the rule, and switching on");
}

#[test]
fn a_secret_that_keeps_changing_holds_up_no_other_certificate() {
    let mut world = group();
    world.set_tls([Some(0), Some(0)]);
    world.converge();
    let served = |world: &World| {
        world
            .observed
            .listener(Port::HTTPS)
            .unwrap()
            .config
            .certificates
            .clone()
    };
    let before = served(&world);

    // a.test's Secret has changed again since a version of it was stored.
    world.set_tls([Some(1), Some(1)]);
    world.observed.secrets.push(StoredSecret {
        id: "outdated".into(),
        name: world.identity.secret_name(&world.owner, "shop/a.test", "0"),
    });
    take_ready_steps(&mut world, |step| match step {
        Step::StoreSecret { name, .. } => name.ends_with("a.test"),
        step => matches!(step, Step::DeleteSecret { .. }),
    });
    let after = served(&world);
    assert_eq!((after.len(), &after[0]), (2, &before[0]));
    assert_ne!(after[1], before[1]);
}

#[test]
fn a_refused_repair_of_a_rule_does_not_empty_a_guarded_pool() {
    let mut world = group();
    let guard = std::sync::Arc::make_mut(&mut world.neighbours[0]);
    guard.rules = vec![rule("a.test", "/a/admin", PathKind::Prefix, 0)];
    guard.annotations = [(format!("{NGINX_PREFIX}auth-type"), "basic".into())].into();
    world.converge();
    let listeners = &mut world.observed.load_balancer.as_mut().unwrap().listeners;
    listeners[0].policies.last_mut().unwrap().rules[0].faulty = true;
    let repair = world.plan().steps.remove(0);
    world.obstacles.refused.push(RefusedStep {
        key: repair.key,
        source: repair.source,
        for_quota: false,
    });
    let steps = world.plan().steps;
    assert_eq!(
        steps.iter().map(|it| it.readiness).collect::<Vec<_>>(),
        [Readiness::Blocked]
    );
}

#[test]
fn no_listener_is_repaired_while_a_lost_certificate_cannot_be_replaced() {
    let mut world = group();
    world.neighbours.clear();
    world.set_tls([Some(0), None]);
    world.annotate("whitelist-source-range", "192.0.2.0/24");
    world.converge();
    world.observed.secrets.clear();
    for listener in &mut world.observed.load_balancer.as_mut().unwrap().listeners {
        listener.faulty = listener.port == Port::HTTP;
    }
    world.obstacles.all_frozen = true;
    let steps = world.plan().steps;
    assert!(steps.len() >= 3, "{steps:#?}");
    assert!(
        steps.iter().all(|it| it.readiness == Readiness::Blocked),
        "{steps:#?}"
    );
}
