//! The lab that this process runs in.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;
use std::sync::LazyLock;

use serde::Deserialize;

use super::{Finished, Server};

/// What `lab up` wrote to the file that `LAB_INFO` names.
#[derive(Debug, Deserialize)]
pub struct Lab {
    pub state: PathBuf,
    pub command: PathBuf,
    pub kubeconfig: PathBuf,
    pub kube_version: String,
    pub octavia_version: String,
    pub ingress_api: String,
    pub hosts: BTreeMap<String, IpAddr>,
    pub auth_url: String,
    pub direct_urls: BTreeMap<Server, String>,
    pub access_logs: BTreeMap<Server, PathBuf>,
    pub region: String,
    /// Of the built-in users: `admin`, `service` and `demo`.
    pub password: String,
    pub network_id: String,
    pub subnet_id: String,
    pub ipv6_subnet_id: String,
    pub second_network_id: String,
    pub second_subnet_id: String,
    pub external_network_id: String,
    pub node_cidr: String,
    pub pod_cidr: String,
    pub external_cidr: String,
    pub client_cidr: String,
}

pub fn lab() -> &'static Lab {
    static LAB: LazyLock<Lab> = LazyLock::new(|| {
        #[allow(deprecated, reason = "ring is the one provider that the crate builds")]
        let provider = rustls::crypto::ring::default_provider();
        let _ = provider.install_default(); // fails only if one is installed already
        let path = std::env::var("LAB_INFO").expect("not inside a lab: use `make scenarios`");
        serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
    });
    &LAB
}

impl Lab {
    pub fn is_pike(&self) -> bool {
        self.octavia_version.starts_with("1.")
    }

    /// Runs a `lab` subcommand, and returns its output.
    pub async fn run(&self, args: &[&str]) -> String {
        Finished::run(tokio::process::Command::new(&self.command).args(args))
            .await
            .success()
    }

    /// Runs a statement on Octavia's database, and returns tab-separated rows.
    pub async fn sql(&self, statement: &str) -> String {
        self.run(&["sql", statement]).await
    }

    /// `table` is `load_balancer`, `listener`, `pool`, `member`, `l7policy` and so on.
    pub async fn set_provisioning_status(&self, table: &str, id: &str, status: &str) {
        let update = format!(
            "UPDATE {table} SET provisioning_status = '{status}', updated_at = UTC_TIMESTAMP() \
             WHERE id = '{id}'"
        );
        self.sql(&update).await;
    }

    /// Makes connections to a backend or proxy fail, until the result is dropped.
    pub fn refuse(&self, target: SocketAddr) -> Refusal {
        let table = format!("inet refuse-{}", fastrand::u32(..));
        let family = if target.is_ipv6() { "ip6" } else { "ip" };
        let (address, port) = (target.ip(), target.port());
        let added = nft(&format!(
            "add table {table}; \
             add chain {table} input {{ type filter hook input priority 0; }}; \
             add rule {table} input {family} daddr {address} tcp dport {port} reject with tcp reset"
        ));
        assert!(added, "nft could not block {target}");
        Refusal { table }
    }

    /// Locks the lab. The lock is on files, so that it also holds between processes.
    pub(super) fn lock(&self, exclusive: bool) -> File {
        let open = |name| File::create(self.state.join(name)).unwrap();
        // A waiting scenario holds this first lock, so that shared ones cannot starve an exclusive
        // one.
        let (turnstile, lock) = (open("turnstile.lock"), open("scenarios.lock"));
        turnstile.lock().unwrap();
        if exclusive {
            lock.lock().unwrap();
        } else {
            lock.lock_shared().unwrap();
        }
        lock
    }
}

#[must_use = "connections are accepted again once this is dropped"]
pub struct Refusal {
    table: String,
}

impl Drop for Refusal {
    fn drop(&mut self) {
        nft(&format!("delete table {}", self.table));
    }
}

fn nft(script: &str) -> bool {
    let status = std::process::Command::new("nft").arg(script).status();
    status.is_ok_and(|status| status.success())
}
