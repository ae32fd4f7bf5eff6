//! What the kernel knows of a process.

use std::fs;
use std::time::Duration;

const MIB: f64 = 1024.0 * 1024.0;

pub struct Process(pub u32);

impl Process {
    /// Returns the CPU time of the live threads. Clock ticks would be too coarse.
    pub fn cpu(&self) -> Duration {
        let threads = fs::read_dir(format!("/proc/{}/task", self.0)).unwrap();
        let stats =
            threads.filter_map(|it| fs::read_to_string(it.ok()?.path().join("schedstat")).ok());
        Duration::from_nanos(stats.map(|stat| first_number(&stat) as u64).sum())
    }

    /// The most that has been resident, the binary's own pages included.
    pub fn peak_mib(&self) -> f64 {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0)).unwrap();
        let (_, kib) = status.split_once("VmHWM:").expect("a running process");
        first_number(kib) * 1024.0 / MIB
    }

    pub fn binary_mib(&self) -> f64 {
        fs::metadata(format!("/proc/{}/exe", self.0)).unwrap().len() as f64 / MIB
    }
}

/// Returns the load average of the last minute.
pub fn load_average() -> f64 {
    first_number(&fs::read_to_string("/proc/loadavg").unwrap())
}

fn first_number(text: &str) -> f64 {
    text.split_whitespace().next().unwrap().parse().unwrap()
}
