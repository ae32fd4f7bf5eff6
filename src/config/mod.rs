//! The controller's settings.
//!
//! Each source is flattened into dotted keys that remember where they were written, the sources
//! are stacked, and the stack is read into a [`Config`]. For one key, the first of these wins:
//!
//! 1. `openstack.credentials-file`
//! 2. the config file
//! 3. `secure.yaml`, then `clouds.yaml`
//! 4. `OS_*` variables
//!
//! An empty value counts as absent.

mod error;
mod keys;
mod openstack;
mod settings;
mod sources;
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
pub use openstack::{
    Credentials, EndpointOverrides, Interface, Named, OpenStack, Pem, Reference, Scope, Secret, Tls,
};
use settings::Settings;
use sources::Sources;

/// The most that a ConfigMap or a Secret holds.
const MAX_FILE_BYTES: u64 = 1 << 20;

/// Environment variables by name.
pub type Environment = BTreeMap<String, String>;

/// A usable config, and what looked like mistakes in it.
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
    /// Unset: the UID of the kube-system namespace.
    pub cluster_id: Option<String>,
    pub kubernetes: Kubernetes,
    pub openstack: OpenStack,
    pub resolver: Resolver,
    pub octavia: Octavia,
    pub ingress: Ingress,
    pub leader_election: LeaderElection,
    pub http: Http,
    files: Vec<PathBuf>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Kubernetes {
    pub kubeconfig: Option<PathBuf>,
    pub api_host: Option<String>,
}

/// How the hosts of OpenStack URLs become addresses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Resolver {
    /// By lowercase name, without a final dot.
    pub hosts: BTreeMap<String, Vec<IpAddr>>,
    /// Empty: those of resolv.conf.
    pub nameservers: Vec<SocketAddr>,
    /// Unset: those of resolv.conf.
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

/// `namespace/name:port`
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ServicePort {
    pub namespace: String,
    pub name: String,
    /// A number or a name.
    pub port: String,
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
    /// This controller, as its marks name it in the cluster with this id.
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

    /// Like [`Config::load`], but sees the world only through `environment` and `read`.
    pub fn load_from(
        path: &Path,
        environment: &Environment,
        read: &dyn Fn(&Path) -> io::Result<Vec<u8>>,
    ) -> Result<Loaded, Error> {
        let mut sources = Sources::new(environment, read);
        let settings = sources.stack(path)?;
        let config = Self {
            cluster_name: settings.require("cluster-name", values::text)?,
            cluster_id: settings.get("cluster-id", values::word)?,
            kubernetes: Kubernetes {
                kubeconfig: settings.get("kubernetes.kubeconfig", values::path)?,
                api_host: settings.get("kubernetes.api-host", values::text)?,
            },
            openstack: OpenStack::read(&settings, &mut sources)?,
            resolver: Resolver::read(&settings)?,
            octavia: Octavia::read(&settings)?,
            ingress: Ingress::read(&settings)?,
            leader_election: LeaderElection {
                enabled: settings.get_or("leader-election.enabled", values::boolean, true)?,
            },
            http: Http {
                listen: settings.get_or(
                    "http.listen",
                    values::listen_address,
                    (Ipv4Addr::UNSPECIFIED, 10254).into(),
                )?,
            },
            files: sources.into_files(),
        };
        let warnings = settings.into_warnings();
        Ok(Loaded { config, warnings })
    }

    /// Every file that went into this config, certificates included.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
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
        Ok(Self {
            subnet_id: settings.require("octavia.subnet-id", values::word)?,
            member_subnet_id: settings.get("octavia.member-subnet-id", values::word)?,
            floating_network_id: settings.get("octavia.floating-network-id", values::word)?,
            manage_security_groups: switch("octavia.manage-security-groups")?,
            provider: settings.get("octavia.provider", values::text)?,
            flavor_id: settings.get("octavia.flavor-id", values::word)?,
            availability_zone: settings.get("octavia.availability-zone", values::text)?,
            provider_requires_serial_api_calls: switch(
                "octavia.provider-requires-serial-api-calls",
            )?,
        })
    }
}

impl Ingress {
    fn read(settings: &Settings) -> Result<Self, Error> {
        Ok(Self {
            class: settings.get_or("ingress.class", values::dns_name, "openstack".to_owned())?,
            controller_name: settings.get_or(
                "ingress.controller-name",
                values::controller_name,
                CONTROLLER.to_owned(),
            )?,
            default_backend_service: settings
                .get("ingress.default-backend-service", values::service_port)?,
            node_selector: settings.get("ingress.node-selector", values::selector)?,
            resync_interval: settings.get_or(
                "ingress.resync-interval",
                values::interval,
                Duration::from_secs(60),
            )?,
            retire_after: settings.get_or(
                "ingress.retire-after",
                values::duration,
                Duration::from_secs(600),
            )?,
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
