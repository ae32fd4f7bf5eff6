//! The Ingresses and nodes of the soak, how they change, and what the cloud must then do.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use itertools::Itertools;

use crate::harness::*;

const APPS: [&str; 3] = ["one", "two", "three"];
const SERVICES: [&str; 3] = ["red", "green", "blue"];
/// An application's hosts are `<this>.<its name>.test`. TLS is for the first.
const HOSTS: [&str; 2] = ["www", "api"];
const PATHS: [&str; 3] = ["/", "/a", "/a/b"];
const MAX_ROUTES: usize = 3;
const MAX_NODES: usize = 4;
/// Above the longest backoff, and the writes that may be left.
const RECOVERY: Duration = Duration::from_secs(300);

#[derive(Clone, Default)]
struct App {
    /// Services by host and path. Never empty.
    routes: BTreeMap<(&'static str, &'static str), &'static str>,
    certificate: Option<Certificate>,
    grouped: bool,
    /// Only outside the group.
    public: bool,
}

impl App {
    fn is_public(&self) -> bool {
        self.public && !self.grouped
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
    apps: BTreeMap<&'static str, App>,
    /// Each with whether it is ready. The first always is.
    nodes: Vec<(Node, bool)>,
}

impl<'a> World<'a> {
    pub async fn new(s: &'a Scenario, seed: u64) -> Self {
        s.services(&SERVICES).await;
        Self {
            s,
            random: Rng::with_seed(seed),
            authority: Authority::generate(),
            apps: BTreeMap::new(),
            nodes: vec![(s.node("first").create().await, true)],
        }
    }

    /// Makes one random change, and returns it in words.
    pub async fn change(&mut self) -> String {
        let name = pick(&mut self.random, APPS);
        let Some(mut app) = self.apps.get(name).cloned() else {
            return self.create(name).await;
        };
        let random = &mut self.random;
        let change = match random.u8(..100) {
            0..35 => app.route(random),
            // Switching TLS on or joining a group rewrites every route, so both are kept rare.
            35..50 if name == APPS[0] => {
                let host = host(HOSTS[0], name);
                app.certificate = Some(self.authority.issue(&[&host]));
                "a new certificate".into()
            }
            35..50 => app.route(random),
            50..53 => {
                app.certificate = None;
                "no TLS".into()
            }
            53..66 => {
                app.public ^= true;
                format!("public: {}", app.public)
            }
            66..70 => {
                app.grouped ^= true;
                format!("grouped: {}", app.grouped)
            }
            70..80 => return self.delete(name).await,
            _ => return self.churn().await,
        };
        self.apply(name, app).await;
        format!("{name}: {change}")
    }

    async fn create(&mut self, name: &'static str) -> String {
        let mut app = App {
            public: self.random.bool(),
            ..App::default()
        };
        let routes = app.route(&mut self.random);
        // The last of this name may still be waiting for its finalizer. Users do force that.
        self.strip_finalizer(name).await;
        self.apply(name, app).await;
        format!("{name}: created with {routes}")
    }

    async fn delete(&mut self, name: &'static str) -> String {
        self.apps.remove(name);
        self.s.delete(&self.s.ingress(name)).await;
        let forced = self.random.u8(..3) == 0;
        if forced {
            self.strip_finalizer(name).await;
        }
        format!("{name}: deleted, by force: {forced}")
    }

    async fn strip_finalizer(&self, name: &str) {
        let (api, namespace) = (&lab().ingress_api, &self.s.name);
        let path = format!("/apis/{api}/namespaces/{namespace}/ingresses/{name}");
        let patch = json!({"metadata": {"finalizers": null}});
        self.s.call("PATCH", &path, &patch).await;
    }

    async fn apply(&mut self, name: &'static str, app: App) {
        let s = self.s;
        let mut ingress = s.ingress(name);
        for ((at, path), service) in &app.routes {
            ingress = ingress.route(&host(at, name), path, service);
        }
        if let Some(certificate) = &app.certificate {
            s.apply(&s.secret(name, certificate)).await;
            ingress = ingress.tls(&[&host(HOSTS[0], name)], name);
        }
        if app.grouped {
            ingress = ingress.annotate("group", "shared");
        }
        if app.is_public() {
            ingress = ingress.annotate("internal", "false");
        }
        s.apply(&ingress).await;
        self.apps.insert(name, app);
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
            self.s.delete(&self.s.ingress(name)).await;
        }
        self.comes_right().await;
        self.s.holds(Inventory::EMPTY).await;
    }

    pub async fn comes_right(&self) {
        eventually_within(RECOVERY, "everything to come right", async || {
            self.s.resyncs(1).await;
            self.check().await
        })
        .await;
    }

    /// The resourceVersion of each Ingress, by name.
    pub async fn versions(&self) -> BTreeMap<String, String> {
        let (api, namespace) = (&lab().ingress_api, &self.s.name);
        let path = format!("/apis/{api}/namespaces/{namespace}/ingresses");
        let version = |it: &Value| (text(&it["name"]), text(&it["resourceVersion"]));
        let ingresses = self.s.list(&path).await;
        ingresses
            .iter()
            .map(|it| version(&it["metadata"]))
            .collect()
    }

    pub async fn check(&self) -> Result<(), String> {
        let names = self.versions().await.into_keys().collect_vec();
        same("Ingresses", names, self.apps.keys().copied().collect_vec())?;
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
            .into_group_map_by(|(name, app)| match app.grouped {
                true => "shared",
                false => name,
            });
        let mut all = Inventory {
            load_balancers: balancers.len(),
            security_groups: balancers.len().min(1),
            ..Inventory::EMPTY
        };
        for members in balancers.values() {
            let apps = || members.iter().map(|(_, app)| app);
            let routes = || apps().flat_map(|app| &app.routes);
            let secured = apps().filter(|app| app.certificate.is_some());
            let secrets = secured.clone().count();
            let listeners = 1 + secrets.min(1);
            // On port 80, one redirect stands for all the routes of a TLS host.
            let routes_of_secured = secured.flat_map(|app| app.routes.keys());
            let redirected = routes_of_secured.filter(|(at, _)| *at == HOSTS[0]).count();
            all.listeners += listeners;
            all.policies += listeners * routes().count() - redirected + secrets;
            // Members of a group share no pool.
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
        let address = self.s.published(&self.s.ingress(name)).await;
        let address = address.ok_or_else(|| format!("{name} has no address"))?;
        let public = address.to_string().starts_with("10.200.");
        same(&format!("{name} being public"), public, app.is_public())?;

        for (at, path) in HOSTS.into_iter().cartesian_product(PATHS) {
            let mut request = address.http(&host(at, name), path);
            if let Some(certificate) = app.certificate.as_ref().filter(|_| at == HOSTS[0]) {
                same(&request.to_string(), request.outcome().await, 308)?;
                request = address.https(&host(at, name), path);
                let answer = request.send().await.map_err(|error| error.to_string())?;
                let is_current = answer.certificate.as_ref() == Some(&certificate.der);
                same(&format!("{name}'s certificate being new"), is_current, true)?;
            }
            let expected = app.expected(at, path);
            same(&request.to_string(), request.outcome().await, expected)?;
            if app.routes.contains_key(&(at, path)) {
                self.check_nodes(&request).await?;
            }
        }
        Ok(())
    }

    async fn check_nodes(&self, request: &Request) -> Result<(), String> {
        let ready = self.nodes.iter().filter(|(_, ready)| *ready);
        let ready: BTreeSet<_> = ready.map(|(node, _)| Some(node.name.clone())).collect();
        let mut seen = BTreeSet::new();
        for _ in 0..2 * MAX_NODES {
            seen.insert(request.send().await.ok().and_then(|it| it.echo?.node));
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
