//! Random edits, replaces, quotas, node churn, kills and faults, in rounds. After each round, the
//! controller must converge.
//!
//! The seed fixes the changes. Which call a kill or fault meets also depends on timing.

mod injector;
mod world;

use std::time::Instant;

use crate::faults::{Proxies, supervised};
use crate::harness::*;
use injector::Injector;
use world::World;

const KILLS_PER_ROUND: usize = 50;
/// Paces the changes by the controller's work, so a slow machine runs the same soak.
const CALLS_PER_CHANGE: usize = 30;

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    let parse = |text: String| text.parse().ok().expect("a number");
    std::env::var(name).map_or(default, parse)
}

#[tokio::test]
async fn endurance_routes_and_objects_are_right_after_edits_kills_and_faults() {
    let seed = setting("SOAK_SEED", 1);
    let (kills, faults) = (setting("SOAK_KILLS", 8), setting("SOAK_FAULTS", 40));
    println!("seed {seed}, {kills} kills, {faults} faults");
    let began = Instant::now();

    let s = Scenario::start().await;
    let mut world = World::new(&s, seed).await;
    let proxies = Proxies::start().await;
    let config = proxies.config(&s).own_nodes().own_classes().resync_often();
    let controller = config
        .set("octavia.manage-security-groups", true)
        .set("openstack.request-timeout", "10s")
        .set("ingress.retire-after", "2s")
        .start();
    let injector = Injector::new(&proxies, &controller, seed);

    let rounds = usize::div_ceil(kills, KILLS_PER_ROUND).max(1);
    let mut changes = 0;
    let soaking = async {
        for round in 1..=rounds {
            injector.inject_until(kills * round / rounds, faults * round / rounds);
            while injector.is_active() {
                println!("{:6.1?} {}", began.elapsed(), world.change().await);
                changes += 1;
                let next = injector.calls() + CALLS_PER_CHANGE;
                let is_due = async || injector.calls() >= next || !injector.is_active();
                until("the controller's next calls", is_due).await;
            }

            // The controller is not restarted before the checks, as that would hide a wrong cache.
            let calm = Instant::now();
            world.deletions_end().await;
            world.lift_quotas().await;
            world.converges().await;
            let recovery = calm.elapsed();
            assert_no_writes_at_rest(&s, &proxies, &world).await;
            println!("round {round} of {rounds} converged in {recovery:.0?}");
        }
        world.clear().await;
    };
    let on_kill = async || {
        injector.count_kill();
        // Without this wait, each restart would add a create to those that a slow Octavia has
        // queued.
        proxies.octavia.drained().await;
    };
    supervised(&controller, on_kill, soaking).await;

    let (calls, writes) = (proxies.calls().len(), proxies.writes().len());
    println!("{}", injector.tally());
    println!(
        "{changes} changes, {calls} calls, {writes} writes, {:.0?}",
        began.elapsed()
    );
}

async fn assert_no_writes_at_rest(s: &Scenario, proxies: &Proxies, world: &World<'_>) {
    s.at_rest().await;
    let state = async || (proxies.writes(), world.versions().await);
    let before = state().await;
    s.resyncs(3).await;
    assert_eq!(state().await, before, "the controller writes at rest");

    world.replace_all().await;
    s.at_rest().await;
    assert_eq!(proxies.writes(), before.0, "a replace changes the cloud");
    assert_eq!(world.check().await, Ok(()));
}
