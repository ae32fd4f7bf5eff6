use itertools::Itertools;
use serde_json::{Value, json};

use super::body::{self, Dialect};
use super::{wire, write};
use crate::balancer::{
    Action, Compare, CreateOptions, Field, HealthCheck, Id, Listener, ListenerConfig,
    ListenerProtocol, LoadBalancer, Member, Monitor, Policy, PolicyConfig, Pool, PoolSettings,
    Port, Rule, Step, StoredRule, Summary, Version, Weight, mark,
};

const PIKE: Version = Version(0);
const CURRENT: Version = Version(30);

fn sent(step: &Step, version: Version) -> String {
    let barbican = "http://barbican/".parse().ok();
    let (request, _) = write::request(step, &Dialect { version, barbican }).unwrap();
    let url = request.url(&"http://octavia/".parse().unwrap());
    let body = request.body.map(|body| format!("\n  {body}"));
    format!("{} {url}{}", request.method, body.unwrap_or_default())
}

fn policy(action: Action<Id>) -> PolicyConfig {
    PolicyConfig {
        enabled: true,
        action,
        namespace: String::new(),
    }
}

fn create(tls: bool) -> Step {
    let (id, faulty) = (Id::from("placeholder"), false);
    let rule = Rule {
        field: Field::Path,
        key: None,
        compare: Compare::EqualTo,
        value: "/ping".into(),
        invert: false,
    };
    let pool = Pool {
        id: id.clone(),
        name: "web".into(),
        settings: PoolSettings {
            tls,
            ..PoolSettings::default()
        },
        members: vec![Member {
            id: None,
            address: "[2001:db8:0::1]:30080".parse().unwrap(),
            weight: Weight::default(),
            subnet: None,
            faulty,
        }],
        monitor: Some(Monitor {
            id: id.clone(),
            check: HealthCheck::Tcp,
            faulty,
        }),
        ..Pool::default()
    };
    let listener = Listener {
        id: id.clone(),
        port: Port::HTTP,
        protocol: ListenerProtocol::Http,
        config: ListenerConfig {
            enabled: true,
            default_pool: Some(id.clone()),
            ..ListenerConfig::default()
        },
        policies: vec![Policy {
            id: id.clone(),
            config: policy(Action::Forward(id.clone())),
            rules: vec![StoredRule { id, rule, faulty }],
            faulty,
        }],
        faulty,
    };
    let tree = LoadBalancer {
        summary: Summary {
            name: "lb".into(),
            ..Summary::default()
        },
        listeners: vec![listener],
        pools: vec![pool],
        ..LoadBalancer::default()
    };
    Step::CreateLoadBalancer {
        tree: tree.into(),
        options: CreateOptions {
            subnet: "subnet".into(),
            ..CreateOptions::default()
        },
    }
}

fn repairs() -> [Step; 2] {
    let (id, pool) = (Id::from("id"), Id::from("pool"));
    [
        Step::UpdatePool {
            id: pool.clone(),
            name: "web".into(),
            settings: PoolSettings::default(),
        },
        Step::UpdateMember {
            id,
            pool,
            weight: Weight(1),
        },
    ]
}

fn update_listener(from: &ListenerConfig, to: &ListenerConfig) -> Step {
    Step::UpdateListener {
        id: "id".into(),
        from: from.clone().into(),
        to: to.clone().into(),
    }
}

#[test]
fn pike_gets_only_the_fields_that_it_knows() {
    let steps = [create(false)].into_iter().chain(repairs());
    insta::assert_snapshot!(steps.map(|step| sent(&step, PIKE)).join("\n"));
}

#[test]
fn current_octavia_gets_what_differs_and_nulls_for_what_is_reset() {
    let plain = ListenerConfig {
        enabled: true,
        certificates: vec!["one".into()],
        ..ListenerConfig::default()
    };
    let mut rich = ListenerConfig {
        default_pool: Some("pool".into()),
        ..plain.clone()
    };
    rich.certificates.push("two".into());
    rich.settings.allowed = ["192.0.2.0/24".parse().unwrap()].into();
    rich.settings.forwarded_headers = ["X-Forwarded-For".into()].into();
    rich.settings.tuning.timeout_client_data = Some(1000);
    let steps = [
        create(true),
        update_listener(&plain, &plain),
        update_listener(&plain, &rich),
        update_listener(&rich, &plain),
        Step::SetMembers {
            pool: "pool".into(),
            members: [("192.0.2.1:80", 1), ("192.0.2.2:80", 9)]
                .map(|(address, weight)| (address.parse().unwrap(), Weight(weight)))
                .into(),
            subnet: Some("subnet".into()),
        },
        Step::UpdatePolicy {
            id: "id".into(),
            index: Some(0),
            config: policy(Action::Redirect("https://example.com".into())),
        },
        Step::DeleteLoadBalancer { id: "id".into() },
    ];
    let steps = steps.into_iter().chain(repairs());
    insta::assert_snapshot!(steps.map(|step| sent(&step, CURRENT)).join("\n"));
}

#[test]
fn an_allow_list_is_sent_even_where_it_will_be_refused() {
    let mut closed = ListenerConfig::default();
    closed.settings.allowed = ["192.0.2.0/24".parse().unwrap()].into();
    let step = update_listener(&ListenerConfig::default(), &closed);
    assert!(sent(&step, PIKE).contains("allowed_cidrs"));
}

/// Reads `object` with `fields` added, as Octavia would send it.
fn read<T: serde::de::DeserializeOwned>(mut object: Value, fields: Value) -> T {
    let common = json!({"id": "id", "provisioning_status": "ACTIVE", "admin_state_up": true});
    let added = [common, fields].map(|it| it.as_object().unwrap().clone());
    let fields = object.as_object_mut().unwrap();
    fields.extend(added.into_iter().flatten());
    serde_json::from_value(object).unwrap()
}

fn observed_listener(fields: Value) -> Option<Listener> {
    let https = json!({"l7policies": [], "protocol": "TERMINATED_HTTPS", "protocol_port": 443});
    read::<wire::Listener>(https, fields).normalise(Vec::new())
}

#[test]
fn the_go_controllers_listener_reads_as_default_settings() {
    let listener = observed_listener(json!({
        "allowed_cidrs": ["0.0.0.0/0"],
        "timeout_client_data": 50_000,
        "default_tls_container_ref": "http://localhost/v1/secrets/m",
        "sni_container_refs": ["http://h/v1/secrets/z", "http://h/v1/secrets/m", "http://h/v1/secrets/a"],
    }));
    let certificates = ["m", "a", "z"].map(Id::from).into();
    let expected = ListenerConfig {
        enabled: true,
        certificates,
        ..ListenerConfig::default()
    };
    assert_eq!(listener.unwrap().config, expected);
}

#[test]
fn only_the_tuning_that_we_set_is_observed() {
    let listener = observed_listener(json!({
        "description": mark::tuned(["timeout_member_data"]),
        "timeout_client_data": 1,
        "timeout_member_data": 2,
    }));
    let tuning = listener.unwrap().config.settings.tuning;
    assert_eq!(
        (tuning.timeout_client_data, tuning.timeout_member_data),
        (None, Some(2))
    );
}

#[test]
fn a_listener_on_another_port_or_protocol_is_ours_only_with_the_mark() {
    assert_eq!(observed_listener(json!({"protocol_port": 8443})), None);
    assert_eq!(observed_listener(json!({"protocol": "TCP"})), None);
    let name = mark::listener_name("lb", Port::HTTPS, ListenerProtocol::Tcp);
    let marked = observed_listener(json!({"protocol": "TCP", "name": name}));
    assert_eq!(marked.unwrap().protocol, ListenerProtocol::Tcp);
}

#[test]
fn header_rules_and_weights_are_read_as_they_were_written() {
    let rule = Rule {
        field: Field::Header,
        key: Some("X-Canary".into()),
        compare: Compare::EqualTo,
        value: "always".into(),
        invert: true,
    };
    let stored: wire::Rule = read(json!(body::rule(&rule)), json!({}));
    assert_eq!(stored.normalise().rule, rule);

    let member = body::member("192.0.2.1:80".parse().unwrap(), Weight(9), None);
    let member = read::<wire::Member>(json!(member), json!({})).normalise();
    assert_eq!((member.weight, member.faulty), (Weight(9), false));
}
