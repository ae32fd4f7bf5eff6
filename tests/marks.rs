//! The stored format. A change to a literal here orphans the objects of every running cluster.

use octavia_ingress_controller::balancer::{
    Identity, ListenerProtocol, Mark, Origin, Owner, Port, mark,
};
use regex::Regex;

const CLUSTER_ID: &str = "5b0c1e6e-3f3a-4d0b-9c59-0a1b2c3d4e5f";

fn ingress(namespace: &str, name: &str) -> Owner {
    Owner::Ingress {
        namespace: namespace.into(),
        name: name.into(),
    }
}

#[test]
fn names_and_marks_stay_as_they_were_released() {
    let identity = Identity::new("prod", CLUSTER_ID, "openstack");
    let web = ingress("shop", "web");
    let texts = [
        identity.load_balancer_name(&web),
        identity.load_balancer_name(&Owner::Group {
            namespace: "shop".into(),
            name: "all".into(),
        }),
        identity.load_balancer_name(&Owner::ClassGroup { name: "all".into() }),
        identity.load_balancer_description(&web, Origin::Created),
        identity.load_balancer_description(&web, Origin::AdoptedWithHttp),
        identity.load_balancer_description(&web, Origin::AdoptedWithoutHttp),
        identity.floating_ip_description(&web, false),
        identity.floating_ip_description(&web, true),
        identity.security_group_name(),
        identity.security_group_description(),
        identity.secret_name(&web, "shop/web-tls", "00112233445566778899aabbccddeeff"),
        mark::tuned(["timeout_client_data", "tls_versions"]),
        mark::listener_name(
            "kube_ingress_prod_shop_web",
            Port(8080),
            ListenerProtocol::Http,
        ),
    ];
    insta::assert_snapshot!(texts.join("\n"));
}

#[test]
fn the_longest_names_fit_stay_distinct_and_are_found_by_magnum() {
    let cluster = "c".repeat(90);
    let identity = Identity::new(&cluster, &"i".repeat(40), &"k".repeat(253));
    let [a, b] = ["a", "b"].map(|last| ingress(&"n".repeat(63), &("x".repeat(252) + last)));
    assert_ne!(
        identity.load_balancer_name(&a),
        identity.load_balancer_name(&b)
    );

    let balancer = identity.load_balancer_description(&a, Origin::AdoptedWithHttp);
    let address = identity.floating_ip_description(&a, true);
    let secret = identity.secret_name(&a, &"s".repeat(317), &"f".repeat(32));
    for text in [
        &identity.load_balancer_name(&a),
        &balancer,
        &address,
        &secret,
    ] {
        assert!(text.len() <= 255, "{text}");
    }
    let matches = |pattern: String, text| Regex::new(&pattern).unwrap().is_match(text);
    assert!(matches(
        format!("^Kubernetes .+ from cluster {cluster}"),
        &balancer
    ));
    assert!(matches(
        format!("^Floating IP for Kubernetes .+ from cluster {cluster}$"),
        &address
    ));

    let marks = [
        Mark::in_description(&balancer),
        Mark::in_description(&address),
        Mark::in_secret_name(&secret),
    ];
    for mark in marks {
        assert!(identity.owns_for(&a.key(), mark.clone()) && !identity.owns_for(&b.key(), mark));
    }
    assert!(mark::secret_is_from(&secret, &"s".repeat(317)));
    assert_eq!(mark::secret_fingerprint(&secret), Some(&*"f".repeat(32)));
}

#[test]
fn the_cluster_id_in_a_mark_takes_that_cluster_over_whatever_it_was_made_from() {
    for id in [CLUSTER_ID, "with: odd] [characters", &"long".repeat(40)] {
        let old = Identity::new("prod", id, "openstack");
        let mark =
            Mark::in_description(&old.floating_ip_description(&ingress("a", "b"), false)).unwrap();
        assert!(!Identity::new("prod", "another", "openstack").owns(&mark));
        assert!(Identity::new("prod", &mark.cluster_id, "openstack").wrote(&mark));
    }
}

#[test]
fn a_listener_is_ours_if_it_is_marked_or_is_one_of_the_two_released_ones() {
    use ListenerProtocol::{Http, Tcp, TerminatedHttps};
    let is_ours = |name, port, protocol| mark::is_our_listener(name, Port(port), protocol);
    let unmarked = "kube_ingress_prod_shop_web";
    assert!(is_ours(unmarked, 80, Http) && is_ours("", 443, TerminatedHttps));
    assert_eq!(mark::listener_name(unmarked, Port::HTTP, Http), unmarked);
    assert!(!is_ours(unmarked, 8080, Http) && !is_ours(unmarked, 443, Tcp));

    let marked = mark::listener_name(&"n".repeat(255), Port(8080), Tcp);
    assert!(marked.len() <= 255 && is_ours(&marked, 8080, Tcp));
    assert!(!is_ours(&marked, 8081, Tcp), "the name was copied by hand");
}
