//! A plan as an operator reads it.

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;

use crate::assign::Assignment;
use crate::balancer::{FirewallStep, Key, Pool};
use crate::cli::output::{DOUBTFUL, HEADING, count};
use crate::cluster::overlay::UNALLOCATED_NODE_PORT;
use crate::model::{Name, Twin};
use crate::plan::Plan;
use crate::reconcile::{Decision, Inspection, Wish};
use crate::translate::Translation;

pub struct Report {
    sections: Vec<Section>,
    /// Load balancers with neither steps nor problems.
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
        firewall: &[FirewallStep],
        notes: Vec<String>,
    ) -> Self {
        let settled = load_balancers.iter().filter(|it| it.is_empty()).count();
        let firewall = Section {
            title: "Security group".into(),
            steps: firewall.iter().map(ToString::to_string).collect(),
            problems: Vec::new(),
        };
        let sections = load_balancers.into_iter().sorted().chain([firewall]);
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
    pub fn new(key: &Key, wish: &Wish, Inspection { observed, decision }: &Inspection) -> Self {
        let whereabouts = match observed.head() {
            Some(head) if head.mark().is_none() => {
                format!("load balancer {}, built by the Go controller", head.id)
            }
            Some(head) => format!("load balancer {}, {}", head.id, head.status.as_str()),
            None => "no load balancer".into(),
        };
        let mut section = Self {
            title: format!("{} ({whereabouts})", subject(wish)),
            ..Self::default()
        };
        let assignment = wish.assignment.iter();
        match decision {
            Decision::Serve { translation, plan } => {
                let twins = translation.stale_twins.iter();
                let twins = twins.map(|twin| format!("write the NodePort Service {}", twin.name));
                section.steps.extend(twins);
                section.add_plan(plan);
                assignment
                    .for_each(|assignment| section.add_addresses(assignment, translation, plan));
                section.add_unused_twins(key, wish, &translation.twins, observed.pools());
                for problem in &translation.problems {
                    let (ingress, reason) = (&problem.ingress, problem.reason.as_str());
                    let problem = format!("{ingress}: {reason}: {}", problem.message);
                    section.problems.push(problem);
                }
            }
            Decision::Remove(plan) => {
                section.add_plan(plan);
                section.add_unused_twins(key, wish, &[], &[]);
            }
            Decision::Frozen => {
                for (claim, why) in assignment.flat_map(|assignment| &assignment.frozen) {
                    let ingress = &claim.ingress().name;
                    section.problems.push(format!("{ingress}: Frozen: {why}"));
                }
            }
            Decision::Taken(why) => section.problems.push(format!("NameTaken: {why}")),
            Decision::Deserted => {}
        }
        for claim in wish
            .assignment
            .iter()
            .flat_map(|assignment| &assignment.departed)
        {
            section
                .steps
                .push(format!("let go of Ingress {}", claim.ingress().name));
        }
        section
    }

    fn is_empty(&self) -> bool {
        self.steps.is_empty() && self.problems.is_empty()
    }

    fn add_plan(&mut self, plan: &Plan) {
        let steps = plan.steps.iter().map(|planned| planned.says.clone());
        self.steps.extend(steps);
        let hold = plan
            .hold
            .iter()
            .map(|why| format!("the steps end here: {why}"));
        let refusal = plan.refusal.iter();
        self.problems
            .extend(hold.chain(refusal.map(|why| format!("AddressRefused: {why}"))));
    }

    fn add_addresses(&mut self, assignment: &Assignment, translation: &Translation, plan: &Plan) {
        let Some(address) = plan.address else { return };
        for ingress in assignment.staying().map(|claim| claim.ingress()) {
            if !translation.left_out.contains(&ingress.name) && !ingress.shows(address) {
                let step = format!("publish {address} on Ingress {}", ingress.name);
                self.steps.push(step);
            }
        }
    }

    fn add_unused_twins(&mut self, key: &Key, wish: &Wish, needed: &[Twin], pools: &[Pool]) {
        let unused = wish.unused_twins(key, needed, pools);
        self.steps
            .extend(unused.map(|(name, _)| format!("delete the NodePort Service {name}")));
    }
}

pub fn subject(wish: &Wish) -> String {
    match &wish.assignment {
        Some(assignment) => assignment.owner.to_string(),
        None => "Left by an Ingress that is gone".into(),
    }
}

/// What would puzzle someone who has `previewed` these Ingresses with `-f`.
pub fn notes<'a>(
    class: &str,
    previewed: &[Name],
    wishes: impl Iterator<Item = &'a Wish> + Clone,
) -> Vec<String> {
    let assignments = wishes.clone().flat_map(|wish| &wish.assignment);
    let ours: BTreeSet<_> = (assignments.flat_map(Assignment::claims))
        .map(|claim| &claim.ingress().name)
        .collect();
    let ignored = previewed.iter().filter(|name| !ours.contains(name));
    let ignored = ignored.map(|name| {
        format!(
            "Ingress {name} would be ignored: it is not of the class {class}, or cannot be read."
        )
    });
    let services = wishes.flat_map(|wish| wish.resources.services.values());
    let unallocated = (services.flat_map(|service| &service.ports))
        .any(|port| port.node_port == Some(UNALLOCATED_NODE_PORT))
        .then(|| {
            format!(
                "Port {UNALLOCATED_NODE_PORT} stands for a node port that is not allocated yet."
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
                writeln!(f, "   {DOUBTFUL}!{DOUBTFUL:#}  {problem}")?;
            }
            writeln!(f)?;
        }
        for note in &self.notes {
            writeln!(f, "{note}")?;
        }
        let problems = self.sections.iter().map(|it| it.problems.len()).sum();
        writeln!(
            f,
            "{}, {}, {} in order.",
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
    use crate::balancer::{Head, Identity, LoadBalancer, Observed, Step};
    use crate::cli::output::plain;
    use crate::cluster::overlay;
    use crate::plan::{Hold, Planned, Refusal, Stage};
    use crate::reconcile;
    use crate::translate::{Problem, Reason, Settings};

    fn inspection(decision: Decision) -> Inspection {
        let head = Head {
            id: "lb".into(),
            ..Head::default()
        };
        let load_balancer = LoadBalancer {
            head,
            ..LoadBalancer::default()
        };
        let observed = Observed {
            load_balancer: Some(load_balancer),
            ..Observed::default()
        };
        Inspection { observed, decision }
    }

    #[test]
    fn steps_and_problems_are_listed_and_what_is_in_order_is_counted() {
        let manifest = "{apiVersion: networking.k8s.io/v1, kind: Ingress, \
            metadata: {name: web}, spec: {ingressClassName: openstack}}";
        let snapshot = overlay::snapshot(manifest.as_bytes()).unwrap();
        let identity = Identity::new("prod", "id", "openstack");
        let settings = Settings::default();
        let wishes = reconcile::wishes(&identity, &settings, &snapshot, Timestamp::default());
        let (key, wish) = wishes.first_key_value().unwrap();
        let names = [Name::new("default", "web"), Name::new("default", "nginx")];

        let plan = Plan {
            steps: vec![Planned {
                step: Step::DeletePolicy { id: "old".into() },
                stage: Stage::Serve,
                says: "delete route /old on port 80".into(),
            }],
            hold: None,
            refusal: Some(Refusal::NoNetwork),
            address: Some([192, 0, 2, 1].into()),
        };
        let translation = Box::new(Translation {
            problems: vec![Problem {
                ingress: names[0].clone(),
                reason: Reason::BackendUnavailable,
                message: "Routes to Service default/web answer 503".into(),
            }],
            ..Translation::default()
        });
        let busy = Plan {
            hold: Some(Hold::Busy("lb".into())),
            ..Plan::default()
        };
        let sections = vec![
            Section::new(key, &Wish::default(), &inspection(Decision::Remove(busy))),
            Section::new(key, wish, &inspection(Decision::Deserted)),
            Section::new(
                key,
                wish,
                &inspection(Decision::Serve { translation, plan }),
            ),
        ];
        let firewall = [FirewallStep::DeleteGroup { id: "group".into() }];
        let notes = notes("openstack", &names, wishes.values());
        let report = Report::new(sections, &firewall, notes);
        assert_eq!(report.steps(), 3);
        insta::assert_snapshot!(plain(report));
    }
}
