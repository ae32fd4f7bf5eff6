//! A group keeps its address and exposure when its load balancer or its cluster is built anew.

#![cfg(test)]

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use octavia_ingress_controller::balancer::{
    Capabilities, CreateOptions, Identity, Observed, Owner, Step, Version,
};
use octavia_ingress_controller::cluster::overlay;
use octavia_ingress_controller::ingress::Defaults;
use octavia_ingress_controller::ingress::History;
use octavia_ingress_controller::model::{PREFIX, Snapshot};
use octavia_ingress_controller::plan::Readiness;
use octavia_ingress_controller::reconcile::{Decision, Environment, Inputs, Memory, State, decide};
use octavia_ingress_controller::schedule::Failures;

const CLUSTER: &str = "
{apiVersion: v1, kind: Node, metadata: {name: a}, status: {addresses: [{type: InternalIP, address: 10.0.0.1}], conditions: [{type: Ready, status: 'True'}]}}
---
{apiVersion: v1, kind: Service, metadata: {name: web}, spec: {type: NodePort, ports: [{port: 80, nodePort: 30001}]}}";
const PUBLIC: &[(&str, &str)] = &[("internal", "false")];
const RESTRICTED: &[(&str, &str)] = &[
    ("internal", "false"),
    ("whitelist-source-range", "192.0.2.0/24"),
];

/// One group and its worker.
#[derive(Default)]
struct World {
    snapshot: Snapshot,
    observed: Observed,
    history: History,
    memory: Memory,
    inherits_cluster_id: bool,
    now: Timestamp,
    writes: usize,
}

impl World {
    /// The group serves `served`. Then `older` joins, which asks for something else.
    fn new(served: &[(&str, &str)], older: &[(&str, &str)]) -> Self {
        let mut world = Self::default();
        world.rebuild_cluster();
        world.inherits_cluster_id = false;
        world.add("served", served);
        world.converge();
        world.add("older", older);
        world.converge();
        world
    }

    /// Names break ties in age.
    fn add(&mut self, name: &str, annotations: &[(&str, &str)]) {
        let annotations = annotations.iter().chain(&[("group", "all")]);
        let annotations: String = annotations
            .map(|(key, value)| format!("{PREFIX}{key}: '{value}', "))
            .collect();
        let manifest = format!(
            "{{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {{name: {name}, annotations: {{{annotations}}}}}, \
             spec: {{ingressClassName: openstack, rules: [{{host: {name}.test, http: {{paths: \
             [{{path: /, pathType: Prefix, backend: {{service: {{name: web, port: {{number: 80}}}}}}}}]}}}}]}}}}"
        );
        let added = overlay::snapshot(manifest.as_bytes()).unwrap();
        self.snapshot.ingresses.extend(added.ingresses);
    }

    fn rebuild_cluster(&mut self) {
        *self = Self {
            snapshot: overlay::snapshot(CLUSTER.as_bytes()).unwrap(),
            observed: self.observed.clone(),
            inherits_cluster_id: true,
            writes: self.writes,
            ..Self::default()
        };
    }

    fn decide(&mut self) -> Decision {
        let (identity, defaults) = (
            &Identity::new("prod", "id", "openstack"),
            &Defaults::default(),
        );
        let (namespace, name) = ("default".into(), "all".into());
        let key = &Owner::Group { namespace, name }.key();
        let inputs = loop {
            let mut all = Inputs::of_all(
                identity,
                defaults,
                &self.snapshot,
                &self.history,
                [key.clone()],
                self.now,
            );
            let inputs = all.remove(key).unwrap();
            let served = Arc::new(inputs.served_in(key, &self.observed));
            if self.history.served.insert(key.clone(), Arc::clone(&served)) == Some(served) {
                break inputs;
            }
        };
        self.memory.observe(&inputs, &self.observed, self.now);
        let env = Environment {
            identity,
            defaults,
            create_options: &CreateOptions {
                floating_network: Some("public".into()),
                ..CreateOptions::default()
            },
            retire_after: Duration::ZERO,
            inherits_cluster_id: self.inherits_cluster_id,
            project: "project".into(),
            capabilities: Capabilities::of(Version(30)),
            vip_subnet: "10.0.0.0/16".parse().unwrap(),
            member_subnet: None,
            now: self.now,
            instant: Instant::now(),
        };
        let state = State {
            key,
            inputs: &inputs,
            observed: &self.observed,
            taken: None,
            in_flight: None,
            failures: &Failures::default(),
            reserved: &BTreeSet::new(),
            memory: &self.memory,
        };
        decide(&env, &state)
    }

    fn converge(&mut self) {
        while let Some(planned) = self
            .decide()
            .plan
            .steps
            .iter()
            .find(|it| it.readiness == Readiness::Ready)
        {
            self.writes += 1;
            assert!(self.writes < 200, "no end to: {}", planned.description);
            let id = format!("id-{}", self.writes);
            self.observed.apply(planned.as_next().created_as(id.into()));
        }
    }

    /// The floating IP, the allow-list, and the Ingresses whose pools have members.
    fn exposure(&self) -> String {
        let floating_ip = self.observed.attached().map(|it| &it.id);
        let allowed: Vec<_> = self
            .observed
            .listeners()
            .iter()
            .map(|it| &it.config.settings.allowed)
            .collect();
        let pools = self
            .observed
            .routed_pools()
            .filter(|it| !it.members.is_empty());
        let served: BTreeSet<_> = pools.filter_map(|it| Some(it.source()?.name)).collect();
        format!("{floating_ip:?} {allowed:?} {served:?}")
    }
}

/// The older Ingress is left out in the first, and overruled in the others.
fn worlds() -> impl Iterator<Item = (World, [&'static [(&'static str, &'static str)]; 2])> {
    let cases = [[PUBLIC, &[]], [&[], PUBLIC], [RESTRICTED, PUBLIC]];
    cases
        .into_iter()
        .map(|case @ [served, older]| (World::new(served, older), case))
}

#[test]
fn a_load_balancer_that_is_built_anew_has_the_exposure_of_the_one_before() {
    for (mut world, case) in worlds() {
        let (before, id) = (
            world.exposure(),
            world.observed.summary().unwrap().id.clone(),
        );
        assert!(before.contains("served"));
        world.observed.apply(Step::DeleteLoadBalancer { id });
        world.converge();
        assert_eq!(world.exposure(), before, "{case:?}");
    }
}

#[test]
fn the_order_in_which_ingresses_are_restored_changes_nothing() {
    for (mut world, case @ [served, older]) in worlds() {
        let before = world.exposure();
        world.rebuild_cluster();
        world.converge();
        assert!(world.exposure().ends_with(" {}"), "the pools are empty");
        for (name, annotations) in [("older", older), ("served", served)] {
            world.add(name, annotations);
            world.converge();
        }
        assert_eq!(world.exposure(), before, "{case:?}");
    }
}

#[test]
fn an_ingress_that_is_not_restored_is_given_up_after_a_day() {
    for (restored, pools) in [(None, 0), (Some("older"), 1)] {
        let mut world = World::new(PUBLIC, PUBLIC);
        world.rebuild_cluster();
        restored.inspect(|name| world.add(name, PUBLIC));
        for (hours, pools) in [(0, 2), (23, 2), (24, pools)] {
            world.now = Timestamp::default() + SignedDuration::from_hours(hours);
            world.converge();
            assert_eq!(world.observed.pools().len(), pools, "after {hours} h");
        }
        assert_eq!(world.observed.floating_ips.len(), pools);
    }
}

#[test]
fn one_mistyped_floating_ip_does_not_keep_a_group_from_turning_public() {
    let mut world = World::new(&[], &[]);
    world.add("older", &[("internal", "false"), ("floatingip", "x")]);
    world.add("served", PUBLIC);
    world.converge();
    assert!(world.observed.attached().is_some());
}
