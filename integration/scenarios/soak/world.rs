//! The Ingresses, nodes and quotas of the soak, how they change, and what the cloud must then do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use itertools::Itertools;

use crate::harness::*;

/// The first two are in one namespace, and the others in a second.
const APPS: [&str; 4] = ["one", "two", "three", "four"];
const SERVICES: [&str; 3] = ["red", "green", "blue"];
/// An application's hosts are `<this>.<its name>.test`. TLS is for the first.
const HOSTS: [&str; 2] = ["www", "api"];
const PATHS: [&str; 3] = ["/", "/a", "/a/b"];
const QUOTAS: [&str; 4] = ["load_balancer", "pool", "member", "l7policy"];
const MAX_ROUTES: usize = 3;
const MAX_NODES: usize = 4;
/// The time allowed to converge. It covers the longest backoff and the remaining writes.
const RECOVERY: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Group {
    #[default]
    None,
    OfNamespace,
    OfClass,
}

const GROUPS: [Group; 3] = [Group::None, Group::OfNamespace, Group::OfClass];

#[derive(Clone, Default)]
struct App {
    /// The Services by host and path. There is always at least one.
    routes: BTreeMap<(&'static str, &'static str), &'static str>,
    certificate: Option<Certificate>,
    group: Group,
    /// This flag applies only outside a group.
    public: bool,
}

impl App {
    fn is_public(&self) -> bool {
        self.public && self.group == Group::None
    }

    /// A TLS host without a route gets no redirect.
    fn redirects(&self) -> bool {
        self.certificate.is_some() && self.routes.keys().any(|(at, _)| *at == HOSTS[0])
    }

    fn route(&mut self, random: &mut Rng) -> String {
        let place = (pick(random, HOSTS), pick(random, PATHS));
        if self.routes.len() == MAX_ROUTES {
            self.routes
                .remove(&pick(random, self.routes.keys().copied()));
        }
        self.routes.insert(place, pick(random, SERVICES));
        format!("{:?}", self.routes)
    }

    /// The longest prefix wins.
    fn expected(&self, host: &str, path: &str) -> Outcome {
        let routes = self.routes.iter();
        let mut matching =
            routes.filter(|((at, prefix), _)| *at == host && path.starts_with(prefix));
        matching
            .next_back()
            .map_or(Outcome::Status(503), |(_, service)| {
                Outcome::Service(service.to_string())
            })
    }
}

pub struct World<'a> {
    s: &'a Scenario,
    random: Rng,
    authority: Authority,
    namespaces: [String; 2],
    /// The IngressClass whose group spans both namespaces.
    class: String,
    apps: BTreeMap<&'static str, App>,
    /// Each node, with whether it is ready. The first is always ready.
    nodes: Vec<(Node, bool)>,
}

impl<'a> World<'a> {
    pub async fn new(s: &'a Scenario, seed: u64) -> Self {
        let namespaces = [s.name.clone(), s.namespace("second").await];
        for (namespace, name) in namespaces.iter().cartesian_product(SERVICES) {
            s.apply(&Service::new(namespace, name)).await;
        }
        let class = format!("{}-shared", s.name);
        s.apply(&s.own_class(&class, &[("group", "everyone")]))
            .await;
        let mut world = Self {
            s,
            random: Rng::with_seed(seed),
            authority: Authority::generate(),
            namespaces,
            class,
            apps: BTreeMap::new(),
            nodes: vec![(s.node("first").create().await, true)],
        };
        // These give even the shortest soak a group across namespaces.
        for name in [APPS[0], APPS[2]] {
            world.create(name, Group::OfClass).await;
        }
        world
    }

    fn namespace(&self, name: &str) -> &str {
        &self.namespaces[usize::from(!APPS[..2].contains(&name))]
    }

    /// Returns an application's Ingress, without rules.
    fn ingress(&self, name: &str) -> Ingress {
        self.s.ingress(name).namespace(self.namespace(name))
    }

    /// Makes one random change, and returns it in words.
    pub async fn change(&mut self) -> String {
        let name = pick(&mut self.random, APPS);
        let Some(mut app) = self.apps.get(name).cloned() else {
            let group = pick(&mut self.random, GROUPS);
            return self.create(name, group).await;
        };
        let random = &mut self.random;
        let change = match random.u8(..100) {
            0..25 => app.route(random),
            // Switching TLS on or joining a group rewrites every route, so both are kept rare.
            25..40 if name == APPS[0] => {
                let host = host(HOSTS[0], name);
                app.certificate = Some(self.authority.issue(&[&host]));
                "a new certificate".into()
            }
            25..40 => app.route(random),
            40..43 => {
                app.certificate = None;
                "no TLS".into()
            }
            43..53 => {
                app.public ^= true;
                format!("public: {}", app.public)
            }
            53..60 => {
                app.group = pick(random, GROUPS.into_iter().filter(|it| *it != app.group));
                format!("group: {:?}", app.group)
            }
            60..66 => {
                self.s.replace(&self.manifest(name, &app)).await;
                return format!("{name}: replaced unchanged");
            }
            66..75 => return self.delete(name).await,
            75..85 => return self.change_quotas().await,
            _ => return self.churn().await,
        };
        let replaces = self.random.u8(..3) == 0;
        self.write(name, app, replaces).await;
        format!("{name}: {change}, by a replace: {replaces}")
    }

    async fn create(&mut self, name: &'static str, group: Group) -> String {
        let mut app = App {
            group,
            public: self.random.bool(),
            ..App::default()
        };
        let routes = app.route(&mut self.random);
        // The previous Ingress of this name may still be waiting for its finalizer. Users do force
        // that.
        self.strip_finalizer(name).await;
        self.write(name, app, false).await;
        format!("{name}: created with {routes}, group: {group:?}")
    }

    async fn delete(&mut self, name: &'static str) -> String {
        self.apps.remove(name);
        self.s.delete(&self.ingress(name)).await;
        let forced = self.random.u8(..3) == 0;
        if forced {
            self.strip_finalizer(name).await;
        }
        format!("{name}: deleted, by force: {forced}")
    }

    async fn strip_finalizer(&self, name: &str) {
        let (api, namespace) = (&lab().ingress_api, self.namespace(name));
        let path = format!("/apis/{api}/namespaces/{namespace}/ingresses/{name}");
        let patch = json!({"metadata": {"finalizers": null}});
        self.s.call("PATCH", &path, &patch).await;
    }

    async fn write(&mut self, name: &'static str, app: App, replaces: bool) {
        let (s, ingress) = (self.s, self.manifest(name, &app));
        if let Some(certificate) = &app.certificate {
            s.apply(&s.secret_in(self.namespace(name), name, certificate))
                .await;
        }
        if replaces {
            s.replace(&ingress).await;
        } else {
            s.apply(&ingress).await;
        }
        self.apps.insert(name, app);
    }

    fn manifest(&self, name: &str, app: &App) -> Ingress {
        let mut ingress = self.ingress(name);
        for ((at, path), service) in &app.routes {
            ingress = ingress.route(&host(at, name), path, service);
        }
        if app.certificate.is_some() {
            ingress = ingress.tls(&[&host(HOSTS[0], name)], name);
        }
        if app.is_public() {
            ingress = ingress.annotate("internal", "false");
        }
        match app.group {
            Group::None => ingress,
            Group::OfNamespace => ingress.annotate("group", "shared"),
            Group::OfClass => ingress.class_name(&self.class),
        }
    }

    /// Replaces every Ingress with its own manifest.
    pub async fn replace_all(&self) {
        for (name, app) in &self.apps {
            self.s.replace(&self.manifest(name, app)).await;
        }
    }

    /// Gives each quota no limit, or what the project holds now, which makes it full.
    async fn change_quotas(&mut self) -> String {
        let (held, pools) = (
            self.s.inventory().await,
            self.s.cloud.octavia.list("/pools").await,
        );
        let members = pools
            .iter()
            .flat_map(|pool| pool["members"].as_array())
            .flatten();
        let counts = [
            held.load_balancers,
            held.pools,
            members.count(),
            held.policies,
        ];
        let quota = |count| {
            if self.random.bool() {
                json!(count)
            } else {
                json!(-1)
            }
        };
        let quotas: Value = QUOTAS.into_iter().zip(counts.map(quota)).collect();
        self.s.set_quotas(quotas.clone()).await;
        format!("quotas: {quotas}")
    }

    pub async fn lift_quotas(&self) {
        let unlimited = QUOTAS.into_iter().map(|kind| (kind, -1));
        self.s.set_quotas(unlimited.collect()).await;
    }

    async fn churn(&mut self) -> String {
        let at = self.random.usize(1..MAX_NODES);
        let Some((node, ready)) = self.nodes.get_mut(at) else {
            let name = format!("{:x}", self.random.u32(..));
            self.nodes.push((self.s.node(&name).create().await, true));
            return format!("node {name} joins");
        };
        if self.random.bool() {
            *ready ^= true;
            self.s.set_ready(node, *ready).await;
            return format!("node {} is ready: {ready}", node.name);
        }
        let (node, _) = self.nodes.remove(at);
        self.s.delete(&node).await;
        format!("node {} leaves", node.name)
    }

    /// Deletes every Ingress, after which the project must be empty.
    pub async fn clear(&mut self) {
        for name in std::mem::take(&mut self.apps).into_keys() {
            self.s.delete(&self.ingress(name)).await;
        }
        self.converges().await;
        self.s.holds(Inventory::EMPTY).await;
    }

    /// Waits until the deleted Ingresses are gone, which needs no quota.
    pub async fn deletions_end(&self) {
        eventually_within(RECOVERY, "the deletions to end", async || {
            self.check_names().await
        })
        .await;
    }

    pub async fn converges(&self) {
        eventually_within(RECOVERY, "everything to converge", async || {
            self.s.resyncs(1).await;
            self.check().await
        })
        .await;
    }

    /// The resourceVersion of each Ingress, by name.
    pub async fn versions(&self) -> BTreeMap<String, String> {
        let (api, mut ingresses) = (&lab().ingress_api, Vec::new());
        for namespace in &self.namespaces {
            let path = format!("/apis/{api}/namespaces/{namespace}/ingresses");
            ingresses.extend(self.s.list(&path).await);
        }
        let version = |it: &Value| (text(&it["name"]), text(&it["resourceVersion"]));
        ingresses
            .iter()
            .map(|it| version(&it["metadata"]))
            .collect()
    }

    async fn check_names(&self) -> Result<(), String> {
        let names = self.versions().await.into_keys().collect_vec();
        same("Ingresses", names, self.apps.keys().copied().collect_vec())
    }

    pub async fn check(&self) -> Result<(), String> {
        self.check_names().await?;
        same("the inventory", self.s.inventory().await, self.inventory())?;
        for (name, app) in &self.apps {
            self.check_traffic(name, app).await?;
        }
        Ok(())
    }

    fn inventory(&self) -> Inventory {
        let balancers = self
            .apps
            .iter()
            .into_group_map_by(|(name, app)| match app.group {
                Group::None => name,
                Group::OfNamespace => self.namespace(name),
                Group::OfClass => self.class.as_str(),
            });
        let mut all = Inventory {
            load_balancers: balancers.len(),
            security_groups: balancers.len().min(1),
            ..Inventory::EMPTY
        };
        for ingresses in balancers.values() {
            let apps = || ingresses.iter().map(|(_, app)| app);
            let routes = || apps().flat_map(|app| &app.routes);
            let secured = apps().filter(|app| app.certificate.is_some());
            let secrets = secured.clone().count();
            let listeners = 1 + secrets.min(1);
            // On port 80, one redirect stands for all the routes of a TLS host.
            let routes_of_secured = secured.flat_map(|app| app.routes.keys());
            let redirected = routes_of_secured.filter(|(at, _)| *at == HOSTS[0]).count();
            all.listeners += listeners;
            let redirects = apps().filter(|app| app.redirects()).count();
            all.policies += listeners * routes().count() - redirected + redirects;
            // The Ingresses of a group share no pool.
            all.pools += apps().flat_map(|app| app.routes.values().unique()).count();
            all.secrets += secrets;
            all.floating_ips += apps().filter(|app| app.is_public()).count();
        }
        Inventory {
            monitors: all.pools,
            ..all
        }
    }

    async fn check_traffic(&self, name: &str, app: &App) -> Result<(), String> {
        let address = self.s.published(&self.ingress(name)).await;
        let address = address.ok_or_else(|| format!("{name} has no address"))?;
        let public = address.to_string().starts_with("10.200.");
        same(&format!("{name} being public"), public, app.is_public())?;

        for (at, path) in HOSTS.into_iter().cartesian_product(PATHS) {
            let mut request = address.http(&host(at, name), path);
            if let Some(certificate) = app.certificate.as_ref().filter(|_| at == HOSTS[0]) {
                let plain: u16 = if app.redirects() { 308 } else { 503 };
                same(&request.to_string(), request.outcome().await, plain)?;
                request = address.https(&host(at, name), path);
                let answer = request.send().await.map_err(|error| error.to_string())?;
                let is_current = answer.certificate.as_ref() == Some(&certificate.der);
                same(&format!("{name}'s certificate being new"), is_current, true)?;
            }
            let expected = app.expected(at, path);
            same(&request.to_string(), request.outcome().await, expected)?;
            if app.routes.contains_key(&(at, path)) {
                self.check_backends(&request, self.namespace(name)).await?;
            }
        }
        Ok(())
    }

    async fn check_backends(&self, request: &Request, namespace: &str) -> Result<(), String> {
        let ready = self.nodes.iter().filter(|(_, ready)| *ready);
        let ready: BTreeSet<_> = ready.map(|(node, _)| Some(node.name.clone())).collect();
        let mut seen = BTreeSet::new();
        for _ in 0..2 * MAX_NODES {
            let echo = request.send().await.ok().and_then(|it| it.echo);
            if let Some(echo) = &echo {
                same(
                    &format!("the namespace behind {request}"),
                    &*echo.namespace,
                    namespace,
                )?;
            }
            seen.insert(echo.and_then(|it| it.node));
        }
        same(&format!("the nodes behind {request}"), seen, ready)
    }
}

fn host(first: &str, app: &str) -> String {
    format!("{first}.{app}.test")
}

fn pick<T>(random: &mut Rng, choices: impl IntoIterator<Item = T>) -> T {
    random.choice(choices.into_iter().collect_vec()).unwrap()
}

fn same<T: PartialEq<U> + Debug, U: Debug>(what: &str, seen: T, wanted: U) -> Result<(), String> {
    match seen == wanted {
        true => Ok(()),
        false => Err(format!("{what}: {seen:?}, not {wanted:?}")),
    }
}
