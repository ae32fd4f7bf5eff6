//! Seeded properties. A failure names its seed.

use std::collections::BTreeSet;
use std::ops::Range;

use fastrand::Rng;
use itertools::{Itertools, iproduct};
use octavia_ingress_controller::balancer::{Action, Id, Observed, Port, Step, Version};
use octavia_ingress_controller::model::{Ingress, PathKind, Target};

use crate::world::{TLS_HOSTS, World, rule, service};
use crate::{haproxy, reference};

const SEEDS: Range<u64> = 0..150;
const HOSTS: [&str; 4] = ["a.test", "b.test", "*.test", ""];
const PATHS: [&str; 5] = ["/", "/a", "/a/b", "/ab", "/b"];
const KINDS: [PathKind; 3] = [
    PathKind::Exact,
    PathKind::Prefix,
    PathKind::ImplementationSpecific,
];
/// The number of Services that routes name. The last one does not exist.
const SERVICES: u16 = 5;

#[derive(Clone, Debug, PartialEq)]
enum Answer {
    Closed,
    Redirect,
    /// The node ports of the members. Without any, it is a 503.
    From(BTreeSet<u16>),
}

impl Answer {
    /// Member by member, a pool has both the old and the new for a while.
    fn is_one_of(&self, before: &Self, after: &Self) -> bool {
        match (self, before, after) {
            _ if self == before || self == after => true,
            (Self::From(now), Self::From(before), Self::From(after)) => *now == before | after,
            _ => false,
        }
    }
}

fn requests() -> impl Iterator<Item = (Port, &'static str, &'static str)> {
    let hosts = ["a.test", "b.test:8080", "c.test", "example.org"];
    iproduct!(
        [Port::HTTP, Port::HTTPS],
        hosts,
        ["/", "/a", "/a/b", "/a/b/c", "/ab", "/b/", "/z"]
    )
}

fn answer(observed: &Observed, (port, host, path): (Port, &str, &str)) -> Answer {
    let Some(listener) = observed
        .listener(port)
        .filter(|listener| listener.config.enabled)
    else {
        return Answer::Closed;
    };
    let enabled = listener
        .policies
        .iter()
        .filter(|policy| policy.config.enabled);
    let policies = enabled.map(|policy| {
        (
            policy.rules.iter().map(|stored| &stored.rule),
            &policy.config.action,
        )
    });
    let pool = match haproxy::evaluate(policies, host, path) {
        Some(Action::Forward(pool)) => Some(pool),
        Some(_) => return Answer::Redirect,
        None => listener.config.default_pool.as_ref(),
    };
    let members = observed
        .pools()
        .iter()
        .filter(|each| Some(&each.id) == pool)
        .flat_map(|pool| &pool.members);
    Answer::From(members.map(|member| member.address.port()).collect())
}

fn answers(observed: &Observed) -> Vec<Answer> {
    requests()
        .map(|request| answer(observed, request))
        .collect()
}

/// What the Kubernetes specification and `ssl-redirect` make of each request.
fn specified(world: &World) -> Vec<Answer> {
    let Ingress {
        tls,
        rules,
        default_backend,
        ..
    } = &world.ingress;
    // A TLS host that nothing serves has nowhere to be redirected to.
    let is_served = |host: &str| {
        let covers = |name: &String| name == host || name == "*.test";
        default_backend.is_some()
            || rules
                .iter()
                .any(|rule| rule.host.as_ref().is_none_or(covers))
    };
    let mut redirected = tls.iter().map(|tls| &tls.hosts[0]).collect_vec();
    redirected.retain(|host| is_served(host));
    let answer = |(port, host, path): (Port, &str, &str)| match port {
        Port::HTTPS if tls.is_empty() => Answer::Closed,
        Port::HTTP if redirected.iter().any(|name| host.starts_with(*name)) => Answer::Redirect,
        _ => {
            let target: Option<&Target> = reference::route(&[&world.ingress], host, path);
            let existing = (0..SERVICES - 1).filter(|n| target == Some(&service(*n)));
            Answer::From(existing.map(|n| 30_000 + n).collect())
        }
    };
    requests().map(answer).collect()
}

fn random_world(rng: &mut Rng) -> World {
    let mut world = World::new(SERVICES - 1);
    world.capabilities.populated_create = rng.bool();
    world.capabilities.batch_members = rng.bool();
    world.capabilities.version = Version(rng.u16(27..=30));
    world.capabilities.body_limit = rng.choice([114_688, 114_688, 4500, 6000]).unwrap();
    (0..rng.usize(1..12)).for_each(|_| edit(&mut world, rng));
    world
}

fn edit(world: &mut World, rng: &mut Rng) {
    let (host, path, kind) = (
        rng.choice(HOSTS).unwrap(),
        rng.choice(PATHS).unwrap(),
        rng.choice(KINDS).unwrap(),
    );
    let fresh = rule(host, path, kind, rng.u16(..SERVICES));
    let rules = &mut world.ingress.rules;
    match (rng.u8(..14), rng.choice(0..rules.len())) {
        (0..4, _) | (4..9, None) => rules.insert(rng.usize(..=rules.len()), fresh),
        (4 | 5, Some(at)) => _ = rules.remove(at),
        (6, Some(at)) => rules[at].host = fresh.host,
        (7, Some(at)) => rules[at].paths[0].path = path.into(),
        (8, Some(at)) => rules[at].paths[0].target = service(rng.u16(..SERVICES)),
        (9, _) => world.ingress.default_backend = rng.bool().then(|| service(rng.u16(..SERVICES))),
        (10, _) => world.set_tls(TLS_HOSTS.map(|_| rng.bool().then(|| rng.usize(..2)))),
        (11, _) => world.set_nodes(rng.u16(1..3)..rng.u16(3..6)),
        (12, _) => world.annotate(
            "whitelist-source-range",
            rng.choice(["", "10.0.0.0/8", "10.1.0.0/16"]).unwrap(),
        ),
        _ => {
            world.annotate("internal", rng.choice(["true", "false"]).unwrap());
            world.annotate("health-check", rng.choice(["tcp", "http", "off"]).unwrap());
        }
    }
}

/// Damages the state as a manual edit, a failed write or a lost answer might.
fn damage(observed: &mut Observed, rng: &mut Rng) {
    let Some(lb) = &mut observed.load_balancer else {
        return;
    };
    let mut sometimes = || rng.u8(..8) == 0;
    for pool in &mut lb.pools {
        pool.faulty = sometimes();
        pool.members.retain(|_| !sometimes());
        pool.members
            .iter_mut()
            .for_each(|member| member.faulty = sometimes());
        pool.monitor.take_if(|_| sometimes());
    }
    for listener in &mut lb.listeners {
        listener.faulty = sometimes();
        listener.config.enabled &= !sometimes();
        let duplicates: Vec<_> = listener
            .policies
            .iter()
            .filter(|_| sometimes())
            .cloned()
            .collect();
        for mut copy in duplicates {
            copy.id = Id::from(format!("{}-copy-{}", copy.id, listener.policies.len()));
            listener.policies.push(copy);
        }
        if sometimes() || sometimes() {
            listener.policies.reverse();
        }
        for policy in &mut listener.policies {
            policy.faulty = sometimes();
            policy.config.enabled &= !sometimes();
            policy.rules.retain(|_| !sometimes());
            policy
                .rules
                .iter_mut()
                .filter(|_| sometimes())
                .for_each(|stored| stored.rule.value.push('x'));
        }
    }
}

/// Checks that the write names no missing object, and removes none that is in use.
fn assert_whole(observed: &Observed, context: &str) {
    for listener in observed.load_balancer.iter().flat_map(|lb| &lb.listeners) {
        let pools = listener
            .policies
            .iter()
            .filter_map(|policy| policy.config.action.pool());
        for id in pools.chain(&listener.config.default_pool) {
            assert!(
                observed.pools().iter().any(|pool| pool.id == *id),
                "{context}: no pool {id}"
            );
        }
        for id in &listener.config.certificates {
            assert!(
                observed.secrets.iter().any(|secret| secret.id == *id),
                "{context}: no secret {id}"
            );
        }
    }
}

fn assert_exact(world: &World, seed: u64) {
    let (desired, observed) = (world.desired(), &world.observed);
    for (request, specified) in requests().zip(specified(world)) {
        assert_eq!(
            answer(observed, request),
            specified,
            "seed {seed}: {request:?}"
        );
    }
    assert!(
        observed
            .pools()
            .iter()
            .map(|pool| &pool.name)
            .sorted()
            .eq(desired.pools.keys()),
        "seed {seed}"
    );
    assert_eq!(
        observed.secrets.len(),
        world.ingress.tls.len(),
        "seed {seed}"
    );
    for (port, frontend) in &desired.listeners {
        let listener = observed.listener(*port).unwrap();
        assert_eq!(
            listener.policies.len(),
            frontend.routes.len(),
            "seed {seed}"
        );
        assert_eq!(listener.config.settings, frontend.settings, "seed {seed}");
        assert!(
            !listener.faulty && !listener.policies.iter().any(|policy| policy.is_faulty()),
            "seed {seed}"
        );
    }
    for pool in observed.pools() {
        let backend = &desired.pools[&pool.name];
        let members = pool.members.iter().map(|it| (it.address, it.weight));
        assert_eq!(
            std::collections::BTreeMap::from_iter(members),
            backend.members,
            "seed {seed}"
        );
        assert_eq!(
            pool.monitor.as_ref().map(|monitor| &monitor.check),
            backend.check.as_ref(),
            "seed {seed}"
        );
    }
}

/// Takes every step, and checks each against the state before them and the specification.
fn assert_safe_steps(world: &mut World, seed: u64) {
    let (before, after) = (answers(&world.observed), specified(world));
    let is_new = world.observed.load_balancer.is_none();
    for _ in 0..1000 {
        let Some(planned) = world.step() else { return };
        let context = format!("seed {seed}, after {:?}", planned.description);
        assert_whole(&world.observed, &context);
        for (request, (before, after)) in requests().zip(before.iter().zip(&after)) {
            let now = answer(&world.observed, request);
            // Members that did not fit into the create follow it, before an address is published.
            let filling = is_new && now == Answer::From(BTreeSet::new());
            assert!(
                filling || now.is_one_of(before, after),
                "{context}: {request:?} gets {now:?}, not {before:?} or {after:?}"
            );
        }
    }
}

#[test]
fn after_each_step_every_request_goes_where_it_did_or_where_it_will() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut world = random_world(rng);
        for _ in 0..5 {
            assert_safe_steps(&mut world, seed);
            assert_exact(&world, seed);
            (0..rng.choice([1, 1, 2, 6]).unwrap()).for_each(|_| edit(&mut world, rng));
        }
    }
}

#[test]
fn policies_in_any_order_are_put_right_without_a_detour() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut world = random_world(rng);
        world.converge();
        for listener in &mut world.observed.load_balancer.as_mut().unwrap().listeners {
            rng.shuffle(&mut listener.policies);
        }
        (0..rng.u8(..4)).for_each(|_| edit(&mut world, rng));
        assert_safe_steps(&mut world, seed);
        assert_exact(&world, seed);
    }
}

#[test]
fn it_converges_from_any_interrupted_or_damaged_state() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut world = random_world(rng);
        for _ in 0..4 {
            for _ in 0..rng.u8(..15) {
                world.step();
                assert_whole(&world.observed, &format!("seed {seed}"));
            }
            (0..rng.u8(..4)).for_each(|_| edit(&mut world, rng));
            if rng.u8(..3) == 0 {
                damage(&mut world.observed, rng);
            }
        }
        world.converge();
        assert_exact(&world, seed);
    }
}

#[test]
fn a_whole_plan_leaves_nothing_for_a_second_one() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut world = random_world(rng);
        if rng.bool() {
            // Step by step, so that no id of the create is mistaken for a placeholder id.
            world.capabilities.populated_create = false;
            world.converge();
            damage(&mut world.observed, rng);
            (0..4).for_each(|_| edit(&mut world, rng));
        }
        world
            .plan()
            .steps
            .into_iter()
            .for_each(|planned| world.observed.apply(planned.step));
        assert_eq!(world.plan().steps, [], "seed {seed}");
        assert_exact(&world, seed);
    }
}

#[test]
fn the_order_in_which_the_cloud_lists_things_changes_no_plan() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut world = random_world(rng);
        world.converge();
        (0..rng.u8(..4)).for_each(|_| edit(&mut world, rng));
        let steps = |world: &World| {
            world
                .plan()
                .steps
                .into_iter()
                .map(|planned| planned.description)
                .sorted()
                .collect_vec()
        };
        let expected = steps(&world);

        let Observed {
            load_balancer,
            secrets,
            floating_ips,
            ..
        } = &mut world.observed;
        let lb = load_balancer.as_mut().unwrap();
        rng.shuffle(secrets);
        rng.shuffle(floating_ips);
        rng.shuffle(&mut lb.listeners);
        lb.pools
            .iter_mut()
            .for_each(|pool| rng.shuffle(&mut pool.members));
        let policies = lb
            .listeners
            .iter_mut()
            .flat_map(|listener| &mut listener.policies);
        policies.for_each(|policy| rng.shuffle(&mut policy.rules));
        assert_eq!(steps(&world), expected, "seed {seed}");
    }
}

#[test]
fn a_public_address_is_attached_only_behind_the_allow_list() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut world = random_world(rng);
        world.annotate("internal", "true");
        (0..rng.u8(..30)).for_each(|_| _ = world.step());
        world.annotate("internal", "false");
        world.annotate("whitelist-source-range", "192.0.2.0/24");
        let mut steps = std::iter::from_fn(|| world.step()).take(1000);
        assert!(
            steps.any(|planned| matches!(planned.step, Step::AllocateFloatingIp { .. })),
            "seed {seed}"
        );
        for listener in &world.observed.load_balancer.as_ref().unwrap().listeners {
            assert_eq!(
                listener.config.settings.allowed,
                ["192.0.2.0/24".parse().unwrap()].into(),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn removal_from_any_state_leaves_nothing() {
    for seed in SEEDS {
        let rng = &mut Rng::with_seed(seed);
        let mut world = random_world(rng);
        (0..rng.u8(..40)).for_each(|_| _ = world.step());
        for _ in 0..20 {
            let Some(planned) = world.removal().steps.into_iter().next() else {
                break;
            };
            world.apply(planned.step);
            assert_whole(&world.observed, &format!("seed {seed}"));
        }
        assert_eq!(world.observed, Observed::default(), "seed {seed}");
    }
}
