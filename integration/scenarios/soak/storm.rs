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

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Kill,
    Fault,
}

struct State {
    random: fastrand::Rng,
    calls: usize,
    quotas: BTreeMap<Trouble, usize>,
    dealt: BTreeMap<(Trouble, &'static str), usize>,
}

impl State {
    fn total(&self, trouble: Trouble) -> usize {
        let dealt = self.dealt.iter().filter(|((kind, _), _)| *kind == trouble);
        dealt.map(|(_, count)| count).sum()
    }

    fn owes(&self, trouble: Trouble) -> bool {
        let quota = self.quotas.get(&trouble);
        quota.is_some_and(|quota| self.total(trouble) < *quota)
    }

    fn deals(&mut self, trouble: Trouble, name: &'static str, chance: f64) -> bool {
        let deals = self.owes(trouble) && self.random.f64() < chance;
        *self.dealt.entry((trouble, name)).or_default() += usize::from(deals);
        deals
    }
}

pub struct Storm(Arc<Mutex<State>>);

impl Storm {
    pub fn new(proxies: &Proxies, controller: &Controller, seed: u64) -> Self {
        let state = Arc::new(Mutex::new(State {
            random: fastrand::Rng::with_seed(seed).fork(),
            calls: 0,
            quotas: BTreeMap::new(),
            dealt: BTreeMap::new(),
        }));
        for proxy in proxies.each() {
            let counter = state.clone();
            let counts = Rule::when(move |_| {
                counter.lock().unwrap().calls += 1;
                false
            });
            proxy.inject(counts, Fault::Pass);
            let kills = kills(controller).map(|kill| (Trouble::Kill, kill));
            let faults = faults().into_iter().map(|fault| (Trouble::Fault, fault));
            for (trouble, (name, odds, fault)) in kills.into_iter().chain(faults) {
                let state = state.clone();
                let rule = Rule::when(move |call| {
                    let Odds { read, write } = odds;
                    let chance = if call.is_write() { write } else { read };
                    state.lock().unwrap().deals(trouble, name, chance)
                });
                proxy.inject(rule, fault);
            }
        }
        Self(state)
    }

    /// The numbers count from the start of the soak.
    pub fn rage_until(&self, kills: usize, faults: usize) {
        self.0.lock().unwrap().quotas = [(Trouble::Kill, kills), (Trouble::Fault, faults)].into();
    }

    pub fn is_raging(&self) -> bool {
        let state = self.0.lock().unwrap();
        state.owes(Trouble::Kill) || state.owes(Trouble::Fault)
    }

    pub fn calls(&self) -> usize {
        self.0.lock().unwrap().calls
    }

    pub fn tally(&self) -> String {
        let state = self.0.lock().unwrap();
        let (kills, faults) = (state.total(Trouble::Kill), state.total(Trouble::Fault));
        let kinds = state.dealt.iter();
        let mut kinds = kinds.map(|((_, name), count)| format!("{count:6} {name}"));
        format!("{kills} kills and {faults} faults:\n{}", kinds.join("\n"))
    }
}

fn odds(read: f64, write: f64) -> Odds {
    Odds { read, write }
}

fn kills(controller: &Controller) -> [(&'static str, Odds, Fault); 2] {
    let kill = || Fault::hook(controller.killer());
    let after = kill().after_forwarding();
    [
        ("kills before a call", odds(0.008, 0.1), kill()),
        ("kills after a write", odds(0.0, 0.45), after),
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
