//! JSON clients for the OpenStack APIs.

use std::sync::{Arc, Mutex};

use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{lab, until};

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
#[serde(rename_all = "lowercase")]
pub enum Server {
    Keystone,
    Octavia,
    Neutron,
    Barbican,
}

impl Server {
    fn prefix(self) -> &'static str {
        match self {
            Self::Keystone => "/v3",
            Self::Octavia => "/v2.0/lbaas", // Pike has no /v2
            Self::Neutron => "/v2.0",
            Self::Barbican => "/v1",
        }
    }
}

/// A JSON string, or a panic.
#[track_caller]
pub fn text(value: &Value) -> String {
    let text = value.as_str();
    text.unwrap_or_else(|| panic!("{value} is not a string"))
        .to_owned()
}

pub(super) fn items(list: &Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

/// Building a client that verifies would load the system's certificates, which is slow.
pub(super) fn plain_client() -> reqwest::ClientBuilder {
    lab();
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_certs_only([])
}

/// A Keystone user of the default domain, and the project that it logs in to.
#[derive(Clone, Debug)]
pub struct User {
    pub id: String,
    pub name: String,
    pub password: String,
    pub project_name: String,
    token: Arc<Mutex<Option<String>>>,
}

/// The cloud as one user sees it.
#[derive(Clone)]
pub struct Cloud {
    pub user: User,
    pub keystone: Api,
    pub octavia: Api,
    pub neutron: Api,
    pub barbican: Api,
}

impl Cloud {
    pub fn new(user: User) -> Self {
        let http = plain_client().user_agent("octavia-lab").build().unwrap();
        let api = |server| Api {
            server,
            http: http.clone(),
            user: user.clone(),
        };
        Self {
            keystone: api(Server::Keystone),
            octavia: api(Server::Octavia),
            neutron: api(Server::Neutron),
            barbican: api(Server::Barbican),
            user,
        }
    }

    pub fn admin() -> Self {
        static TOKEN: std::sync::LazyLock<Arc<Mutex<Option<String>>>> =
            std::sync::LazyLock::new(Arc::default);
        Self::new(User {
            id: String::new(),
            name: "admin".into(),
            password: lab().password.clone(),
            project_name: "admin".into(),
            token: TOKEN.clone(),
        })
    }

    pub async fn token(&self) -> String {
        self.keystone.token().await
    }

    /// Creates a user with these roles in a project. Only an admin may call this.
    pub(super) async fn create_user(&self, name: &str, project: &Value, roles: &[&str]) -> User {
        let password = format!("secret-{:016x}", fastrand::u64(..));
        let fields = json!({"name": name, "password": password, "domain_id": "default"});
        let id = text(&self.keystone.create("/users", "user", fields).await["id"]);
        let known = self.keystone.list("/roles").await;
        for role in roles {
            let role = known
                .iter()
                .find(|known| known["name"] == *role)
                .expect("a known role");
            let (project, role) = (text(&project["id"]), text(&role["id"]));
            let path = format!("/projects/{project}/users/{id}/roles/{role}");
            self.keystone.put(&path, Value::Null).await;
        }
        let project_name = text(&project["name"]);
        User {
            id,
            name: name.into(),
            password,
            project_name,
            token: Arc::default(),
        }
    }

    pub async fn load_balancers(&self) -> Vec<Value> {
        self.octavia.list("/loadbalancers").await
    }

    /// The project's only load balancer.
    pub async fn load_balancer(&self) -> Value {
        let mut all = self.load_balancers().await;
        assert_eq!(all.len(), 1, "expected one load balancer: {all:#?}");
        all.remove(0)
    }

    /// Waits until a load balancer takes writes again.
    pub async fn active(&self, id: &str) {
        let path = format!("/loadbalancers/{id}");
        until("the load balancer to be ACTIVE", async || {
            let status = &self.octavia.get(&path).await["loadbalancer"]["provisioning_status"];
            assert_ne!(status, "ERROR", "see logs/octavia.log in {:?}", lab().state);
            status == "ACTIVE"
        })
        .await;
    }
}

/// One service. Paths start after its version: `/pools`, `/floatingips`, `/secrets`.
#[derive(Clone)]
pub struct Api {
    server: Server,
    http: reqwest::Client,
    user: User,
}

impl Api {
    async fn token(&self) -> String {
        if let Some(token) = self.user.token.lock().unwrap().clone() {
            return token;
        }
        let User {
            name,
            password,
            project_name,
            ..
        } = &self.user;
        let domain = json!({"id": "default"});
        let user = json!({"name": name, "password": password, "domain": domain});
        let body = json!({"auth": {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": project_name, "domain": domain}},
        }});
        let url = format!(
            "{}/v3/auth/tokens?nocatalog",
            lab().direct_urls[&Server::Keystone]
        );
        let answer = self.http.post(url).json(&body).send().await.unwrap();
        let answer = answer.error_for_status().expect("a login");
        let token = answer.headers()["X-Subject-Token"]
            .to_str()
            .unwrap()
            .to_owned();
        self.user.token.lock().unwrap().insert(token).clone()
    }

    /// Returns any status. A null body is not sent, and an answer that is not JSON is a string.
    pub async fn try_call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let url = format!(
            "{}{}{path}",
            lab().direct_urls[&self.server],
            self.server.prefix()
        );
        let send = async || {
            let request = self.http.request(method.parse::<Method>().unwrap(), &url);
            let request = request.header("X-Auth-Token", self.token().await);
            let request = if body.is_null() {
                request
            } else {
                request.json(&body)
            };
            request.send().await.unwrap()
        };
        let mut answer = send().await;
        if answer.status() == 401 {
            self.user.token.lock().unwrap().take();
            answer = send().await;
        }
        let (status, body) = (answer.status().as_u16(), answer.text().await.unwrap());
        (
            status,
            serde_json::from_str(&body).unwrap_or(Value::String(body)),
        )
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> Value {
        let (status, answer) = self.try_call(method, path, body).await;
        assert!(status < 300, "{method} {path}: {status} {answer}");
        answer
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null).await
    }

    /// The first page of a collection, out of its envelope.
    pub async fn list(&self, path: &str) -> Vec<Value> {
        let page = self.get(path).await;
        let mut fields = page.as_object().expect("an envelope").iter();
        let found = fields.find(|(key, value)| value.is_array() && !key.ends_with("links"));
        items(found.expect("a list").1)
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, body).await
    }

    /// Posts `fields` in the envelope `kind`, and takes the answer out of it.
    pub async fn create(&self, path: &str, kind: &str, fields: Value) -> Value {
        self.post(path, json!({kind: fields})).await[kind].take()
    }

    pub async fn put(&self, path: &str, body: Value) -> Value {
        self.call("PUT", path, body).await
    }

    pub async fn delete(&self, path: &str) {
        self.call("DELETE", path, Value::Null).await;
    }
}
