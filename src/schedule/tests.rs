use std::time::Duration;

use itertools::Itertools;

use super::*;
use crate::balancer::{
    Id, Identity, Listener, ListenerConfig, ListenerProtocol, LoadBalancer, Owner, Port, Step,
    StoredSecret,
};
use crate::plan::Urgency;

/// A write to the pool `namespace/source/name`.
fn write(pool: &str, urgency: Urgency) -> Planned {
    let (namespace, source) = pool.split('/').next_tuple().unwrap();
    let step = Step::DeletePool { id: pool.into() };
    Planned::alone(step, Some(&Name::new(namespace, source)), urgency)
}

/// The pools of the first `count` writes, if each step is planned again once it is done.
fn order(steps: &[Planned], count: usize) -> String {
    let (mut turns, steps) = (Turns::default(), steps.iter().collect_vec());
    let next = |_| {
        let planned = turns.pick(&steps).unwrap();
        turns.record(planned);
        let Step::DeletePool { id } = &planned.step else {
            panic!("{planned:?}");
        };
        id
    };
    (0..count).map(next).join(" ")
}

fn fault(cause: Cause) -> Fault {
    Fault {
        cause,
        message: String::new(),
        pause: Duration::ZERO,
    }
}

#[test]
fn turns_go_by_namespace_then_source_then_object() {
    let steps = ["a/x/1", "a/x/2", "a/y/1", "b/x/1"].map(|it| write(it, Urgency::Refresh));
    assert_eq!(order(&steps, 6), "a/x/1 b/x/1 a/y/1 b/x/1 a/x/2 b/x/1");
}

#[test]
fn steps_that_take_away_go_first_from_the_most_urgent_down() {
    let steps = [
        write("a/x/serve", Urgency::Serve),
        write("a/x/remove", Urgency::Remove),
        write("b/x/drop", Urgency::Drop),
        write("c/x/close", Urgency::Close),
    ];
    assert_eq!(order(&steps, 4), "c/x/close b/x/drop a/x/remove c/x/close");
    assert!(order(&steps, 6).ends_with("a/x/serve"));
}

#[test]
fn an_urgent_step_that_recurs_lets_one_ordinary_write_pass() {
    let steps = [
        write("a/x/1", Urgency::Drop),
        write("b/x/1", Urgency::Serve),
        write("c/x/1", Urgency::Serve),
    ];
    assert_eq!(order(&steps, 5), "a/x/1 b/x/1 a/x/1 c/x/1 a/x/1");
}

#[test]
fn a_source_yields_after_eight_urgent_writes() {
    let urgent = (0..20).map(|n| write(&format!("a/x/{n}"), Urgency::Drop));
    let steps = urgent.chain([write("b/x/1", Urgency::Serve)]).collect_vec();
    let order = order(&steps, 18);
    let others = order.split(' ').positions(|it| it == "b/x/1");
    assert_eq!(others.collect_vec(), [8, 17]);
}

#[test]
fn a_create_whose_answer_was_lost_is_looked_for_before_it_is_sent_again() {
    let step = Step::CreateLoadBalancer {
        tree: Box::default(),
        options: Default::default(),
    };
    let plan = Plan {
        steps: vec![Planned::alone(step, None, Urgency::Serve)],
        ..Plan::default()
    };
    let (mut failures, observed, start) =
        (Failures::default(), Observed::default(), Instant::now());
    let server_error = false;
    let lost = fault(Cause::OutcomeUnknown { server_error });
    failures.step_failed(&plan.steps[0], &lost, &observed, start);
    // An edit makes other retries due at once.
    failures.edited(&[Name::new("a", "x")], start);

    let (turns, delays) = (Turns::default(), Delays::default());
    let look = |now: &Instant| match next_action(&plan, &observed, &failures, &turns, &delays, *now)
    {
        Action::Wait { until, .. } => until,
        Action::Send(_) => None,
    };
    let looks = std::iter::successors(Some(start), look).map(|at| (at - start).as_secs());
    assert_eq!(looks.collect_vec(), (0..=20).step_by(2).collect_vec());
}

#[test]
fn suspect_certificates_are_tried_again_one_at_a_time() {
    let config = |certificates: &[&str]| ListenerConfig {
        enabled: true,
        certificates: certificates.iter().map(Id::from).collect(),
        ..ListenerConfig::default()
    };
    let update = |from, to| {
        let (id, from, to) = (Id::default(), config(from).into(), config(to).into());
        Planned::alone(Step::UpdateListener { id, from, to }, None, Urgency::Serve)
    };
    let (identity, owner) = (Identity::new("", "", ""), Owner::alone(&Name::default()));
    let secret = |it: &str| StoredSecret {
        id: it.into(),
        name: identity.secret_name(&owner, it, it),
    };
    let listener = Listener {
        id: Id::default(),
        port: Port::HTTPS,
        protocol: ListenerProtocol::TerminatedHttps,
        config: config(&["old"]),
        policies: Vec::new(),
        faulty: false,
    };
    let observed = Observed {
        load_balancer: Some(LoadBalancer {
            listeners: vec![listener],
            ..LoadBalancer::default()
        }),
        secrets: ["old", "bad", "good"].map(secret).into(),
        ..Observed::default()
    };
    let refused = |failures: &Failures, now| {
        let refused = failures.refused_certificates(|_| true, &observed, now);
        refused.keys().join(" ")
    };
    let (mut failures, start) = (Failures::default(), Instant::now());
    let (rejected, later) = (fault(Cause::NotCarriedOut), start + Duration::from_secs(10));

    let both = update(&["old"], &["old", "bad", "good"]);
    failures.step_failed(&both, &rejected, &observed, start);
    assert_eq!(refused(&failures, start), "bad good");
    assert_eq!(refused(&failures, later), "good");

    failures.step_failed(
        &update(&["old"], &["old", "bad"]),
        &rejected,
        &observed,
        later,
    );
    assert_eq!(refused(&failures, later), "bad");
    failures.step_succeeded(&update(&["old"], &["old", "good"]), &observed, later);
    assert_eq!(refused(&failures, later + Duration::from_secs(19)), "bad");
    assert_eq!(refused(&failures, later + Duration::from_secs(40)), "");
}
