//! When each load balancer was busy. Triggers in Octavia's database record it, since polling for it
//! would be coarse and would slow the API.

use std::ops::Range;

use itertools::Itertools;

use crate::harness::lab;

/// For each load balancer, the times that it was pending, in seconds since 1970.
pub struct Spells(Vec<Vec<Range<f64>>>);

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

impl Spells {
    /// Those that began in `window`, cut off at its end.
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
        let spells = changes.into_group_map().into_values().map(|changes| {
            let pairs = changes.into_iter().chain([(false, end)]).tuple_windows();
            let spell = |((pending, from), (_, to)): ((bool, f64), _)| pending.then_some(from..to);
            pairs.filter_map(spell).collect()
        });
        Self(spells.collect())
    }

    /// How long its first `needed` writes kept the busiest load balancer pending.
    pub fn floor(&self, needed: usize) -> f64 {
        let busy = |spells: &Vec<Range<f64>>| {
            let needed = spells.iter().take(needed);
            needed.map(|spell| spell.end - spell.start).sum()
        };
        self.0.iter().map(busy).fold(0.0, f64::max)
    }

    /// The most of these moments that fall into one spell.
    pub fn most_in_one(&self, moments: &[f64]) -> usize {
        let count = |spell: &Range<f64>| moments.iter().filter(|at| spell.contains(at)).count();
        self.0.iter().flatten().map(count).max().unwrap_or(0)
    }
}
