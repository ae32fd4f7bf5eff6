//! The controller's settings.
//!
//! Each file, and the environment, is flattened into a layer of dotted keys that remember where
//! they were written. The layers are stacked and read into a [`Config`]. For one key, the first of
//! these wins:
//!
//! 1. `openstack.credentials-file`
//! 2. the config file
//! 3. `secure.yaml`, then `clouds.yaml`
//! 4. `OS_*` variables
//!
//! An empty value counts as absent.

mod error;
mod keys;
mod loader;
mod openstack;
mod settings;
#[cfg(test)]
mod tests;
mod values;
mod yaml;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::balancer::Identity;
use crate::model::CONTROLLER;
use crate::model::selector::Selector;
pub use error::{Error, Origin, Warning};
pub use loader::Environment;
use loader::Loader;
pub use openstack::{
    Credentials, EndpointOverrides, Interface, Named, OpenStack, Pem, Reference, Scope, Tls,
};
use settings::Settings;
pub use values::{Secret, ServicePort};

/// The largest file that is read, which is the most that a ConfigMap or a Secret holds.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// A usable config, and the unknown keys in it.
#[derive(Debug)]
pub struct Loaded {
    pub config: Config,
    pub warnings: Vec<Warning>,
}

/// All settings. Certificates and credentials are held by content, so two loads are equal exactly
/// when nothing that matters has changed on disk.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Config {
    pub cluster_name: String,
    /// If unset, the UID of the kube-system namespace is used.
    pub cluster_id: Option<String>,
    pub kubernetes: Kubernetes,
    pub openstack: OpenStack,
    pub resolver: Resolver,
    pub octavia: Octavia,
    pub ingress: Ingress,
    pub leader_election: LeaderElection,
    pub http: Http,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kubernetes {
    pub kubeconfig: Option<PathBuf>,
    pub api_host: Option<String>,
}

/// How the hosts of OpenStack URLs become addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolver {
    /// Fixed addresses, by lowercase host name without a final dot.
    pub hosts: BTreeMap<String, Vec<IpAddr>>,
    /// If empty, the name servers of resolv.conf are used.
    pub nameservers: Vec<SocketAddr>,
    /// If unset, the search domains of resolv.conf are used.
    pub search: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Octavia {
    pub subnet_id: String,
    pub member_subnet_id: Option<String>,
    pub floating_network_id: Option<String>,
    pub manage_security_groups: bool,
    pub provider: Option<String>,
    pub flavor_id: Option<String>,
    pub availability_zone: Option<String>,
    pub provider_requires_serial_api_calls: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ingress {
    pub class: String,
    /// The `spec.controller` of our IngressClasses.
    pub controller_name: String,
    pub default_backend_service: Option<ServicePort>,
    pub node_selector: Option<Selector>,
    pub resync_interval: Duration,
    pub retire_after: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LeaderElection {
    pub enabled: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Http {
    pub listen: SocketAddr,
}

impl Config {
    /// The identity that this controller's marks carry in the cluster with this id.
    pub fn identity(&self, cluster_id: &str) -> Identity {
        Identity::new(&self.cluster_name, cluster_id, &self.ingress.class)
            .with_controller(&self.ingress.controller_name)
    }

    /// Reads the file at `path`, the files that it names, and the process's environment.
    pub fn load(path: impl AsRef<Path>) -> Result<Loaded, Error> {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .collect();
        Self::load_from(path.as_ref(), &environment, &read_file)
    }

    /// Like [`Config::load`], but takes variables from `environment` and files from `read`.
    pub fn load_from(
        path: &Path,
        environment: &Environment,
        read: &dyn Fn(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Loaded, Error> {
        let loader = Loader { environment, read };
        let settings = loader.stack(path)?;
        let listen = settings.get("http.listen", values::listen_address)?;
        let config = Self {
            cluster_name: settings.require("cluster-name", values::text)?,
            cluster_id: settings.get("cluster-id", values::word)?,
            kubernetes: Kubernetes {
                kubeconfig: settings.get("kubernetes.kubeconfig", values::path)?,
                api_host: settings.get("kubernetes.api-host", values::text)?,
            },
            openstack: OpenStack::read(&settings, &loader)?,
            resolver: Resolver::read(&settings)?,
            octavia: Octavia::read(&settings)?,
            ingress: Ingress::read(&settings)?,
            leader_election: LeaderElection {
                enabled: settings.get_or("leader-election.enabled", values::boolean, true)?,
            },
            http: Http {
                listen: listen.unwrap_or((Ipv4Addr::UNSPECIFIED, 10254).into()),
            },
        };
        let warnings = settings.into_warnings();
        Ok(Loaded { config, warnings })
    }
}

impl Resolver {
    fn read(settings: &Settings) -> Result<Self, Error> {
        let mut hosts = BTreeMap::new();
        for (key, host) in settings.keys_under(keys::HOSTS) {
            let addresses = settings.list(key, values::address)?.unwrap_or_default();
            if !addresses.is_empty() {
                hosts.insert(host.trim_end_matches('.').to_owned(), addresses);
            }
        }
        let nameservers = settings.list("resolver.nameservers", values::nameserver)?;
        Ok(Self {
            hosts,
            nameservers: nameservers.unwrap_or_default(),
            search: settings.list("resolver.search", values::dns_name)?,
        })
    }
}

impl Octavia {
    fn read(settings: &Settings) -> Result<Self, Error> {
        let switch = |key| settings.get_or(key, values::boolean, false);
        let serial = "octavia.provider-requires-serial-api-calls";
        Ok(Self {
            subnet_id: settings.require("octavia.subnet-id", values::word)?,
            member_subnet_id: settings.get("octavia.member-subnet-id", values::word)?,
            floating_network_id: settings.get("octavia.floating-network-id", values::word)?,
            manage_security_groups: switch("octavia.manage-security-groups")?,
            provider: settings.get("octavia.provider", values::text)?,
            flavor_id: settings.get("octavia.flavor-id", values::word)?,
            availability_zone: settings.get("octavia.availability-zone", values::text)?,
            provider_requires_serial_api_calls: switch(serial)?,
        })
    }
}

impl Ingress {
    fn read(settings: &Settings) -> Result<Self, Error> {
        let controller = settings.get("ingress.controller-name", values::controller_name)?;
        let backend = settings.get("ingress.default-backend-service", values::service_port)?;
        let minutes = Duration::from_mins;
        Ok(Self {
            class: settings.get_or("ingress.class", values::dns_name, "openstack".to_owned())?,
            controller_name: controller.unwrap_or_else(|| CONTROLLER.to_owned()),
            default_backend_service: backend,
            node_selector: settings.get("ingress.node-selector", values::selector)?,
            resync_interval: (settings.get("ingress.resync-interval", values::interval)?)
                .unwrap_or(minutes(1)),
            retire_after: settings.get_or("ingress.retire-after", values::duration, minutes(10))?,
        })
    }
}

fn read_file(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let mut file = File::open(path)?.take(MAX_FILE_BYTES + 1);
    file.read_to_end(&mut bytes)?;
    if file.limit() == 0 {
        let cause = "the file is larger than 1 MiB";
        return Err(io::Error::new(io::ErrorKind::FileTooLarge, cause));
    }
    Ok(bytes)
}
