//! Seeded random input. A failure names its seed.

use fastrand::Rng;
use jiff::Timestamp;
use octavia_ingress_controller::balancer::{Affinity, HealthCheck, Port};
use octavia_ingress_controller::ingress::annotations::{KNOWN, UNENFORCED};
use octavia_ingress_controller::model::annotations::GUARDS;
use octavia_ingress_controller::model::{
    Ingress, IngressClass, NGINX_PREFIX, Name, PREFIX, PathKind, Target, Tls,
};
use octavia_ingress_controller::spec::Reason;

use crate::reference;
use crate::world::{World, answer, certificate, ingress, name, rule, target};

const HOSTS: [&str; 6] = ["", "a.test", "b.test", "*.test", "x.a.test", "*.a.test"];
const PATHS: [&str; 9] = ["", "/", "/a", "/a/", "/ab", "/a/b", "/a/b/", "/a.b", "/a&b"];
const KINDS: [PathKind; 3] = [
    PathKind::Exact,
    PathKind::Prefix,
    PathKind::ImplementationSpecific,
];
const ASKED_HOSTS: [&str; 9] = [
    "a.test",
    "A.Test:8080",
    "b.test",
    "c.test",
    "x.a.test",
    "y.a.test",
    "z.y.a.test",
    "test",
    "a.test.org",
];
const ASKED_PATHS: [&str; 12] = [
    "/",
    "/a",
    "/A",
    "/a/",
    "/ab",
    "/abc",
    "/a/b",
    "/a/b/c",
    "/a.b",
    "/axb",
    "/a&b/",
    "/.well-known/acme-challenge/x",
];

fn pick<T: Copy>(rng: &mut Rng, items: &[T]) -> T {
    items[rng.usize(..items.len())]
}

fn requests() -> impl Iterator<Item = (&'static str, &'static str)> {
    itertools::iproduct!(ASKED_HOSTS, ASKED_PATHS)
}

/// Three Ingresses of one group, the oldest first.
fn ingresses(rng: &mut Rng, namespaces: &[&str]) -> Vec<Ingress> {
    let service = |rng: &mut Rng| format!("s{}", rng.u16(..1_000));
    let host_rule = |rng: &mut Rng| {
        let (host, path, kind) = (pick(rng, &HOSTS), pick(rng, &PATHS), pick(rng, &KINDS));
        let mut rule = rule(host, path, kind, &service(rng));
        rule.paths.retain(|_| rng.u8(..8) > 0);
        rule
    };
    let one = |age| Ingress {
        created: Timestamp::from_second(age).unwrap(),
        default_backend: rng.bool().then(|| target(&service(rng))),
        ..ingress(
            &format!("{}/i{}-{age}", pick(rng, namespaces), rng.u8(..)),
            &[("group", "shop")],
            (0..rng.usize(1..7)).map(|_| host_rule(rng)).collect(),
        )
    };
    (0..3).map(one).collect()
}

fn world_of(ingresses: &[Ingress]) -> World {
    let mut world = World::new();
    ingresses.iter().for_each(|it| world.add(it.clone()));
    world
}

fn expected(ingresses: &[Ingress], host: &str, path: &str) -> String {
    match reference::route(&ingresses.iter().collect::<Vec<_>>(), host, path) {
        Some(Target::Service { name, port }) => format!("Service default/{name}:{port}"),
        _ => "503".into(),
    }
}

#[test]
fn haproxy_routes_as_the_specification_says() {
    for seed in 0..150 {
        let ingresses = ingresses(&mut Rng::with_seed(seed), &["default"]);
        let compiled = world_of(&ingresses).translate();
        for (host, path) in requests() {
            let answer = answer(&compiled, Port::HTTP, host, path);
            assert_eq!(
                answer,
                expected(&ingresses, host, path),
                "seed {seed}: {host}{path}"
            );
        }
    }
}

#[test]
fn a_tls_host_is_served_on_443_and_by_no_backend_on_80() {
    let held = certificate(&["*.test", "*.a.test"]);
    for seed in 0..150 {
        let rng = &mut Rng::with_seed(seed);
        let mut ingresses = ingresses(rng, &["default"]);
        let secure = pick(rng, &["a.test", "x.a.test"]);
        ingresses[1]
            .rules
            .push(rule(secure, "/a", PathKind::Prefix, "secure"));
        ingresses[1].tls = vec![Tls {
            hosts: vec![secure.into()],
            secret: Some("tls".into()),
        }];
        let mut world = world_of(&ingresses);
        world.api = pick(rng, &[0, 2, 30]);
        let issued = rng.bool();
        world
            .cluster
            .resources
            .secrets
            .extend(issued.then(|| (name("tls"), Ok(held.clone()))));

        let compiled = world.translate();
        for (host, path) in requests() {
            let (context, expected) = (
                format!("seed {seed}: {host}{path}"),
                expected(&ingresses, host, path),
            );
            let plain = answer(&compiled, Port::HTTP, host, path);
            if host.trim_end_matches(":8080").eq_ignore_ascii_case(secure) {
                let redirected = issued && world.api == 30 && !path.contains("acme");
                let closed = if redirected {
                    format!("308 https://{secure}")
                } else {
                    "503".into()
                };
                assert_eq!(plain, closed, "{context}");
            } else {
                assert_eq!(plain, expected, "{context}");
            }
            let open = if issued && world.api > 0 {
                &expected
            } else {
                "refused"
            };
            assert_eq!(
                answer(&compiled, Port::HTTPS, host, path),
                open,
                "{context}"
            );
        }
    }
}

fn spanning(ingresses: &[Ingress]) -> World {
    let mut world = world_of(ingresses);
    let class = IngressClass {
        annotations: ingresses[0].annotations.clone(),
        ..IngressClass::default()
    };
    world.cluster.classes.insert(String::new(), class.into());
    world
}

#[test]
fn another_namespace_takes_no_request_that_is_being_served() {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let mut world = spanning(&ingresses(rng, &["blue"])[2..]);
        let before = world.converge();
        ingresses(rng, &["red"])
            .into_iter()
            .for_each(|it| world.add(it));
        let after = world.translate();
        let is_blue = |host| {
            ASKED_PATHS
                .iter()
                .any(|p| answer(&before, Port::HTTP, host, p) != "503")
        };
        for (host, path) in requests().filter(|(host, _)| is_blue(host)) {
            let answers = [&before, &after].map(|it| answer(it, Port::HTTP, host, path));
            assert_eq!(answers[0], answers[1], "seed {seed}: {host}{path}");
        }
    }
}

#[test]
fn the_order_of_the_participants_does_not_matter() {
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let mut ingresses = ingresses(rng, &["blue", "red"]);
        ingresses[1].created = ingresses[0].created;
        let world = spanning(&ingresses);
        let mut ingresses = world.ingresses();
        rng.shuffle(&mut ingresses);
        assert_eq!(
            world.translate_for(&ingresses),
            world.translate(),
            "seed {seed}"
        );
    }
}

#[test]
fn the_order_of_rules_that_do_not_conflict_does_not_matter() {
    let mut compared = 0;
    for seed in 0..200 {
        let rng = &mut Rng::with_seed(seed);
        let mut ingress = ingresses(rng, &["default"]).remove(0);
        let mut world = world_of(std::slice::from_ref(&ingress));
        let before = world.translate();
        rng.shuffle(&mut ingress.rules);
        world.add(ingress);
        if before.problems.is_empty() {
            assert_eq!(world.translate(), before, "seed {seed}");
            compared += 1;
        }
    }
    assert!(compared > 100);
}

fn noise(rng: &mut Rng) -> String {
    const PIECES: [&str; 24] = [
        "",
        " ",
        "\n",
        "\t",
        "\0",
        ",",
        ":",
        ".",
        "/",
        "*.",
        "-",
        "é",
        "\u{202e}",
        "true",
        "0",
        "4294967296",
        "10.0.0.0/8",
        "::/0",
        "app-cookie:",
        "http",
        "TLSv1",
        "a",
        "ab",
        "%2f",
    ];
    let piece = |_| match rng.u8(..40) {
        0 => "é".repeat(200),
        1..16 => rng.char('!'..='~').to_string(),
        _ => pick(rng, &PIECES).to_owned(),
    };
    let pieces: Vec<_> = (0..4).map(piece).collect();
    pieces[..rng.usize(..=4)].concat()
}

#[test]
fn any_host_or_path_stays_text_or_is_reported() {
    let mut served = 0;
    for seed in 0..1_500 {
        let rng = &mut Rng::with_seed(seed);
        let host = if seed % 4 == 0 {
            noise(rng)
        } else {
            "a.test".into()
        };
        let (path, kind) = (format!("/{}", noise(rng)), pick(rng, &KINDS));
        let ingresses = [ingress("web", &[], vec![rule(&host, &path, kind, "web")])];
        let compiled = world_of(&ingresses).translate();
        if let [problem] = &compiled.problems[..] {
            assert_eq!(problem.reason, Reason::InvalidRoute);
            assert!(compiled.desired.pools.is_empty(), "seed {seed}");
            continue;
        }
        served += 1;
        let host = host.replace('*', "any");
        let mut altered = path.clone().into_bytes();
        if path.len() > 1 {
            altered[rng.usize(1..path.len())] = b'z';
        }
        let altered = String::from_utf8(altered).unwrap();
        for path in [format!("{path}/z"), format!("{path}z"), altered, path] {
            let answer = answer(&compiled, Port::HTTP, &host, &path);
            assert_eq!(
                answer,
                expected(&ingresses, &host, &path),
                "seed {seed}: {host}{path}"
            );
        }
    }
    assert!(served > 500);
}

#[test]
fn no_annotation_causes_a_panic_or_carries_syntax_to_haproxy() {
    let ours = KNOWN.iter().map(|row| format!("{PREFIX}{}", row.1));
    let nginx = KNOWN
        .iter()
        .flat_map(|row| row.2)
        .chain(&GUARDS)
        .chain(&UNENFORCED);
    let names: Vec<_> = ours
        .chain(nginx.map(|name| format!("{NGINX_PREFIX}{name}")))
        .collect();
    let mut texts = Vec::new();
    for seed in 0..3_000 {
        let rng = &mut Rng::with_seed(seed);
        let rules = vec![rule("a.test", "/", PathKind::Prefix, "web")];
        let mut ingress = ingress("web", &[], rules);
        let mut world = world_of(std::slice::from_ref(&ingress));
        world.owner = Some(world.owner());
        world.api = rng.u16(..32);
        ingress.tls = vec![Tls {
            hosts: vec![noise(rng)],
            secret: None,
        }];
        ingress
            .annotations
            .insert(format!("{PREFIX}{}", noise(rng)), noise(rng));
        for _ in 0..8 {
            let value = format!("{}{}", pick(rng, &["", "", "/", "app-cookie:"]), noise(rng));
            ingress
                .annotations
                .insert(names[rng.usize(..names.len())].clone(), value);
        }
        world.add(ingress);

        let compiled = world.translate();
        let is_about = |name: &Name| name.name == "web";
        assert!(
            compiled
                .problems
                .iter()
                .all(|p| is_about(&p.source) && p.message.len() < 2_500)
        );
        for backend in compiled.desired.pools.into_values() {
            if let Some(HealthCheck::Http { path } | HealthCheck::Https { path }) = backend.check {
                texts.push(path);
            }
            if let Some(Affinity::AppCookie(cookie)) = backend.settings.affinity {
                texts.push(cookie);
            }
        }
    }
    assert!(texts.len() > 50);
    let is_syntax = |c: char| !c.is_ascii_graphic() || "&<>'\"#\\$()".contains(c);
    assert_eq!(texts.iter().find(|text| text.contains(is_syntax)), None);
}
