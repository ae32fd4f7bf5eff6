//! The controller as a process: its config, its signals and its log.

use std::ffi::OsString;
use std::fs::{self, File};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex};
use std::thread;

use serde_json::{Value, json};

use super::cloud::plain_client;
use super::scenario::{OWNER_LABEL, controller_name};
use super::wait::patience;
use super::{Proxy, Scenario, Server, User, eventually, lab, until};

const LOG_LINES_ON_FAILURE: usize = 150;

/// A command that has ended.
#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Finished {
    pub async fn run(command: &mut tokio::process::Command) -> Self {
        let running = command.stdin(Stdio::null()).kill_on_drop(true).output();
        let ended = tokio::time::timeout(patience(), running).await;
        let output = ended
            .unwrap_or_else(|_| panic!("{command:?} did not end"))
            .unwrap();
        Self {
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into(),
            stderr: String::from_utf8_lossy(&output.stderr).into(),
        }
    }

    /// The output of a command that must have succeeded.
    #[track_caller]
    pub fn success(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

/// How to run the controller. It differs from the product's defaults in three ways: it selects
/// only the lab's own nodes, elects no leader (so a restart is quick), and resyncs so seldom that
/// only a watch can explain a reaction.
#[derive(Clone, Debug)]
#[must_use]
pub struct Config {
    pub settings: Value,
    scenario: String,
    folder: PathBuf,
    listeners: Listeners,
    text: Option<String>,
    program: OsString,
    args: Vec<String>,
    env: Vec<(String, String)>,
    service_account: Option<String>,
}

impl Config {
    pub(super) fn new(scenario: &Scenario) -> Self {
        let lab = lab();
        let settings = json!({
            "cluster-name": scenario.name,
            "kubernetes": {"kubeconfig": lab.kubeconfig},
            "openstack": {
                "auth-url": lab.auth_url,
                "region": lab.region,
                "project-id": scenario.project_id,
                "domain-name": "Default",
            },
            "resolver": {"hosts": lab.hosts},
            "octavia": {"subnet-id": lab.subnet_id, "floating-network-id": lab.external_network_id},
            "ingress": {
                "class": scenario.name,
                "node-selector": format!("!{OWNER_LABEL}"),
                "resync-interval": "30m",
            },
            "leader-election": {"enabled": false},
        });
        let built = env!("CARGO_BIN_EXE_octavia-ingress-controller");
        let config = Self {
            settings,
            scenario: scenario.name.clone(),
            folder: scenario.folder.clone(),
            listeners: scenario.listeners.clone(),
            text: None,
            program: std::env::var_os("CONTROLLER").unwrap_or(built.into()),
            args: Vec::new(),
            env: Vec::new(),
            service_account: None,
        };
        config.user(&scenario.cloud.user)
    }

    /// `key` is dotted, such as `octavia.member-subnet-id`.
    pub fn set(mut self, key: &str, value: impl serde::Serialize) -> Self {
        *key.split('.')
            .fold(&mut self.settings, |node, part| &mut node[part]) = json!(value);
        self
    }

    pub fn unset(mut self, key: &str) -> Self {
        let mut parts: Vec<&str> = key.split('.').collect();
        let last = parts.pop().unwrap();
        let parent = parts
            .into_iter()
            .fold(&mut self.settings, |node, part| &mut node[part]);
        parent.as_object_mut().expect("a section").remove(last);
        self
    }

    /// Uses this text as the file, in place of the settings.
    pub fn text(mut self, text: &str) -> Self {
        self.text = Some(text.into());
        self
    }

    pub fn user(self, user: &User) -> Self {
        self.set("openstack.username", &user.name)
            .set("openstack.password", &user.password)
    }

    /// Selects the nodes of [`Scenario::node`] in place of the lab's.
    pub fn own_nodes(self) -> Self {
        let selector = format!("{OWNER_LABEL}={}", self.scenario);
        self.set("ingress.node-selector", selector)
    }

    /// Serves the classes of [`Scenario::own_class`] in place of those with the default name.
    pub fn own_classes(self) -> Self {
        let name = controller_name(&self.scenario);
        self.set("ingress.controller-name", name)
    }

    pub fn resync_often(self) -> Self {
        self.set("ingress.resync-interval", "2s")
    }

    /// Reaches the proxy's server through the proxy.
    pub fn through(self, proxy: &Proxy) -> Self {
        let service = match proxy.server {
            Server::Keystone => return self.set("openstack.auth-url", format!("{}/v3", proxy.url)),
            Server::Octavia => "load-balancer",
            Server::Neutron => "network",
            Server::Barbican => "key-manager",
        };
        self.set(
            &format!("openstack.endpoint-overrides.{service}"),
            &proxy.url,
        )
    }

    pub fn program(mut self, program: impl Into<OsString>) -> Self {
        self.program = program.into();
        self
    }

    /// Adds an argument before `--config`.
    pub fn arg(mut self, arg: &str) -> Self {
        self.args.push(arg.into());
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// Runs as in a pod of this ServiceAccount, written `namespace/name`.
    pub fn in_cluster(mut self, account: &str) -> Self {
        self.service_account = Some(account.into());
        self.unset("kubernetes")
    }

    pub fn start(&self) -> Controller {
        let config = match self.settings["http"]["listen"] {
            Value::Null => self.clone().set("http.listen", free_address()),
            _ => self.clone(),
        };
        let log = self
            .folder
            .join(format!("controller-{:08x}.log", fastrand::u32(..)));
        let address = super::text(&config.settings["http"]["listen"]);
        self.listeners.0.lock().unwrap().push(address);
        let child = Arc::new(Mutex::new(config.spawn(&log)));
        Controller { config, log, child }
    }

    /// Runs to its end, with a subcommand such as `["status", "-o", "json"]` or with none.
    pub async fn run(&self, args: &[&str]) -> Finished {
        Finished::run(&mut self.command(args).into()).await
    }

    fn spawn(&self, log: &PathBuf) -> Child {
        let log = File::options().create(true).append(true).open(log).unwrap();
        let mut command = self.command(&[]);
        command
            .stdin(Stdio::null())
            .stdout(log.try_clone().unwrap())
            .stderr(log);
        command.spawn().expect("the controller's binary")
    }

    fn command(&self, args: &[&str]) -> Command {
        let file = self
            .folder
            .join(format!("config-{:08x}.yaml", fastrand::u32(..)));
        let yaml = self
            .text
            .clone()
            .unwrap_or_else(|| format!("{:#}", self.settings));
        fs::write(&file, yaml).unwrap();
        let mut command = match &self.service_account {
            None => Command::new(&self.program),
            Some(account) => {
                let mut command = Command::new(&lab().command);
                command
                    .args(["exec", "--service-account", account, "--"])
                    .arg(&self.program);
                command
            }
        };
        // The lab's own credentials would hide a config that lacks some.
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("OS_")) {
            command.env_remove(name);
        }
        command.envs(self.env.iter().cloned());
        command
            .args(args)
            .args(&self.args)
            .arg(format!("--config={}", file.display()));
        command
    }
}

/// A loopback address of its own, since a port found free could be taken before it is bound.
fn free_address() -> SocketAddr {
    let byte = || fastrand::u8(1..255);
    SocketAddr::from(([127, byte(), byte(), byte()], 20254))
}

/// A running controller. Dropping it kills it, and prints its log if the test is failing.
#[must_use = "the controller is killed once this is dropped"]
pub struct Controller {
    config: Config,
    log: PathBuf,
    child: Arc<Mutex<Child>>,
}

impl Controller {
    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    fn exit_status(&self) -> Option<ExitStatus> {
        self.child.lock().unwrap().try_wait().unwrap()
    }

    pub fn is_running(&self) -> bool {
        self.exit_status().is_none()
    }

    pub fn kill(&self) {
        self.killer()();
    }

    /// Sends SIGKILL when called, for a proxy's hook. It follows restarts.
    pub fn killer(&self) -> impl Fn() + Send + Sync + use<> {
        let child = self.child.clone();
        move || {
            let mut child = child.lock().unwrap();
            child.kill().and_then(|()| child.wait()).unwrap();
        }
    }

    /// `name` is `TERM`, `STOP`, `CONT` and so on.
    pub fn signal(&self, name: &str) {
        assert!(self.is_running(), "the controller has ended");
        let kill = format!("kill -{name} {}", self.pid());
        assert!(
            Command::new("sh")
                .args(["-c", &kill])
                .status()
                .unwrap()
                .success()
        );
    }

    pub async fn exited(&self) -> ExitStatus {
        eventually("the controller to exit", async || self.exit_status()).await
    }

    /// Sends SIGTERM and waits.
    pub async fn terminate(&self) -> ExitStatus {
        self.signal("TERM");
        self.exited().await
    }

    /// Kills the process if it runs, and starts another with the same config and log.
    pub fn restart(&self) {
        self.kill();
        *self.child.lock().unwrap() = self.config.spawn(&self.log);
    }

    /// Standard output and error together.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap()).into()
    }

    /// Waits for a line of the log that holds all these words.
    pub async fn logged(&self, words: &[&str]) -> String {
        eventually(&format!("a log line with {words:?}"), async || {
            let log = self.log();
            log.lines()
                .find(|line| words.iter().all(|word| line.contains(word)))
                .map(Into::into)
        })
        .await
    }

    /// The status and body of `/healthz`, `/readyz` or `/metrics`, if the port is open.
    pub async fn get(&self, path: &str) -> Option<(u16, String)> {
        get(&super::text(&self.config.settings["http"]["listen"]), path).await
    }

    pub async fn ready(&self) {
        until("/readyz", async || {
            assert!(self.is_running(), "the controller has ended");
            matches!(self.get("/readyz").await, Some((200, _)))
        })
        .await;
    }
}

impl Drop for Controller {
    fn drop(&mut self) {
        if thread::panicking() {
            let log = self.log();
            let skipped = log.lines().count().saturating_sub(LOG_LINES_ON_FAILURE);
            println!(
                "--- {} (exit: {:?})",
                self.log.display(),
                self.exit_status()
            );
            log.lines()
                .skip(skipped)
                .for_each(|line| println!("{line}"));
        }
        self.kill();
    }
}

/// Where a scenario's controllers serve their metrics.
#[derive(Clone, Debug, Default)]
pub(super) struct Listeners(Arc<Mutex<Vec<String>>>);

impl Listeners {
    /// True if a running controller reports outstanding work.
    pub async fn any_is_busy(&self) -> bool {
        let addresses = self.0.lock().unwrap().clone();
        let scrapes = addresses.iter().map(|address| get(address, "/metrics"));
        let scrapes = futures::future::join_all(scrapes).await;
        let mut lines = scrapes.iter().flatten().flat_map(|(_, text)| text.lines());
        lines.any(|line| line.starts_with("octavia_ingress_queue_depth") && !line.ends_with(" 0"))
    }
}

async fn get(address: &str, path: &str) -> Option<(u16, String)> {
    // A port that a scenario holds, or a paused controller's, never answers.
    let client = plain_client().timeout(std::time::Duration::from_secs(30));
    let request = client
        .build()
        .unwrap()
        .get(format!("http://{address}{path}"));
    let answer = request.send().await.ok()?;
    Some((answer.status().as_u16(), answer.text().await.ok()?))
}
