//! A `Spec` that no Ingress could make, compiled by itself.

#![cfg(test)]

use std::collections::BTreeMap;

use octavia_ingress_controller::balancer::{
    Action, Capabilities, Field, Observed, Owner, Port, Version,
};
use octavia_ingress_controller::cluster::overlay;
use octavia_ingress_controller::compile::{
    Compiled, Context, Current, compile, parse_host, parse_named_value,
};
use octavia_ingress_controller::model::{Name, PortRef};
use octavia_ingress_controller::spec::{
    BackendRef, Condition, ListenerSpec, PoolSpec, RouteSpec, Spec, TargetType,
};

const CLUSTER: &str = "
{apiVersion: v1, kind: Node, metadata: {name: a}, status: {addresses: [{type: InternalIP, address: 10.0.0.1}], conditions: [{type: Ready, status: 'True'}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: stable}, spec: {type: NodePort, ports: [{port: 80, nodePort: 30001}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: canary}, spec: {type: NodePort, ports: [{port: 80, nodePort: 30002}]}}";

/// One route on port 8080, to the Services `stable` and `canary` with these weights.
fn route(conditions: &[Condition], weights: [u32; 2]) -> Compiled {
    let (source, port) = (&Name::new("default", "web"), &PortRef::Number(80));
    let backend = |(service, weight)| BackendRef {
        source,
        service: Name::new("default", service),
        port,
        target_type: Some(TargetType::NodePort),
        weight,
    };
    let pool = PoolSpec {
        backends: ["stable", "canary"]
            .into_iter()
            .zip(weights)
            .map(backend)
            .collect(),
        ..PoolSpec::default()
    };
    let listener = ListenerSpec {
        routes: vec![RouteSpec {
            source,
            conditions: conditions.to_vec(),
            action: Action::Forward("split".into()),
            protects: None,
        }],
        ..ListenerSpec::default()
    };
    let spec = Spec {
        listeners: [(Port(8080), listener)].into(),
        pools: [("split".into(), pool)].into(),
        ..Spec::default()
    };
    let context = Context {
        owner: &Owner::alone(source),
        resources: &overlay::snapshot(CLUSTER.as_bytes()).unwrap().resources,
        observed: &Observed::default(),
        in_use: &BTreeMap::new(),
        capabilities: &Capabilities::of(Version(30)),
        vip_subnet: "10.0.0.0/16".parse().unwrap(),
        member_subnet: None,
        refused: &BTreeMap::new(),
        now: Default::default(),
    };
    compile(spec, &Current::new(context))
}

#[test]
fn the_weights_of_backends_become_those_of_their_members() {
    let members = |weights| {
        let pools = route(&[], weights).desired.pools;
        let members = pools["split"].members.iter();
        members
            .map(|(address, weight)| (address.port(), weight.0))
            .collect::<Vec<_>>()
    };
    assert_eq!(members([80, 20]), [(30001, 256), (30002, 64)]);
    assert_eq!(members([1_000_000, 1]), [(30001, 256), (30002, 1)]);
    assert_eq!(members([0, 5]), [(30002, 256)]);
    assert_eq!(members([0, 0]), []);
}

#[test]
fn headers_and_cookies_become_rules_in_which_a_value_stays_text() {
    let conditions = [
        Condition::Host(parse_host(Some("a.test")).unwrap()),
        Condition::Header(parse_named_value("X-Canary", "a b.*").unwrap()),
        Condition::Cookie(parse_named_value("beta", "always").unwrap()),
    ];
    let desired = route(&conditions, [1, 1]).desired;
    let rules = &desired.listeners[&Port(8080)].routes[0].rules;
    let named = rules
        .iter()
        .filter_map(|it| Some((it.field, it.key.as_deref()?, it.value.as_str())));
    let expected = [
        (Field::Header, "X-Canary", r"^a\x20b\.\x2a$"),
        (Field::Cookie, "beta", "^always$"),
    ];
    assert_eq!(rules.len(), 3);
    assert_eq!(named.collect::<Vec<_>>(), expected);
    assert!(parse_named_value("a) or (b", "").is_err());
    assert!(parse_named_value("a", &"*".repeat(64)).is_err());
}
