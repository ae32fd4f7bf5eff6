//! A JSON client for Kubernetes, as a cluster admin.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::{Value, json};

use super::cloud::items;
use super::wait::patience;
use super::{Address, Finished, Manifest, eventually, eventually_within, lab, text, until};

const CLUSTER_SCOPED: [&str; 5] = [
    "Namespace",
    "Node",
    "IngressClass",
    "ClusterRole",
    "ClusterRoleBinding",
];

#[derive(Clone, Debug)]
pub struct Event {
    pub warning: bool,
    pub reason: String,
    pub message: String,
    pub count: u64,
}

pub struct Cluster {
    pub client: kube::Client,
    /// The last manifest by path, to find the keys that the next one drops.
    applied: Mutex<HashMap<String, Value>>,
}

impl Cluster {
    pub async fn connect() -> Self {
        lab();
        let client = kube::Client::try_default()
            .await
            .expect("the lab's kubeconfig");
        Self {
            client,
            applied: Mutex::default(),
        }
    }

    /// `None` stands for 404. A PATCH is a merge patch.
    pub async fn call(&self, method: &str, path: &str, body: &Value) -> Option<Value> {
        let subtype = if method == "PATCH" {
            "merge-patch+json"
        } else {
            "json"
        };
        let bytes = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("Content-Type", format!("application/{subtype}"))
            .body(bytes);
        match self.client.request(request.unwrap()).await {
            Ok(answer) => Some(answer),
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            Err(error) => panic!("{method} {path}: {error}"),
        }
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        let list = self.call("GET", path, &Value::Null).await;
        items(&list.unwrap_or_default()["items"])
    }

    pub async fn get(&self, object: &impl Manifest) -> Option<Value> {
        self.call("GET", &path(&object.manifest()), &Value::Null)
            .await
    }

    /// Creates or updates as `kubectl apply` does: what the controller added stays.
    pub async fn apply(&self, object: &impl Manifest) -> Value {
        let manifest = object.manifest();
        let path = path(&manifest);
        let last = self
            .applied
            .lock()
            .unwrap()
            .insert(path.clone(), manifest.clone());
        let patch = merge_patch(&last.unwrap_or_default(), &manifest);
        match self.call("PATCH", &path, &patch).await {
            Some(updated) => updated,
            None => {
                let created = self.call("POST", &collection(&manifest), &manifest).await;
                created.unwrap_or_else(|| panic!("no API or namespace for {path}"))
            }
        }
    }

    /// Updates as `kubectl replace` does: the controller's annotation and finalizer go.
    pub async fn replace(&self, object: &impl Manifest) {
        let manifest = object.manifest();
        let path = path(&manifest);
        let replaced = self.call("PUT", &path, &manifest).await;
        replaced.expect("an object to replace");
        self.applied.lock().unwrap().insert(path, manifest);
    }

    pub async fn patch(&self, object: &impl Manifest, patch: Value) -> Value {
        let path = path(&object.manifest());
        self.call("PATCH", &path, &patch)
            .await
            .expect("an object to patch")
    }

    pub async fn patch_status(&self, object: &impl Manifest, status: Value) -> Value {
        let path = path(&object.manifest()) + "/status";
        let patch = json!({"status": status});
        self.call("PATCH", &path, &patch)
            .await
            .expect("an object to patch")
    }

    /// Does not wait for finalizers; [`Self::gone`] does.
    pub async fn delete(&self, object: &impl Manifest) {
        let path = path(&object.manifest());
        self.call("DELETE", &path, &Value::Null)
            .await
            .expect("an object to delete");
    }

    pub async fn gone(&self, object: &impl Manifest) {
        let what = format!("{} to be gone", path(&object.manifest()));
        until(&what, async || self.get(object).await.is_none()).await;
    }

    /// The address in an Ingress's status now.
    pub async fn published(&self, ingress: &impl Manifest) -> Option<Address> {
        let addresses = items(&self.get(ingress).await?["status"]["loadBalancer"]["ingress"]);
        assert!(addresses.len() <= 1, "more than one address: {addresses:?}");
        Some(Address(text(&addresses.first()?["ip"]).parse().unwrap()))
    }

    /// Waits for an Ingress's address.
    pub async fn address(&self, ingress: &impl Manifest) -> Address {
        let what = format!("an address on {}", path(&ingress.manifest()));
        eventually(&what, async || self.published(ingress).await).await
    }

    pub async fn events(&self, object: &impl Manifest) -> Vec<Event> {
        let manifest = object.manifest();
        let namespace = manifest["metadata"]["namespace"]
            .as_str()
            .unwrap_or("default");
        let (kind, name) = (text(&manifest["kind"]), text(&manifest["metadata"]["name"]));
        let about = format!("involvedObject.kind={kind},involvedObject.name={name}");
        let path = format!("/api/v1/namespaces/{namespace}/events?fieldSelector={about}");
        let event = |event: &Value| Event {
            warning: event["type"] == "Warning",
            reason: text(&event["reason"]),
            message: text(&event["message"]),
            count: event["count"].as_u64().unwrap_or(1),
        };
        self.list(&path).await.iter().map(event).collect()
    }

    /// Waits for an event whose reason and message, together, hold all these words.
    pub async fn event(&self, object: &impl Manifest, words: &[&str]) -> Event {
        eventually_within(
            patience(),
            &format!("an event with {words:?}"),
            async || {
                let events = self.events(object).await;
                let found = events.iter().find(|event| {
                    let line = format!("{} {}", event.reason, event.message);
                    words.iter().all(|word| line.contains(word))
                });
                found.cloned().ok_or(events)
            },
        )
        .await
    }

    /// Runs kubectl, which must succeed, and returns its output.
    pub async fn kubectl(&self, args: &[&str]) -> String {
        Finished::run(tokio::process::Command::new("kubectl").args(args))
            .await
            .success()
    }
}

fn collection(manifest: &Value) -> String {
    let (version, kind) = (text(&manifest["apiVersion"]), text(&manifest["kind"]));
    let root = if version == "v1" { "api" } else { "apis" };
    let plural = match kind.to_lowercase() {
        kind if kind == "endpoints" => kind,
        kind if kind.ends_with('s') => kind + "es",
        kind => kind + "s",
    };
    if CLUSTER_SCOPED.contains(&kind.as_str()) {
        return format!("/{root}/{version}/{plural}");
    }
    let namespace = text(&manifest["metadata"]["namespace"]);
    format!("/{root}/{version}/namespaces/{namespace}/{plural}")
}

fn path(manifest: &Value) -> String {
    format!(
        "{}/{}",
        collection(manifest),
        text(&manifest["metadata"]["name"])
    )
}

/// All of `new`, and a null for each key that only `old` has.
fn merge_patch(old: &Value, new: &Value) -> Value {
    let (Some(old_fields), Some(new_fields)) = (old.as_object(), new.as_object()) else {
        return new.clone();
    };
    let keys = old_fields.keys().chain(new_fields.keys());
    Value::Object(
        keys.map(|key| (key.clone(), merge_patch(&old[key], &new[key])))
            .collect(),
    )
}
