//! The Prometheus metrics. No label takes more values as the cluster grows.

use std::{fmt, sync::Arc, time::Duration};

use http::{Method, StatusCode};
use itertools::Itertools;
use jiff::Timestamp;
use prometheus_client::{
    encoding::text,
    metrics::{counter::Counter, family::Family, gauge::Gauge, histogram::Histogram},
    registry::{Metric, Registry},
};

/// The media type of [`Metrics::encode`]'s text.
pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// How many certificates get a series. Those that expire first are shown, as they need action.
const CERTIFICATES_SHOWN: usize = 20;

/// The buckets, in seconds. They are finest around a typical write (4 s) and create (56 s).
const SERVING_BUCKETS: [f64; 13] = [
    1.0, 2.5, 5.0, 7.5, 10.0, 20.0, 30.0, 45.0, 60.0, 90.0, 120.0, 300.0, 900.0,
];

type Labels<const N: usize, Value = &'static str> = [(&'static str, Value); N];

/// How one reconcile ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The cloud already matched.
    Unchanged,
    /// The cloud matches after our writes.
    Changed,
    /// The cloud is still busy.
    Waiting,
    /// A call failed, and will be retried.
    Failed,
}

impl Outcome {
    const ALL: [Self; 4] = [Self::Unchanged, Self::Changed, Self::Waiting, Self::Failed];

    fn labels(self) -> Labels<1> {
        let name = match self {
            Self::Unchanged => "unchanged",
            Self::Changed => "changed",
            Self::Waiting => "waiting",
            Self::Failed => "failed",
        };
        [("outcome", name)]
    }
}

/// A load balancer's provisioning status, with every `PENDING_*` as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BalancerState {
    Active,
    Pending,
    Error,
}

impl BalancerState {
    const ALL: [Self; 3] = [Self::Active, Self::Pending, Self::Error];

    fn labels(self) -> Labels<1> {
        let name = match self {
            Self::Active => "active",
            Self::Pending => "pending",
            Self::Error => "error",
        };
        [("state", name)]
    }
}

/// When the certificate in a Secret expires. Ordered by that time.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CertificateExpiry {
    pub not_after: Timestamp,
    pub namespace: String,
    pub secret: String,
}

/// A handle on the process's metrics. Clones record into the same series.
#[derive(Clone, Debug, Default)]
pub struct Metrics(Arc<Series>);

#[derive(Debug)]
struct Series {
    change_to_serving: Histogram,
    reconciles: Family<Labels<1>, Counter>,
    queue_depth: Gauge,
    openstack_requests: Family<Labels<3, String>, Counter>,
    load_balancers: Family<Labels<1>, Gauge>,
    members_down: Gauge,
    expiry: Family<Labels<2, String>, Gauge>,
    leader: Gauge,
    registry: Registry,
}

impl Default for Series {
    fn default() -> Self {
        let mut registry = Registry::with_prefix("octavia_ingress");
        let change_to_serving = Histogram::new(SERVING_BUCKETS);
        let help = "Time from seeing a change until the load balancer serves it";
        registry.register("change_to_serving_seconds", help, change_to_serving.clone());
        let help = "Reconciles, by how they ended";
        let reconciles = register(&mut registry, "reconciles", help);
        let help = "Load balancers with work outstanding";
        let queue_depth = register(&mut registry, "queue_depth", help);
        let help = "OpenStack calls; the status is none if no answer came";
        let openstack_requests = register(&mut registry, "openstack_requests", help);
        let help = "Load balancers, by provisioning state";
        let load_balancers = register(&mut registry, "load_balancers", help);
        let help = "Pool members that fail their health check";
        let members_down = register(&mut registry, "members_down", help);
        let help = "When the certificates that expire first do so";
        let expiry = register(&mut registry, "certificate_expiry_timestamp_seconds", help);
        let help = "1 while this process is the one that writes to the cloud";
        let leader = register(&mut registry, "leader", help);
        let series = Self {
            change_to_serving,
            reconciles,
            queue_depth,
            openstack_requests,
            load_balancers,
            members_down,
            expiry,
            leader,
            registry,
        };
        // rate() misses a counter's first step unless the series starts at zero.
        for outcome in Outcome::ALL {
            series.reconciles.get_or_create_owned(&outcome.labels());
        }
        series
    }
}

impl Metrics {
    /// Records how long a change took to reach the traffic.
    pub fn change_served(&self, took: Duration) {
        self.0.change_to_serving.observe(took.as_secs_f64());
    }

    /// Counts one reconcile.
    pub fn reconciled(&self, outcome: Outcome) {
        self.0.reconciles.get_or_create(&outcome.labels()).inc();
    }

    /// Counts one call to a service of the catalog. It has no status if no answer came.
    pub fn openstack_request(
        &self,
        service: &'static str,
        method: &Method,
        status: Option<StatusCode>,
    ) {
        let status = status.as_ref().map_or("none", StatusCode::as_str);
        let labels = [
            ("service", service.to_owned()),
            ("method", method.to_string()),
            ("status", status.to_owned()),
        ];
        self.0.openstack_requests.get_or_create(&labels).inc();
    }

    /// Sets how many load balancers have work outstanding.
    pub fn set_queue_depth(&self, depth: usize) {
        set_count(&self.0.queue_depth, depth);
    }

    /// Replaces the counts, given the state of each load balancer.
    pub fn set_load_balancers(&self, states: impl IntoIterator<Item = BalancerState>) {
        let counts = states.into_iter().counts();
        for state in BalancerState::ALL {
            let gauge = self.0.load_balancers.get_or_create(&state.labels());
            set_count(&gauge, counts.get(&state).copied().unwrap_or(0));
        }
    }

    /// Sets how many members fail their health check, over all load balancers.
    pub fn set_members_down(&self, members: usize) {
        set_count(&self.0.members_down, members);
    }

    /// Replaces the expiry times, given every certificate in use.
    pub fn set_certificates(&self, certificates: impl IntoIterator<Item = CertificateExpiry>) {
        let soonest = certificates.into_iter().sorted().dedup();
        self.0.expiry.clear();
        for certificate in soonest.take(CERTIFICATES_SHOWN) {
            // Prometheus gives the label `namespace` to the pod that it scrapes.
            let labels = [
                ("secret_namespace", certificate.namespace),
                ("secret", certificate.secret),
            ];
            let gauge = self.0.expiry.get_or_create(&labels);
            gauge.set(certificate.not_after.as_second());
        }
    }

    /// Sets whether this process writes to the cloud. Without leader election, it always does.
    pub fn set_leader(&self, leading: bool) {
        self.0.leader.set(leading.into());
    }

    /// Every series, as OpenMetrics text.
    pub fn encode(&self) -> Result<String, fmt::Error> {
        let mut encoded = String::new();
        text::encode(&mut encoded, &self.0.registry)?;
        Ok(encoded)
    }
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn set_count(gauge: &Gauge, count: usize) {
    gauge.set(count.try_into().unwrap_or(i64::MAX));
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The samples of one metric, each without the name, in sorted order.
    fn samples(metrics: &Metrics, name: &str) -> Vec<String> {
        let name = format!("octavia_ingress_{name}");
        let text = metrics.encode().unwrap();
        let samples = text.lines().filter_map(|line| line.strip_prefix(&name));
        samples.map(str::to_owned).sorted().collect()
    }

    fn expiring(second: i64) -> CertificateExpiry {
        CertificateExpiry {
            not_after: Timestamp::from_second(second).unwrap(),
            namespace: "shop".to_owned(),
            secret: format!("tls-{second}"),
        }
    }

    #[test]
    fn every_outcome_starts_at_zero_and_clones_count_together() {
        let metrics = Metrics::default();
        metrics.reconciled(Outcome::Failed);
        metrics.clone().reconciled(Outcome::Failed);
        assert_eq!(
            samples(&metrics, "reconciles_total"),
            [
                r#"{outcome="changed"} 0"#,
                r#"{outcome="failed"} 2"#,
                r#"{outcome="unchanged"} 0"#,
                r#"{outcome="waiting"} 0"#,
            ]
        );
    }

    #[test]
    fn a_call_without_an_answer_is_counted_too() {
        let metrics = Metrics::default();
        metrics.openstack_request("network", &Method::GET, Some(StatusCode::OK));
        metrics.openstack_request("network", &Method::PUT, None);
        assert_eq!(
            samples(&metrics, "openstack_requests_total"),
            [
                r#"{service="network",method="GET",status="200"} 1"#,
                r#"{service="network",method="PUT",status="none"} 1"#,
            ]
        );
    }

    #[test]
    fn a_state_that_no_load_balancer_has_any_more_drops_to_zero() {
        let metrics = Metrics::default();
        metrics.set_load_balancers([BalancerState::Error]);
        metrics.set_load_balancers([BalancerState::Active; 2]);
        assert_eq!(
            samples(&metrics, "load_balancers"),
            [
                r#"{state="active"} 2"#,
                r#"{state="error"} 0"#,
                r#"{state="pending"} 0"#,
            ]
        );
    }

    #[test]
    fn only_the_certificates_in_use_that_expire_first_have_a_series() {
        let metrics = Metrics::default();
        metrics.set_certificates([expiring(1)]);
        let each_used_twice = (100..900).rev().chain(100..900);
        metrics.set_certificates(each_used_twice.map(expiring));
        let expected = (100..120)
            .map(|at| format!(r#"{{secret_namespace="shop",secret="tls-{at}"}} {at}"#))
            .collect_vec();
        let name = "certificate_expiry_timestamp_seconds";
        assert_eq!(samples(&metrics, name), expected);
    }
}
