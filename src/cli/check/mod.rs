//! `check`: tries each thing that the controller needs, and goes on after a failure.
//!
//! In each module an `async fn` reads, and plain functions turn the answers into findings.

mod cloud;
mod cluster;
mod finding;
mod network;
mod octavia;
mod quota;

use std::path::Path;

use serde_json::Value;

use super::output::say;
use super::{Error, setup};
use crate::config::{Config, Loaded};
use crate::openstack::{Cloud, Service};
use finding::{Check, Finding};

const CONFIG: Check = Check("config");

/// Runs all checks and prints the findings. Returns true if no check failed.
pub async fn run(path: &Path) -> Result<bool, Error> {
    let findings = match Config::load(path) {
        Ok(Loaded { config, warnings }) => {
            let mut findings = vec![CONFIG.good(format!(
                "{}: cluster-name {}, class {}",
                path.display(),
                config.cluster_name,
                config.ingress.class
            ))];
            let unknown_key = |warning| CONFIG.warning(warning, "Correct or remove the key");
            findings.extend(warnings.iter().map(unknown_key));
            let (cloud, cluster) = tokio::join!(cloud::check(&config), cluster::check(&config));
            [findings, cloud, cluster].concat()
        }
        Err(error) => vec![CONFIG.failure(
            error,
            "Correct the file, or name another with --config. Nothing else can be checked until then",
        )],
    };
    findings.iter().try_for_each(say)?;
    say(format!("\n{}", finding::summary(&findings)))?;
    Ok(!findings.iter().any(Finding::has_failed))
}

/// One service of the cloud, which has been reached.
#[derive(Clone, Copy)]
struct Api<'a> {
    cloud: &'a Cloud,
    service: Service,
}

impl Api<'_> {
    /// Sends a GET, and returns the field `key` of the answer.
    async fn get(
        self,
        path: &[&str],
        query: &[(&'static str, &str)],
        key: &str,
    ) -> Result<Value, Error> {
        let call = self.cloud.get_json(self.service, path, query);
        let mut answer = setup::with_deadline(self.service, call).await?;
        Ok(answer.get_mut(key).map(Value::take).unwrap_or_default())
    }
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
