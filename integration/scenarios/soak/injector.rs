//! Injects kills and faults at random into the controller's calls.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use itertools::Itertools;

use crate::faults::Proxies;
use crate::harness::*;

/// The chance that one call gets one kind of fault.
#[derive(Clone, Copy)]
struct Odds {
    read: f64,
    write: f64,
}

#[derive(Clone, Copy, Default)]
struct Budget {
    injected: usize,
    due: usize,
}

impl Budget {
    fn is_open(self) -> bool {
        self.injected < self.due
    }
}

#[derive(Default)]
struct State {
    random: fastrand::Rng,
    calls: usize,
    /// Kills are counted when the process ends, as two calls may kill one process.
    kills: Budget,
    faults: Budget,
    faults_by_kind: BTreeMap<&'static str, usize>,
}

impl State {
    fn hits(&mut self, budget: Budget, odds: Odds, call: &Call) -> bool {
        let chance = if call.is_write() {
            odds.write
        } else {
            odds.read
        };
        budget.is_open() && self.random.f64() < chance
    }

    fn injects_fault(&mut self, kind: &'static str, odds: Odds, call: &Call) -> bool {
        let hits = self.hits(self.faults, odds, call);
        self.faults.injected += usize::from(hits);
        *self.faults_by_kind.entry(kind).or_default() += usize::from(hits);
        hits
    }
}

pub struct Injector(Arc<Mutex<State>>);

impl Injector {
    pub fn new(proxies: &Proxies, controller: &Controller, seed: u64) -> Self {
        let injector = Self(Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed).fork(),
            ..State::default()
        })));
        for proxy in proxies.each() {
            let counts = injector.rule(|state, _| {
                state.calls += 1;
                false
            });
            proxy.inject(counts, Fault::Pass);
            for (odds, kill) in kills(controller) {
                let rule = injector.rule(move |state, call| state.hits(state.kills, odds, call));
                proxy.inject(rule, kill);
            }
            for (kind, odds, fault) in faults() {
                let rule = injector.rule(move |state, call| state.injects_fault(kind, odds, call));
                proxy.inject(rule, fault);
            }
        }
        injector
    }

    fn rule(&self, picks: impl Fn(&mut State, &Call) -> bool + Send + Sync + 'static) -> Rule {
        let state = self.0.clone();
        Rule::when(move |call| picks(&mut state.lock().unwrap(), call))
    }

    /// The numbers count from the start of the soak.
    pub fn inject_until(&self, kills: usize, faults: usize) {
        let mut state = self.0.lock().unwrap();
        (state.kills.due, state.faults.due) = (kills, faults);
    }

    pub fn is_active(&self) -> bool {
        let state = self.0.lock().unwrap();
        state.kills.is_open() || state.faults.is_open()
    }

    pub fn count_kill(&self) {
        self.0.lock().unwrap().kills.injected += 1;
    }

    pub fn calls(&self) -> usize {
        self.0.lock().unwrap().calls
    }

    pub fn tally(&self) -> String {
        let state = self.0.lock().unwrap();
        let (kills, faults) = (state.kills.injected, state.faults.injected);
        let kinds = state.faults_by_kind.iter();
        let mut kinds = kinds.map(|(kind, count)| format!("{count:6} {kind}"));
        format!("{kills} kills and {faults} faults:\n{}", kinds.join("\n"))
    }
}

fn odds(read: f64, write: f64) -> Odds {
    Odds { read, write }
}

/// A kill comes before the server gets a call, or after it has done the work.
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
