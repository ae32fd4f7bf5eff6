//! Finds each service's URL.

use std::fmt;

use itertools::Itertools;
use serde::Deserialize;
use url::Url;

use super::{Error, Service};
use crate::config;

#[derive(Default, Deserialize)]
pub struct Catalog(Vec<Entry>);

#[derive(Deserialize)]
struct Entry {
    r#type: String,
    #[serde(default)]
    endpoints: Vec<Endpoint>,
}

#[derive(Deserialize)]
struct Endpoint {
    interface: String,
    region: Option<String>,
    region_id: Option<String>,
    /// The URL as text. It is parsed on use, so that another service's broken URL does no harm.
    url: String,
}

impl Catalog {
    pub fn endpoint(&self, service: Service, config: &config::OpenStack) -> Result<Url, Error> {
        let overrides = &config.endpoint_overrides;
        let configured = match service {
            Service::Identity => Some(&config.auth_url),
            Service::LoadBalancer => overrides.load_balancer.as_ref(),
            Service::Network => overrides.network.as_ref(),
            Service::KeyManager => overrides.key_manager.as_ref(),
        };
        let url = match configured {
            Some(url) => url.clone(),
            None => self.find(service, config.interface, config.region.as_deref())?,
        };
        Ok(unversioned(url))
    }

    fn find(
        &self,
        service: Service,
        interface: config::Interface,
        region: Option<&str>,
    ) -> Result<Url, Error> {
        let interface = interface.to_string();
        let entries = self.0.iter().filter(|it| it.r#type == service.as_str());
        let endpoints = entries.flat_map(|entry| &entry.endpoints).collect_vec();
        let found = endpoints
            .iter()
            .filter(|endpoint| endpoint.interface == interface)
            .filter(|endpoint| region.is_none() || endpoint.regions().any(|it| Some(it) == region))
            .filter_map(|endpoint| Url::parse(&endpoint.url).ok())
            .find(|url| matches!(url.scheme(), "http" | "https"));
        found.ok_or_else(|| Error::FindEndpoint {
            service,
            wanted: format!("{interface}, {}", region.unwrap_or("any region")),
            offered: if endpoints.is_empty() {
                self.0.iter().map(|entry| &entry.r#type).sorted().join(", ")
            } else {
                endpoints.iter().join(", ")
            },
        })
    }
}

impl Endpoint {
    fn regions(&self) -> impl Iterator<Item = &str> {
        (self.region_id.iter().chain(&self.region)).map(String::as_str)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let region = self.regions().next().unwrap_or("no region");
        write!(f, "{} ({}, {region})", self.url, self.interface)
    }
}

/// Removes the version from a URL. Catalogs list URLs with and without a version or a final slash.
pub fn unversioned(mut url: Url) -> Url {
    let is_version = |segment: &str| {
        let number = segment.strip_prefix('v');
        number.is_some_and(|number| number.split('.').all(|part| part.parse::<u8>().is_ok()))
    };
    let path = url.path().trim_end_matches('/');
    let path = match path.rsplit_once('/') {
        Some((prefix, last)) if is_version(last) => prefix,
        _ => path,
    };
    url.set_path(&format!("{path}/"));
    url.set_query(None);
    url.set_fragment(None);
    url
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::Interface;

    fn catalog() -> Catalog {
        let endpoint = |interface, region, url| json!({"interface": interface, "region_id": region, "url": url});
        serde_json::from_value(json!([
            {"type": "compute"},
            {"type": "network", "endpoints": [
                endpoint("public", "one", "http://a"),
                endpoint("internal", "two", "http://b"),
                endpoint("public", "two", "http://c"),
            ]},
        ]))
        .unwrap()
    }

    #[test]
    fn the_interface_and_region_choose_the_endpoint() {
        let find = |interface, region| catalog().find(Service::Network, interface, region).unwrap();
        assert_eq!(find(Interface::Public, None).as_str(), "http://a/");
        assert_eq!(find(Interface::Internal, None).as_str(), "http://b/");
        assert_eq!(find(Interface::Public, Some("two")).as_str(), "http://c/");
    }

    #[test]
    fn a_missing_entry_lists_what_the_catalog_has() {
        let miss = |service| {
            catalog()
                .find(service, Interface::Admin, None)
                .unwrap_err()
                .to_string()
        };
        assert!(miss(Service::KeyManager).contains("[compute, network]"));
        assert!(miss(Service::Network).contains("http://b (internal, two)"));
    }

    #[test]
    fn only_a_final_version_is_stripped() {
        for (listed, expected) in [
            ("http://h:9876", "http://h:9876/"),
            ("http://h/v2.0/", "http://h/"),
            ("http://h/identity/v3", "http://h/identity/"),
            ("http://h/v1/vip", "http://h/v1/vip/"),
        ] {
            assert_eq!(unversioned(listed.parse().unwrap()).as_str(), expected);
        }
    }
}
