//! The figures, each printed as it comes and all together at the end.

use std::process::ExitCode;
use std::time::Duration;

use comfy_table::{Table, presets};

use crate::busy::Floor;
use crate::process::load_average;

/// How far a time may be above the run's floor.
const MARGIN: f64 = 0.10;
const TIMED: [&str; 12] = [
    "Workload", "Time", "Floor", "Queued", "Above", "Writes", "Reads", "Polls", "CPU", "Peak",
    "Load", "Target",
];
const OTHER: [&str; 4] = ["Figure", "Value", "Load", "Target"];

/// One workload, up to its first right answer.
pub struct Timing {
    /// `None` if the answer never came.
    pub seconds: Option<f64>,
    pub floor: Floor,
    /// The writes to Octavia.
    pub writes: usize,
    /// The writes after the answer, until the controller is at rest.
    pub later_writes: usize,
    /// The reads from Octavia, Neutron and Barbican, polls included.
    pub reads: usize,
    /// The most polls that one write needed.
    pub polls: usize,
    pub cpu: Duration,
    pub peak_mib: f64,
}

/// What a workload may take, besides that it stays near its floor.
#[derive(Clone, Copy)]
pub struct Target {
    seconds: Option<u32>,
    writes: usize,
    later_writes: usize,
    polls: usize,
}

impl Target {
    /// For a shape that is too large for the lab to set its pace by the delays.
    pub const WIDE: Self = Self {
        seconds: None,
        writes: usize::MAX,
        later_writes: usize::MAX,
        polls: usize::MAX,
    };

    pub fn create(seconds: u32, writes: usize) -> Self {
        Self {
            seconds: Some(seconds),
            writes,
            later_writes: 0,
            polls: 59,
        }
    }

    pub fn change(seconds: u32, writes: usize) -> Self {
        Self {
            polls: 9,
            ..Self::create(seconds, writes)
        }
    }

    /// Also allows a new monitor or a renamed pool after the first answer.
    pub fn and_tidying(self) -> Self {
        Self {
            later_writes: 1,
            ..self
        }
    }

    fn misses(self, timing: &Timing, scaled: bool) -> Vec<&'static str> {
        let Some(seconds) = timing.seconds else {
            return vec!["answer"];
        };
        let parts = [
            (
                "floor",
                scaled || seconds < timing.floor.total() * (1.0 + MARGIN),
            ),
            (
                "writes",
                timing.writes <= self.writes && timing.later_writes <= self.later_writes,
            ),
            ("polls", scaled || timing.polls <= self.polls),
        ];
        let missed = parts.into_iter().filter(|(_, met)| !met);
        missed.map(|(part, _)| part).collect()
    }

    /// On a busy machine the floor decides, so the time is printed and fails nothing.
    fn in_words(self, timing: &Timing, scaled: bool) -> String {
        match self.seconds.zip(timing.seconds) {
            _ if scaled => "the writes".into(),
            Some((most, taken)) if taken <= f64::from(most) => format!("within {most} s"),
            Some((most, _)) => format!("OVER {most} s"),
            None => "the floor".into(),
        }
    }
}

pub struct Report {
    scaled: bool,
    timed: Vec<Vec<String>>,
    other: Vec<Vec<String>>,
    missed: bool,
}

impl Report {
    pub fn new(scaled: bool) -> Self {
        Self {
            scaled,
            timed: Vec::new(),
            other: Vec::new(),
            missed: false,
        }
    }

    pub fn timing(&mut self, name: &str, timing: &Timing, target: Target) {
        let Timing { seconds, floor, .. } = *timing;
        let verdict = self.judge(
            &target.in_words(timing, self.scaled),
            &target.misses(timing, self.scaled),
        );
        let above = seconds.map(|seconds| (seconds / floor.total() - 1.0) * 100.0);
        let row = vec![
            name.to_owned(),
            seconds.map_or("never".into(), |seconds| format!("{seconds:.1} s")),
            format!("{:.1} s", floor.busy),
            format!("{:.1} s", floor.queued),
            above.map_or(String::new(), |above| format!("{above:.1}%")),
            format!("{} + {}", timing.writes, timing.later_writes),
            timing.reads.to_string(),
            timing.polls.to_string(),
            format!("{} ms", timing.cpu.as_millis()),
            format!("{:.1} MiB", timing.peak_mib),
            format!("{:.1}", load_average()),
            verdict,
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
