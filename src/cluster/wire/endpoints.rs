//! Decodes EndpointSlices, and the Endpoints that are used before Kubernetes 1.21.

use std::collections::BTreeMap;

use itertools::Itertools;
use serde::Deserialize;

use super::object::{Object, is_tcp, part};
use crate::model::Endpoint;

/// The label that names a slice's Service.
pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

pub fn endpoint_slice(object: Object) -> serde_json::Result<Vec<Endpoint>> {
    let ports = by_name(part(object.ports)?);
    let entries: Vec<SliceEntry> = part(object.endpoints)?;
    let endpoints = entries.into_iter().filter_map(|entry| {
        let Conditions { ready, terminating } = entry.conditions;
        Some(Endpoint {
            // All addresses of an entry are one pod. A slice of DNS names yields no endpoints.
            address: entry.addresses.first()?.parse().ok()?,
            ports: ports.clone(),
            node: entry.node_name,
            ready: ready.unwrap_or(true) && !terminating,
        })
    });
    Ok(endpoints.collect())
}

pub fn endpoints(object: Object) -> serde_json::Result<Vec<Endpoint>> {
    let mut endpoints = Vec::new();
    for subset in part::<Vec<Subset>>(object.subsets)? {
        let ports = by_name(subset.ports);
        for (addresses, ready) in [
            (subset.addresses, true),
            (subset.not_ready_addresses, false),
        ] {
            endpoints.extend(addresses.into_iter().filter_map(|address| {
                Some(Endpoint {
                    address: address.ip.parse().ok()?,
                    ports: ports.clone(),
                    node: address.node_name,
                    ready,
                })
            }));
        }
    }
    Ok(endpoints)
}

/// Joins the slices of one Service without repeats, as a pod can briefly be in two slices.
pub fn merge_endpoints<'a>(slices: impl IntoIterator<Item = &'a Vec<Endpoint>>) -> Vec<Endpoint> {
    let endpoints = slices.into_iter().flatten();
    endpoints.sorted().dedup().cloned().collect()
}

fn by_name(ports: Vec<Port>) -> BTreeMap<String, u16> {
    ports
        .into_iter()
        .filter(|port| is_tcp(port.protocol.as_deref()))
        .filter_map(|port| Some((port.name, port.port?)))
        .collect()
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Port {
    name: String,
    port: Option<u16>,
    protocol: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct SliceEntry {
    addresses: Vec<String>,
    conditions: Conditions,
    node_name: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    ready: Option<bool>,
    terminating: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Subset {
    addresses: Vec<Address>,
    not_ready_addresses: Vec<Address>,
    ports: Vec<Port>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Address {
    ip: String,
    node_name: Option<String>,
}
