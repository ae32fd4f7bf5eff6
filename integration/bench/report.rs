//! The figures, each printed as it comes and all together at the end.

use std::process::ExitCode;
use std::time::Duration;

use comfy_table::{Table, presets};

use crate::process::load_average;

/// How far a time may be above the run's floor.
const MARGIN: f64 = 0.10;
const TIMED: [&str; 11] = [
    "Workload", "Time", "Floor", "Above", "Writes", "Reads", "Polls", "CPU", "Peak", "Load",
    "Target",
];
const OTHER: [&str; 4] = ["Figure", "Value", "Load", "Target"];

/// One workload, up to its first right answer.
pub struct Timing {
    /// `None` if the answer never came.
    pub seconds: Option<f64>,
    pub floor: f64,
    /// To Octavia.
    pub writes: usize,
    /// From Octavia, Neutron and Barbican, polls included.
    pub reads: usize,
    /// The most that one write saw.
    pub polls: usize,
    pub cpu: Duration,
    pub peak_mib: f64,
}

/// The most that a workload may take.
#[derive(Clone, Copy)]
pub struct Target {
    seconds: u32,
    writes: usize,
    polls: usize,
}

impl Target {
    pub fn create(seconds: u32, writes: usize) -> Option<Self> {
        Some(Self {
            seconds,
            writes,
            polls: 59,
        })
    }

    pub fn change(seconds: u32, writes: usize) -> Option<Self> {
        Some(Self {
            seconds,
            writes,
            polls: 9,
        })
    }

    /// The parts of it that `timing` misses.
    fn misses(self, timing: &Timing, quick: bool) -> Vec<&'static str> {
        let Some(seconds) = timing.seconds else {
            return vec!["answer"];
        };
        let near_floor = seconds < timing.floor * (1.0 + MARGIN);
        // On a busy machine, the run's own floor decides.
        let in_time = near_floor || seconds <= f64::from(self.seconds);
        let parts = [
            ("time", quick || in_time),
            ("floor", quick || near_floor),
            ("writes", timing.writes <= self.writes),
            ("polls", quick || timing.polls <= self.polls),
        ];
        let missed = parts.into_iter().filter(|(_, met)| !met);
        missed.map(|(part, _)| part).collect()
    }
}

pub struct Report {
    quick: bool,
    timed: Vec<Vec<String>>,
    other: Vec<Vec<String>>,
    missed: bool,
}

impl Report {
    pub fn new(quick: bool) -> Self {
        Self {
            quick,
            timed: Vec::new(),
            other: Vec::new(),
            missed: false,
        }
    }

    pub fn timing(&mut self, name: &str, timing: &Timing, target: Option<Target>) {
        let Timing { seconds, floor, .. } = *timing;
        let verdict = target.map(|target| {
            let words = format!("{} s, {}", target.seconds, target.writes);
            self.judge(&words, &target.misses(timing, self.quick))
        });
        let above = seconds.map(|seconds| (seconds / floor - 1.0) * 100.0);
        let row = vec![
            name.to_owned(),
            seconds.map_or("never".into(), |seconds| format!("{seconds:.1} s")),
            format!("{floor:.1} s"),
            above.map_or(String::new(), |above| format!("{above:.1}%")),
            timing.writes.to_string(),
            timing.reads.to_string(),
            timing.polls.to_string(),
            format!("{} ms", timing.cpu.as_millis()),
            format!("{:.1} MiB", timing.peak_mib),
            format!("{:.1}", load_average()),
            verdict.unwrap_or_default(),
        ];
        add(&mut self.timed, row);
    }

    pub fn size(&mut self, name: &str, mib: f64, most: Option<f64>) {
        let verdict = most.map(|most| {
            self.judge(
                &format!("{most} MiB"),
                (mib > most).then_some("size").as_slice(),
            )
        });
        self.other(name, format!("{mib:.1} MiB"), verdict.unwrap_or_default());
    }

    pub fn figure(&mut self, name: &str, value: String) {
        self.other(name, value, String::new());
    }

    fn other(&mut self, name: &str, value: String, verdict: String) {
        let load = format!("{:.1}", load_average());
        add(&mut self.other, vec![name.into(), value, load, verdict]);
    }

    fn judge(&mut self, target: &str, misses: &[&str]) -> String {
        self.missed |= !misses.is_empty();
        match misses {
            [] => format!("{target}: met"),
            _ => format!("{target}: MISSED {}", misses.join(", ")),
        }
    }

    /// Fails if a target was missed.
    pub fn finish(&self) -> ExitCode {
        for (header, rows) in [(&TIMED[..], &self.timed), (&OTHER[..], &self.other)] {
            if !rows.is_empty() {
                let mut table = Table::new();
                table.load_style(presets::ASCII_MARKDOWN);
                println!("\n{}", table.set_header(header).add_rows(rows));
            }
        }
        ExitCode::from(u8::from(self.missed))
    }
}

fn add(rows: &mut Vec<Vec<String>>, row: Vec<String>) {
    eprintln!("{}", row.join(" | "));
    rows.push(row);
}
