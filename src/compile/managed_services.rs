//! The NodePort Services that we keep for `target-type: managed-node-port`.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::balancer::{Key, Pool, mark};
use crate::model::{ManagedService, Name, Service, ServiceKind, ServicePort};

const MAX_SERVICE_NAME: usize = 63;

/// The name of the managed Service for `original`.
///
/// Each load balancer has its own managed Services, so that none has to know what the others need.
pub fn name(key: &Key, original: &Name) -> Name {
    let name = format!("{}-octavia-{:.8}", original.name, key.as_str());
    Name::new(&original.namespace, mark::shorten(name, MAX_SERVICE_NAME))
}

pub struct ManagedServices<'a> {
    key: Key,
    services: &'a BTreeMap<Name, Arc<Service>>,
    needed: BTreeMap<Name, ManagedService>,
}

impl<'a> ManagedServices<'a> {
    pub fn new(key: Key, services: &'a BTreeMap<Name, Arc<Service>>) -> Self {
        Self {
            key,
            services,
            needed: BTreeMap::new(),
        }
    }

    /// Asks for `port` on the managed Service of `original`, and returns its node port once it has one.
    pub fn request_node_port(
        &mut self,
        original: &Name,
        service: &Service,
        port: &ServicePort,
    ) -> Result<Option<u16>, String> {
        if service.selector.is_empty() {
            return Err("it has no selector, which target-type managed-node-port needs".into());
        }
        let name = name(&self.key, original);
        let existing = self.services.get(&name);
        if existing.is_some_and(|managed| managed.managed_for.as_deref() != Some(self.key.as_str()))
        {
            return Err(format!(
                "another Service has the name of its managed Service, {name}"
            ));
        }
        let mut allocated = existing.into_iter().flat_map(|managed| &managed.ports);
        let node_port = allocated
            .find(|p| p.port == port.port)
            .and_then(|p| p.node_port);
        let managed = self
            .needed
            .entry(name.clone())
            .or_insert_with(|| ManagedService {
                name,
                original: (original.name.clone(), service.uid.clone()),
                key: self.key.as_str().to_owned(),
                ports: Vec::new(),
                selector: service.selector.clone(),
            });
        if let Err(place) = managed.ports.binary_search_by_key(&port.port, |p| p.port) {
            managed.ports.insert(
                place,
                ServicePort {
                    node_port,
                    ..port.clone()
                },
            );
        }
        Ok(node_port)
    }

    /// Returns the managed Services that are needed, and those of them that are missing or differ.
    pub fn finish(mut self, pools: &[Pool]) -> (Vec<ManagedService>, Vec<ManagedService>) {
        let members = pools.iter().flat_map(|pool| &pool.members);
        let in_use = LazyCell::new(|| members.map(|member| member.address.port()).collect());
        for managed in self.needed.values_mut() {
            let existing = self.services.get(&managed.name).into_iter();
            keep_ports_in_use(managed, existing.flat_map(|it| &it.ports), &in_use);
        }
        let is_current = |managed: &ManagedService| {
            self.services.get(&managed.name).is_some_and(|existing| {
                existing.kind == ServiceKind::NodePort
                    && existing.selector == managed.selector
                    && existing.ports.len() == managed.ports.len()
                    && managed
                        .ports
                        .iter()
                        .all(|port| existing.ports.contains(port))
            })
        };
        let stale = self.needed.values().filter(|managed| !is_current(managed));
        let stale = stale.cloned().collect();
        (self.needed.into_values().collect(), stale)
    }
}

/// Adds the `existing` ports that the managed Service no longer needs, but that a pool has not left yet.
fn keep_ports_in_use<'a>(
    managed: &mut ManagedService,
    existing: impl Iterator<Item = &'a ServicePort>,
    in_use: &HashSet<u16>,
) {
    let is_kept = |old: &&ServicePort| {
        old.node_port.is_some_and(|port| in_use.contains(&port))
            && managed.ports.iter().all(|port| port.port != old.port)
    };
    let kept: Vec<_> = existing.filter(is_kept).cloned().collect();
    if !kept.is_empty() {
        managed.ports.extend(kept);
        // In a Service with several ports, each needs a name of its own.
        for port in &mut managed.ports {
            port.name = format!("port-{}", port.port);
        }
    }
}
