//! The cluster's security group.

use octavia_ingress_controller::balancer::{
    Id, Identity, NetworkPort, SecurityGroup, SecurityGroupRule,
};
use octavia_ingress_controller::plan::security_group::{self, Needs};

fn identity() -> Identity {
    Identity::new("prod", "id", "openstack")
}

fn rule(port: u16) -> SecurityGroupRule {
    SecurityGroupRule {
        port,
        from: "10.0.0.0/24".parse().unwrap(),
    }
}

fn group(id: &str, ports: &[u16]) -> SecurityGroup {
    let rules = ports
        .iter()
        .map(|port| (Id::from(format!("r{port}")), Some(rule(*port))))
        .collect();
    SecurityGroup {
        id: id.into(),
        name: String::new(),
        description: identity().security_group_description(),
        rules,
    }
}

fn port(id: &str, network: &str, host: u8, groups: &[&str]) -> NetworkPort {
    NetworkPort {
        id: id.into(),
        network: network.into(),
        addresses: vec![[10, 0, 0, host].into()],
        groups: groups.iter().map(Id::from).collect(),
        secured: true,
        revision: Some(1),
    }
}

fn needs(ports: &[u16]) -> Needs {
    Needs {
        rules: ports.iter().copied().map(rule).collect(),
        nodes: [[10, 0, 0, 1].into()].into(),
        networks: ["net".into()].into(),
        complete: true,
        ..Needs::default()
    }
}

fn plan(needs: &Needs, groups: &[SecurityGroup], ports: &[NetworkPort]) -> Vec<String> {
    security_group::plan(&identity(), needs, groups, ports)
        .iter()
        .map(ToString::to_string)
        .collect()
}

#[test]
fn access_is_given_before_any_is_taken_away_and_only_once_all_needs_are_known() {
    let (groups, ports) = (
        [group("g", &[1])],
        [
            port("new", "net", 1, &["default"]),
            port("old", "net", 2, &["g"]),
        ],
    );
    let expected = [
        "open the members' port 2 to 10.0.0.0/24",
        "set the security groups of port new to [default, g]",
        "set the security groups of port old to []",
        "delete the unused security group rule r1",
    ];
    assert_eq!(plan(&needs(&[2]), &groups, &ports), expected);
    assert_eq!(
        plan(
            &Needs {
                complete: false,
                ..needs(&[2])
            },
            &groups,
            &ports
        ),
        expected[..2]
    );
}

#[test]
fn the_group_comes_with_the_first_need_and_goes_with_the_last() {
    assert_eq!(
        plan(&needs(&[1]), &[], &[]),
        ["create security group kube_ingress_prod"]
    );
    let (groups, ports) = ([group("g", &[1])], [port("p", "net", 1, &["g"])]);
    assert_eq!(
        plan(&needs(&[]), &groups, &ports),
        [
            "set the security groups of port p to []",
            "delete security group g"
        ]
    );
    assert!(
        plan(
            &Needs {
                complete: false,
                ..needs(&[])
            },
            &groups,
            &ports
        )
        .is_empty()
    );
}

#[test]
fn a_node_swaps_the_go_controllers_group_for_ours_in_one_write() {
    let needs = Needs {
        members: [[10, 0, 0, 2].into()].into(),
        replaced: ["go".into()].into(),
        ..needs(&[1])
    };
    let steps = plan(&needs, &[group("g", &[1])], &[port("p", "net", 2, &["go"])]);
    assert_eq!(
        steps,
        [
            "set the security groups of port p to [g]",
            "delete security group go"
        ]
    );
}

#[test]
fn an_unsecured_port_and_a_namesake_on_another_network_are_left_alone() {
    let ports = [
        NetworkPort {
            secured: false,
            ..port("open", "net", 1, &[])
        },
        port("stranger", "other", 1, &[]),
    ];
    assert!(plan(&needs(&[1]), &[group("g", &[1])], &ports).is_empty());
}
