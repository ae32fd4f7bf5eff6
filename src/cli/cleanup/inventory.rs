//! Picks the project's objects that `cleanup` deletes, and their order. Pure.

use std::collections::BTreeMap;
use std::fmt;

use crate::balancer::{
    FloatingIp, Identity, Key, Mark, Observed, SecurityGroupStep, Status, Step, StoredSecret,
    Summary,
};
use crate::cli::output::WARNING;
use crate::plan::{self, Planned};

#[derive(Default)]
pub struct Inventory {
    /// The steps for each load balancer. A step is taken only if the steps before it have worked.
    pub removals: Vec<Vec<Planned>>,
    /// The security group's steps. They come last, because a load balancer that serves needs it.
    pub security_group: Vec<SecurityGroupStep>,
    /// The floating IPs that have our mark but are not released.
    retained: Vec<FloatingIp>,
}

impl Inventory {
    pub fn new(
        identity: &Identity,
        summaries: Vec<Summary>,
        floating_ips: Vec<FloatingIp>,
        secrets: Vec<StoredSecret>,
        security_group: Vec<SecurityGroupStep>,
    ) -> Self {
        let key = |mark: Option<Mark>| Some(mark.filter(|mark| identity.owns(mark))?.key);
        let mut ours: BTreeMap<Key, Observed> = BTreeMap::new();
        for summary in summaries {
            if let Some(key) = key(summary.mark()) {
                // The plan would stop at a pending load balancer, but `cleanup` waits for it.
                let status = Status::Active;
                let summary = Summary { status, ..summary };
                ours.entry(key).or_default().duplicates.push(summary);
            }
        }
        for ip in floating_ips {
            if let Some(key) = key(Mark::in_description(&ip.description)) {
                ours.entry(key).or_default().floating_ips.push(ip);
            }
        }
        for secret in secrets {
            if let Some(key) = key(Mark::in_secret_name(&secret.name)) {
                ours.entry(key).or_default().secrets.push(secret);
            }
        }

        let mut inventory = Self {
            security_group,
            ..Self::default()
        };
        for (key, observed) in ours {
            let steps = plan::removal(identity, &key, None, &observed).steps;
            let stays = |ip: &FloatingIp| {
                let release = Step::ReleaseFloatingIp { id: ip.id.clone() };
                steps.iter().all(|planned| planned.step != release)
            };
            let retained = observed.floating_ips.into_iter().filter(stays);
            inventory.retained.extend(retained);
            inventory.removals.push(steps);
        }
        inventory
    }

    pub fn steps(&self) -> usize {
        self.removals.iter().map(Vec::len).sum::<usize>() + self.security_group.len()
    }
}

impl fmt::Display for Inventory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for planned in self.removals.iter().flatten() {
            writeln!(f, "{}", planned.description)?;
        }
        for step in &self.security_group {
            writeln!(f, "{step}")?;
        }
        for ip in &self.retained {
            let why = match Mark::in_description(&ip.description) {
                Some(mark) if mark.is_kept() => "it is to be kept",
                _ => "it is in use on a port that is not ours",
            };
            writeln!(
                f,
                "{WARNING}floating IP {0} stays{WARNING:#}, as {why}: \
                 `openstack floating ip delete {0}` releases it",
                ip.address
            )?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::balancer::{Origin, Owner};
    use crate::cli::output::plain;

    fn owner(name: &str) -> Owner {
        Owner::Ingress {
            namespace: "shop".into(),
            name: name.into(),
        }
    }

    /// A pending load balancer with an address and a certificate, and two more addresses.
    fn objects(identity: &Identity, n: u8) -> (Summary, [FloatingIp; 3], StoredSecret) {
        let web = owner("web");
        let summary = Summary {
            id: format!("lb-{n}").into(),
            name: identity.load_balancer_name(&web),
            description: identity.load_balancer_description(&web, Origin::Created),
            status: Status::Updating,
            vip_port: Some(format!("port-{n}").into()),
            ..Summary::default()
        };
        let ip = |last: u8, name, kept, port| FloatingIp {
            id: format!("ip-{n}-{last}").into(),
            address: [203, 0, n, last].into(),
            description: identity.floating_ip_description(&owner(name), kept),
            port,
        };
        let ips = [
            ip(1, "web", false, summary.vip_port.clone()),
            ip(2, "kept", true, None),
            ip(3, "moved", false, Some("a-server".into())),
        ];
        let secret = StoredSecret {
            id: format!("secret-{n}").into(),
            name: identity.secret_name(&web, "shop/tls", "ab"),
        };
        (summary, ips, secret)
    }

    #[test]
    fn only_our_objects_go_and_addresses_that_are_kept_or_in_use_stay() {
        let us = Identity::new("prod", "one", "openstack");
        let other_cluster = Identity::new("prod", "two", "openstack");
        let other_controller = Identity::new("edge", "one", "edge");
        let (mut summaries, mut ips, mut secrets) = (vec![Summary::default()], vec![], vec![]);
        for (identity, n) in [(&us, 113), (&other_cluster, 2), (&other_controller, 3)] {
            let (summary, its_ips, secret) = objects(identity, n);
            summaries.push(summary);
            ips.extend(its_ips);
            secrets.push(secret);
        }
        let security_group = vec![SecurityGroupStep::DeleteGroup { id: "group".into() }];
        let inventory = Inventory::new(&us, summaries, ips, secrets, security_group);
        assert_eq!(inventory.steps(), 4);
        insta::assert_snapshot!(plain(inventory));
    }
}
