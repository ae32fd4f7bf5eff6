//! A controller with the lab to itself, and a stopwatch. It relies on nothing that only our
//! controller offers.

use std::cell::Cell;
use std::ops::{Deref, Range};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures::StreamExt;
use futures::future::join_all;
use tokio::time::{sleep, timeout};

use crate::Options;
use crate::busy::{self, BusyPeriods};
use crate::harness::*;
use crate::process::Process;
use crate::report::Timing;
use crate::trace;

/// The only class that the Go controller serves.
const CLASS: &str = "openstack";
const LAB_NODES: usize = 3;
const CREATE_DELAY: f64 = 56.0;
const CHANGE_DELAY: f64 = 4.0;

/// The pause between probes, which limits the precision of the times.
const PROBE_INTERVAL: Duration = Duration::from_millis(50);
/// A controller that makes no call for this long, with nothing pending, is at rest.
const QUIET: Duration = Duration::from_secs(2);
/// How long a controller without `/readyz` gets to start.
const START_TIME: Duration = Duration::from_secs(10);
const SERVERS: [Server; 3] = [Server::Octavia, Server::Neutron, Server::Barbican];

pub struct Rig<'a> {
    // This field comes before the scenario, so that the controller is gone when the clean-up
    // starts.
    pub controller: Controller,
    pub config: Config,
    scenario: Scenario,
    options: &'a Options,
    /// When the last probe that failed began.
    last_miss: Cell<f64>,
}

/// One host, served by the Service of the same name unless it has been swapped.
pub struct App {
    pub ingress: Ingress,
    pub host: String,
    pub service: String,
}

impl<'a> Rig<'a> {
    /// The cloud has no delays until [`Self::slow_down`].
    pub async fn start(options: &'a Options) -> Self {
        let scenario = Scenario::exclusive().await;
        scenario.set_delays(0.0, 0.0);
        // The product's defaults, but for leader election, which would make a restart wait.
        let mut config = scenario
            .config()
            .unset("ingress")
            .set("octavia.manage-security-groups", options.security_groups);
        if let [program, args @ ..] = options.command.as_slice() {
            config = (args.iter()).fold(config.program(program), |config, arg| config.arg(arg));
        }
        let rig = Self {
            controller: config.start(),
            config,
            scenario,
            options,
            last_miss: Cell::default(),
        };
        rig.started().await;
        rig.rest().await;
        rig
    }

    pub async fn started(&self) {
        let ready = async || matches!(self.controller.get("/readyz").await, Some((200, _)));
        let _ = timeout(START_TIME, self.probe(ready)).await;
        assert!(self.controller.is_running(), "{}", self.controller.log());
    }

    pub fn set_real_delays(&self) {
        let scale = self.options.scale;
        self.set_delays(CREATE_DELAY * scale, CHANGE_DELAY * scale);
    }

    /// Ends the preparation.
    pub async fn slow_down(&self) {
        self.rest().await;
        self.set_real_delays();
    }

    pub async fn rest(&self) {
        loop {
            let calls = self.cloud_calls();
            sleep(QUIET).await;
            let is_silent = || calls().is_empty();
            // One call can outlast the silence, and then only the controller knows.
            if is_silent() && !self.has_work().await && !busy::is_any_pending().await && is_silent()
            {
                return;
            }
        }
    }

    /// Returns a function that lists the controller's calls since now.
    pub fn cloud_calls(&self) -> impl Fn() -> Vec<Call> + use<> {
        let logs = SERVERS.map(|server| self.calls(server));
        move || logs.iter().flat_map(AccessLog::all).collect()
    }

    pub fn process(&self) -> Process {
        Process(self.controller.pid())
    }

    /// Times `work`, for which no load balancer needs more than `needed` writes, and comes to rest.
    pub async fn time(&self, needed: usize, work: impl Future<Output = ()>) -> Timing {
        let (calls, process) = (self.cloud_calls(), self.process());
        let (cpu, start) = (process.cpu(), now());
        let served = timeout(Duration::from_secs(self.options.give_up), work).await;
        let window = start..now();
        let (cpu, peak_mib) = (process.cpu().saturating_sub(cpu), process.peak_mib());
        if served.is_ok() {
            self.rest().await;
        }

        let (mut calls, periods) = (calls(), BusyPeriods::within(&window).await);
        let is_octavia_write = |call: &&Call| call.is_write() && call.path.contains("/lbaas/");
        // A write takes the whole delay, so the answer did not wait for one that had only just begun.
        let too_late = self.last_miss.get() - CHANGE_DELAY * self.options.scale / 2.0;
        let (writes, later): (Vec<_>, Vec<_>) =
            (calls.iter().filter(is_octavia_write).cloned()).partition(|call| call.time < too_late);
        calls.retain(|call| window.contains(&call.time));
        if self.options.trace {
            trace::print(window.start, &calls, &periods);
        }
        calls.retain(|call| !call.is_write());
        Timing {
            seconds: served.ok().map(|()| window.end - window.start),
            floor: periods.floor(needed, &writes),
            writes: writes.len(),
            later_writes: later.len(),
            reads: calls.len(),
            polls: periods.most_polls(&calls),
            cpu,
            peak_mib,
        }
    }

    pub async fn kubectl_apply(&self, objects: impl IntoIterator<Item = Value>) {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter(objects)});
        let file = self.file("applied.json", list.to_string());
        // These flags skip the schemas, which take kubectl longer to read than the controller takes
        // to react.
        let flags = ["--validate=false", "--openapi-patch=false"];
        self.kubectl(&[&["apply", "-f", &file], &flags[..]].concat())
            .await;
    }

    pub fn ingress(&self, name: &str) -> Ingress {
        self.scenario.ingress(name).class(CLASS)
    }

    pub fn app(&self, name: &str, service: &str) -> App {
        let host = format!("{name}.test");
        App {
            ingress: self.ingress(name).route(&host, "/", service),
            host,
            service: service.into(),
        }
    }

    /// Applies the applications, and waits until all of them answer.
    pub async fn deploy(&self, apps: &[App]) {
        let objects = |app: &App| {
            [
                self.service(&app.service).manifest(),
                app.ingress.manifest(),
            ]
        };
        self.kubectl_apply(apps.iter().flat_map(objects)).await;
        for app in apps {
            self.answers(&app.ingress, &app.host, "/", &app.service)
                .await;
        }
    }

    /// Waits until the published address leads to this Service.
    pub async fn answers(&self, ingress: &Ingress, host: &str, path: &str, service: &str) {
        self.probe(async || self.published(ingress).await.is_some())
            .await;
        let request = self.address(ingress).await.http(host, path);
        self.probe(async || request.outcome().await == service)
            .await;
    }

    pub async fn probe(&self, mut holds: impl AsyncFnMut() -> bool) {
        loop {
            let began = now();
            if holds().await {
                return;
            }
            self.last_miss.set(began);
            sleep(PROBE_INTERVAL).await;
        }
    }

    /// A request to each of the applications.
    pub async fn requests(&self, apps: &[App]) -> Vec<Request> {
        let request = async |app: &App| self.address(&app.ingress).await.http(&app.host, "/");
        join_all(apps.iter().map(request)).await
    }

    /// Adds nodes, and waits until each request can be served by the last of them.
    pub async fn join(&self, numbers: Range<usize>, requests: &[Request]) {
        let members = LAB_NODES + numbers.end;
        let nodes = self.nodes(numbers);
        self.kubectl_apply(nodes.clone()).await;
        let last = text(&nodes.last().unwrap()["metadata"]["name"]);
        let is_last = |answer: Answer| {
            answer
                .echo
                .is_some_and(|it| it.node.as_ref() == Some(&last))
        };
        for request in requests {
            self.probe(async || {
                for _ in 0..members {
                    if request.send().await.is_ok_and(is_last) {
                        return true;
                    }
                }
                false
            })
            .await;
        }
    }

    /// Ready nodes with no Neutron port, on the network that has no VIPs to collide with.
    pub fn nodes(&self, numbers: Range<usize>) -> Vec<Value> {
        let node = |n| {
            let address = format!("10.1.{}.{}", n / 250, n % 250 + 2);
            let mut node = self.node(&format!("{n:04}")).manifest();
            node["status"]["addresses"] = json!([{"type": "InternalIP", "address": address}]);
            node
        };
        numbers.map(node).collect()
    }

    /// Applies objects through the API, as kubectl is slow with many.
    pub async fn apply_all(&self, objects: impl IntoIterator<Item = Value>) {
        let apply = async |object| drop(self.apply(&object).await);
        futures::stream::iter(objects)
            .for_each_concurrent(10, apply)
            .await;
    }
}

impl Deref for Rig<'_> {
    type Target = Scenario;

    fn deref(&self) -> &Scenario {
        &self.scenario
    }
}

/// `app-0`, `app-1` and so on.
pub fn names(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("app-{n}")).collect()
}

/// On the clock of the access logs and the database.
fn now() -> f64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap().as_secs_f64()
}
