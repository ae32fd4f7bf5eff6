//! Everything that a scenario's project holds, to find duplicates and leftovers.

use serde_json::Value;

use super::wait::patience;
use super::{Scenario, eventually_within, text, until};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Inventory {
    pub load_balancers: usize,
    pub listeners: usize,
    pub pools: usize,
    pub monitors: usize,
    pub policies: usize,
    pub floating_ips: usize,
    pub secrets: usize,
    /// Security groups other than Neutron's `default`.
    pub security_groups: usize,
    /// Load balancers that are pending or in ERROR.
    pub unsettled: usize,
}

impl Inventory {
    /// What [`Scenario::apply_web`] needs.
    pub const WEB: Self = Self {
        load_balancers: 1,
        listeners: 1,
        pools: 1,
        monitors: 1,
        policies: 1,
        ..Self::EMPTY
    };

    pub const EMPTY: Self = Self {
        load_balancers: 0,
        listeners: 0,
        pools: 0,
        monitors: 0,
        policies: 0,
        floating_ips: 0,
        secrets: 0,
        security_groups: 0,
        unsettled: 0,
    };
}

impl Scenario {
    pub async fn inventory(&self) -> Inventory {
        let cloud = &self.cloud;
        let count = async |path| cloud.octavia.list(path).await.len();
        let balancers = cloud.load_balancers().await;
        let unsettled = |each: &&Value| each["provisioning_status"] != "ACTIVE";
        let groups = format!("/security-groups?project_id={}", self.project_id);
        let groups = cloud.neutron.list(&groups).await;
        Inventory {
            load_balancers: balancers.len(),
            listeners: count("/listeners").await,
            pools: count("/pools").await,
            monitors: count("/healthmonitors").await,
            policies: count("/l7policies").await,
            floating_ips: cloud.neutron.list("/floatingips").await.len(),
            secrets: cloud.barbican.list("/secrets?limit=100").await.len(),
            security_groups: groups.iter().filter(|it| it["name"] != "default").count(),
            unsettled: balancers.iter().filter(unsettled).count(),
        }
    }

    /// Waits until the project holds exactly this.
    pub async fn holds(&self, expected: Inventory) {
        let what = format!("the project to hold {expected:#?}");
        eventually_within(patience(), &what, async || {
            let found = self.inventory().await;
            if found == expected {
                return Ok(());
            }
            // An inventory is eight lists, which would slow the servers that are waited for.
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
            Err(found)
        })
        .await;
    }

    /// The id of the only object in one of Octavia's collections.
    pub async fn only(&self, path: &str) -> String {
        let all = self.cloud.octavia.list(path).await;
        assert_eq!(all.len(), 1, "expected one of {path}: {all:#?}");
        text(&all[0]["id"])
    }

    /// Waits for this many resyncs of a controller that is otherwise idle.
    pub async fn resyncs(&self, count: usize) {
        let begun = self.count_resyncs();
        until(&format!("{count} resyncs"), async || begun() > count).await;
    }
}
