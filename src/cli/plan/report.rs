//! Prints the controller's decisions for an operator.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;

use crate::balancer::{Key, SecurityGroupStep};
use crate::cli::output::{HEADING, WARNING, count};
use crate::cluster::overlay::UNALLOCATED_NODE_PORT;
use crate::ingress::{Assignment, Outcome, outcomes};
use crate::model::{Name, Patch};
use crate::plan::{Plan, Readiness};
use crate::reconcile::{Inputs, Inspection, Mode, Warning, final_report, service_patches};

pub struct Report {
    sections: Vec<Section>,
    /// The count of load balancers with neither steps nor problems.
    settled: usize,
    notes: Vec<String>,
}

/// One load balancer, or the security group.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Section {
    title: String,
    steps: Vec<String>,
    problems: Vec<String>,
}

impl Report {
    pub fn new(
        load_balancers: Vec<Section>,
        security_group: &[SecurityGroupStep],
        notes: Vec<String>,
    ) -> Self {
        let settled = load_balancers.iter().filter(|it| it.is_empty()).count();
        let security_group = Section {
            title: "Security group".into(),
            steps: security_group.iter().map(ToString::to_string).collect(),
            problems: Vec::new(),
        };
        let sections = load_balancers.into_iter().sorted().chain([security_group]);
        Self {
            sections: sections.filter(|section| !section.is_empty()).collect(),
            settled,
            notes,
        }
    }

    pub fn steps(&self) -> usize {
        self.sections.iter().map(|it| it.steps.len()).sum()
    }
}

impl Section {
    pub fn new(
        key: &Key,
        Inspection {
            inputs,
            observed,
            decision,
            ..
        }: &Inspection,
    ) -> Self {
        let location = match observed.summary() {
            Some(summary) if summary.mark().is_none() => {
                format!("load balancer {}, built by the Go controller", summary.id)
            }
            Some(summary) => format!("load balancer {}, {}", summary.id, summary.status.as_str()),
            None => "no load balancer".into(),
        };
        let mut section = Self {
            title: format!("{} ({location})", subject(inputs)),
            ..Self::default()
        };
        // The managed Services are written before the pools use them, and deleted after.
        let pools = observed
            .pools()
            .iter()
            .filter(|_| decision.mode != Mode::Remove);
        let mut deletions = Vec::new();
        for patch in service_patches(key, inputs, decision, &pools.cloned().collect_vec()) {
            match patch {
                Patch::ApplyService(it) => section
                    .steps
                    .push(format!("write the NodePort Service {}", it.name)),
                Patch::DeleteService(name, _) => {
                    deletions.push(format!("delete the NodePort Service {name}"))
                }
                Patch::State(..) | Patch::Status(..) => {}
            }
        }
        section.add_plan(&decision.plan);
        let report = final_report(inputs, decision);
        for (assigned, outcome) in inputs
            .assignment
            .iter()
            .flat_map(|it| outcomes(it, &report))
        {
            let name = assigned.name();
            section.steps.push(match outcome {
                Outcome::Served(Some(address)) if !assigned.ingress().shows(address) => {
                    format!("publish {address} on Ingress {name}")
                }
                Outcome::Served(_) => continue,
                Outcome::Released => format!("release Ingress {name}"),
            });
        }
        section.steps.append(&mut deletions);
        for Warning {
            ingress,
            reason,
            message,
        } in &decision.warnings
        {
            let ingress = ingress.iter().map(|it| format!("{it}: ")).join("");
            section
                .problems
                .push(format!("{ingress}{reason}: {message}"));
        }
        section
    }

    fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.problems.is_empty()
    }

    fn add_plan(&mut self, plan: &Plan) {
        let steps = plan
            .steps
            .iter()
            .filter(|it| it.readiness != Readiness::Blocked);
        let lines = steps.map(|it| [&it.description].into_iter().chain(&it.details));
        self.steps.extend(lines.map(|mut it| it.join("\n        ")));
        let hold = plan.hold.iter().filter(|it| it.is_temporary());
        self.problems
            .extend(hold.map(|why| format!("the steps end here: {why}")));
    }
}

fn subject(inputs: &Inputs) -> String {
    match &inputs.assignment {
        Some(assignment) => assignment.owner.to_string(),
        None => "Left by an Ingress that is gone".into(),
    }
}

/// The notes that explain the output for the Ingresses that are `previewed` with `-f`.
pub fn notes<'a>(
    previewed: &[Name],
    all_inputs: impl Iterator<Item = &'a Inputs> + Clone,
) -> Vec<String> {
    let assignments = all_inputs.clone().flat_map(|inputs| &inputs.assignment);
    let ours: BTreeSet<_> = (assignments.flat_map(Assignment::all))
        .map(|assigned| &assigned.ingress().name)
        .collect();
    let ignored = previewed.iter().filter(|name| !ours.contains(name));
    let ignored = ignored.map(|name| {
        format!("Ingress {name} would be ignored: its class is not this controller's.")
    });
    let services = all_inputs.flat_map(|inputs| inputs.resources.services.values());
    let unallocated = (services.flat_map(|service| &service.ports))
        .any(|port| port.node_port == Some(UNALLOCATED_NODE_PORT))
        .then(|| {
            format!(
                "A new Service has no node port yet, so its members count as having port {UNALLOCATED_NODE_PORT}."
            )
        });
    ignored.chain(unallocated).collect()
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for section in &self.sections {
            writeln!(f, "{HEADING}{}{HEADING:#}", section.title)?;
            for (number, step) in (1..).zip(&section.steps) {
                writeln!(f, "{number:>4}. {step}")?;
            }
            for problem in &section.problems {
                writeln!(f, "   {WARNING}!{WARNING:#}  {problem}")?;
            }
            writeln!(f)?;
        }
        for note in &self.notes {
            writeln!(f, "{note}")?;
        }
        let problems = self.sections.iter().map(|it| it.problems.len()).sum();
        writeln!(
            f,
            "{}, {}, {} with neither.",
            count(self.steps(), "step"),
            count(problems, "problem"),
            count(self.settled, "load balancer"),
        )
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;
    use crate::balancer::{Identity, LoadBalancer, Observed, Summary};
    use crate::cli::output::plain;
    use crate::cluster::overlay;
    use crate::ingress::Defaults;
    use crate::ingress::History;
    use crate::plan::{self, AddressError, Hold};
    use crate::reconcile::Decision;

    fn inspection(inputs: &Inputs, decision: Decision) -> Inspection {
        let summary = Summary {
            id: "lb".into(),
            name: "web".into(),
            ..Summary::default()
        };
        let load_balancer = LoadBalancer {
            summary,
            ..LoadBalancer::default()
        };
        let observed = Observed {
            load_balancer: Some(load_balancer),
            ..Observed::default()
        };
        let inputs = inputs.clone();
        Inspection {
            name_taken: false,
            inputs,
            observed,
            decision,
        }
    }

    #[test]
    fn steps_and_problems_are_listed_and_what_is_in_order_is_counted() {
        let manifest = "{apiVersion: networking.k8s.io/v1, kind: Ingress, \
            metadata: {name: web}, spec: {ingressClassName: openstack}}";
        let snapshot = overlay::snapshot(manifest.as_bytes()).unwrap();
        let identity = Identity::new("prod", "id", "openstack");
        let defaults = Defaults::default();
        let all_inputs = Inputs::of_all(
            &identity,
            &defaults,
            &snapshot,
            &History::default(),
            [],
            Timestamp::default(),
        );
        let (key, inputs) = all_inputs.first_key_value().unwrap();
        let names = [Name::new("default", "web"), Name::new("default", "nginx")];

        let settled = inspection(inputs, Decision::default());
        let plan = Plan {
            address: Some([192, 0, 2, 1].into()),
            ..plan::removal(&identity, key, None, &settled.observed)
        };
        let warnings = vec![
            Warning::new(None, "AddressRefused", AddressError::NoNetwork),
            Warning::new(
                names.first(),
                "BackendUnavailable",
                "Routes to Service default/web answer 503",
            ),
        ];
        let serving = Decision {
            mode: Mode::Serve,
            plan,
            warnings,
            ..Decision::default()
        };
        let busy = Decision {
            mode: Mode::Remove,
            plan: Plan {
                hold: Some(Hold::Busy("lb".into())),
                ..Plan::default()
            },
            ..Decision::default()
        };
        let inspections = [
            inspection(&Inputs::default(), busy),
            settled,
            inspection(inputs, serving),
        ];
        let sections = inspections.iter().map(|it| Section::new(key, it)).collect();
        let security_group = [SecurityGroupStep::DeleteGroup { id: "group".into() }];
        let notes = notes(&names, all_inputs.values());
        let report = Report::new(sections, &security_group, notes);
        assert_eq!(report.steps(), 3);
        insta::assert_snapshot!(plain(report));
    }
}
