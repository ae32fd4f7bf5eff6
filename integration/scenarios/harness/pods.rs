//! Pods without a kubelet. The real controllers put them into Endpoints and EndpointSlices.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use super::{Manifest, Scenario, until};

/// A pod with the port 8080, named `web`.
#[derive(Clone, Debug)]
pub struct Pod {
    pub address: Ipv4Addr,
    manifest: Value,
}

impl Manifest for Pod {
    fn manifest(&self) -> Value {
        self.manifest.clone()
    }
}

impl Scenario {
    /// A ready pod with the label `app`. Once deleted, it stays terminating.
    pub async fn pod(&self, app: &str, node: &str) -> Pod {
        let account = format!("/api/v1/namespaces/{}/serviceaccounts/default", self.name);
        until("the namespace's service account", async || {
            self.call("GET", &account, &Value::Null).await.is_some()
        })
        .await;

        let address = Ipv4Addr::new(10, 244, fastrand::u8(1..255), fastrand::u8(1..255));
        let name = format!("{app}-{:08x}", address.to_bits());
        let ports = json!([{"name": "web", "containerPort": 8080}]);
        let manifest = json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": self.name, "name": name, "labels": {"app": app}},
            "spec": {
                "nodeName": node,
                "automountServiceAccountToken": false,
                "containers": [{"name": app, "image": "none", "ports": ports}],
            },
        });
        let pod = Pod { address, manifest };
        self.apply(&pod).await;
        let running = json!({"phase": "Running", "podIP": address, "podIPs": [{"ip": address}]});
        self.patch_status(&pod, running).await;
        self.set_pod_ready(&pod, true).await;
        pod
    }

    pub async fn set_pod_ready(&self, pod: &Pod, ready: bool) {
        self.patch_status(pod, super::nodes::readiness(ready)).await;
    }
}
