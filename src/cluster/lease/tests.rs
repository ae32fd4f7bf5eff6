use std::cell::Cell;
use std::future::pending;

use tokio::time::advance;

use super::*;

const TERM: Duration = Duration::from_secs(15);
const MOMENT: Duration = Duration::from_millis(1);

fn held_by(identity: &str, version: u32) -> Lease {
    let mut lease = Lease::default();
    lease.metadata.resource_version = Some(version.to_string());
    renew(lease.spec.get_or_insert_default(), identity);
    lease
}

fn outage() -> Result<Claim, Error> {
    Err(Call::new(Method::PUT, "/").refused(503, String::new()))
}

#[tokio::test(start_paused = true)]
async fn a_lease_that_is_missing_freed_or_ours_has_no_other_holder() {
    assert_eq!(Candidate::new("us").observe(None), None);
    assert_eq!(Candidate::new("us").observe(Some(&held_by("us", 1))), None);
    let mut candidate = Candidate::new("us");
    assert_eq!(candidate.observe(Some(&held_by("them", 1))), Some("them"));
    assert_eq!(candidate.observe(Some(&held_by("", 2))), None);
}

#[tokio::test(start_paused = true)]
async fn a_term_runs_from_the_last_change_seen_whatever_the_holders_clock_says() {
    let mut candidate = Candidate::new("us");
    candidate.observe(Some(&held_by("them", 1)));
    advance(TERM).await;
    let mut renewed = held_by("them", 2);
    renewed.spec.as_mut().unwrap().renew_time = Some(MicroTime(Timestamp::UNIX_EPOCH));
    assert_eq!(candidate.observe(Some(&renewed)), Some("them"));
    advance(TERM - MOMENT).await;
    assert_eq!(candidate.observe(Some(&renewed)), Some("them"));
    advance(MOMENT).await;
    assert_eq!(candidate.observe(Some(&renewed)), None);
}

#[tokio::test(start_paused = true)]
async fn the_holder_of_a_deleted_lease_keeps_a_whole_term() {
    let mut candidate = Candidate::new("us");
    candidate.observe(Some(&held_by("them", 1)));
    advance(TERM).await;
    assert_eq!(candidate.observe(None), Some("them"));
    advance(TERM).await;
    assert_eq!(candidate.observe(None), None);
}

#[test]
fn only_a_new_holder_is_a_transition() {
    let mut spec = LeaseSpec::default();
    let transitions = ["a", "a", "b"].map(|identity| {
        renew(&mut spec, identity);
        spec.lease_transitions.unwrap()
    });
    assert_eq!(transitions, [0, 0, 1]);
}

/// Leads with the claims that `answer` gives, numbered from 0. `None` is a call that hangs.
async fn run<T>(
    answer: impl Fn(u32) -> Option<Result<Claim, Error>>,
    work: impl Future<Output = T>,
) -> (Option<T>, Duration) {
    let start = Instant::now();
    let mut attempts = 0..;
    let claim = async || match answer(attempts.next().unwrap()) {
        Some(outcome) => outcome,
        None => pending().await,
    };
    (run_as_leader(claim, work).await, start.elapsed())
}

#[tokio::test(start_paused = true)]
async fn work_starts_only_once_the_lease_is_ours() {
    let answer = |n| match n {
        0 => Some(outage()),
        1 | 2 => Some(Ok(Claim::HeldBy("them".into()))),
        _ => Some(Ok(Claim::Ours)),
    };
    assert_eq!(run(answer, async {}).await, (Some(()), 3 * RETRY_EVERY));
}

#[tokio::test(start_paused = true)]
async fn a_leader_rides_out_a_few_failed_renewals() {
    let answer = |n| match n % 5 {
        0 => Some(Ok(Claim::Ours)),
        _ => Some(outage()),
    };
    let work = async { sleep(10 * TERM).await };
    assert_eq!(run(answer, work).await.0, Some(()));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_cannot_renew_stops_before_its_term_ends() {
    let refused = |n| Some(if n == 0 { Ok(Claim::Ours) } else { outage() });
    let hanging = |n| (n == 0).then_some(Ok(Claim::Ours));
    assert_eq!(run(refused, pending::<()>()).await, (None, RENEW_DEADLINE));
    assert_eq!(run(hanging, pending::<()>()).await, (None, RENEW_DEADLINE));
    assert!(RENEW_DEADLINE < TERM);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_finds_another_stops_at_once() {
    let answer = |n| match n {
        0 => Some(Ok(Claim::Ours)),
        _ => Some(Ok(Claim::HeldBy("them".into()))),
    };
    assert_eq!(run(answer, pending::<()>()).await, (None, RENEW_EVERY));
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_was_paused_does_no_more_work() {
    let wrote = Cell::new(false);
    let work = async {
        advance(TERM).await;
        wrote.set(true);
    };
    assert_eq!(run(|_| Some(Ok(Claim::Ours)), work).await.0, None);
    assert!(!wrote.get());
}
