//! Each `golden/NAME.in.yaml` is a series of manifests, and `golden/NAME.snap` has the load balancer
//! that each leads to.
//!
//! A line `# then ...` starts the next stage, in which the load balancer is as the planner built it
//! and the manifests are applied on top. Lines that start with `#!` set what no manifest can: see
//! [`apply_directive`]. The files may shorten the annotation prefixes to `octavia/` and `nginx/`, and
//! `{to: web}` stands for port 80 of that Service. To rewrite the outputs, set `INSTA_UPDATE=always`.

use std::sync::Arc;

use octavia_ingress_controller::model::{NGINX_PREFIX, PREFIX, PortRef};
use regex::Regex;

use crate::render::render;
use crate::world::{World, certificate, name, node_port_service};

#[test]
fn each_input_compiles_to_its_golden_file() {
    insta::glob!("golden/*.in.yaml", |path| {
        let input = std::fs::read_to_string(path).unwrap();
        let file_name = path.file_name().unwrap().to_str().unwrap();
        insta::with_settings!({
            snapshot_path => "golden",
            snapshot_suffix => "",
            prepend_module_to_snapshot => false,
            omit_expression => true,
        }, {
            insta::assert_snapshot!(file_name.trim_end_matches(".in.yaml"), run(&input));
        });
    });
}

fn run(input: &str) -> String {
    let mut world = World::new();
    let mut stages = Vec::new();
    for stage in input.replace("\n# then", "\0# then").split('\0') {
        world.apply(&expand(stage));
        for line in stage.lines().filter_map(|line| line.strip_prefix("#! ")) {
            apply_directive(&mut world, &line.split(' ').collect::<Vec<_>>());
        }
        let before = world.observed.clone();
        let title = stage.lines().next().unwrap();
        stages.push(format!("{title}\n{}", render(&world.converge(), &before)));
    }
    stages.join("\n\n")
}

fn expand(manifests: &str) -> String {
    let backend = Regex::new(r"\{to: ([a-z0-9-]+)\}").unwrap();
    backend
        .replace_all(manifests, "{service: {name: $1, port: {number: 80}}}")
        .replace("octavia/", PREFIX)
        .replace("nginx/", NGINX_PREFIX)
        .replace(
            "\nkind: Ingress",
            "\napiVersion: networking.k8s.io/v1\nkind: Ingress",
        )
}

fn apply_directive(world: &mut World, words: &[&str]) {
    let resources = &mut world.cluster.resources;
    match words {
        ["api", version] => world.api = version.trim_start_matches("2.").parse().unwrap(),
        ["vip-subnet", subnet] => world.vip_subnet = subnet.parse().unwrap(),
        ["member-subnet", subnet] => world.member_subnet = subnet.parse().ok(),
        ["default-backend", service] => {
            resources
                .services
                .insert(name(service), node_port_service(30_404));
            world.defaults.default_backend = Some((name(service), PortRef::Number(80)));
        }
        ["secret", secret, "is", fault @ ..] => {
            resources
                .secrets
                .insert(name(secret), Err(format!("it is {}", fault.join(" "))));
        }
        ["secret", secret, "copies", other] => {
            let copy = resources.secrets[&name(other)].clone();
            resources.secrets.insert(name(secret), copy);
        }
        ["secret", secret, names @ ..] => {
            resources
                .secrets
                .insert(name(secret), Ok(certificate(names)));
        }
        ["barbican-refuses", secret] => {
            let held = resources.secrets[&name(secret)].as_ref().unwrap();
            (world.refused).insert(held.fingerprint.clone(), "Barbican answered 403".into());
        }
        ["endpoints-forbidden", service] => {
            resources
                .endpoints
                .insert(name(service), Err("forbidden".into()));
        }
        ["no-nodes"] => resources.nodes = Arc::default(),
        ["leaving", ingress] => world.leaving.extend([name(ingress)]),
        ["delete", ingress] => assert!(world.cluster.ingresses.remove(&name(ingress)).is_some()),
        _ => panic!("unknown directive {words:?}"),
    }
}
