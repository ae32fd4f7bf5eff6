//! The NodePort Services that we keep for `target-type: managed-node-port`.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use crate::balancer::{Key, Pool, mark};
use crate::model::{ManagedService, Name, Service, ServiceKind, ServicePort};

const MAX_SERVICE_NAME: usize = 63;

/// Each load balancer has its own twins, so that none has to know what the others need.
pub fn name(key: &Key, original: &Name) -> Name {
    let name = format!("{}-octavia-{:.8}", original.name, key.as_str());
    Name::new(&original.namespace, mark::shorten(name, MAX_SERVICE_NAME))
}

pub struct Twins<'a> {
    key: Key,
    services: &'a BTreeMap<Name, Arc<Service>>,
    needed: BTreeMap<Name, ManagedService>,
}

impl<'a> Twins<'a> {
    pub fn new(key: Key, services: &'a BTreeMap<Name, Arc<Service>>) -> Self {
        Self {
            key,
            services,
            needed: BTreeMap::new(),
        }
    }

    /// Asks for `port` on the Service's twin, and returns its node port once it has one.
    pub fn node_port(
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
        if existing.is_some_and(|twin| twin.managed_for.as_deref() != Some(self.key.as_str())) {
            return Err(format!(
                "another Service has the name of its NodePort twin, {name}"
            ));
        }
        let mut allocated = existing.into_iter().flat_map(|twin| &twin.ports);
        let node_port = allocated
            .find(|p| p.port == port.port)
            .and_then(|p| p.node_port);
        let twin = self
            .needed
            .entry(name.clone())
            .or_insert_with(|| ManagedService {
                name,
                original: (original.name.clone(), service.uid.clone()),
                key: self.key.as_str().to_owned(),
                ports: Vec::new(),
                selector: service.selector.clone(),
            });
        if let Err(place) = twin.ports.binary_search_by_key(&port.port, |p| p.port) {
            twin.ports.insert(
                place,
                ServicePort {
                    node_port,
                    ..port.clone()
                },
            );
        }
        Ok(node_port)
    }

    /// All that are needed, and those of them that are missing or differ.
    pub fn finish(mut self, pools: &[Pool]) -> (Vec<ManagedService>, Vec<ManagedService>) {
        let members = pools.iter().flat_map(|pool| &pool.members);
        let in_use = LazyCell::new(|| members.map(|member| member.address.port()).collect());
        for twin in self.needed.values_mut() {
            let existing = self.services.get(&twin.name).into_iter();
            keep_ports_in_use(twin, existing.flat_map(|it| &it.ports), &in_use);
        }
        let is_current = |twin: &ManagedService| {
            self.services.get(&twin.name).is_some_and(|existing| {
                existing.kind == ServiceKind::NodePort
                    && existing.selector == twin.selector
                    && existing.ports.len() == twin.ports.len()
                    && twin.ports.iter().all(|port| existing.ports.contains(port))
            })
        };
        let stale = self.needed.values().filter(|twin| !is_current(twin));
        let stale = stale.cloned().collect();
        (self.needed.into_values().collect(), stale)
    }
}

/// Adds the `existing` ports that the twin no longer needs, but that a pool has not left yet.
fn keep_ports_in_use<'a>(
    twin: &mut ManagedService,
    existing: impl Iterator<Item = &'a ServicePort>,
    in_use: &HashSet<u16>,
) {
    let is_kept = |old: &&ServicePort| {
        old.node_port.is_some_and(|port| in_use.contains(&port))
            && twin.ports.iter().all(|port| port.port != old.port)
    };
    let kept: Vec<_> = existing.filter(is_kept).cloned().collect();
    if !kept.is_empty() {
        twin.ports.extend(kept);
        // Where there are several, each needs a name of its own.
        for port in &mut twin.ports {
            port.name = format!("port-{}", port.port);
        }
    }
}
