//! Resolves the hosts of OpenStack URLs: `resolver.hosts`, then /etc/hosts, then DNS.
//!
//! hickory can consult /etc/hosts itself, but only after asking DNS for every search suffix, so
//! that a pod's `hostAliases` would stall whenever DNS is down.

use std::fmt;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hickory_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use hickory_resolver::net::NetError;
use hickory_resolver::net::runtime::TokioRuntimeProvider;
use hickory_resolver::proto::op::Query;
use hickory_resolver::proto::rr::{Name, RecordType};
use hickory_resolver::system_conf::read_system_conf;
use hickory_resolver::{Hosts, TokioResolver};
use itertools::Itertools;

use crate::config;

pub(super) const DNS_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Clone)]
pub struct Resolver(Arc<Inner>);

struct Inner {
    config: config::Resolver,
    /// The DNS client. It is made on first use, so a broken resolv.conf matters only if DNS does.
    dns: OnceLock<TokioResolver>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resolution {
    pub addresses: Vec<IpAddr>,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// The host is an address.
    Literal,
    Config,
    HostsFile,
    Dns,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot resolve {host}: {cause}. Add its address to resolver.hosts in the config, or set resolver.nameservers"
)]
pub struct ResolveError {
    pub host: String,
    cause: String,
}

impl Resolver {
    pub fn new(config: &config::Resolver) -> Self {
        Self(Arc::new(Inner {
            config: config.clone(),
            dns: OnceLock::new(),
        }))
    }

    /// Resolves `host`, which is written as in a URL.
    pub async fn resolve(&self, host: &str) -> Result<Resolution, ResolveError> {
        let name = host.trim_end_matches('.').to_lowercase();
        let (addresses, source) = if let Ok(address) = host.trim_matches(['[', ']']).parse() {
            (vec![address], Source::Literal)
        } else if let Some(addresses) = self.0.config.hosts.get(&name) {
            (addresses.clone(), Source::Config)
        } else if let Some(addresses) = in_hosts_file(&name) {
            (addresses, Source::HostsFile)
        } else {
            let found = self.in_dns(host).await;
            (
                found.map_err(|cause| ResolveError { host: name, cause })?,
                Source::Dns,
            )
        };
        Ok(Resolution { addresses, source })
    }

    async fn in_dns(&self, host: &str) -> Result<Vec<IpAddr>, String> {
        let dns = self
            .dns()
            .map_err(|error| format!("resolv.conf is unusable ({error})"))?;
        match tokio::time::timeout(DNS_TIMEOUT, dns.lookup_ip(host)).await {
            Ok(Ok(found)) => Ok(found.iter().collect()),
            Ok(Err(error)) if error.is_no_records_found() => {
                Err("it is in neither /etc/hosts nor DNS".to_owned())
            }
            Ok(Err(error)) => Err(format!("DNS failed ({error})")),
            Err(_) => Err("DNS does not answer".to_owned()),
        }
    }

    fn dns(&self) -> Result<&TokioResolver, NetError> {
        let Inner { config, dns } = &*self.0;
        if let Some(dns) = dns.get() {
            return Ok(dns);
        }
        let built = build_dns(config)?;
        Ok(dns.get_or_init(|| built))
    }
}

impl reqwest::dns::Resolve for Resolver {
    fn resolve(&self, host: reqwest::dns::Name) -> reqwest::dns::Resolving {
        let resolver = self.clone();
        Box::pin(async move {
            let addresses = resolver.resolve(host.as_str()).await?.addresses.into_iter();
            // Port 0 stands for the URL's.
            Ok(Box::new(addresses.map(|address| SocketAddr::new(address, 0))) as _)
        })
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Literal => "the URL",
            Self::Config => "resolver.hosts",
            Self::HostsFile => "/etc/hosts",
            Self::Dns => "DNS",
        })
    }
}

/// Reads the file each time, so that an operator's fix needs no restart.
fn in_hosts_file(host: &str) -> Option<Vec<IpAddr>> {
    let hosts = Hosts::from_system().ok()?;
    let name = Name::from_ascii(host).ok()?;
    let lookups = [RecordType::A, RecordType::AAAA]
        .map(|family| hosts.lookup_static_host(&Query::query(name.clone(), family)));
    let records = lookups.iter().flatten().flat_map(|lookup| lookup.answers());
    let addresses = records
        .filter_map(|record| record.data.ip_addr())
        .collect_vec();
    (!addresses.is_empty()).then_some(addresses)
}

fn build_dns(config: &config::Resolver) -> Result<TokioResolver, NetError> {
    let (system, mut options) = match read_system_conf() {
        Err(_) if !config.nameservers.is_empty() => (
            ResolverConfig::from_name_servers(Vec::new()),
            Default::default(),
        ),
        system => system?,
    };
    let (mut domain, mut search, mut servers) = system.into_parts();
    if !config.nameservers.is_empty() {
        servers = config.nameservers.iter().map(name_server).collect();
    }
    if let Some(own) = &config.search {
        domain = None;
        search = own.iter().map(Name::from_ascii).try_collect()?;
    }
    options.use_hosts_file = ResolveHosts::Never;
    // A name that was just added to DNS should work on the next try.
    options.negative_max_ttl = Some(Duration::from_secs(1));
    let config = ResolverConfig::from_parts(domain, search, servers);
    TokioResolver::builder_with_config(config, TokioRuntimeProvider::default())
        .with_options(options)
        .build()
}

fn name_server(address: &SocketAddr) -> NameServerConfig {
    let mut server = NameServerConfig::udp_and_tcp(address.ip());
    for connection in &mut server.connections {
        connection.port = address.port();
    }
    server
}

#[cfg(test)]
mod tests {
    use hickory_resolver::proto::op::{Message, ResponseCode};
    use hickory_resolver::proto::rr::{RData, Record};
    use tokio::net::UdpSocket;

    use super::*;

    const ADDRESS: [u8; 4] = [192, 0, 2, 7];

    /// A resolver whose nameserver knows only `ctrl.cloud.example`.
    async fn resolver(static_host: &str) -> Resolver {
        let socket = UdpSocket::bind("127.0.0.1:0").await.unwrap();
        let config = config::Resolver {
            hosts: [(static_host.to_owned(), vec![ADDRESS.into()])].into(),
            nameservers: vec![socket.local_addr().unwrap()],
            search: Some(vec!["cloud.example".to_owned()]),
        };
        tokio::spawn(async move {
            let mut packet = [0; 1500];
            while let Ok((length, client)) = socket.recv_from(&mut packet).await {
                let mut message = Message::from_vec(&packet[..length])
                    .unwrap()
                    .into_response();
                let query = message.queries[0].clone();
                if query.name().to_ascii() != "ctrl.cloud.example." {
                    message.metadata.response_code = ResponseCode::NXDomain;
                } else if query.query_type() == RecordType::A {
                    let address = RData::A(std::net::Ipv4Addr::from(ADDRESS).into());
                    message.add_answer(Record::from_rdata(query.name().clone(), 60, address));
                }
                socket
                    .send_to(&message.to_vec().unwrap(), client)
                    .await
                    .unwrap();
            }
        });
        Resolver::new(&config)
    }

    #[tokio::test]
    async fn the_config_wins_over_the_hosts_file_which_wins_over_dns() {
        let found = resolver("localhost")
            .await
            .resolve("LocalHost.")
            .await
            .unwrap();
        assert_eq!(
            (found.source, found.addresses),
            (Source::Config, vec![ADDRESS.into()])
        );
        let found = resolver("other").await.resolve("localhost").await.unwrap();
        assert_eq!(found.source, Source::HostsFile);
    }

    #[tokio::test]
    async fn own_nameservers_are_asked_with_the_search_domains() {
        let found = resolver("other").await.resolve("ctrl").await.unwrap();
        assert_eq!(
            (found.source, found.addresses),
            (Source::Dns, vec![ADDRESS.into()])
        );
    }

    #[tokio::test]
    async fn a_failure_names_the_host_and_the_key() {
        let error = resolver("other")
            .await
            .resolve("no-such-ctrl")
            .await
            .unwrap_err();
        assert_eq!(
            error.to_string(),
            "cannot resolve no-such-ctrl: it is in neither /etc/hosts nor DNS. \
             Add its address to resolver.hosts in the config, or set resolver.nameservers"
        );
    }
}
