//! One workload's calls and busy spells, on one time line.

use itertools::Itertools;

use crate::busy::Spells;
use crate::harness::Call;

pub fn print(start: f64, calls: &[Call], spells: &Spells) {
    let calls = (calls.iter()).map(|call| (call.time, call.ms / 1000.0, call.summary()));
    let spells = (spells.all()).map(|(id, it)| (it.start, it.end - it.start, format!("busy: {id}")));
    for (at, length, what) in calls.chain(spells).sorted_by(|a, b| a.0.total_cmp(&b.0)) {
        let at = at - start;
        eprintln!("{at:8.3} to {:8.3} s  {what}", at + length);
    }
}
