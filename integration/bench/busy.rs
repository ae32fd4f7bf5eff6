//! When each load balancer was busy. Triggers in Octavia's database record it, since polling for it
//! would be coarse and would slow the API.

use std::collections::HashMap;
use std::ops::Range;

use itertools::Itertools;

use crate::harness::{Call, lab};

/// By id, the times that each load balancer was pending, in seconds since 1970.
pub struct BusyPeriods(HashMap<String, Vec<Range<f64>>>);

/// The cloud's own time for a load balancer, in seconds.
#[derive(Clone, Copy, Default)]
pub struct Floor {
    pub busy: f64,
    /// The time before that, in which Octavia's API worked on writes to other load balancers.
    pub queued: f64,
}

impl Floor {
    pub fn total(self) -> f64 {
        self.busy + self.queued
    }
}

pub async fn record() {
    let note = "INSERT INTO bench_statuses \
                SELECT NEW.id, NEW.provisioning_status, UNIX_TIMESTAMP(SYSDATE(6)) FROM DUAL";
    let statements = format!(
        "CREATE OR REPLACE TABLE bench_statuses (id CHAR(36), status CHAR(16), at DOUBLE); \
         CREATE OR REPLACE TRIGGER bench_insert AFTER INSERT ON load_balancer FOR EACH ROW {note}; \
         CREATE OR REPLACE TRIGGER bench_update AFTER UPDATE ON load_balancer FOR EACH ROW {note} \
         WHERE NEW.provisioning_status != OLD.provisioning_status"
    );
    lab().sql(&statements).await;
}

pub async fn is_any_pending() -> bool {
    let query = "SELECT id FROM load_balancer WHERE provisioning_status LIKE 'PENDING%'";
    !lab().sql(query).await.trim().is_empty()
}

impl BusyPeriods {
    /// Reads the busy periods that began in `window`, cut off at its end.
    pub async fn within(window: &Range<f64>) -> Self {
        let Range { start, end } = *window;
        let query = format!(
            "SELECT id, status, at FROM bench_statuses WHERE at BETWEEN {start} AND {end} ORDER BY at"
        );
        let rows = lab().sql(&query).await;
        let changes = rows.lines().map(|row| {
            let (id, status, at) = row.split('\t').collect_tuple().unwrap();
            (id, (status.starts_with("PENDING"), at.parse().unwrap()))
        });
        let periods = changes.into_group_map().into_iter().map(|(id, changes)| {
            let pairs = changes.into_iter().chain([(false, end)]).tuple_windows();
            let period = |((pending, from), (_, to)): ((bool, f64), _)| pending.then_some(from..to);
            (id.to_owned(), pairs.filter_map(period).collect())
        });
        Self(periods.collect())
    }

    pub fn all(&self) -> impl Iterator<Item = (&String, &Range<f64>)> {
        (self.0.iter()).flat_map(|(id, periods)| periods.iter().map(move |period| (id, period)))
    }

    /// Returns the longest time that Octavia took for one load balancer's first `needed` writes.
    pub fn floor(&self, needed: usize, writes: &[Call]) -> Floor {
        let floor = |periods: &Vec<Range<f64>>| Floor {
            busy: periods
                .iter()
                .take(needed)
                .map(|it| it.end - it.start)
                .sum(),
            queued: match periods.first() {
                Some(first) if self.0.len() > 1 => answering(writes, first.start),
                _ => 0.0,
            },
        };
        let floors = self.0.values().map(floor);
        floors
            .max_by(|a, b| a.total().total_cmp(&b.total()))
            .unwrap_or_default()
    }

    /// Returns the most polls in any one busy period, including the poll that finds it over.
    pub fn most_polls(&self, reads: &[Call]) -> usize {
        let polls = reads.iter().filter(|call| self.is_poll(call)).collect_vec();
        let count =
            |period: &Range<f64>| polls.iter().filter(|it| period.contains(&it.time)).count() + 1;
        self.all()
            .map(|(_, period)| count(period))
            .max()
            .unwrap_or(0)
    }

    /// A list of all load balancers, or a read of one that is pending.
    fn is_poll(&self, call: &Call) -> bool {
        let named = self.0.iter().find(|(id, _)| call.path.contains(*id));
        call.is_on("loadbalancers")
            && match named {
                Some((_, periods)) => periods.iter().any(|period| period.contains(&call.time)),
                None => !["?id=", "&id=", "name="]
                    .iter()
                    .any(|filter| call.path.contains(filter)),
            }
    }
}

/// For how long before `end` Octavia was working on an answer to some of these.
fn answering(writes: &[Call], end: f64) -> f64 {
    let (mut total, mut covered) = (0.0, 0.0_f64);
    for call in writes.iter().sorted_by(|a, b| a.time.total_cmp(&b.time)) {
        let answered = call.answered().min(end);
        total += (answered - call.time.max(covered)).max(0.0);
        covered = covered.max(answered);
    }
    total
}
