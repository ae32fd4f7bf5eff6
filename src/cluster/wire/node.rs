use serde::Deserialize;

use super::object::{Object, collect_exact, part};
use crate::model::Node;
use crate::model::selector::Selector;

pub fn node(object: Object, selector: &Selector) -> serde_json::Result<Node> {
    let spec: Spec = part(object.spec)?;
    let conditions: Vec<Condition> = part(object.status.conditions)?;
    let addresses: Vec<Address> = part(object.status.addresses)?;
    let of_type = |wanted| addresses.iter().filter(move |it| it.r#type == wanted);
    let addresses = of_type("InternalIP").chain(of_type("ExternalIP"));
    Ok(Node {
        name: object.metadata.name,
        addresses: collect_exact(addresses.filter_map(|it| it.address.parse().ok())),
        ready: conditions
            .iter()
            .any(|it| it.r#type == "Ready" && it.status == "True"),
        schedulable: !spec.unschedulable,
        selected: selector.matches(&object.metadata.labels),
    })
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    unschedulable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Address {
    r#type: String,
    address: String,
}
