//! No spelling of a guarded path reaches its Service. A failure names its seed.

use fastrand::Rng;
use octavia_ingress_controller::balancer::Port;
use octavia_ingress_controller::model::{NGINX_PREFIX, PathKind};

use crate::world::{World, answer, ingress, rule};

const APP: &str = "Service default/app:80";
const PIECES: [&str; 20] = [
    "/", "/", "/", "/", "admin", "admin", "api", "x", ".", "..", "%2e", "%2E%2e", "%2f", "%2F",
    "%61dmin", "ad%6Din", "%61pi", "/../", "/./", "%20",
];

/// The path as nginx matches it: decoded, with single slashes and without dot segments. `None` if
/// nginx answers 400.
fn normalised(path: &str) -> Option<String> {
    let decoded = percent_encoding::percent_decode_str(path)
        .decode_utf8()
        .ok()?;
    let mut segments = Vec::new();
    for segment in decoded.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop()?,
            _ => segments.push(segment),
        }
    }
    Some(format!("/{}", segments.join("/")))
}

/// An open Ingress for `open`, and one with authentication for `guarded`, both to one Service.
fn world(open: &str, guarded: &str) -> World {
    let mut world = World::new();
    let rules = |path| ["a.test", "b.test"].map(|host| rule(host, path, PathKind::Prefix, "app"));
    world.add(ingress("web", &[("group", "all")], rules(open).into()));
    let mut admin = ingress("admin", &[("group", "all")], rules(guarded)[..1].into());
    admin
        .annotations
        .insert(format!("{NGINX_PREFIX}auth-type"), "basic".into());
    world.add(admin);
    world
}

#[test]
fn no_spelling_of_a_guarded_path_reaches_its_service() {
    for (open, guarded) in [
        ("/", "/admin"),
        ("/", "/api/admin"),
        ("/api", "/api/admin"),
        ("/x", "/admin"),
    ] {
        let compiled = world(open, guarded).translate();
        let mut guarded_requests = 0;
        for seed in 0..20_000 {
            let mut random = Rng::with_seed(seed);
            let pieces = (0..random.usize(1..8)).map(|_| PIECES[random.usize(..PIECES.len())]);
            let start = ["/", open, guarded][seed as usize % 3];
            let path = format!("{start}{}", pieces.collect::<String>());
            let is_guarded = |it: String| it == guarded || it.starts_with(&format!("{guarded}/"));
            if normalised(&path).is_some_and(is_guarded) {
                guarded_requests += 1;
                let answer = answer(&compiled, Port::HTTP, "a.test", &path);
                assert_eq!(answer, "503", "seed {seed}: {path}, with {open} open");
            }
        }
        assert!(guarded_requests > 1000);
    }
}

#[test]
fn the_open_part_goes_on_serving_and_other_hosts_take_any_path() {
    let compiled = world("/", "/admin").translate();
    let answer = |host, path| answer(&compiled, Port::HTTP, host, path);
    for path in [
        "/",
        "/administration",
        "/a.b/c..d",
        "/my%20file",
        "/objects/a%2Fb//c",
    ] {
        assert_eq!(answer("a.test", path), APP, "{path}");
    }
    for path in [
        "/admin",
        "//admin",
        "/%61dmin",
        "/x/../admin",
        "/admin;x",
        "/;/admin",
        r"/\admin",
    ] {
        assert_eq!(
            [answer("a.test", path), answer("b.test", path)],
            ["503", APP],
            "{path}"
        );
    }
}
