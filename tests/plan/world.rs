//! One Ingress and what has been written for it, as plain data.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Arc, LazyLock};

use jiff::Timestamp;
use octavia_ingress_controller::balancer::{
    Capabilities, CreateOptions, Desired, Id, Identity, Observed, Owner, Step, Version,
};
use octavia_ingress_controller::certificate::Certificate;
use octavia_ingress_controller::compile::{self, Compiled, Current, InUse};
use octavia_ingress_controller::ingress::{self, Defaults, Input, ParsedIngress};
use octavia_ingress_controller::model::{
    HostRule, Ingress, Name, Node, PREFIX, Path, PathKind, PortRef, Resources, Service,
    ServiceKind, ServicePort, Target, Tls,
};
use octavia_ingress_controller::plan::{self, Context, Obstacles, Plan, Planned, ReclaimPolicy};

pub const TLS_HOSTS: [&str; 2] = ["a.test", "b.test"];
pub const VIP: &str = "10.0.0.100";

/// Two generations for each host.
static CERTIFICATES: LazyLock<[[Arc<Certificate>; 2]; 2]> = LazyLock::new(|| {
    TLS_HOSTS.map(|host| {
        [(); 2].map(|()| {
            let pair = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
            let (chain, key) = (pair.cert.pem(), pair.signing_key.serialize_pem());
            Arc::new(Certificate::from_pem(chain.as_bytes(), key.as_bytes()).unwrap())
        })
    })
});

#[derive(Clone, Debug)]
pub struct World {
    pub ingress: Ingress,
    /// The other Ingresses, if `owner` is a group.
    pub neighbours: Vec<Arc<Ingress>>,
    pub resources: Resources,
    pub observed: Observed,
    pub capabilities: Capabilities,
    pub published: BTreeSet<IpAddr>,
    pub has_served: bool,
    pub identity: Identity,
    pub owner: Owner,
    pub obstacles: Obstacles,
    /// Changes the desired state in ways that no Ingress can ask for.
    pub edit: fn(&mut Desired),
    written: usize,
}

/// The Service `s<n>` has the node port 30000 + n.
pub fn service(n: u16) -> Target {
    Target::Service {
        name: format!("s{n}"),
        port: PortRef::Number(80),
    }
}

pub fn rule(host: &str, path: &str, kind: PathKind, backend: u16) -> HostRule {
    HostRule {
        host: Some(host.to_owned()).filter(|host| !host.is_empty()),
        paths: vec![Path {
            path: path.to_owned(),
            kind,
            target: service(backend),
        }],
    }
}

impl World {
    pub fn new(services: u16) -> Self {
        let service = |n| {
            let (name, target) = (String::new(), PortRef::Number(8080));
            let ports = vec![ServicePort {
                name,
                port: 80,
                target,
                node_port: Some(30_000 + n),
            }];
            let service = Service {
                kind: ServiceKind::NodePort,
                ports,
                ..Service::default()
            };
            (Name::new("shop", format!("s{n}")), Arc::new(service))
        };
        let mut world = Self {
            ingress: Ingress {
                name: Name::new("shop", "web"),
                ..Ingress::default()
            },
            resources: Resources {
                services: (0..services).map(service).collect(),
                ..Resources::default()
            },
            neighbours: Vec::new(),
            observed: Observed::default(),
            capabilities: Capabilities::of(Version(30)),
            published: BTreeSet::new(),
            has_served: false,
            identity: Identity::new("prod", "id", "openstack"),
            owner: Owner::Ingress {
                namespace: "shop".into(),
                name: "web".into(),
            },
            obstacles: Obstacles::default(),
            edit: |_| {},
            written: 0,
        };
        world.set_nodes(1..=3);
        world
    }

    pub fn set_nodes(&mut self, numbers: impl IntoIterator<Item = u16>) {
        let node = |n: u16| Node {
            name: format!("node-{n:04}"),
            addresses: vec![[10, 0, (n / 250 + 1) as u8, (n % 250) as u8].into()],
            ready: true,
            schedulable: true,
            selected: true,
        };
        self.resources.nodes = Arc::new(numbers.into_iter().map(node).collect());
    }

    /// For each of [`TLS_HOSTS`], the generation of its certificate, if it has one.
    pub fn set_tls(&mut self, generations: [Option<usize>; 2]) {
        self.ingress.tls.clear();
        for ((host, certificates), generation) in
            TLS_HOSTS.iter().zip(&*CERTIFICATES).zip(generations)
        {
            let Some(generation) = generation else {
                continue;
            };
            self.ingress.tls.push(Tls {
                hosts: vec![(*host).into()],
                secret: Some((*host).into()),
            });
            self.resources.secrets.insert(
                Name::new("shop", *host),
                Ok(certificates[generation].clone()),
            );
        }
    }

    /// An empty value removes the annotation.
    pub fn annotate(&mut self, name: &str, value: &str) {
        self.ingress
            .annotations
            .insert(format!("{PREFIX}{name}"), value.into());
        self.ingress
            .annotations
            .retain(|_, value| !value.is_empty());
    }

    fn ingresses(&self) -> Vec<ParsedIngress> {
        let parse = |ingress| ParsedIngress::new(ingress, None);
        let all = [self.ingress.clone().into()]
            .into_iter()
            .chain(self.neighbours.iter().cloned());
        all.map(parse).collect()
    }

    pub fn desired(&self) -> Desired {
        self.compiled().desired
    }

    fn compiled(&self) -> Compiled {
        let (in_use, refused) = (&InUse::new(), &BTreeMap::new());
        let current = Current::new(compile::Context {
            owner: &self.owner,
            resources: &self.resources,
            observed: &self.observed,
            in_use,
            capabilities: &self.capabilities,
            vip_subnet: "10.0.0.0/16".parse().unwrap(),
            member_subnet: None,
            refused,
            now: Timestamp::UNIX_EPOCH,
        });
        let input = Input {
            ingresses: &self.ingresses(),
            guarded: &[],
            defaults: &Defaults::default(),
            former: None,
        };
        let mut compiled = compile::compile(ingress::translate(&input, &current), &current);
        (self.edit)(&mut compiled.desired);
        compiled
    }

    pub fn plan(&self) -> Plan {
        let compiled = self.compiled();
        let context = Context {
            identity: &self.identity,
            owner: &self.owner,
            options: &CreateOptions {
                floating_network: Some("public".into()),
                ..CreateOptions::default()
            },
            capabilities: &self.capabilities,
            published: &self.published,
            has_served: self.has_served,
            abandoned_ports: &[],
            reserved: &BTreeSet::new(),
            revocations: &compiled.revocations,
            guarded_pools: &compiled.guarded_pools,
            obstacles: &self.obstacles,
        };
        plan::plan(&context, &compiled.desired, &self.observed)
    }

    pub fn removal(&self) -> Plan {
        let (address, keep_address) = ingress::address(&self.owner, &self.ingresses());
        let reclaim = ReclaimPolicy {
            owner: &self.owner,
            address,
            keep_address,
        };
        plan::removal(
            &self.identity,
            &self.owner.key(),
            Some(reclaim),
            &self.observed,
        )
    }

    /// Takes the plan's first step, as a worker does.
    pub fn step(&mut self) -> Option<Planned> {
        let planned = self.plan().steps.into_iter().next()?;
        self.apply(planned.step.clone());
        Some(planned)
    }

    pub fn apply(&mut self, mut step: Step) {
        self.written += 1;
        if let Step::CreateLoadBalancer { tree, .. } = &mut step {
            tree.summary.vip = VIP.parse().ok();
        }
        let allocates = matches!(step, Step::AllocateFloatingIp { .. });
        self.observed
            .apply(step.created_as(Id::from(format!("id-{}", self.written))));
        if let Some(ip) = self.observed.floating_ips.last_mut().filter(|_| allocates) {
            ip.address = [
                198,
                51,
                (self.written / 250) as u8,
                (self.written % 250) as u8,
            ]
            .into();
        }
    }

    /// Takes steps until none is left, and returns them.
    pub fn converge(&mut self) -> Vec<Planned> {
        let steps: Vec<_> = std::iter::from_fn(|| self.step()).take(2000).collect();
        assert!(
            steps.len() < 2000,
            "it does not converge: {:#?}",
            &steps[1990..]
        );
        self.published = self.plan().address.into_iter().collect();
        steps
    }

    /// As [`Self::converge`], but returns the descriptions of the steps.
    pub fn descriptions(&mut self) -> Vec<String> {
        self.converge()
            .into_iter()
            .map(|planned| planned.description)
            .collect()
    }
}
