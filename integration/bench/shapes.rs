//! Large shapes, each also at a tenth of its size.

use std::time::Instant;

use itertools::Itertools;

use crate::Options;
use crate::harness::*;
use crate::report::{Report, Target, Timing};
use crate::rig::{App, Rig, names};
use crate::workloads::{hosts, serve_hosts};

pub async fn fleet(options: &Options, report: &mut Report) {
    let mut rig = Rig::start(options).await;
    rig.set_real_delays();
    let [small, large] = options.sizes(100);
    let apps: Vec<App> = (names(large).iter().map(|name| rig.app(name, "web"))).collect();
    let sizes = [0, 1, small, large].into_iter().dedup();
    for (round, (built, size)) in sizes.tuple_windows().enumerate() {
        let fleet = format!("{size} load balancers");
        let name = |what: &str| format!("{fleet}: {what}");
        let timing = rig.time(1, rig.deploy(&apps[built..size])).await;
        report.timing(
            &name(&format!("create {}", size - built)),
            &timing,
            Target::WIDE,
        );
        commands(&rig, &fleet, report).await;

        let edited = format!("app-{}", size - 1);
        let timing = swap(&rig, &edited, "before").await;
        report.timing(&name("an edit"), &timing, Target::WIDE);
        report.size(&name("peak memory"), rig.process().peak_mib(), None);

        rig.controller.kill();
        let (calls, began) = (rig.cloud_calls(), Instant::now());
        rig.controller = rig
            .config
            .clone()
            .set("ingress.resync-interval", "10s")
            .start();
        rig.started().await;
        let timing = swap(&rig, &edited, "after").await;
        report.timing(&name("an edit just after a restart"), &timing, Target::WIDE);
        let cost = format!("{} calls, {} s", calls().len(), began.elapsed().as_secs());
        report.figure(&name("restart and that edit, to rest"), cost);
        report.figure(&name("a resync"), resync(&rig).await);

        rig.controller.kill();
        rig.controller = rig.config.start();
        rig.started().await;
        rig.rest().await;
        let requests = rig.requests(&apps[..size]).await;
        let timing = rig.time(1, rig.join(round..round + 1, &requests)).await;
        report.timing(&name("a new node"), &timing, Target::WIDE);
    }
}

async fn swap(rig: &Rig<'_>, app: &str, service: &str) -> Timing {
    rig.time(1, rig.deploy(&[rig.app(app, service)])).await
}

/// What one whole interval costs.
async fn resync(rig: &Rig<'_>) -> String {
    let next = async || {
        rig.resyncs(0).await;
        rig.rest().await;
    };
    // This one reads back what has been written since the last.
    next().await;
    let (calls, cpu) = (rig.cloud_calls(), rig.process().cpu());
    next().await;
    let cpu = rig.process().cpu() - cpu;
    format!("{} calls, {} ms of CPU", calls().len(), cpu.as_millis())
}

async fn commands(rig: &Rig<'_>, lab: &str, report: &mut Report) {
    for command in ["check", "plan", "status"] {
        let (calls, began) = (rig.cloud_calls(), Instant::now());
        let code = rig.config.run(&[command]).await.code;
        let (seconds, calls) = (began.elapsed().as_secs_f64(), calls().len());
        let value = match code {
            Some(0) => format!("{seconds:.1} s, {calls} calls"),
            _ => format!("ended with {code:?}"),
        };
        report.figure(&format!("{lab}: {command}"), value);
    }
}

pub async fn routes(options: &Options, report: &mut Report) {
    for size in options.sizes(200) {
        let rig = Rig::start(options).await;
        rig.set_real_delays();
        let services = names(10);
        rig.apply_all(services.iter().map(|name| rig.service(name).manifest()))
            .await;
        let backends: Vec<_> = services.iter().cycle().take(size).cloned().collect();
        let timing = rig.time(1, serve_hosts(&rig, &backends, size - 1)).await;
        report.timing(&format!("{size} routes: create"), &timing, Target::WIDE);

        let ingress = hosts(&rig, &backends).path("app-0.test", PathType::Exact, "/first", "app-1");
        let insertion = async {
            rig.kubectl_apply([ingress.manifest()]).await;
            rig.answers(&ingress, "app-0.test", "/first", "app-1").await;
        };
        let timing = rig.time(4, insertion).await;
        report.timing(
            &format!("{size} routes: one more in front"),
            &timing,
            Target::WIDE,
        );
    }
}

pub async fn members(options: &Options, report: &mut Report) {
    for size in options.sizes(500) {
        let rig = Rig::start(options).await;
        rig.apply_all(rig.nodes(0..size)).await;
        rig.rest().await;
        rig.set_real_delays();
        // How many writes it needs depends on the body limit, so all count toward the floor.
        let timing = rig.time(usize::MAX, serve_hosts(&rig, &names(10), 0)).await;
        let name = format!("Ten Services on {size} more nodes: create");
        report.timing(&name, &timing, Target::WIDE);
    }
}
