//! Kills and faults, dealt at random to the controller's calls.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use itertools::Itertools;

use crate::faults::Proxies;
use crate::harness::*;

/// The chance that one call meets a kind of trouble.
#[derive(Clone, Copy)]
struct Odds {
    read: f64,
    write: f64,
}

#[derive(Clone, Copy, Default)]
struct Quota {
    dealt: usize,
    due: usize,
}

impl Quota {
    fn is_open(self) -> bool {
        self.dealt < self.due
    }
}

#[derive(Default)]
struct State {
    random: fastrand::Rng,
    calls: usize,
    /// Counted by the deaths, as two calls may kill one process.
    kills: Quota,
    faults: Quota,
    faults_by_kind: BTreeMap<&'static str, usize>,
}

impl State {
    fn strikes(&mut self, quota: Quota, odds: Odds, call: &Call) -> bool {
        let chance = if call.is_write() {
            odds.write
        } else {
            odds.read
        };
        quota.is_open() && self.random.f64() < chance
    }

    fn deals_fault(&mut self, kind: &'static str, odds: Odds, call: &Call) -> bool {
        let strikes = self.strikes(self.faults, odds, call);
        self.faults.dealt += usize::from(strikes);
        *self.faults_by_kind.entry(kind).or_default() += usize::from(strikes);
        strikes
    }
}

pub struct Storm(Arc<Mutex<State>>);

impl Storm {
    pub fn new(proxies: &Proxies, controller: &Controller, seed: u64) -> Self {
        let storm = Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed).fork(),
            ..State::default()
        })));
        for proxy in proxies.each() {
            let counts = storm.rule(|state, _| {
                state.calls += 1;
                false
            });
            proxy.inject(counts, Fault::Pass);
            for (odds, kill) in kills(controller) {
                let rule = storm.rule(move |state, call| state.strikes(state.kills, odds, call));
                proxy.inject(rule, kill);
            }
            for (kind, odds, fault) in faults() {
                let rule = storm.rule(move |state, call| state.deals_fault(kind, odds, call));
                proxy.inject(rule, fault);
            }
        }
        storm
    }

    fn rule(&self, picks: impl Fn(&mut State, &Call) -> bool + Send + Sync + 'static) -> Rule {
        let state = self.0.clone();
        Rule::when(move |call| picks(&mut state.lock().unwrap(), call))
    }

    /// The numbers count from the start of the soak.
    pub fn rage_until(&self, kills: usize, faults: usize) {
        let mut state = self.0.lock().unwrap();
        (state.kills.due, state.faults.due) = (kills, faults);
    }

    pub fn is_raging(&self) -> bool {
        let state = self.0.lock().unwrap();
        state.kills.is_open() || state.faults.is_open()
    }

    pub fn count_kill(&self) {
        self.0.lock().unwrap().kills.dealt += 1;
    }

    pub fn calls(&self) -> usize {
        self.0.lock().unwrap().calls
    }

    pub fn tally(&self) -> String {
        let state = self.0.lock().unwrap();
        let (kills, faults) = (state.kills.dealt, state.faults.dealt);
        let kinds = state.faults_by_kind.iter();
        let mut kinds = kinds.map(|(kind, count)| format!("{count:6} {kind}"));
        format!("{kills} kills and {faults} faults:\n{}", kinds.join("\n"))
    }
}

fn odds(read: f64, write: f64) -> Odds {
    Odds { read, write }
}

/// Before the server hears of a call, or once it has done the work.
fn kills(controller: &Controller) -> [(Odds, Fault); 2] {
    let kill = || Fault::hook(controller.killer());
    [
        (odds(0.008, 0.1), kill()),
        (odds(0.0, 0.45), kill().after_forwarding()),
    ]
}

fn faults() -> Vec<(&'static str, Odds, Fault)> {
    let locked = Fault::answer(409, "Load Balancer 1 is immutable and cannot be updated.");
    let throttled = Fault::status(429).header("Retry-After", "1");
    let (closed, gateway) = (Fault::Down, Fault::status(504));
    let late = gateway.clone().forwarding_after(Duration::from_secs(2));
    let lost = [closed.clone(), gateway].map(Fault::after_forwarding);
    let [lost_by_closing, lost_by_504] = lost;
    let garbled = Fault::status(200);
    vec![
        ("connections closed", odds(0.04, 0.02), closed),
        ("500", odds(0.04, 0.01), Fault::status(500)),
        ("503", odds(0.04, 0.04), Fault::status(503)),
        ("429 with Retry-After", odds(0.004, 0.02), throttled),
        ("401", odds(0.01, 0.02), Fault::status(401)),
        ("409 locked", odds(0.0, 0.04), locked),
        ("200 with the wrong body", odds(0.004, 0.0), garbled),
        ("time-outs", odds(0.001, 0.005), Fault::Hang),
        ("done, then closed", odds(0.02, 0.1), lost_by_closing),
        ("done, then 504", odds(0.0, 0.1), lost_by_504),
        ("504, then done 2 s later", odds(0.0, 0.1), late),
    ]
}
