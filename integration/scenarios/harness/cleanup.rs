//! Removes what a scenario made, without the controller's help.

use serde_json::{Value, json};

use super::scenario::OWNER_LABEL;
use super::{Cloud, Cluster, User, lab, text, until};

pub(super) async fn cluster(scenario: &str) {
    let (cluster, api) = (Cluster::connect().await, &lab().ingress_api);
    let owned = format!("labelSelector={OWNER_LABEL}={scenario}");
    let delete = async |path: String| cluster.call("DELETE", &path, &Value::Null).await;
    let release = json!({"metadata": {"finalizers": null}});

    for namespace in cluster.list(&format!("/api/v1/namespaces?{owned}")).await {
        let namespace = text(&namespace["metadata"]["name"]);
        let ingresses = format!("/apis/{api}/namespaces/{namespace}/ingresses");
        for ingress in cluster.list(&ingresses).await {
            let path = format!("{ingresses}/{}", text(&ingress["metadata"]["name"]));
            cluster.call("PATCH", &path, &release).await;
        }
        // The namespace controller would take seconds to delete the Ingresses.
        delete(ingresses).await;
        if namespace_is_active(&cluster, &namespace).await {
            delete(format!("/api/v1/namespaces/{namespace}")).await;
        }
    }
    delete(format!("/api/v1/nodes?{owned}")).await;
    delete(format!("/apis/{api}/ingressclasses?{owned}")).await;
    let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
    delete(format!("{leases}/octavia-ingress-controller-{scenario}")).await;
}

/// Kubernetes 1.18 refuses to delete a namespace twice.
async fn namespace_is_active(cluster: &Cluster, name: &str) -> bool {
    let namespace = cluster
        .call("GET", &format!("/api/v1/namespaces/{name}"), &Value::Null)
        .await;
    namespace.is_some_and(|namespace| namespace["status"]["phase"] == "Active")
}

/// Empties a project. The project and its users stay, as revoking them slows every token check.
pub(super) async fn cloud(project: &str, user: &User) {
    let (tenant, admin) = (Cloud::new(user.clone()), Cloud::admin());
    let balancers = tenant.load_balancers().await;
    // Deleting costs nearly as much as creating, so a lab that is about to go only stops HAProxy.
    // Pike gets slow with many rows, so there the objects are always deleted.
    if std::env::var_os("LAB_IS_DISPOSABLE").is_some() && !lab().is_pike() {
        for balancer in balancers {
            let marker = format!("amphorae/{}/abandoned", text(&balancer["id"]));
            let _ = std::fs::write(lab().state.join(marker), ""); // no folder means no HAProxy
        }
        return;
    }
    for balancer in balancers {
        delete_load_balancer(&tenant, &text(&balancer["id"])).await;
    }
    // An admin deletes these, because a tenant may not delete the port of a server.
    for (kind, filter) in [
        ("floatingips", ""),
        ("ports", "&device_owner=compute:nova"),
        ("security-groups", ""),
    ] {
        let path = format!("/{kind}?project_id={project}&fields=id&fields=name{filter}");
        for object in admin.neutron.list(&path).await {
            if object["name"] != "default" {
                let path = format!("/{kind}/{}", text(&object["id"]));
                admin.neutron.try_call("DELETE", &path, Value::Null).await;
            }
        }
    }
    for secret in tenant.barbican.list("/secrets?limit=100").await {
        let reference = text(&secret["secret_ref"]);
        let path = format!("/secrets/{}", reference.rsplit('/').next().unwrap());
        tenant.barbican.try_call("DELETE", &path, Value::Null).await;
    }
}

async fn delete_load_balancer(cloud: &Cloud, id: &str) {
    const POLLS_UNTIL_STUCK: u32 = 50;
    let path = format!("/loadbalancers/{id}");
    let mut polls = 0;
    until("a load balancer to take its deletion", async || {
        let (_, found) = cloud.octavia.try_call("GET", &path, Value::Null).await;
        match found["loadbalancer"]["provisioning_status"].as_str() {
            None | Some("DELETED" | "PENDING_DELETE") => true,
            Some("ACTIVE" | "ERROR") => {
                let path = format!("{path}?cascade=true");
                cloud.octavia.try_call("DELETE", &path, Value::Null).await.0 < 300
            }
            Some(_) => {
                polls += 1;
                if polls == POLLS_UNTIL_STUCK {
                    lab()
                        .set_provisioning_status("load_balancer", id, "ERROR")
                        .await;
                }
                false
            }
        }
    })
    .await;
}
