//! The rows of `status`. `-o json` prints these fields, so scripts rely on their names.

use std::net::IpAddr;

use itertools::Itertools;
use jiff::Timestamp;
use serde::Serialize;

use crate::balancer::{Id, MemberHealth};
use crate::cli::output;
use crate::ingress::{AssignedIngress, Assignment};
use crate::model::{Name, Resources};
use crate::plan::Choice;

/// One Ingress on one load balancer.
#[derive(Serialize)]
pub struct Row {
    pub namespace: String,
    pub name: String,
    addresses: Vec<String>,
    load_balancer: Option<LoadBalancer>,
    certificates: Vec<Certificate>,
    note: Option<&'static str>,
}

#[derive(Clone, Serialize)]
struct LoadBalancer {
    id: Id,
    name: String,
    status: &'static str,
    vip: Option<IpAddr>,
    /// The health of all members of the load balancer, including those of other Ingresses.
    members: Option<MemberHealth>,
}

#[derive(Serialize)]
struct Certificate {
    secret: String,
    not_after: Option<Timestamp>,
    problem: Option<String>,
}

pub fn rows(
    assignment: &Assignment,
    choice: &Choice,
    members: Option<MemberHealth>,
    resources: &Resources,
) -> Vec<Row> {
    let (load_balancer, shared_note) = match choice {
        Choice::Ours { summary, .. } => {
            let load_balancer = LoadBalancer {
                id: summary.id.clone(),
                name: summary.name.clone(),
                status: summary.status.as_str(),
                vip: summary.vip,
                members,
            };
            let unmarked = summary.mark().is_none();
            (Some(load_balancer), unmarked.then_some("not adopted yet"))
        }
        Choice::Taken(_) => (None, Some("name taken")),
        Choice::Absent => (None, None),
    };
    let certificate = |name: Name| {
        let found = resources.secrets.get(&name)?.as_ref();
        Some(Certificate {
            secret: name.name,
            not_after: found.ok().map(|certificate| certificate.not_after),
            problem: found.err().cloned(),
        })
    };
    let row = |assigned: &AssignedIngress, note: Option<&'static str>| {
        let ingress = assigned.ingress();
        Row {
            namespace: ingress.name.namespace.clone(),
            name: ingress.name.name.clone(),
            addresses: ingress.addresses.clone(),
            load_balancer: load_balancer.clone(),
            certificates: ingress.secrets().unique().filter_map(certificate).collect(),
            note: note.or(shared_note),
        }
    };
    let served = assignment.served.iter();
    let served = served.map(|it| row(it, it.parsed.is_leaving.then_some("moving away")));
    let departed = assignment.departed.iter();
    let frozen = assignment.frozen.iter();
    served
        .chain(departed.map(|assigned| row(assigned, Some("being removed"))))
        .chain(frozen.map(|(assigned, _)| row(assigned, Some("frozen"))))
        .collect()
}

pub fn table(rows: &[Row], now: Timestamp) -> String {
    let header = [
        "NAMESPACE",
        "INGRESS",
        "ADDRESS",
        "LOAD BALANCER",
        "STATUS",
        "MEMBERS",
        "CERTIFICATE",
        "NOTE",
    ];
    let cells = |row: &Row| {
        let load_balancer = row.load_balancer.as_ref();
        [
            Some(row.namespace.clone()),
            Some(row.name.clone()),
            (!row.addresses.is_empty()).then(|| row.addresses.join(",")),
            load_balancer.map(|it| it.id.to_string()),
            load_balancer.map(|it| it.status.into()),
            load_balancer.and_then(|it| it.members).map(health),
            expiry(&row.certificates, now),
            row.note.map(Into::into),
        ]
        .map(|cell| cell.unwrap_or_else(|| "-".into()))
    };
    output::table(header, rows.iter().map(cells))
}

fn health(MemberHealth { up, down, unknown }: MemberHealth) -> String {
    let counts = [(up, "up"), (down, "down"), (unknown, "unchecked")];
    let mut counts = counts.iter().filter(|(count, _)| *count > 0).peekable();
    match counts.peek() {
        Some(_) => counts.map(|(n, word)| format!("{n} {word}")).join(", "),
        None => "none".into(),
    }
}

/// Describes the certificate that is unusable, or else the one that expires first.
fn expiry(certificates: &[Certificate], now: Timestamp) -> Option<String> {
    let first = certificates.iter().min_by_key(|it| it.not_after)?;
    Some(match first.not_after {
        None => format!("{} is unusable", first.secret),
        Some(at) if at < now => format!("expired {}", at.strftime("%F")),
        Some(at) => format!("expires {}", at.strftime("%F")),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::balancer::{Identity, Summary};
    use crate::cluster::overlay;
    use crate::ingress;

    #[test]
    fn the_table_and_the_json_show_health_expiry_and_what_is_missing() {
        let manifest = "{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: web}, \
            spec: {ingressClassName: openstack, tls: [{secretName: tls}]}}";
        let mut snapshot = overlay::snapshot(manifest.as_bytes()).unwrap();
        let now: Timestamp = "2030-01-01T00:00:00Z".parse().unwrap();
        let assignments = ingress::assign(
            &Identity::new("prod", "id", "openstack"),
            &snapshot,
            &Default::default(),
            now,
        );
        let assignment = assignments.values().next().unwrap();
        let secrets = &mut snapshot.resources.secrets;
        secrets.insert(Name::new("default", "tls"), Err("it is missing".into()));

        let summary = Box::new(Summary {
            id: "lb".into(),
            name: "kube_ingress_prod_default_web".into(),
            vip: Some([192, 0, 2, 1].into()),
            ..Summary::default()
        });
        let (duplicates, up, down, unknown) = (Vec::new(), 2, 1, 0);
        let members = Some(MemberHealth { up, down, unknown });
        let choices = [
            Choice::Ours {
                summary,
                duplicates,
            },
            Choice::Taken(String::new()),
            Choice::Absent,
        ];
        let of = |choice| rows(assignment, choice, members, &snapshot.resources);
        let mut rows: Vec<_> = choices.iter().flat_map(of).collect();
        for (row, year) in rows.iter_mut().skip(1).zip([2029, 2031]) {
            row.certificates[0].not_after = format!("{year}-06-01T00:00:00Z").parse().ok();
        }
        let json = serde_json::json!(rows[0]);
        insta::assert_snapshot!(format!("{}\n{json:#}", table(&rows, now)));
    }
}
