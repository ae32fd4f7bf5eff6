//! The shipped alerts and dashboard ask only for series that the controller exports.

use std::collections::{BTreeMap, BTreeSet};

use http::Method;
use jiff::Timestamp;
use octavia_ingress_controller::metrics::{CertificateExpiry, Metrics};
use regex::Regex;
use serde_json::Value;

const ALERTS: &str = include_str!("../manifests/chart/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../manifests/chart/monitoring/dashboard.json");

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// What the first group of `pattern` matches, each time.
fn captures<'a>(pattern: &str, text: &'a str) -> Result<BTreeSet<&'a str>> {
    let pattern = Regex::new(pattern)?;
    let groups = pattern.captures_iter(text).filter_map(|found| found.get(1));
    Ok(groups.map(|group| group.as_str()).collect())
}

/// A scrape in which every family has a series.
fn scrape() -> Result<String> {
    let metrics = Metrics::default();
    metrics.openstack_request("network", &Method::GET, None);
    metrics.set_load_balancers([]);
    metrics.set_certificates([CertificateExpiry {
        not_after: Timestamp::UNIX_EPOCH,
        namespace: "shop".to_owned(),
        secret: "tls".to_owned(),
    }]);
    Ok(metrics.encode()?)
}

/// Every `expr` in a document.
fn queries(document: &Value) -> Vec<&str> {
    match document {
        Value::Array(items) => items.iter().flat_map(queries).collect(),
        Value::Object(fields) => match fields.get("expr") {
            Some(Value::String(query)) => vec![query],
            _ => fields.values().flat_map(queries).collect(),
        },
        _ => Vec::new(),
    }
}

/// The metrics, labels and label values that `query` uses and that are not exported.
fn unknown_words(query: &str) -> Result<Vec<&str>> {
    let scrape = scrape()?;
    let mut samples = BTreeMap::<&str, String>::new();
    for (name, rest) in scrape
        .lines()
        .filter_map(|line| line.split_once(['{', ' ']))
    {
        samples.entry(name).or_default().extend([rest, "\n"]);
    }

    let mut unknown = Vec::new();
    let mut labels = String::new();
    for name in captures(r"(\w*octavia\w+)", query)? {
        match samples.get(name) {
            Some(sample) => labels.push_str(sample),
            None => unknown.push(name),
        }
    }
    let mut used = captures(r#"(\w+)(?:=~|!~|!=|=)""#, query)?;
    for list in captures(r"\b(?:by|on) \(([^)]*)\)", query)? {
        used.extend(list.split(", "));
    }
    let mut known = captures(r#"(\w+)=""#, &labels)?;
    known.extend(["job", "instance"]);
    unknown.extend(used.into_iter().filter(|label| !known.contains(label)));
    let pairs = captures(r#"(\w+="\w+")"#, query)?;
    unknown.extend(pairs.iter().filter(|pair| !labels.contains(**pair)));
    Ok(unknown)
}

#[test]
fn every_query_uses_exported_metrics_and_labels() -> Result {
    let documents: [Value; 2] = [serde_saphyr::from_str(ALERTS)?, DASHBOARD.parse()?];
    for document in &documents {
        assert!(!queries(document).is_empty());
        for query in queries(document) {
            assert_eq!(unknown_words(query)?, [""; 0], "in {query}");
        }
    }
    Ok(())
}

#[test]
fn a_wrong_metric_label_or_value_is_found() -> Result {
    let query = r#"sum by (state) (octavia_ingress_reconciles_total{outcome="lost"})
        / octavia_ingress_reconciles"#;
    assert_eq!(
        unknown_words(query)?,
        ["octavia_ingress_reconciles", "state", r#"outcome="lost""#]
    );
    Ok(())
}

#[test]
fn the_dashboard_shows_every_metric() -> Result {
    let scrape = scrape()?;
    let families = captures(r"# TYPE (\w+)", &scrape)?;
    assert!(!families.is_empty());
    for family in families {
        assert!(DASHBOARD.contains(family), "{family} has no panel");
    }
    Ok(())
}
