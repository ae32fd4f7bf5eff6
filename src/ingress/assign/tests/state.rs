//! The state annotation: its stored format, and what becomes of one that is forged or stripped.

use super::*;

#[test]
fn a_forged_annotation_reaches_no_other_namespace() {
    let mut world = serving_web();
    let mut state = StateAnnotation::of(world.ingress("web")).unwrap();
    state
        .placements
        .push(Placement::new(Owner::alone(&Name::new("bank", "vault"))));
    world.ingress("web").state = state.encode();
    assert_eq!(world.summary(), ["Ingress shop/web: web staying"]);
}

#[test]
fn a_stored_annotation_reads_and_writes_the_same() {
    let stored = concat!(
        r#"{"ingress":"shop/web","cluster":"prod","class":"openstack","asked":"public","ingress-class":"public","address":"192.0.2.1","#,
        r#""placements":[{"owner":{"class-group":{"name":"all"}},"load-balancer":"1","project":"p"},"#,
        r#"{"owner":{"group":{"namespace":"shop","name":"g"}}},"#,
        r#"{"owner":{"ingress":{"namespace":"shop","name":"web"}},"load-balancer":"2","until":"2027-01-02T03:04:05Z"}]}"#
    );
    let mut world = World::new();
    world.ingress("web").state = Some(stored.into());
    assert_eq!(
        StateAnnotation::of(world.ingress("web"))
            .unwrap()
            .encode()
            .as_deref(),
        Some(stored)
    );
}

#[test]
fn a_annotation_of_the_first_release_reads() {
    let stored = concat!(
        r#"{"ingress":"shop/web","cluster":"prod","class":"openstack","asked":"openstack","placements":"#,
        r#"[{"owner":{"class-group":{"name":"all"}},"load-balancer":"1","since":"2027-01-01T00:00:00Z"}]}"#
    );
    let mut world = World::new();
    world.ingress("web").state = Some(stored.into());
    let expected = Placement {
        load_balancer: Some("1".into()),
        ..Placement::new(Owner::ClassGroup { name: "all".into() })
    };
    assert_eq!(
        StateAnnotation::of(world.ingress("web"))
            .unwrap()
            .placements,
        [expected]
    );
}

#[test]
fn a_replace_leaves_a_frozen_ingress_frozen() {
    let changes: [fn(&mut World); 2] = [
        |world| world.ingress("web").class_name = Some("openstak".into()),
        |world| _ = world.class("openstack", "example.com/other"),
    ];
    for (change, is_watched) in itertools::iproduct!(changes, [true, false]) {
        let mut world = serving_web();
        change(&mut world);
        world.replace("web", is_watched);
        assert_eq!(world.summary(), ["Ingress shop/web: web frozen"]);
    }
}

#[test]
fn a_replace_that_moves_an_ingress_leaves_it_on_its_old_load_balancer_too() {
    for is_watched in [true, false] {
        let mut world = World::new();
        world.join("web", "old");
        world.serve_all();
        world.read_cloud();
        world.join("web", "new");
        world.replace("web", is_watched);
        let expected = [
            "Ingress group shop/new: web staying",
            "Ingress group shop/old: web leaving",
        ];
        assert_eq!(world.summary(), expected);
    }
}

#[test]
fn a_replace_with_another_class_still_knows_the_address_to_withdraw() {
    let mut world = serving_web();
    world.ingress("web").class_name = Some("nginx".into());
    world.replace("web", true);
    let (_, assignment) = world.assign().pop_first().unwrap();
    assert_eq!(
        assignment.departed[0].state.address,
        Some([192, 0, 2, 1].into())
    );
}

#[test]
fn a_forged_annotation_gets_no_ingress_onto_a_load_balancer() {
    for class in ["nginx", "missing", "openstack"] {
        let mut world = World::new();
        world.class("nginx", "k8s.io/ingress-nginx");
        world.class("shared", CONTROLLER).annotations =
            [(format!("{PREFIX}group"), "all".into())].into();
        world.ingress("web").class_name = Some("shared".into());
        world.serve_all();
        world.read_cloud();
        let forged = StateAnnotation {
            ingress: "shop/intruder".into(),
            asked: Some(class.into()),
            ..StateAnnotation::of(world.ingress("web")).unwrap()
        };
        let intruder = world.ingress("intruder");
        (intruder.class_name, intruder.state) = (Some(class.into()), forged.encode());
        let expected = [
            "Ingress group all: intruder departed",
            "Ingress group all: web staying",
        ];
        assert_eq!(world.summary()[..2], expected, "{class}");
    }
}

#[test]
fn a_copy_of_the_manifest_has_nothing_to_do_with_the_originals_load_balancer() {
    let mut world = serving_web();
    world.ingress("copy").state = world.ingress("web").state.clone();
    assert_eq!(
        world.summary(),
        [
            "Ingress shop/copy: copy staying",
            "Ingress shop/web: web staying"
        ]
    );
}
