//! Load balancers that the Go controller built.

use octavia_ingress_controller::balancer::{
    Action, Compare, Field, Listener, ListenerCertificate, ListenerConfig, ListenerProtocol,
    LoadBalancer, Policy, PolicyConfig, Port, Rule, StoredRule, StoredSecret, Summary,
};
use octavia_ingress_controller::model::{Ingress, PathKind, Tls};

use crate::world::{World, answer, certificate, ingress, name, rule};

const HOST: &str = "a.example.com";
const CHALLENGE: &str = "/.well-known/acme-challenge/token";

fn with_tls(annotations: &[(&str, &str)]) -> Ingress {
    Ingress {
        tls: vec![Tls {
            hosts: vec![HOST.into()],
            secret: Some("tls".into()),
        }],
        ..ingress(
            "web",
            annotations,
            vec![rule(HOST, "/", PathKind::Prefix, "web")],
        )
    }
}

fn left_by_go(port: Port, compare: Compare, host_rule: &str) -> World {
    let policy = Policy {
        id: "policy".into(),
        config: PolicyConfig {
            enabled: true,
            action: Action::Forward("pool".into()),
            namespace: String::new(),
        },
        rules: vec![StoredRule {
            id: "rule".into(),
            rule: Rule {
                field: Field::HostName,
                key: None,
                compare,
                value: host_rule.into(),
                invert: false,
            },
            faulty: false,
        }],
        faulty: false,
    };
    let config = ListenerConfig {
        enabled: true,
        certificates: (port == Port::HTTPS)
            .then(|| "secret".into())
            .into_iter()
            .collect(),
        ..ListenerConfig::default()
    };
    let mut world = World::new();
    world.observed.load_balancer = Some(LoadBalancer {
        summary: Summary {
            name: "kube_ingress_prod_default_web".into(),
            ..Summary::default()
        },
        listeners: vec![Listener {
            id: "listener".into(),
            port,
            protocol: match port {
                Port::HTTPS => ListenerProtocol::TerminatedHttps,
                _ => ListenerProtocol::Http,
            },
            config,
            policies: vec![policy],
            faulty: false,
        }],
        ..LoadBalancer::default()
    });
    world.observed.secrets = vec![StoredSecret {
        id: "secret".into(),
        name: "kube_ingress_prod_default_web_tls".into(),
    }];
    (world.cluster.resources.secrets).insert(name("tls"), Ok(certificate(&[HOST])));
    world.add(with_tls(&[]));
    world
}

fn left_with_https() -> World {
    left_by_go(Port::HTTPS, Compare::Regex, r"^a\.example\.com(:443)?$")
}

fn plain_answer(world: &World, path: &str) -> String {
    answer(&world.translate(), Port::HTTP, HOST, path)
}

#[test]
fn a_closed_port_80_stays_closed_until_ssl_redirect_is_set() {
    let mut world = left_with_https();
    assert_eq!(plain_answer(&world, "/"), "refused");
    world.add(with_tls(&[("ssl-redirect", "true")]));
    assert_eq!(plain_answer(&world, "/"), "308 https://a.example.com");
}

#[test]
fn a_closed_port_80_opens_for_challenges_alone() {
    let mut world = left_with_https();
    world.add(Ingress {
        acme_solver: true,
        ..ingress(
            "xsolver",
            &[],
            vec![rule(HOST, CHALLENGE, PathKind::Exact, "solver")],
        )
    });
    assert_eq!(plain_answer(&world, CHALLENGE), "Service default/solver:80");
    assert_eq!(plain_answer(&world, "/"), "503");
}

#[test]
fn a_serving_port_80_goes_on_serving_until_a_redirect_is_asked_for_and_possible() {
    let rules = [
        (Compare::Regex, r"^a\.example\.com(:80)?$"),
        (Compare::EqualTo, HOST),
    ];
    for (compare, value) in rules {
        let mut world = left_by_go(Port::HTTP, compare, value);
        assert_eq!(plain_answer(&world, "/"), "Service default/web:80");
        world.add(with_tls(&[("ssl-redirect", "true")]));
        assert_eq!(plain_answer(&world, "/"), "308 https://a.example.com");
        world.cluster.resources.secrets.clear();
        assert_eq!(plain_answer(&world, "/"), "Service default/web:80");
    }
}

#[test]
fn the_listener_keeps_its_headers_and_protocols() {
    let desired = left_with_https().translate().desired;
    assert_eq!(desired.listeners[&Port::HTTPS].settings, Default::default());
}

#[test]
fn its_secret_serves_on_api_2_0_unless_it_is_gone() {
    let mut world = left_with_https();
    world.api = 0;
    let desired = world.translate().desired;
    let last_good = ListenerCertificate::LastGood("secret".into());
    assert_eq!(desired.listeners[&Port::HTTPS].certificates, [last_good]);
    assert!(!desired.awaits_certificate);

    world.observed.secrets.clear();
    let desired = world.translate().desired;
    assert!(desired.listeners.is_empty() && desired.awaits_certificate);
}

#[test]
fn adoption_waits_where_following_the_ingress_would_close_or_expose_something() {
    let objection = |edit: fn(&mut World)| {
        let mut world = left_with_https();
        edit(&mut world);
        world.translate().desired.objection.unwrap_or("none")
    };
    assert_eq!(objection(|_| {}), "none");
    assert!(objection(|w| w.add(with_tls(&[("whitelist-source-range", "oops")]))).contains("503"));
    assert!(objection(|w| w.add(with_tls(&[("internal", "flase")]))).contains("floating IP"));

    fn without_tls(annotations: &[(&str, &str)]) -> Ingress {
        Ingress {
            tls: Vec::new(),
            ..with_tls(annotations)
        }
    }
    assert!(objection(|w| w.add(without_tls(&[]))).contains("no tls"));
    assert_eq!(
        objection(|w| w.add(without_tls(&[("ssl-redirect", "false")]))),
        "none"
    );

    fn restrict_by_hand(world: &mut World) {
        let listener = &mut world.observed.load_balancer.as_mut().unwrap().listeners[0];
        listener.config.settings.allowed = ["192.0.2.0/24".parse().unwrap()].into();
    }
    assert!(objection(restrict_by_hand).contains("allow-list"));
    let opened = |world: &mut World| {
        restrict_by_hand(world);
        world.add(with_tls(&[("whitelist-source-range", "0.0.0.0/0")]));
    };
    assert_eq!(objection(opened), "none");
}

#[test]
fn a_typo_in_ssl_redirect_neither_starts_nor_ends_a_redirect() {
    let mut world = left_by_go(Port::HTTP, Compare::EqualTo, HOST);
    world.add(with_tls(&[("ssl-redirect", "ture")]));
    assert_eq!(plain_answer(&world, "/"), "Service default/web:80");
    world.add(with_tls(&[("ssl-redirect", "true")]));
    world.converge();
    world.add(with_tls(&[("ssl-redirect", "ture")]));
    assert_eq!(plain_answer(&world, "/"), "308 https://a.example.com");
}
