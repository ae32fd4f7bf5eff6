//! Translate and plan together, as a worker runs them before each write.

#![allow(clippy::unwrap_used)]

#[allow(dead_code, reason = "the planner's tests use the rest")]
#[path = "../tests/plan/world.rs"]
mod world;

use std::sync::Arc;

use criterion::{BenchmarkId, Criterion, criterion_group, criterion_main};
use octavia_ingress_controller::balancer::Owner;
use octavia_ingress_controller::model::{Ingress, Name, PathKind};

use world::{World, rule};

/// Each route has a host, a path and a Service of its own, which is the most work.
fn routes(count: u16) -> World {
    let mut world = World::new(count);
    let route = |n| rule(&format!("app-{n}.test"), "/shop", PathKind::Prefix, n);
    world.ingress.rules = (0..count).map(route).collect();
    world
}

/// The same routes, each in an Ingress of its own.
fn group(count: u16) -> World {
    let mut world = routes(count);
    world.owner = Owner::Group {
        namespace: "shop".into(),
        name: "all".into(),
    };
    let rules = world.ingress.rules.split_off(1).into_iter().enumerate();
    let ingress = |(n, rule)| Ingress {
        name: Name::new("shop", format!("app-{n}")),
        rules: vec![rule],
        ..Ingress::default()
    };
    world.neighbours = rules.map(ingress).map(Into::into).collect();
    world
}

fn nodes(count: u16) -> World {
    let mut world = routes(10);
    world.set_nodes(1..=count);
    world
}

fn measure(criterion: &mut Criterion, name: &str, shape: fn(u16) -> World, sizes: [u16; 2]) {
    let mut group = criterion.benchmark_group(name);
    for size in sizes {
        let mut world = shape(size);
        group.bench_function(BenchmarkId::new("from nothing", size), |bencher| {
            bencher.iter(|| world.plan());
        });

        // Parts made by the plan's own steps keep their stand-in ids, which later steps refer to.
        for planned in world.plan().steps {
            world.observed.apply(planned.step);
        }
        assert_eq!(world.plan().steps, []);
        group.bench_function(BenchmarkId::new("at rest", size), |bencher| {
            bencher.iter(|| world.plan());
        });

        let neighbours = world.neighbours.iter_mut().map(Arc::make_mut);
        let ingresses = neighbours.chain([&mut world.ingress]);
        for rule in ingresses.flat_map(|ingress| &mut ingress.rules) {
            rule.paths[0].path.push_str("/moved");
        }
        group.bench_function(BenchmarkId::new("every path changed", size), |bencher| {
            bencher.iter(|| world.plan());
        });
    }
    group.finish();
}

fn planning(criterion: &mut Criterion) {
    measure(criterion, "routes", routes, [100, 1000]);
    measure(criterion, "group", group, [100, 1000]);
    measure(criterion, "nodes", nodes, [50, 500]);
}

criterion_group!(benches, planning);
criterion_main!(benches);
