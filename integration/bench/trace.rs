//! One workload's calls and busy periods, on one time line.

use itertools::Itertools;

use crate::busy::BusyPeriods;
use crate::harness::Call;

pub fn print(start: f64, calls: &[Call], periods: &BusyPeriods) {
    let calls = (calls.iter()).map(|call| (call.time..call.answered(), call.summary()));
    let periods = (periods.all()).map(|(id, period)| (period.clone(), format!("busy: {id}")));
    for (when, what) in calls
        .chain(periods)
        .sorted_by(|a, b| a.0.start.total_cmp(&b.0.start))
    {
        eprintln!(
            "{:8.3} to {:8.3} s  {what}",
            when.start - start,
            when.end - start
        );
    }
}
