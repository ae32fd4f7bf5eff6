//! One workload's calls and busy spells, on one time line.

use itertools::Itertools;

use crate::busy::Spells;
use crate::harness::Call;

pub fn print(start: f64, calls: &[Call], spells: &Spells) {
    let calls = (calls.iter()).map(|call| (call.time..call.answered(), call.summary()));
    let spells = (spells.all()).map(|(id, spell)| (spell.clone(), format!("busy: {id}")));
    for (when, what) in calls
        .chain(spells)
        .sorted_by(|a, b| a.0.start.total_cmp(&b.0.start))
    {
        eprintln!(
            "{:8.3} to {:8.3} s  {what}",
            when.start - start,
            when.end - start
        );
    }
}
