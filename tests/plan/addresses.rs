//! Tests which floating IPs are ours, and when they are kept or released.

use std::net::IpAddr;

use octavia_ingress_controller::balancer::{FloatingIp, Identity, Owner};
use octavia_ingress_controller::model::PathKind::Prefix;
use octavia_ingress_controller::plan::{self, AddressError};

use crate::world::{VIP, World, rule};

const OWN: &str = "203.0.113.9";
const GO: &str = "Kubernetes ingress web in namespace shop from cluster prod";

fn ip(text: &str) -> IpAddr {
    text.parse().unwrap()
}

fn public() -> World {
    let mut world = World::new(1);
    world.ingress.rules = vec![rule("a.test", "/", Prefix, 0)];
    world.annotate("internal", "false");
    world
}

fn own(description: &str) -> FloatingIp {
    FloatingIp {
        id: "own".into(),
        address: ip(OWN),
        description: description.into(),
        port: None,
    }
}

fn remove(world: &mut World) {
    world
        .removal()
        .steps
        .into_iter()
        .for_each(|planned| world.apply(planned.step));
    assert_eq!(world.observed.load_balancer, None);
}

/// A load balancer as the Go controller leaves it, with [`OWN`] attached.
fn inherited(description: &str) -> World {
    let mut world = public();
    world.converge();
    let summary = &mut world.observed.load_balancer.as_mut().unwrap().summary;
    summary.description = format!("{GO}, version: 7");
    world.observed.floating_ips = vec![FloatingIp {
        port: summary.vip_port.clone(),
        ..own(description)
    }];
    world
}

#[test]
fn the_users_address_is_never_relabelled_or_released() {
    let mut world = public();
    world.observed.floating_ips.push(own("mine"));
    for (internal, named) in [
        ("false", ""),
        ("false", OWN),
        ("true", OWN),
        ("false", OWN),
        ("false", ""),
        ("false", OWN),
    ] {
        world.annotate("internal", internal);
        world.annotate("floatingip", named);
        world.converge();
        let attached: Vec<_> = world
            .observed
            .floating_ips
            .iter()
            .filter(|ip| ip.port.is_some())
            .collect();
        assert_eq!(attached.len(), usize::from(internal == "false"));
        assert_eq!(
            world.published,
            [attached.first().map_or(ip(VIP), |ip| ip.address)].into()
        );
        assert_eq!(
            world.published.contains(&ip(OWN)),
            (internal, named) == ("false", OWN)
        );
        assert_eq!(
            world.observed.floating_ips.len(),
            1 + usize::from(named.is_empty())
        );
    }
    remove(&mut world);
    assert_eq!(world.observed.floating_ips, [own("mine")]);
}

#[test]
fn a_kept_address_survives_garbage_collection_and_comes_back() {
    let mut world = public();
    world.annotate("keep-floatingip", "true");
    world.converge();
    let first = world.published.clone();
    let collection = plan::removal(&world.identity, &world.owner.key(), None, &world.observed);
    collection
        .steps
        .into_iter()
        .for_each(|planned| world.apply(planned.step));
    world.annotate("keep-floatingip", "");
    world.converge();
    assert_eq!(world.published, first);
    remove(&mut world);
    assert_eq!(world.observed.floating_ips, []);
}

#[test]
fn only_a_free_address_or_one_kept_in_this_namespace_can_be_named() {
    let described = |cluster: &str, namespace: &str, kept| {
        let owner = Owner::Ingress {
            namespace: namespace.into(),
            name: "old".into(),
        };
        own(&Identity::new("prod", cluster, "openstack").floating_ip_description(&owner, kept))
    };
    let reserved = Some(AddressError::Reserved(ip(OWN)));
    let cases = [
        (described("id", "shop", true), None),
        (described("id", "shop", false), reserved.clone()),
        (described("id", "bank", true), reserved.clone()),
        (described("another", "shop", true), reserved.clone()),
        (
            own(&format!("Floating IP for {}", GO.replace("shop", "bank"))),
            reserved,
        ),
        (
            FloatingIp {
                port: Some("vm".into()),
                ..own("")
            },
            Some(AddressError::InUse(ip(OWN), "vm".into())),
        ),
        (
            FloatingIp {
                address: ip("203.0.113.1"),
                ..own("")
            },
            Some(AddressError::NotHeld(ip(OWN))),
        ),
    ];
    for (held, refusal) in cases {
        let mut world = public();
        world.annotate("floatingip", OWN);
        world.observed.floating_ips.push(held.clone());
        world.converge();
        assert_eq!(world.published.is_empty(), refusal.is_some(), "{held:?}");
        assert_eq!(world.plan().address_error, refusal);
        assert_eq!(world.observed.floating_ips[0].description, held.description);
    }
}

#[test]
fn an_adopted_address_is_ours_unless_the_annotation_names_it() {
    for (named, adopt_first) in [("", true), ("", false), (OWN, true), (OWN, false)] {
        let mut world = inherited(&format!("Floating IP for {GO}"));
        world.annotate("floatingip", named);
        if adopt_first {
            world.converge();
            assert_eq!(world.published, [ip(OWN)].into());
            world.annotate("floatingip", "");
        }
        remove(&mut world);
        assert_eq!(world.observed.floating_ips.len(), usize::from(named == OWN));
    }
}

#[test]
fn adoption_leaves_an_address_that_was_attached_by_hand() {
    let mut world = inherited("for the shop");
    world.annotate("internal", "");
    let before = world.observed.floating_ips.clone();
    world.converge();
    assert_eq!(world.observed.floating_ips, before);
}
