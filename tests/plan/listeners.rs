//! Listeners on any port, weighted members, and rules on headers and cookies.

use octavia_ingress_controller::balancer::{
    Compare, Desired, Field, ForeignListener, ListenerProtocol, Pool, Port, Rule, Step, Weight,
};
use octavia_ingress_controller::model::PathKind;

use crate::world::{World, rule};

fn serving() -> World {
    let mut world = World::new(2);
    world.ingress.rules = vec![rule("a.test", "/", PathKind::Prefix, 0)];
    world.converge();
    world
}

fn copy(desired: &mut Desired, from: Port, to: u16) {
    let listener = desired.listeners[&from].clone();
    desired.listeners.insert(Port(to), listener);
}

fn tcp_on_8080(desired: &mut Desired) {
    let pool = desired.pools.keys().next().cloned();
    let listener = desired.listeners.entry(Port(8080)).or_default();
    (listener.protocol, listener.default_pool) = (ListenerProtocol::Tcp, pool);
}

fn writes(world: &mut World) -> Vec<Step> {
    world.converge().into_iter().map(|it| it.step).collect()
}

#[test]
fn a_listener_on_another_port_is_added_with_its_mark_and_removed() {
    let mut world = serving();
    world.edit = |desired| copy(desired, Port::HTTP, 8080);
    let steps = writes(&mut world);
    assert!(
        matches!(&steps[0], Step::CreateListener { name, .. } if name.ends_with(" [oic1:8080]"))
    );
    let listener = world.observed.listener(Port(8080)).unwrap();
    assert!(listener.config.enabled && listener.policies[0].is_live());

    world.edit = |_| {};
    assert!(matches!(
        writes(&mut world)[..],
        [Step::DeleteListener { .. }]
    ));
}

#[test]
fn a_new_protocol_on_a_port_is_a_delete_and_then_a_create() {
    let mut world = serving();
    world.edit = |desired| copy(desired, Port::HTTP, 8080);
    world.converge();
    world.edit = tcp_on_8080;
    assert_eq!(world.plan().steps.len(), 3);
    assert!(matches!(
        writes(&mut world)[..],
        [
            Step::DeleteListener { .. },
            Step::CreateListener {
                protocol: ListenerProtocol::Tcp,
                ..
            },
            Step::UpdateListener { .. }
        ]
    ));
    let config = &world.observed.listener(Port(8080)).unwrap().config;
    assert!(config.enabled && config.default_pool.is_some());
}

#[test]
fn each_tls_listener_has_its_own_certificates_and_shared_ones_are_stored_once() {
    let mut world = World::new(1);
    world.ingress.rules = vec![rule("a.test", "/", PathKind::Prefix, 0)];
    world.edit = |desired| {
        tcp_on_8080(desired);
        copy(desired, Port::HTTPS, 8443);
        desired
            .listeners
            .get_mut(&Port(8443))
            .unwrap()
            .certificates
            .truncate(1);
    };
    for generation in [0, 1] {
        world.set_tls([Some(generation); 2]);
        let stores = world.plan().steps.into_iter();
        assert_eq!(
            stores
                .filter(|it| matches!(it.step, Step::StoreSecret { .. }))
                .count(),
            2
        );
        world.converge();
        let count = |port| {
            world
                .observed
                .listener(Port(port))
                .unwrap()
                .config
                .certificates
                .len()
        };
        assert_eq!([443, 8443, 8080].map(count), [2, 1, 0]);
        assert_eq!(world.observed.secrets.len(), 2);
    }
}

#[test]
fn a_foreign_listener_keeps_its_pool_and_is_named_when_it_holds_a_desired_port() {
    let mut world = serving();
    let load_balancer = world.observed.load_balancer.as_mut().unwrap();
    load_balancer.pools.push(Pool {
        id: "old".into(),
        name: "kube_ingress_shop_web_old_80".into(),
        ..Pool::default()
    });
    load_balancer.foreign_listeners.push(ForeignListener {
        id: "theirs".into(),
        port: Some(Port(8080)),
        pools: vec!["old".into()],
        secrets: Vec::new(),
    });
    assert_eq!(world.plan().steps, []);

    world.edit = tcp_on_8080;
    assert!(
        world.plan().steps[0]
            .description
            .contains("taken by listener theirs")
    );
}

#[test]
fn a_new_weight_is_one_write_and_a_weight_set_by_hand_is_undone() {
    for batch_members in [true, false] {
        let mut world = serving();
        world.capabilities.batch_members = batch_members;
        world.edit = |desired| {
            let pool = desired.pools.values_mut().next().unwrap();
            *pool.members.values_mut().next().unwrap() = Weight(9);
        };
        assert_eq!(world.converge().len(), 1);
        assert_eq!(world.observed.pools()[0].members[0].weight, Weight(9));

        world.observed.load_balancer.as_mut().unwrap().pools[0].members[1].weight = Weight(0);
        assert_eq!(world.converge().len(), 1);
        assert_eq!(world.observed.pools()[0].members[1].weight, Weight(1));
    }
}

#[test]
fn routes_that_differ_only_in_a_header_or_cookie_name_are_distinct() {
    let mut world = serving();
    world.edit = |desired| {
        let routes = &mut desired.listeners.get_mut(&Port::HTTP).unwrap().routes;
        let plain = routes[0].clone();
        for (field, key) in [
            (Field::Header, "A"),
            (Field::Header, "B"),
            (Field::Cookie, "A"),
        ] {
            let mut route = plain.clone();
            route.rules.push(Rule {
                field,
                key: Some(key.into()),
                compare: Compare::EqualTo,
                value: "yes".into(),
                invert: false,
            });
            routes.insert(0, route);
        }
    };
    assert!(world.converge()[0].description.contains("[cookie A: yes]"));
    let policies = &world.observed.listener(Port::HTTP).unwrap().policies;
    let keys = policies
        .iter()
        .map(|it| it.rules.iter().find_map(|it| it.rule.key.as_deref()));
    assert!(keys.eq([Some("A"), Some("B"), Some("A"), None]));
}
