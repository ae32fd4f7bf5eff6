//! Times a controller in the lab, from `kubectl apply` to the first right answer. See
//! docs/performance.md.

#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

#[path = "../scenarios/harness/mod.rs"]
mod harness;

mod busy;
mod footprint;
mod process;
mod report;
mod rig;
mod shapes;
mod trace;
mod workloads;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};

use report::Report;

#[derive(Parser)]
#[command(name = "bench")]
struct Options {
    /// Multiplies the cloud's delays. Only writes are then judged
    #[arg(
        long,
        default_value_t = 1.0,
        default_value_if("quick", "true", "0.125")
    )]
    scale: f64,
    /// Short for `--scale 0.125`
    #[arg(long, conflicts_with = "scale")]
    quick: bool,
    /// Has the controller manage a security group
    #[arg(long)]
    security_groups: bool,
    /// Prints each call and each busy period of a workload, to show where its time goes
    #[arg(long)]
    trace: bool,
    /// The large size of each wide case, which also runs at a tenth of it
    #[arg(long)]
    size: Option<usize>,
    /// Seconds after which a workload counts as never served
    #[arg(long, default_value_t = 1200)]
    give_up: u64,
    /// Default: all up to `services-last`, and `crowd`
    cases: Vec<Case>,
    /// The controller's command, which is given `--config=FILE`. Default: $CONTROLLER
    #[arg(last = true)]
    command: Vec<String>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    /// A new Ingress with one host, and the footprint
    One,
    /// A new Ingress with ten hosts, one more host, and a swapped Service
    TenHosts,
    /// Ten new Ingresses at once
    TenIngresses,
    /// One more application in a group
    Group,
    /// A new node for eleven load balancers
    Node,
    /// A renewed certificate
    Certificate,
    /// Twenty edits in two seconds, and ten nodes together
    Bursts,
    /// A new Ingress that is applied before its ten Services
    ServicesLast,
    /// 100 load balancers: edits, a node, a restart, the resync and the commands
    Fleet,
    /// One load balancer with 200 routes
    Routes,
    /// Ten Services on 500 nodes
    Members,
    /// Memory with 2,000 Ingresses of another class
    Foreign,
    /// Memory with 5,000 other Services and half as many Secrets
    Crowd,
}

/// `Crowd` is last, because Kubernetes takes minutes to clear it away.
const DEFAULT_CASES: &[Case] = &[
    Case::One,
    Case::TenHosts,
    Case::TenIngresses,
    Case::Group,
    Case::Node,
    Case::Certificate,
    Case::Bursts,
    Case::ServicesLast,
    Case::Crowd,
];

impl Options {
    fn sizes(&self, default: usize) -> [usize; 2] {
        let large = self.size.unwrap_or(default);
        [large.div_ceil(10), large]
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    let options = &Options::parse();
    let cases = match options.cases.as_slice() {
        [] => DEFAULT_CASES,
        chosen => chosen,
    };
    busy::record().await;
    let report = &mut Report::new(options.scale != 1.0);
    for case in cases {
        match case {
            Case::One => workloads::one(options, report).await,
            Case::TenHosts => workloads::ten_hosts(options, report).await,
            Case::TenIngresses => workloads::ten_ingresses(options, report).await,
            Case::Group => workloads::group(options, report).await,
            Case::Node => workloads::node(options, report).await,
            Case::Certificate => workloads::certificate(options, report).await,
            Case::Bursts => workloads::bursts(options, report).await,
            Case::ServicesLast => workloads::services_last(options, report).await,
            Case::Fleet => shapes::fleet(options, report).await,
            Case::Routes => shapes::routes(options, report).await,
            Case::Members => shapes::members(options, report).await,
            Case::Foreign => footprint::foreign(options, report).await,
            Case::Crowd => footprint::crowd(options, report).await,
        }
    }
    report.finish()
}
