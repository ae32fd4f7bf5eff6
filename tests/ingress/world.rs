//! A cluster and one load balancer, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ipnet::IpNet;
use jiff::Timestamp;
use octavia_ingress_controller::balancer::{
    Action, Capabilities, CreateOptions, Identity, Observed, Owner, Port, Version,
};
use octavia_ingress_controller::certificate::Certificate;
use octavia_ingress_controller::cluster::overlay;
use octavia_ingress_controller::compile::{self, Compiled, Current, InUse};
use octavia_ingress_controller::ingress::{
    Defaults, Input, ParsedClass, ParsedIngress, references, translate,
};
use octavia_ingress_controller::model::{
    HostRule, Ingress, Name, Node, PREFIX, Path, PathKind, PortRef, Resources, Service,
    ServiceKind, ServicePort, Snapshot, Target,
};
use octavia_ingress_controller::plan::{self, Context, Obstacles};
use rcgen::{CertificateParams, DnType, KeyPair};

use crate::haproxy;

pub struct World {
    pub cluster: Snapshot,
    pub leaving: BTreeSet<Name>,
    /// By default, the one that the first Ingress asks for.
    pub owner: Option<Owner>,
    pub defaults: Defaults,
    pub observed: Observed,
    pub api: u16,
    pub vip_subnet: IpNet,
    pub member_subnet: Option<IpNet>,
    pub refused: BTreeMap<String, String>,
    writes: usize,
}

impl World {
    /// Two nodes, and the newest Octavia.
    pub fn new() -> Self {
        let mut cluster = Snapshot::default();
        cluster.resources.nodes = Arc::new((1..=2).map(node).collect());
        Self {
            cluster,
            leaving: BTreeSet::new(),
            owner: None,
            defaults: Defaults::default(),
            observed: Observed::default(),
            api: 30,
            vip_subnet: "10.0.0.0/16".parse().unwrap(),
            member_subnet: None,
            refused: BTreeMap::new(),
            writes: 0,
        }
    }

    pub fn apply(&mut self, manifests: &str) {
        let new = overlay::snapshot(manifests.as_bytes()).unwrap();
        let resources = &mut self.cluster.resources;
        resources.services.extend(new.resources.services);
        resources.endpoints.extend(new.resources.endpoints);
        if !new.resources.nodes.is_empty() {
            resources.nodes = new.resources.nodes;
        }
        self.cluster.classes.extend(new.classes);
        for ingress in new.ingresses.into_values() {
            self.add(Arc::unwrap_or_clone(ingress));
        }
    }

    /// Each Service that it names becomes a NodePort one, unless it exists or is called `missing`.
    pub fn add(&mut self, ingress: Ingress) {
        let services = &mut self.cluster.resources.services;
        let paths = ingress.rules.iter().flat_map(|rule| &rule.paths);
        for target in paths.map(|p| &p.target).chain(&ingress.default_backend) {
            if let Target::Service { name, .. } = target
                && name != "missing"
            {
                let node_port = 30_001 + u16::try_from(services.len()).unwrap();
                let name = Name::new(&ingress.name.namespace, name);
                services
                    .entry(name)
                    .or_insert_with(|| node_port_service(node_port));
            }
        }
        (self.cluster.ingresses).insert(ingress.name.clone(), ingress.into());
    }

    pub fn ingresses(&self) -> Vec<ParsedIngress> {
        let class = self.cluster.classes.values().next();
        let class = class.map(|it| Arc::new(ParsedClass::new(it)));
        let parse = |ingress: &Arc<Ingress>| ParsedIngress {
            is_leaving: self.leaving.contains(&ingress.name),
            ..ParsedIngress::new(Arc::clone(ingress), class.clone())
        };
        self.cluster.ingresses.values().map(parse).collect()
    }

    pub fn owner(&self) -> Owner {
        let first = || {
            self.ingresses()
                .iter()
                .find_map(ParsedIngress::owner)
                .unwrap()
        };
        self.owner.clone().unwrap_or_else(first)
    }

    pub fn translate(&self) -> Compiled {
        self.translate_for(&self.ingresses())
    }

    fn in_use(&self, owner: &Owner, ingresses: &[ParsedIngress]) -> InUse {
        let usage = compile::Usage {
            owner,
            backends: &ingresses
                .iter()
                .flat_map(|it| it.backends())
                .collect::<Vec<_>>(),
            resources: &self.cluster.resources,
            observed: &self.observed,
            known: &InUse::new(),
        };
        usage.in_use()
    }

    /// Gives it only what `references` names, so every test checks that this is enough.
    pub fn translate_for(&self, ingresses: &[ParsedIngress]) -> Compiled {
        let (owner, all) = (&self.owner(), &self.cluster.resources);
        let in_use = &self.in_use(owner, ingresses);
        let (services, watched) = references(owner, ingresses, &self.defaults, in_use, all);
        let resources = &Resources {
            services: pick(&all.services, &services),
            nodes: Arc::clone(&all.nodes),
            secrets: pick(&all.secrets, &watched.secrets),
            endpoints: pick(&all.endpoints, &watched.endpoints),
        };
        let capabilities = &Capabilities::of(Version(self.api));
        let current = Current::new(compile::Context {
            owner,
            resources,
            observed: &self.observed,
            in_use,
            capabilities,
            vip_subnet: self.vip_subnet,
            member_subnet: self.member_subnet,
            refused: &self.refused,
            now: "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap(),
        });
        let input = Input {
            ingresses,
            guarded: &[],
            defaults: &self.defaults,
            former: None,
        };
        compile::compile(translate(&input, &current), &current)
    }

    /// Takes the planner's steps, and checks that translating again asks for the same.
    pub fn converge(&mut self) -> Compiled {
        let owner = self.owner();
        let compiled = self.translate();
        let context = Context {
            identity: &Identity::new("prod", "id", "openstack"),
            owner: &owner,
            options: &CreateOptions {
                floating_network: Some("public".into()),
                ..CreateOptions::default()
            },
            capabilities: &Capabilities::of(Version(self.api)),
            published: &BTreeSet::new(),
            has_served: false,
            abandoned_ports: &[],
            reserved: &BTreeSet::new(),
            revocations: &BTreeMap::new(),
            guarded_pools: &BTreeSet::new(),
            obstacles: &Obstacles::default(),
        };
        for round in 0.. {
            let plan = plan::plan(&context, &compiled.desired, &self.observed);
            let Some(planned) = plan.steps.into_iter().next() else {
                break;
            };
            assert!(round < 1_000, "no end to: {}", planned.description);
            self.writes += 1;
            self.observed.apply(
                planned
                    .step
                    .created_as(format!("id-{}", self.writes).into()),
            );
            let summary = self
                .observed
                .load_balancer
                .as_mut()
                .map(|lb| &mut lb.summary);
            if let Some(summary) = summary {
                summary.status = Default::default();
                summary.vip_port = Some("vip".into());
            }
            assert_eq!(
                self.translate().desired,
                compiled.desired,
                "after: {}",
                planned.description
            );
        }
        self.owner = Some(owner);
        compiled
    }
}

/// What becomes of a request: `refused`, `503`, a redirect, or the label of a pool.
pub fn answer(compiled: &Compiled, port: Port, host: &str, path: &str) -> String {
    let Some(listener) = compiled.desired.listeners.get(&port) else {
        return "refused".into();
    };
    let policies = listener.routes.iter().map(|r| (&r.rules, &r.action));
    let pool = match haproxy::evaluate(policies, host, path) {
        Some(Action::Redirect(prefix)) => return format!("308 {prefix}"),
        Some(action) => action.pool(),
        None => listener.default_pool.as_ref(),
    };
    let backend = pool.map(|pool| &compiled.desired.pools[pool]);
    let backend = backend.filter(|backend| !backend.members.is_empty());
    backend.map_or("503".into(), |backend| backend.label.clone())
}

pub fn name(text: &str) -> Name {
    let (namespace, name) = text.split_once('/').unwrap_or(("default", text));
    Name::new(namespace, name)
}

pub fn ingress(full_name: &str, annotations: &[(&str, &str)], rules: Vec<HostRule>) -> Ingress {
    let annotation = |(key, value): &(&str, &str)| (format!("{PREFIX}{key}"), value.to_string());
    Ingress {
        name: name(full_name),
        annotations: annotations.iter().map(annotation).collect(),
        rules,
        ..Ingress::default()
    }
}

pub fn rule(host: &str, path: &str, kind: PathKind, service: &str) -> HostRule {
    HostRule {
        host: (!host.is_empty()).then(|| host.to_owned()),
        paths: vec![Path {
            path: path.to_owned(),
            kind,
            target: target(service),
        }],
    }
}

pub fn target(service: &str) -> Target {
    Target::Service {
        name: service.to_owned(),
        port: PortRef::Number(80),
    }
}

pub fn node(number: u16) -> Node {
    let [high, low] = number.to_be_bytes();
    Node {
        name: format!("node-{number}"),
        addresses: vec![[10, 0, high, low].into()],
        ready: true,
        schedulable: true,
        selected: true,
    }
}

pub fn node_port_service(node_port: u16) -> Arc<Service> {
    Arc::new(Service {
        kind: ServiceKind::NodePort,
        ports: vec![ServicePort {
            name: "http".into(),
            port: 80,
            target: PortRef::Number(8080),
            node_port: Some(node_port),
        }],
        ..Service::default()
    })
}

/// Self-signed. Its words are DNS names, `cn=NAME` and `expires=DATE`.
pub fn certificate(words: &[&str]) -> Arc<Certificate> {
    let option = |key| words.iter().find_map(|word| word.strip_prefix(key));
    let names = words.iter().filter(|word| !word.contains('='));
    let mut params =
        CertificateParams::new(names.map(|n| n.to_string()).collect::<Vec<_>>()).unwrap();
    match option("cn=") {
        Some("") => params.distinguished_name = rcgen::DistinguishedName::new(),
        Some(name) => params.distinguished_name.push(DnType::CommonName, name),
        None => {}
    }
    if let Some(date) = option("expires=") {
        let date: jiff::civil::Date = date.parse().unwrap();
        let (month, day) = (date.month().unsigned_abs(), date.day().unsigned_abs());
        params.not_after = rcgen::date_time_ymd(date.year().into(), month, day);
    }
    let key = KeyPair::generate().unwrap();
    let chain = params.self_signed(&key).unwrap().pem();
    Certificate::from_pem(chain.as_bytes(), key.serialize_pem().as_bytes())
        .unwrap()
        .into()
}

fn pick<T: Clone>(all: &BTreeMap<Name, T>, names: &BTreeSet<Name>) -> BTreeMap<Name, T> {
    let entry = |name: &Name| Some((name.clone(), all.get(name)?.clone()));
    names.iter().filter_map(entry).collect()
}
