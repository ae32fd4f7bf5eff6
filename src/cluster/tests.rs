//! Decodes manifests with the same code that reads the API server's answers.

use std::sync::Arc;

use jiff::Timestamp;

use super::overlay::{self, UNALLOCATED_NODE_PORT};
use crate::model::*;

fn read(manifests: &str) -> Snapshot {
    overlay::snapshot(manifests.as_bytes()).unwrap()
}

fn web() -> Name {
    Name::new("default", "web")
}

fn ingress(api_version: &str, spec: &str) -> Arc<Ingress> {
    let manifest = format!(
        "{{apiVersion: {api_version}, kind: Ingress, metadata: {{name: web}}, spec: {spec}}}"
    );
    read(&manifest).ingresses[&web()].clone()
}

#[test]
fn all_three_ingress_versions_give_one_model() {
    let v1 = "{defaultBackend: {service: {name: rest, port: {name: http}}},
        tls: [{hosts: [a.test], secretName: cert}, {secretName: ''}],
        rules: [{host: b.test}, {http: {paths: [
          {path: /a, pathType: Exact, backend: {service: {name: a, port: {number: 80}}}},
          {pathType: ImplementationSpecific, backend: {resource: {kind: Bucket, name: b}}}]}}]}";
    let beta = "{backend: {serviceName: rest, servicePort: http},
        tls: [{hosts: [a.test], secretName: cert}, {}],
        rules: [{host: b.test, http: null}, {host: '', http: {paths: [
          {path: /a, pathType: Exact, backend: {serviceName: a, servicePort: 80}},
          {backend: {resource: {kind: Bucket, name: b}}}]}}]}";
    let service = |name: &str, port| Target::Service {
        name: name.into(),
        port,
    };
    let paths = vec![
        Path {
            path: "/a".into(),
            kind: PathKind::Exact,
            target: service("a", PortRef::Number(80)),
        },
        Path {
            path: String::new(),
            kind: PathKind::ImplementationSpecific,
            target: Target::Resource("Bucket/b".into()),
        },
    ];
    let expected = Ingress {
        name: web(),
        default_backend: Some(service("rest", PortRef::Name("http".into()))),
        tls: vec![
            Tls {
                hosts: vec!["a.test".into()],
                secret: Some("cert".into()),
            },
            Tls::default(),
        ],
        rules: vec![
            HostRule {
                host: Some("b.test".into()),
                paths: Vec::new(),
            },
            HostRule { host: None, paths },
        ],
        ..Ingress::default()
    };
    assert_eq!(*ingress("networking.k8s.io/v1", v1), expected);
    assert_eq!(*ingress("networking.k8s.io/v1beta1", beta), expected);
    assert_eq!(*ingress("extensions/v1beta1", beta), expected);
}

#[test]
fn an_ingress_with_an_unreadable_spec_keeps_its_class() {
    let spec = "{ingressClassName: ours, rules: [{http: {paths: [{pathType: Regex}]}}]}";
    let ingress = ingress("networking.k8s.io/v1", spec);
    assert_eq!(ingress.class_name.as_deref(), Some("ours"));
    assert!(ingress.unreadable.as_ref().unwrap().contains("Regex"));
}

const SERVED: &str = "
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  name: web
  uid: u1
  resourceVersion: '7'
  creationTimestamp: 2020-01-01T00:00:00Z
  finalizers: [a/b]
  labels: {acme.cert-manager.io/http01-solver: 'true'}
  annotations:
    kubernetes.io/ingress.class: openstack
    kubectl.kubernetes.io/last-applied-configuration: '{}'
    nginx.ingress.kubernetes.io/canary: 'true'
    octavia.ingress.kubernetes.io/internal: 'false'
    octavia.ingress.kubernetes.io/state: here
status: {loadBalancer: {ingress: [{ip: 192.0.2.1}, {hostname: lb.test}]}}
---
apiVersion: v1
kind: Service
metadata: {name: web, uid: u2}
spec:
  type: NodePort
  externalTrafficPolicy: Local
  ports:
  - {name: dns, port: 53, protocol: UDP, nodePort: 30053}
  - {name: http, port: 80, nodePort: 30080}
";

#[test]
fn only_what_bears_on_a_load_balancer_is_kept() {
    let snapshot = read(SERVED);
    let ingress = &snapshot.ingresses[&web()];
    let annotations = [format!("{NGINX_PREFIX}canary"), format!("{PREFIX}internal")];
    assert!(ingress.annotations.keys().eq(&annotations));
    assert_eq!(ingress.class_annotation.as_deref(), Some("openstack"));
    assert_eq!(ingress.state.as_deref(), Some("here"));
    assert_eq!(ingress.addresses, ["192.0.2.1", "lb.test"]);
    assert!(ingress.acme_solver);

    let service = &snapshot.resources.services[&web()];
    let port = ServicePort {
        name: "http".into(),
        port: 80,
        target: PortRef::Number(80),
        node_port: Some(30080),
    };
    assert_eq!(service.ports, [port]);
    assert!(service.local_traffic);
}

#[test]
fn an_applied_object_keeps_what_the_server_gave_it() {
    let manifests = r#"{"apiVersion": "v1", "kind": "List", "items": [
      {"apiVersion": "extensions/v1beta1", "kind": "Ingress", "metadata": {"name": "web"}},
      {"apiVersion": "extensions/v1beta1", "kind": "Ingress", "metadata": {"name": "new"}},
      {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"type": "NodePort",
       "ports": [{"name": "http", "port": 8080}, {"name": "admin", "port": 81}]}},
      {"apiVersion": "serving.knative.dev/v1", "kind": "Service", "metadata": {"name": "web"}}]}"#;
    let (mut snapshot, now) = (read(SERVED), Timestamp::MAX);
    let before = snapshot.ingresses[&web()].clone();
    let names = overlay::apply(&mut snapshot, manifests.as_bytes(), "default", now).unwrap();

    assert_eq!(names, [Name::new("default", "new"), web()]);
    assert_eq!(snapshot.ingresses[&names[0]].created, now);
    let expected = Ingress {
        class_annotation: None,
        annotations: [].into(),
        acme_solver: false,
        ..Ingress::clone(&before)
    };
    assert_eq!(*snapshot.ingresses[&web()], expected);
    let service = &snapshot.resources.services[&web()];
    let node_ports: Vec<_> = service.ports.iter().map(|port| port.node_port).collect();
    assert_eq!(node_ports, [Some(30080), Some(UNALLOCATED_NODE_PORT)]);
    assert_eq!(service.uid, "u2");
}

#[test]
fn a_node_offers_its_internal_addresses_first() {
    let snapshot = read(
        "{apiVersion: v1, kind: Node, metadata: {name: one}, spec: {unschedulable: true}, status: {
          conditions: [{type: DiskPressure, status: 'True'}, {type: Ready, status: Unknown}],
          addresses: [{type: ExternalIP, address: 192.0.2.1}, {type: Hostname, address: one},
            {type: InternalIP, address: 'fd00::1'}, {type: InternalIP, address: 10.0.0.1}]}}",
    );
    let addresses = ["fd00::1", "10.0.0.1", "192.0.2.1"];
    let expected = Node {
        name: "one".into(),
        addresses: addresses.map(|text| text.parse().unwrap()).into(),
        ready: false,
        schedulable: false,
        selected: true,
    };
    assert_eq!(*snapshot.resources.nodes, [expected]);
}

#[test]
fn slices_and_endpoints_give_one_model() {
    let slice = |name, endpoints| {
        format!(
            "---\n{{apiVersion: discovery.k8s.io/v1, kind: EndpointSlice, ports: [{{name: http, port: 80}}],
             metadata: {{name: {name}, labels: {{kubernetes.io/service-name: web}}}}, endpoints: {endpoints}}}\n"
        )
    };
    let ready = "{addresses: [10.0.0.1], nodeName: one}";
    let leaving = "{addresses: [10.0.0.2], conditions: {ready: true, terminating: true}}";
    let slices = slice("a", format!("[{leaving}, {ready}]")) + &slice("b", format!("[{ready}]"));
    let endpoints = "{apiVersion: v1, kind: Endpoints, metadata: {name: web}, subsets: [{
        ports: [{name: http, port: 80}, {name: dns, port: 53, protocol: UDP}],
        addresses: [{ip: 10.0.0.1, nodeName: one}], notReadyAddresses: [{ip: 10.0.0.2}]}]}";
    let endpoint = |address: &str, node: Option<&str>, ready| Endpoint {
        address: address.parse().unwrap(),
        ports: [("http".into(), 80)].into(),
        node: node.map(Into::into),
        ready,
    };
    let expected = Ok(Arc::new(vec![
        endpoint("10.0.0.1", Some("one"), true),
        endpoint("10.0.0.2", None, false),
    ]));
    assert_eq!(read(&slices).resources.endpoints[&web()], expected);
    assert_eq!(read(endpoints).resources.endpoints[&web()], expected);
}

#[test]
fn no_error_about_a_secret_quotes_it() {
    let error = |data| {
        let manifest = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: web}}\n{data}");
        match overlay::snapshot(manifest.as_bytes()) {
            Ok(snapshot) => snapshot.resources.secrets[&web()].clone().unwrap_err(),
            Err(error) => error.to_string(),
        }
    };
    assert_eq!(error("data: hush"), "it has no tls.crt");
    assert_eq!(
        error("data: {tls.crt: '', tls.key: hush!}"),
        "its tls.key is not base64"
    );
    assert_eq!(
        error("data: {tls.key: *hush}"),
        "not valid YAML or JSON at line 4"
    );
    assert!(!error("stringData: {tls.crt: hush, tls.key: hush}").contains("hush"));
}

#[test]
fn a_bad_manifest_is_named_and_changes_nothing() {
    let bad = "---\n{apiVersion: v1, kind: Service, metadata: {name: db}, spec: {ports: [{}]}}";
    let (mut snapshot, manifests) = (Snapshot::default(), format!("{SERVED}{bad}"));
    let outcome = overlay::apply(&mut snapshot, manifests.as_bytes(), "a", Timestamp::MAX);
    assert_eq!(
        outcome.unwrap_err().to_string(),
        "cannot read Service \"db\": missing field `port`"
    );
    assert_eq!(snapshot, Snapshot::default());
}
