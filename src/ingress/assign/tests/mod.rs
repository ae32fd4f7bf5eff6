mod state;

use jiff::SignedDuration;

use super::*;
use crate::balancer::{Id, LoadBalancer, Observed, Origin, Summary};
use crate::model::{CONTROLLER, FINALIZER, HostRule, IngressClass, Name, PREFIX};

const NOW: Timestamp = Timestamp::UNIX_EPOCH;

/// A cluster whose Ingresses get their state annotations as the workers would write them.
struct World {
    identity: Identity,
    snapshot: Snapshot,
    history: History,
    now: Timestamp,
}

impl World {
    fn new() -> Self {
        let identity = Identity::new("prod", "id", "openstack");
        Self {
            identity,
            snapshot: Snapshot::default(),
            history: History::default(),
            now: NOW,
        }
    }

    fn ingress(&mut self, name: &str) -> &mut Ingress {
        let name = Name::new("shop", name);
        let fresh = || Ingress {
            name: name.clone(),
            class_name: Some("openstack".into()),
            ..Ingress::default()
        };
        Arc::make_mut(
            self.snapshot
                .ingresses
                .entry(name.clone())
                .or_insert_with(|| fresh().into()),
        )
    }

    fn class(&mut self, name: &str, controller: &str) -> &mut IngressClass {
        let class = IngressClass {
            name: name.into(),
            controller: controller.into(),
            ..IngressClass::default()
        };
        Arc::make_mut(
            self.snapshot
                .classes
                .entry(name.into())
                .insert_entry(class.into())
                .into_mut(),
        )
    }

    fn join(&mut self, name: &str, group: &str) {
        self.ingress(name)
            .annotations
            .insert(format!("{PREFIX}group"), group.into());
    }

    fn assign(&self) -> BTreeMap<Key, Assignment> {
        assign(&self.identity, &self.snapshot, &self.history, self.now)
    }

    /// Reads the cloud, in which each Ingress has routes wherever it is served now.
    fn read_cloud(&mut self) {
        let assignments = self.assign();
        self.history.remember(assignments.values());
        for (key, assignment) in assignments {
            let names = assignment.served.iter().map(|it| it.ingress().name.clone());
            let served = Served {
                in_use: names.map(|it| (it, BTreeMap::new())).collect(),
                addresses: [[192, 0, 2, 1].into()].into(),
                owner: Some(assignment.owner),
                vip_port: None,
            };
            self.history.served.insert(key, served.into());
        }
    }

    /// Does what `kubectl replace` does, perhaps while no controller runs.
    fn replace(&mut self, name: &str, is_watched: bool) {
        self.ingress(name).state = None;
        self.ingress(name).finalizers.clear();
        if !is_watched {
            self.history.remember([]);
        }
    }

    fn serve_all(&mut self) {
        let retire_at = self.now + SignedDuration::from_mins(10);
        for assignment in self.assign().into_values() {
            for assigned in assignment.staying() {
                let id = Id::from(assignment.owner.to_string());
                let state = assigned.state.clone().served(
                    &assignment.owner,
                    &id,
                    "project",
                    Some(retire_at),
                );
                let address = Some([192, 0, 2, 1].into());
                let state = StateAnnotation { address, ..state };
                let ingress = self.ingress(&assigned.ingress().name.name);
                ingress.state = state.encode();
                ingress.finalizers = vec![FINALIZER.into()];
                ingress.addresses = vec!["192.0.2.1".into()];
            }
        }
    }

    /// Each load balancer with its Ingresses, sorted.
    fn summary(&self) -> Vec<String> {
        let lines = self.assign().into_values().flat_map(|a| {
            let served = a.served.iter().map(|c| {
                (
                    c,
                    if c.parsed.is_leaving {
                        "leaving"
                    } else {
                        "staying"
                    },
                )
            });
            let others = a
                .departed
                .iter()
                .map(|c| (c, "departed"))
                .chain(a.frozen.iter().map(|(c, _)| (c, "frozen")));
            let line = |(assigned, role): (&AssignedIngress, _)| {
                format!("{}: {} {role}", a.owner, assigned.ingress().name.name)
            };
            served.chain(others).map(line).collect::<Vec<_>>()
        });
        itertools::sorted(lines).collect()
    }

    fn needs(&self, name: &str) -> bool {
        is_needed(
            &self.identity,
            &self.snapshot,
            &self.history,
            &Owner::alone(&Name::new("shop", name)).key(),
            self.now,
        )
    }
}

fn serving_web() -> World {
    let mut world = World::new();
    world.class("openstack", CONTROLLER);
    world.class("nginx", "k8s.io/ingress-nginx");
    world.ingress("web");
    world.serve_all();
    world.read_cloud();
    world
}

#[test]
fn an_ingress_is_ours_by_annotation_field_controller_or_default_class() {
    let cases = [
        (Some("openstack"), None, true),
        (None, Some("openstack"), true),
        (None, Some("public"), true),
        (None, None, true),
        (Some("nginx"), Some("openstack"), false),
        (Some("traefik"), None, false),
        (None, Some("nginx"), false),
        (None, Some("missing"), false),
    ];
    for (annotation, field, ours) in cases {
        let mut world = World::new();
        world.class("public", CONTROLLER).is_default = true;
        world.class("nginx", "k8s.io/ingress-nginx");
        let ingress = world.ingress("web");
        (ingress.class_annotation, ingress.class_name) =
            (annotation.map(Into::into), field.map(Into::into));
        assert_eq!(
            world.summary().len(),
            usize::from(ours),
            "{annotation:?} {field:?}"
        );
    }
}

#[test]
fn a_class_of_our_name_with_another_controller_is_not_ours() {
    let mut world = World::new();
    world.class("openstack", "example.com/other");
    world.ingress("web");
    assert!(world.summary().is_empty());
}

#[test]
fn a_deletion_or_an_edit_to_another_class_takes_the_load_balancer_away() {
    let edits: [fn(&mut Ingress); 5] = [
        |ingress| ingress.deleting = true,
        |ingress| ingress.class_name = Some("nginx".into()),
        |ingress| {
            ingress.class_annotation = Some("without-an-ingress-class".into());
            ingress.addresses = vec!["192.0.2.99".into()];
        },
        |ingress| ingress.class_annotation = Some("nginx".into()),
        |ingress| (ingress.deleting, ingress.state) = (true, None),
    ];
    for edit in edits {
        let mut world = serving_web();
        edit(world.ingress("web"));
        assert_eq!(world.summary(), ["Ingress shop/web: web departed"]);
        assert!(!world.needs("web"));
    }
}

#[test]
fn nothing_else_takes_the_load_balancer_away() {
    let changes: [fn(&mut World); 7] = [
        |world| world.ingress("web").class_name = Some("openstak".into()),
        |world| world.ingress("web").class_annotation = Some("openstak".into()),
        |world| world.ingress("web").class_name = None,
        |world| world.snapshot.classes.clear(),
        |world| _ = world.class("openstack", "example.com/other"),
        |world| world.identity = Identity::new("prod", "id", "renamed"),
        |world| world.ingress("web").unreadable = Some("no such field".into()),
    ];
    for change in changes {
        let mut world = serving_web();
        change(&mut world);
        assert_eq!(world.summary(), ["Ingress shop/web: web frozen"]);
        assert!(world.needs("web"));
        world.ingress("web").deleting = true;
        assert_eq!(world.summary(), ["Ingress shop/web: web departed"]);
    }
}

#[test]
fn one_frozen_ingress_does_not_freeze_its_group() {
    let mut world = World::new();
    world.join("typo", "all");
    world.join("web", "all");
    world.serve_all();
    let is_frozen = |world: &World| world.assign().values().all(Assignment::is_frozen);
    world.ingress("typo").class_name = Some("openstak".into());
    assert!(!is_frozen(&world));
    world.ingress("web").class_name = Some("openstak".into());
    assert!(is_frozen(&world));
}

#[test]
fn naming_the_new_class_thaws_an_ingress() {
    let mut world = serving_web();
    world.identity = Identity::new("prod", "id", "renamed");
    world.ingress("web").class_name = Some("renamed".into());
    assert_eq!(world.summary(), ["Ingress shop/web: web staying"]);
}

#[test]
fn an_ingress_without_state_annotation_or_class_keeps_its_load_balancer_from_collection() {
    let mut world = World::new();
    world.ingress("web").class_name = Some("vanished".into());
    assert!(world.summary().is_empty() && world.needs("web") && !world.needs("other"));
}

#[test]
fn another_instance_keeps_the_ingresses_that_it_serves() {
    let mut world = serving_web();
    world.identity = Identity::new("other", "id", "other");
    assert!(world.summary().is_empty());
    world.ingress("web").deleting = true;
    assert!(world.summary().is_empty());
}

#[test]
fn an_ingress_that_moves_stays_on_its_old_load_balancer_until_it_retires() {
    let mut world = serving_web();
    world.join("web", "all");
    let moving = [
        "Ingress group shop/all: web staying",
        "Ingress shop/web: web leaving",
    ];
    world.now += SignedDuration::from_hours(1);
    assert_eq!(
        world.summary(),
        moving,
        "the clock starts only when the new one serves"
    );

    world.serve_all();
    world.now += SignedDuration::from_mins(9);
    assert_eq!(world.summary(), moving);
    world.now += SignedDuration::from_mins(1);
    assert_eq!(
        world.summary(),
        [moving[0], "Ingress shop/web: web departed"]
    );

    world.ingress("web").annotations.clear();
    assert_eq!(
        world.summary(),
        [
            "Ingress group shop/all: web leaving",
            "Ingress shop/web: web staying"
        ]
    );
}

#[test]
fn a_group_name_that_cannot_be_read_moves_no_ingress() {
    let mut world = World::new();
    world.join("web", "all");
    world.serve_all();
    world.join("web", "not a name!");
    assert_eq!(world.summary(), ["Ingress group shop/all: web staying"]);
}

#[test]
fn a_solver_joins_the_load_balancer_of_its_host() {
    let rule = |host: &str| {
        vec![HostRule {
            host: Some(host.into()),
            paths: Vec::new(),
        }]
    };
    for served in ["a.example.com", "*.example.com"] {
        let mut world = World::new();
        world.ingress("web").rules = rule(served);
        for (name, host) in [("solver", "a.example.com"), ("stray", "example.org")] {
            let solver = world.ingress(name);
            (solver.acme_solver, solver.rules) = (true, rule(host));
        }
        let expected = [
            "Ingress shop/stray: stray staying",
            "Ingress shop/web: solver staying",
            "Ingress shop/web: web staying",
        ];
        assert_eq!(world.summary(), expected);
    }
}

#[test]
fn a_second_installation_takes_only_the_classes_of_its_controller_name() {
    let mut world = serving_web();
    world.replace("web", false);
    world.history = History::default();
    world.identity = Identity::new("prod", "id", "edge").with_controller("example.com/edge");
    world.class("public", "example.com/edge");
    world.ingress("other").class_name = Some("public".into());
    assert_eq!(world.summary(), ["Ingress shop/other: other staying"]);
}

#[test]
fn a_solver_does_not_outstay_the_ingress_that_it_joined() {
    let mut world = World::new();
    for name in ["web", "solver"] {
        let ingress = world.ingress(name);
        ingress.rules = vec![HostRule {
            host: Some("a.example.com".into()),
            paths: Vec::new(),
        }];
        ingress.acme_solver = name == "solver";
    }
    world.serve_all();
    world.ingress("web").deleting = true;
    assert!(!world.needs("web"));
}

#[test]
fn a_former_member_does_not_keep_the_last_one_from_leaving() {
    let mut world = World::new();
    world.join("last", "all");
    world.serve_all();
    world.join("former", "all");
    world.ingress("former").class_name = None;
    world.ingress("last").deleting = true;
    let group = Owner::Group {
        namespace: "shop".into(),
        name: "all".into(),
    };
    assert!(!is_needed(
        &world.identity,
        &world.snapshot,
        &world.history,
        &group.key(),
        NOW
    ));
}

#[test]
fn another_controllers_address_does_not_make_a_load_balancer_one_that_has_served() {
    let mut world = World::new();
    world.ingress("web").addresses = vec!["192.0.2.1".into()];
    let (_, assignment) = world.assign().pop_first().unwrap();
    for (vip, has_served) in [("10.0.0.9", false), ("192.0.2.1", true)] {
        let description = world
            .identity
            .load_balancer_description(&assignment.owner, Origin::Created);
        let summary = Summary {
            description,
            vip: vip.parse().ok(),
            ..Summary::default()
        };
        let load_balancer = Some(LoadBalancer {
            summary,
            ..LoadBalancer::default()
        });
        assert_eq!(
            assignment.has_served(&Observed {
                load_balancer,
                ..Observed::default()
            }),
            has_served
        );
    }
}

#[test]
fn a_solver_prefers_the_public_load_balancer_of_its_host() {
    let mut world = World::new();
    for name in ["inside", "outside", "solver"] {
        let ingress = world.ingress(name);
        ingress.rules = vec![HostRule {
            host: Some("a.example.com".into()),
            paths: Vec::new(),
        }];
        ingress.acme_solver = name == "solver";
    }
    world
        .ingress("outside")
        .annotations
        .insert(format!("{PREFIX}internal"), "false".into());
    assert!(
        world
            .summary()
            .contains(&"Ingress shop/outside: solver staying".into())
    );
}
