//! The controller's pure code, run against a cluster and a cloud that are plain data, on a clock.
//!
//! `SEED=7` replays one seed and prints its history. `SEED=0..50000` runs a range.

#![allow(clippy::unwrap_used, clippy::panic)]

mod cloud;
mod cluster;
mod controller;
mod edits;
#[path = "../support/haproxy.rs"]
mod haproxy;
mod promises;
#[path = "../support/reference.rs"]
mod reference;
mod tenants;
mod traffic;
mod turns;
mod world;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use itertools::Itertools;

use world::{Broken, World};

const SEEDS: Range<u64> = 0..6000;
/// How many failing seeds are named for each promise.
const SHOWN: usize = 12;

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SEED") else {
        return SEEDS;
    };
    let number = |it: &str| it.parse().unwrap_or_else(|_| panic!("SEED is n or n..m"));
    match text.split_once("..") {
        Some((start, end)) => number(start)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

/// The count of writes, and the promise that was broken.
fn run(seed: u64, prints: bool) -> (usize, Result<(), Broken>) {
    let mut world = World::new(seed, prints);
    let result = edits::play(&mut world);
    (world.writes, result)
}

#[test]
fn the_promises_hold() {
    let seeds = seeds();
    let (next, prints) = (AtomicU64::new(seeds.start), seeds.end == seeds.start + 1);
    let work = || {
        let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let taken = taken.take_while(|seed| seeds.contains(seed));
        taken.map(|seed| (seed, run(seed, prints))).collect_vec()
    };
    let results = thread::scope(|scope| {
        let count = thread::available_parallelism().map_or(1, usize::from);
        let threads = (0..count).map(|_| scope.spawn(work)).collect_vec();
        let results = threads.into_iter().flat_map(|it| it.join().unwrap());
        results.sorted_by_key(|(seed, _)| *seed).collect_vec()
    });
    let writes: usize = results.iter().map(|(_, (writes, _))| writes).sum();
    println!("{} seeds, {writes} writes", results.len());

    let broken = (results.iter()).filter_map(|(seed, (_, it))| Some((seed, it.as_ref().err()?)));
    let by_promise = broken.into_group_map_by(|(_, it)| it.promise);
    let by_promise = by_promise.into_iter().sorted_by_key(|(it, _)| *it);
    let report = by_promise.map(|(promise, all)| {
        let lines = all.iter().take(SHOWN);
        let mut lines = lines.map(|(seed, it)| format!("  SEED={seed}: {}", it.how));
        let count = all.len();
        format!("promise {promise}, {count} seeds:\n{}", lines.join("\n"))
    });
    let report = report.collect_vec().join("\n");
    assert!(report.is_empty(), "\n{report}");
}

#[test]
fn the_promises_hold_for_seeds_that_meet_rare_states() {
    // A new Ingress with a deleted one's name, a removal ahead of a pool that is to be emptied,
    // members for the closed pool, and an allocated address that only a left-out Ingress names.
    for seed in [22_009, 36_347, 48_158, 49_723] {
        assert_eq!(run(seed, false).1, Ok(()), "seed {seed}");
    }
}

#[test]
fn a_seed_runs_the_same_way_each_time() {
    for seed in 0..10 {
        assert_eq!(run(seed, false), run(seed, false), "seed {seed}");
    }
}
