//! The table of annotations, its reference page, and what is read before translating.

use itertools::Itertools;
use octavia_ingress_controller::balancer::{Address, Owner};
use octavia_ingress_controller::ingress::annotations::{KNOWN, UNENFORCED};
use octavia_ingress_controller::ingress::{ParsedClass, ParsedIngress, address};
use octavia_ingress_controller::model::IngressClass;
use octavia_ingress_controller::model::annotations::GUARDS;

use crate::world::{World, ingress};

/// The words in backquotes in the first and last cell of each table row of a section.
fn rows(heading: &str) -> Vec<(Vec<&'static str>, Vec<&'static str>)> {
    let page = include_str!("../../docs/annotations.md");
    let section = page
        .split("\n## ")
        .find(|s| s.starts_with(heading))
        .unwrap();
    let words = |cell: &'static str| cell.split('`').skip(1).step_by(2).collect();
    let row = |line: &'static str| {
        let mut cells = line.trim_matches('|').split('|');
        (
            words(cells.next().unwrap()),
            words(cells.next_back().unwrap()),
        )
    };
    section
        .lines()
        .filter(|l| l.starts_with("| `"))
        .map(row)
        .collect()
}

#[test]
fn the_reference_page_lists_exactly_the_annotations_of_the_table() {
    let documented = [rows("The load balancer"), rows("One Ingress")].concat();
    let known = KNOWN.map(|(_, name, nginx)| (vec![name], nginx.to_vec()));
    assert_eq!(documented, known);
    let closing = rows("Coming from ingress-nginx")
        .into_iter()
        .flat_map(|row| row.0);
    assert_eq!(closing.collect_vec(), [&GUARDS[..], &UNENFORCED].concat());
}

#[test]
fn only_the_group_of_the_class_spans_namespaces() {
    let class = IngressClass {
        annotations: ingress("", &[("group", "edge")], vec![]).annotations,
        ..IngressClass::default()
    };
    let owner = |annotations: &[_], class: Option<&IngressClass>| {
        let owner = ParsedIngress::new(
            ingress("blue/web", annotations, vec![]).into(),
            class.map(|it| ParsedClass::new(it).into()),
        )
        .owner();
        owner.as_ref().map_or("none".into(), Owner::to_string)
    };
    assert_eq!(owner(&[], None), "Ingress blue/web");
    assert_eq!(owner(&[("group", "edge")], None), "Ingress group blue/edge");
    assert_eq!(owner(&[], Some(&class)), "Ingress group edge");
    assert_eq!(
        owner(&[("group", "edge")], Some(&class)),
        "Ingress group edge"
    );
    assert_eq!(
        owner(&[("group", "own")], Some(&class)),
        "Ingress group blue/own"
    );
    assert_eq!(owner(&[("group", "")], Some(&class)), "Ingress blue/web");
    assert_eq!(owner(&[("group", "a_b")], Some(&class)), "none");
}

#[test]
fn an_unreadable_annotation_releases_no_address() {
    let address = |annotations: &[_]| {
        let mut world = World::new();
        world.add(ingress("web", annotations, vec![]));
        address(&world.owner(), &world.ingresses())
    };
    let public = ("internal", "false");
    assert_eq!(address(&[public]), (Address::Allocated, false));
    assert_eq!(
        address(&[public, ("keep-floatingip", "yes")]),
        (Address::Allocated, true)
    );
    assert_eq!(
        address(&[public, ("floatingip", "1.2.3")]),
        (Address::Unchanged, false)
    );
    assert_eq!(
        address(&[("internal", "true"), ("floatingip", "1.2.3")]),
        (Address::Internal, true)
    );
}
