//! One scenario's share of the lab.

use std::fs::{self, File};
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Mutex;
use std::thread;
use std::time::Instant;

use base64::prelude::*;
use serde_json::{Value, json};

use super::controller::Listeners;
use super::objects::annotation_key;
use super::{
    AccessLog, Call, Certificate, Cloud, Cluster, Config, Ingress, Server, Service, User, cleanup,
    lab, text, until,
};

/// The label on every cluster-wide object that a scenario makes. Its value is the scenario's name.
pub(super) const OWNER_LABEL: &str = "lab.test/scenario";
const ROLES: [&str; 2] = ["member", "load-balancer_member"];

/// A namespace, an Ingress class, a Keystone project and a user, all called `name`.
///
/// It derefs to the [`Cluster`]. Dropping it deletes what was made, also after a panic.
pub struct Scenario {
    pub name: String,
    pub project_id: String,
    /// The cloud as the scenario's user sees it, so lists hold this scenario's objects only.
    pub cloud: Cloud,
    /// The folder for configs and logs. It stays until the next `lab up`.
    pub folder: PathBuf,
    pub(super) listeners: Listeners,
    cluster: Cluster,
    /// The id and the user of each project to clean up.
    projects: Mutex<Vec<(String, User)>>,
    /// True if the scenario has the lab to itself.
    exclusive: bool,
    began: Instant,
    _lock: File,
}

impl Scenario {
    /// Runs beside other scenarios.
    pub async fn start() -> Self {
        Self::new(false).await
    }

    /// Runs alone, which a scenario needs to stop the API server or to use the default controller
    /// name.
    pub async fn exclusive() -> Self {
        Self::new(true).await
    }

    async fn new(exclusive: bool) -> Self {
        let lock = lab().lock(exclusive);
        let name = unique_name();
        let folder = lab().state.join("scenarios").join(&name);
        fs::create_dir_all(&folder).unwrap();
        println!("scenario {name}: {}", folder.display());

        let (project_id, user) = create_project(&name).await;
        let scenario = Self {
            projects: Mutex::new(vec![(project_id.clone(), user.clone())]),
            project_id,
            cloud: Cloud::new(user),
            cluster: Cluster::connect().await,
            exclusive,
            name,
            folder,
            listeners: Listeners::default(),
            began: Instant::now(),
            _lock: lock,
        };
        scenario.create_namespace(&scenario.name).await;
        scenario
    }

    async fn create_namespace(&self, name: &str) {
        let metadata = json!({"name": name, "labels": {OWNER_LABEL: self.name}});
        self.apply(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata}))
            .await;
    }

    /// Makes one more namespace, and returns its name.
    pub async fn namespace(&self, suffix: &str) -> String {
        let name = format!("{}-{suffix}", self.name);
        self.create_namespace(&name).await;
        name
    }

    /// Makes one more project, and returns its id and its user.
    pub async fn project(&self, suffix: &str) -> (String, User) {
        let project = create_project(&format!("{}-{suffix}", self.name)).await;
        self.projects.lock().unwrap().push(project.clone());
        project
    }

    /// Sets Octavia's quotas for the project, such as `{"pool": 2}`. -1 is no limit.
    pub async fn set_quotas(&self, quotas: Value) {
        let (admin, path) = (Cloud::admin(), format!("/quotas/{}", self.project_id));
        admin.octavia.put(&path, json!({"quota": quotas})).await;
    }

    /// Makes one more user of the project. With `member` and `no-secrets`, Barbican denies it.
    pub async fn user(&self, suffix: &str, roles: &[&str]) -> User {
        let project = json!({"id": self.project_id, "name": self.name});
        Cloud::admin()
            .create_user(&format!("{}-{suffix}", self.name), &project, roles)
            .await
    }

    /// A working config for this scenario's controller.
    pub fn config(&self) -> Config {
        Config::new(self)
    }

    /// An Ingress of this scenario's class, not yet applied.
    pub fn ingress(&self, name: &str) -> Ingress {
        Ingress::new(&self.name, name).class(&self.name)
    }

    pub fn service(&self, name: &str) -> Service {
        Service::new(&self.name, name)
    }

    /// Applies a NodePort Service for each name.
    pub async fn services(&self, names: &[&str]) {
        for name in names {
            self.apply(&self.service(name)).await;
        }
    }

    /// Applies the simplest application: the Service `web`, and the Ingress `web` for `web.test/`.
    pub async fn apply_web(&self) -> Ingress {
        self.services(&["web"]).await;
        let ingress = self.ingress("web").route("web.test", "/", "web");
        self.apply(&ingress).await;
        ingress
    }

    /// The node port of a Service's first port.
    pub async fn node_port(&self, name: &str) -> u16 {
        let service = self.get(&self.service(name)).await.expect("the Service");
        serde_json::from_value(service["spec"]["ports"][0]["nodePort"].clone()).unwrap()
    }

    /// A TLS Secret, not yet applied.
    pub fn secret(&self, name: &str, certificate: &Certificate) -> Value {
        self.secret_in(&self.name, name, certificate)
    }

    pub fn secret_in(&self, namespace: &str, name: &str, certificate: &Certificate) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"namespace": namespace, "name": name},
            "type": "kubernetes.io/tls",
            "data": {
                "tls.crt": BASE64_STANDARD.encode(&certificate.chain_pem),
                "tls.key": BASE64_STANDARD.encode(&certificate.key_pem),
            },
        })
    }

    /// An IngressClass of ours, not yet applied. Every controller in the cluster would serve it.
    pub fn ingress_class(&self, name: &str, annotations: &[(&str, &str)]) -> Value {
        self.assert_exclusive();
        self.class_of(
            "octavia.ingress.kubernetes.io/controller",
            name,
            annotations,
        )
    }

    /// An IngressClass, not yet applied, that only a controller with [`Config::own_classes`]
    /// serves.
    pub fn own_class(&self, name: &str, annotations: &[(&str, &str)]) -> Value {
        self.class_of(&controller_name(&self.name), name, annotations)
    }

    /// Applies an IngressClass of a controller that does not run, and returns its name.
    pub async fn foreign_class(&self) -> String {
        let name = format!("{}-foreign", self.name);
        self.apply(&self.class_of(&controller_name(&name), &name, &[]))
            .await;
        name
    }

    /// An IngressClass of this controller name, not yet applied.
    pub fn class_of(&self, controller: &str, name: &str, annotations: &[(&str, &str)]) -> Value {
        let annotations: Value = annotations
            .iter()
            .map(|&(key, value)| (annotation_key(key), value))
            .collect();
        json!({
            "apiVersion": lab().ingress_api,
            "kind": "IngressClass",
            "metadata": {"name": name, "labels": {OWNER_LABEL: self.name}, "annotations": annotations},
            "spec": {"controller": controller},
        })
    }

    /// Writes a file in the scenario's folder, and returns its path.
    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.folder.join(name);
        fs::write(&path, content).unwrap();
        path.display().to_string()
    }

    /// The calls that this scenario's controllers make to a server from now on.
    pub fn calls(&self, server: Server) -> AccessLog {
        AccessLog::from_now(server, &self.project_id)
    }

    /// True if one of the scenario's controllers reports outstanding work.
    pub async fn has_work(&self) -> bool {
        self.listeners.any_is_busy().await
    }

    /// Returns a function that counts how many resyncs have begun since now.
    pub(super) fn count_resyncs(&self) -> impl Fn() -> usize + use<> {
        let calls = self.calls(Server::Neutron);
        // Every resync lists these, also on Pike, where it seldom lists load balancers.
        let is_resync = |call: &Call| call.is_on("floatingips");
        move || calls.reads().into_iter().filter(is_resync).count()
    }

    /// Waits until the controller, which needs [`Config::resync_often`], has nothing left to do:
    /// it has resynced three more times without a write, with no work outstanding before or after.
    pub async fn at_rest(&self) {
        let busy = async || {
            if self.has_work().await {
                return true;
            }
            let all = self.cloud.load_balancers().await;
            all.iter()
                .any(|each| text(&each["provisioning_status"]).contains("PENDING"))
        };
        until("the controller to come to rest", async || {
            let (calls, resyncs) = (self.calls(Server::Octavia), self.count_resyncs());
            if busy().await {
                return false;
            }
            let wrote = || !calls.writes().is_empty();
            until("three resyncs", async || wrote() || resyncs() >= 3).await;
            !busy().await && !wrote()
        })
        .await;
    }

    /// Sets how many seconds this project's load balancers stay pending after a write.
    pub fn set_delays(&self, create: f64, change: f64) {
        let delays = json!({"create_delay": create, "change_delay": change});
        let draft = self.file("delays.json", delays.to_string());
        fs::rename(draft, self.delays_file()).unwrap();
    }

    fn delays_file(&self) -> PathBuf {
        lab().state.join(format!("delays-{}.json", self.project_id))
    }

    /// Names the part of a long scenario that starts here. A failure prints the names so far.
    pub fn phase(&self, name: &str) {
        println!("phase at {:.0?}: {name}", self.began.elapsed());
    }

    pub async fn stop_api_server(&self) {
        self.assert_exclusive();
        lab().run(&["apiserver", "stop"]).await;
    }

    pub async fn start_api_server(&self) {
        lab().run(&["apiserver", "start"]).await;
    }

    fn assert_exclusive(&self) {
        assert!(self.exclusive, "this needs Scenario::exclusive()");
    }
}

impl Deref for Scenario {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        let _ = fs::remove_file(self.delays_file()); // most scenarios have none
        let (name, projects) = (&self.name, &*self.projects.get_mut().unwrap());
        let exclusive = self.exclusive;
        let clean = async || {
            if exclusive {
                lab().run(&["apiserver", "start"]).await;
            }
            cleanup::cluster(name).await;
            for (project, user) in projects {
                cleanup::cloud(project, user).await;
            }
        };
        // The test's runtime is blocked in this call, so use another, with connections of its own.
        let runtime = || {
            tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()
        };
        let cleaned =
            thread::scope(|scope| scope.spawn(|| runtime().unwrap().block_on(clean())).join());
        let test = thread::current().name().unwrap_or_default().to_owned();
        let seconds = self.began.elapsed().as_secs();
        let _ = fs::write(self.folder.join("time"), format!("{seconds} {test}\n"));
        assert!(
            cleaned.is_ok() || thread::panicking(),
            "could not clean up after {name}"
        );
    }
}

pub(super) fn controller_name(scenario: &str) -> String {
    format!("lab.test/{scenario}")
}

/// Returns the project's id, and a user of the same name.
async fn create_project(name: &str) -> (String, User) {
    let admin = Cloud::admin();
    let fields = json!({"name": name, "domain_id": "default"});
    let project = admin.keystone.create("/projects", "project", fields).await;
    let id = text(&project["id"]);
    // Octavia adds this row at the first create. Two projects that do so at once can deadlock.
    let quotas = format!("INSERT INTO quotas (project_id) VALUES ('{id}')");
    lab().sql(&quotas).await;
    (id, admin.create_user(name, &project, &ROLES).await)
}

/// The test's module, which its thread is named after, and a random suffix.
fn unique_name() -> String {
    let thread = thread::current();
    let module = thread.name().unwrap_or("scenario").chars();
    let module: String = module
        .take_while(char::is_ascii_lowercase)
        .take(12)
        .collect();
    format!("{module}-{:06x}", fastrand::u32(..1 << 24))
}
