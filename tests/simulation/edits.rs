//! What tenants and operators do in one seed.

use fastrand::Rng;
use octavia_ingress_controller::balancer::Owner;
use octavia_ingress_controller::ingress::{Placement, StateAnnotation};
use octavia_ingress_controller::model::{Ingress, Name, PathKind};

use crate::cloud::UNLIMITED;
use crate::cluster::{
    Backend, Class, LABELS, Manifest, NAMESPACES, REJECTED, Route, SERVICES, service_name,
};

use crate::promises;
use crate::tenants::{INGRESSES, PER_NAMESPACE, Tenant};
use crate::world::{Checked, HELD, SECOND, Time, World, broken};

/// Between two edits: none, so that the controller sees both at once, and up to a whole create.
const PAUSES: [Time; 8] = [0, 0, 100, 1500, 5000, 9000, 21_000, 70_000];
const ALLOW_LISTS: [&str; 3] = ["10.0.0.0/8", "10.1.0.0/16", "192.0.2.0/24"];

#[derive(Clone, Copy, PartialEq)]
enum Topic {
    Routes,
    Guards,
    Backends,
    Churn,
    Exposure,
    Moves,
    Classes,
    Tls,
    Quotas,
    Records,
    Lifetimes,
}

const TOPICS: [Topic; 11] = {
    use Topic::*;
    [
        Routes, Guards, Backends, Churn, Exposure, Moves, Classes, Tls, Quotas, Records, Lifetimes,
    ]
};

/// A seed keeps to a few topics and Ingresses, so that its edits bear on each other.
struct Play<'a> {
    world: &'a mut World,
    rng: Rng,
    topics: Vec<Topic>,
    ingresses: Vec<usize>,
    /// The class and the group of most Ingresses.
    place: (Class, Option<&'static str>),
}

pub fn play(world: &mut World) -> Checked {
    let mut rng = world.rng.fork();
    let (place, ingresses) = match rng.u8(..6) {
        0 => ((Class::Openstack, None), vec![0, 1]),
        1 | 2 => ((Class::Openstack, Some("g")), vec![0, 1]),
        3 => ((Class::Shared, None), vec![0, 2]),
        4 => ((Class::Shared, None), vec![0, 1, 2]),
        _ => ((Class::Shared, None), vec![0, 2, 4]),
    };
    let topics = rng.choose_multiple(TOPICS, 3);
    let mut play = Play {
        world,
        rng,
        topics,
        ingresses,
        place,
    };
    play.start()?;
    for _ in 0..play.rng.u8(3..9) {
        play.edit()?;
        let pause = play.pick(&PAUSES);
        play.world.pass(pause)?;
    }
    play.end()
}

impl Play<'_> {
    fn pick<T: Copy>(&mut self, among: &[T]) -> T {
        among[self.rng.usize(..among.len())]
    }

    fn one_in(&mut self, n: u8) -> bool {
        self.rng.u8(..n) == 0
    }

    /// True half the time if the seed has this topic.
    fn dwells_on(&mut self, topic: Topic) -> bool {
        self.topics.contains(&topic) && self.rng.bool()
    }

    fn start(&mut self) -> Checked {
        let (class, capabilities) = (self.world.cluster.shared, self.world.capabilities);
        (self.world).log(format_args!("{class:?}, {capabilities:?}"));
        for index in self.ingresses.clone() {
            self.create(index);
        }
        self.world.failure_rate = self.pick(&[0, 0, 0, 5, 20]);
        let pause = self.pick(&[SECOND, 60 * SECOND, 100 * SECOND, 100 * SECOND]);
        self.world.pass(pause)
    }

    fn end(&mut self) -> Checked {
        self.world.settle()?;
        if self.world.cloud.quota != UNLIMITED {
            self.lift_quotas()?;
        }
        if self.topics.contains(&Topic::Records) {
            self.tamper_at_rest()?;
        }
        for index in 0..INGRESSES.len() {
            self.delete(index);
        }
        self.world.settle()?;
        promises::check_nothing_is_left(self.world)
    }

    /// Promise 5: routes that fit into the quota of policies replace the open ones that fill it.
    /// Pools, members, closed routes and moves need room for the old and the new at once.
    fn lift_quotas(&mut self) -> Checked {
        let world = &mut *self.world;
        world.log("the quotas are lifted");
        let (quota, before) = (
            std::mem::replace(&mut world.cloud.quota, UNLIMITED),
            world.answers(),
        );
        let is_open = world.cloud.has_only_open_routes();
        let is_moving = world.tenants.values().any(|it| it.stays.len() > 1);
        world.settle()?;
        let [members, policies, pools] = quota;
        let fits =
            is_open && members.min(pools) == usize::MAX && world.cloud.usage()[1] <= policies;
        match fits && !is_moving && world.answers() != before && !self.has_rejected_certificate() {
            true => broken(5, "it stood still at a quota that had room for all"),
            false => Ok(()),
        }
    }

    /// Promise 6: neither a replace nor a forged record leads to any write.
    fn tamper_at_rest(&mut self) -> Checked {
        if self.has_rejected_certificate() {
            return Ok(());
        }
        let before = (self.world.writes, self.world.status_writes);
        for index in self.ingresses.clone() {
            self.tamper(index);
        }
        self.world.controller.get_or_insert_default();
        self.world.pass(70 * SECOND)?;
        match before == (self.world.writes, self.world.status_writes) {
            true => Ok(()),
            false => broken(6, "a stripped or forged record has led to a write"),
        }
    }

    /// A rejected certificate is tried again and again, so the controller never rests.
    fn has_rejected_certificate(&self) -> bool {
        let mut secrets = self.world.cluster.secrets.iter().flatten();
        secrets.any(|it| *it == Some(REJECTED))
    }

    fn edit(&mut self) -> Checked {
        self.world.controller.get_or_insert_default();
        let index = self.pick(&self.ingresses.clone());
        let namespace = index / PER_NAMESPACE;
        let service = namespace * SERVICES + self.service();
        match self.pick(&self.topics.clone()) {
            Topic::Backends => self.edit_backend(service),
            Topic::Churn => return self.churn(index),
            Topic::Quotas => {
                let (kind, cloud) = (self.rng.usize(..3), &mut self.world.cloud);
                cloud.quota[kind] = cloud.usage()[kind] + self.rng.usize(..2);
                let quota = cloud.quota[kind];
                let kind = ["members", "policies", "pools"][kind];
                self.world.log(format_args!("the quota is {quota} {kind}"));
                self.edit_manifest(index, Topic::Routes);
            }
            Topic::Records => self.tamper(index),
            Topic::Lifetimes if self.exists(index) => self.delete(index),
            Topic::Tls if self.rng.bool() => {
                let label = usize::from(self.one_in(4));
                let held = self.pick(&[None, Some(0), Some(1), Some(REJECTED), Some(REJECTED)]);
                self.world.cluster.set_secret(namespace, label, held);
                let name = Name::new(NAMESPACES[namespace], LABELS[label]);
                (self.world).log(format_args!("Secret {name} holds certificate {held:?}"));
            }
            Topic::Classes if self.one_in(3) => {
                let mut class = self.world.cluster.shared;
                class.exists ^= true;
                self.world.cluster.set_class(class);
                self.world.log(format_args!("{class:?}"));
            }
            topic => self.edit_manifest(index, topic),
        }
        if self.one_in(16) {
            self.stop();
        }
        self.world.edited();
        Ok(())
    }

    /// Stops the controller until the next edit.
    fn stop(&mut self) {
        self.world.log("the controller stops");
        // A call to Neutron or Barbican ends before a new process could start.
        let cloud = &mut self.world.cloud;
        for job in Vec::from_iter(cloud.jobs.extract_if(.., |it| !it.step.is_for_octavia())) {
            cloud.finish(&job);
        }
        self.world.controller = None;
    }

    fn exists(&self, index: usize) -> bool {
        (self.world.tenants.get(&index)).is_some_and(|it| !it.is_deleted)
    }

    fn service(&mut self) -> usize {
        self.pick(&[0, 0, 0, 1, 1, 2])
    }

    fn route(&mut self) -> Route {
        Route {
            label: self.pick(&[0, 0, 0, 0, 1, 2]),
            path: self.pick(&["/", "/", "/admin", "/admin", "/admin/x", "/b"]),
            kind: self.pick(&[PathKind::Prefix, PathKind::Prefix, PathKind::Exact]),
            service: self.service(),
        }
    }

    fn create(&mut self, index: usize) {
        let name = format!("i{}", index % PER_NAMESPACE);
        let name = Name::new(NAMESPACES[index / PER_NAMESPACE], name);
        if self.world.cluster.snapshot.ingresses.contains_key(&name) {
            return;
        }
        let (class, group) = match self.one_in(8) {
            true => (Class::Openstack, None),
            false => self.place,
        };
        let public = self.dwells_on(Topic::Exposure) || self.dwells_on(Topic::Moves);
        let manifest = Manifest {
            class,
            group,
            public,
            floating_ip: (public && self.one_in(3)).then(|| HELD[0].into()),
            allowed: (self.dwells_on(Topic::Exposure) && self.rng.bool()).then_some(ALLOW_LISTS[0]),
            auth: self.dwells_on(Topic::Guards) && self.rng.bool(),
            pods: self.dwells_on(Topic::Churn) || self.one_in(8),
            tls: self.dwells_on(Topic::Tls).then_some(0),
            routes: (0..self.rng.u8(1..3)).map(|_| self.route()).collect(),
            default: self.one_in(10).then(|| self.service()),
        };
        let tenant = Tenant {
            index,
            name,
            manifest: manifest.clone(),
            ingress: Ingress::default(),
            is_deleted: false,
            was_replaced: false,
            class: None,
            stays: Default::default(),
        };
        self.world.tenants.insert(index, tenant);
        self.apply(index, manifest);
    }

    fn apply(&mut self, index: usize, manifest: Manifest) {
        let world = &mut *self.world;
        let tenant = world.tenants.get_mut(&index).unwrap();
        let name = tenant.name.clone();
        world.cluster.edit(&name, |ingress| {
            manifest.apply(index / PER_NAMESPACE, ingress);
            tenant.ingress = ingress.clone();
            tenant.ingress.default_backend = None;
        });
        tenant.manifest = manifest.clone();
        world.log(format_args!("apply {name}: {manifest}"));
        world.edited();
    }

    fn delete(&mut self, index: usize) {
        if self.exists(index) {
            let tenant = self.world.tenants.get_mut(&index).unwrap();
            let name = tenant.name.clone();
            tenant.is_deleted = true;
            self.world.cluster.edit(&name, |it| it.deleting = true);
            self.world.log(format_args!("delete {name}"));
            self.world.edited();
        }
    }

    fn edit_manifest(&mut self, index: usize, topic: Topic) {
        if !self.exists(index) {
            return self.create(index);
        }
        let tenant = &self.world.tenants[&index];
        let (mut it, shown) = (
            tenant.manifest.clone(),
            self.world.cluster.address(&tenant.name),
        );
        let floating = (self.world.cloud.floating_ips.iter()).map(|ip| ip.address);
        let shown = shown.filter(|shown| floating.clone().any(|ip| ip == *shown));
        let at = self.rng.usize(..it.routes.len());
        match (topic, self.rng.u8(..6)) {
            (Topic::Guards, 0..3) => it.auth ^= true,
            (Topic::Guards | Topic::Exposure, 3 | 4) => {
                let list = self.pick(&ALLOW_LISTS);
                it.allowed = (it.allowed.is_none() || self.rng.bool()).then_some(list);
            }
            (Topic::Exposure, 0..3) => it.public ^= true,
            (Topic::Exposure | Topic::Moves, 5) => {
                let [first, second] = HELD.map(|it| Some(it.into()));
                (it.public, it.floating_ip) = (true, self.pick(&[None, first, first, second]));
            }
            (Topic::Moves, 0) => it.class = self.pick(&[Class::Openstack, Class::Shared]),
            (Topic::Moves, n) => {
                it.group = self.pick(&[None, Some(""), Some("g"), Some("h")]);
                it.floating_ip = shown.filter(|_| n > 2).or(it.floating_ip);
            }
            (Topic::Classes, 0..3) => it.class = Class::Typo,
            (Topic::Classes, 3) => it.class = Class::Nginx,
            (Topic::Classes, _) => it.class = self.place.0,
            (Topic::Tls, _) => it.tls = self.pick(&[None, Some(0), Some(0), Some(1)]),
            (_, 0 | 1) if it.routes.len() < 3 => it.routes.push(self.route()),
            (_, 0..3) if it.routes.len() > 1 => _ = it.routes.remove(at),
            (_, 3) => it.routes[at].service = self.service(),
            (_, 4) if self.rng.bool() => it.default = self.rng.bool().then(|| self.service()),
            _ => it.routes[at] = self.route(),
        }
        self.apply(index, it);
    }

    fn edit_backend(&mut self, service: usize) {
        let (cluster, name) = (&mut self.world.cluster, service_name(service));
        if self.rng.u8(..3) == 0 {
            let count = 5 - cluster.snapshot.resources.nodes.len() as u8;
            cluster.set_nodes(count);
            self.world.log(format_args!("there are {count} nodes"));
            if self.rng.bool() {
                return;
            }
        }
        let cluster = &mut self.world.cluster;
        let Some(freed) = cluster.backends[service] else {
            cluster.set_service(service, Some(cluster.unused_backend()));
            return self.world.log(format_args!("create Service {name}"));
        };
        // Always the next namespace's last Service, so that no port comes back to a namespace.
        let heir = (service / SERVICES + 1) % NAMESPACES.len() * SERVICES + SERVICES - 1;
        cluster.set_service(service, None);
        self.world.log(format_args!("delete Service {name}"));
        if service % SERVICES != SERVICES - 1 {
            self.world.cluster.set_service(heir, Some(freed));
            let heir = service_name(heir);
            (self.world).log(format_args!("{heir} gets its node port and pod address"));
        }
    }

    /// Moves the pods of one Ingress every few seconds, while another is edited.
    fn churn(&mut self, index: usize) -> Checked {
        if !self.exists(index) {
            return Ok(());
        }
        let mut manifest = self.world.tenants[&index].manifest.clone();
        let service = index / PER_NAMESPACE * SERVICES + manifest.routes[0].service;
        if !std::mem::replace(&mut manifest.pods, true) {
            self.apply(index, manifest);
        }
        let other = self.pick(&self.ingresses.clone());
        self.edit_manifest(other, Topic::Routes);
        for _ in 0..self.pick(&[2, 2, 8]) {
            let cluster = &mut self.world.cluster;
            let pod = cluster.unused_backend().pod;
            let moved = cluster.backends[service].map(|it| Backend { pod, ..it });
            cluster.set_service(service, moved);
            let name = service_name(service);
            self.world.log(format_args!("the pod of {name} moves"));
            self.world.pass(3900)?;
        }
        Ok(())
    }

    /// Strips the state annotation and the finalizer, or forges a place in the class's group.
    fn tamper(&mut self, index: usize) {
        if !self.exists(index) {
            return;
        }
        let (forges, restarts) = (self.one_in(3), self.one_in(3));
        let tenant = self.world.tenants.get_mut(&index).unwrap();
        let name = tenant.name.clone();
        tenant.was_replaced |= !forges;
        let is_plain = tenant.manifest.class == Class::Openstack;
        self.world.cluster.edit(&name, |ingress| {
            if !forges {
                (ingress.state, ingress.finalizers) = Default::default();
                return;
            }
            let mut record = StateAnnotation::of(ingress).unwrap_or_else(|| StateAnnotation {
                ingress: name.to_string(),
                cluster: "prod".into(),
                class: "openstack".into(),
                asked: ingress.class_name.clone(),
                // A class that is gone freezes its Ingress, which a tenant can also do by a typo.
                ingress_class: (!is_plain).then(|| "shared".into()),
                ..StateAnnotation::default()
            });
            let group = Owner::ClassGroup { name: "all".into() };
            if record.placement(&group).is_none() {
                record.placements.push(Placement {
                    load_balancer: Some("forged".into()),
                    ..Placement::new(group)
                });
            }
            ingress.state = record.encode();
        });
        let verb = if forges {
            "forge the record of"
        } else {
            "replace"
        };
        self.world.log(format_args!("{verb} {name}"));
        if restarts {
            self.stop();
        }
    }
}
