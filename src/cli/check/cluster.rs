//! Checks Kubernetes: the API, RBAC, the IngressClass, the nodes and the default backend.

use std::iter::once;

use futures::future::try_join_all;
use itertools::Itertools;

use super::{Check, Finding};
use crate::cli::controller::lease_name;
use crate::cli::output::count;
use crate::cluster::{self, Cluster, Permission, Scope};
use crate::compile;
use crate::config::{self, Config, ServicePort};
use crate::model::{Name, Node, Snapshot};

const KUBERNETES: Check = Check("Kubernetes");
const CLUSTER_ID: Check = Check("cluster-id");
const RBAC: Check = Check("RBAC");
const CLASS: Check = Check("IngressClass");
const NODES: Check = Check("nodes");
const DEFAULT_BACKEND: Check = Check("default backend");

const APPLY_RBAC: &str = "Apply manifests/rbac.yaml, or upgrade the chart";
const NODES_EXPLAINED: usize = 5;

pub async fn check(config: &Config) -> Vec<Finding> {
    let cluster = match Cluster::connect(config).await {
        Ok(cluster) => cluster,
        Err(error) => {
            let fix = "Check the API server, and KUBECONFIG or the config's kubernetes section";
            let rest = Check("RBAC and nodes").skipped("they need the cluster");
            return vec![KUBERNETES.failure(error, fix), rest];
        }
    };
    let id = async {
        match &config.cluster_id {
            Some(id) => CLUSTER_ID.good(format!("{id}, from the config")),
            None => match cluster.cluster_id().await {
                Ok(id) => CLUSTER_ID.good(format!("{id}, the UID of kube-system")),
                Err(error) => CLUSTER_ID.failure(error, format!("{APPLY_RBAC}, or set cluster-id")),
            },
        }
    };
    let (id, denials, snapshot) =
        tokio::join!(id, denials(config, &cluster), cluster.snapshot_now());

    let served = format!("serves Ingresses as {}", cluster.ingress_api());
    let mut findings = vec![KUBERNETES.good(served), id];
    match denials {
        Ok(denials) => findings.extend(rbac(&denials, &lease_name(&config.ingress.class))),
        Err(error) => findings.push(RBAC.failure(error, "Allow selfsubjectaccessreviews")),
    }
    match snapshot {
        Ok(snapshot) => findings.extend([
            class(&config.ingress, &snapshot),
            nodes(&snapshot.resources.nodes),
            default_backend(config.ingress.default_backend_service.as_ref(), &snapshot),
        ]),
        Err(error) => findings.push(NODES.failure(error, APPLY_RBAC)),
    }
    findings
}

/// Each permission that this config needs, with those of its verbs that are denied.
type Denials = Vec<(&'static Permission, Vec<&'static str>)>;

async fn denials(config: &Config, cluster: &Cluster) -> Result<Denials, cluster::Error> {
    let lease = &lease_name(&config.ingress.class);
    let needed = cluster.permissions().filter(|it| match it.scope {
        Scope::Everywhere => true,
        Scope::Named(_) => config.cluster_id.is_none(),
        Scope::Lease => config.leader_election.enabled,
    });
    let review = async |it| Ok((it, cluster.denied_verbs(it, lease).await?));
    try_join_all(needed.map(review)).await
}

fn rbac(denials: &Denials, lease: &str) -> Vec<Finding> {
    let lacking = denials.iter().filter(|(_, verbs)| !verbs.is_empty());
    let mut findings = Vec::new();
    for (permission, verbs) in lacking {
        let resource = once(permission.resource);
        let object = match permission.scope {
            Scope::Everywhere => String::new(),
            Scope::Named(name) => format!(" ({name})"),
            Scope::Lease => format!(" ({lease})"),
        };
        let detail = format!(
            "may not {} {}{object}, which is needed for {}",
            verbs.join(", "),
            resource.chain(permission.subresource).format("/"),
            permission.needed_for
        );
        findings.push(match permission.optional {
            true => RBAC.warning(detail, "To use that, set the chart's rbac.managedNodePorts"),
            false => RBAC.failure(detail, APPLY_RBAC),
        });
    }
    if !findings.iter().any(Finding::has_failed) {
        findings.insert(0, RBAC.good("every verb that is required is allowed"));
    }
    findings
}

fn class(config: &config::Ingress, snapshot: &Snapshot) -> Finding {
    let (name, ours) = (&config.class, &config.controller_name);
    match snapshot.classes.get(name) {
        Some(class) if class.controller == *ours => CLASS.good(name),
        Some(class) => CLASS.failure(
            format!("{name} belongs to the controller {}", class.controller),
            format!("Recreate it with spec.controller: {ours}, or change ingress.class or ingress.controller-name"),
        ),
        None => CLASS.good(format!(
            "there is none called {name}; Ingresses that name it are still served"
        )),
    }
}

fn nodes(nodes: &[Node]) -> Finding {
    let objections = nodes
        .iter()
        .filter_map(|node| Some(format!("{} {}", node.name, compile::why_ineligible(node)?)))
        .collect_vec();
    let eligible = nodes.len() - objections.len();
    let more = (objections.len() > NODES_EXPLAINED).then(|| "and more".to_owned());
    let total = count(nodes.len(), "node");
    let summary = format!("{eligible} of {total} can be members");
    let explained = objections.into_iter().take(NODES_EXPLAINED);
    let detail = once(summary).chain(explained).chain(more).join("; ");
    let fix = "Add or uncordon a node, or set ingress.node-selector to match one";
    match eligible {
        0 => NODES.failure(detail, fix),
        _ => NODES.good(detail),
    }
}

fn default_backend(wanted: Option<&ServicePort>, snapshot: &Snapshot) -> Finding {
    let Some(wanted) = wanted else {
        return DEFAULT_BACKEND.skipped("none is set, so requests that match no rule get 503");
    };
    let (name, port) = (Name::new(&wanted.namespace, &wanted.name), &wanted.port);
    let service = snapshot.resources.services.get(&name);
    let mut ports = service.iter().flat_map(|service| &service.ports);
    if ports.any(|it| it.name == *port || it.port.to_string() == *port) {
        return DEFAULT_BACKEND.good(format!("{name}:{port}"));
    }
    DEFAULT_BACKEND.warning(
        format!("there is no Service {name} with the port {port}"),
        "Apply manifests/default-backend.yaml, or correct ingress.default-backend-service",
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::check::finding::render;
    use crate::cluster::PERMISSIONS;

    #[test]
    fn of_all_denied_verbs_only_service_writes_are_a_mere_warning() {
        let all = PERMISSIONS.iter().filter(|it| it.group != "extensions");
        let denials = all.map(|it| (it, it.verbs.to_vec())).collect();
        insta::assert_snapshot!(render(rbac(&denials, "the-lease")));
    }

    #[test]
    fn one_eligible_node_is_enough_and_the_others_are_explained() {
        let node = |name: &str, ready| Node {
            name: name.into(),
            addresses: vec![[192, 0, 2, 1].into()],
            ready,
            schedulable: true,
            selected: true,
        };
        let all = [node("a", false), node("b", true)];
        insta::assert_snapshot!(render([0, 1, 2].map(|n| nodes(&all[..n]))));
    }
}
