//! What the objects of others cost a controller with one Ingress.

use std::ops::Range;

use base64::prelude::*;

use crate::Options;
use crate::harness::*;
use crate::report::Report;
use crate::rig::Rig;

const SECRET_BYTES: usize = 20_000;

pub async fn crowd(options: &Options, report: &mut Report) {
    let objects = |rig: &Rig<'_>, n: usize| {
        let name = format!("other-application-{n}");
        let service = rig.service(&name).spec("type", "ClusterIP");
        let service = service.spec("selector", json!({"app.kubernetes.io/name": name}));
        let secret = n.is_multiple_of(2).then(|| {
            json!({
                "apiVersion": "v1",
                "kind": "Secret",
                "metadata": {"namespace": rig.name, "name": name},
                "data": {"blob": BASE64_STANDARD.encode([b'x'; SECRET_BYTES])},
            })
        });
        secret.into_iter().chain([service.manifest()]).collect()
    };
    let name = |size| format!("{size} other Services, {} Secrets", size / 2);
    grow(options, report, 5000, name, objects, Some(21.0)).await;
}

pub async fn foreign(options: &Options, report: &mut Report) {
    let objects = |rig: &Rig<'_>, n: usize| {
        let app = rig.app(&format!("other-application-{n}"), "other");
        let ingress = app.ingress.class("nginx").tls(&[&app.host], "other");
        let ingress = ingress.annotate("nginx.ingress.kubernetes.io/proxy-body-size", "8m");
        vec![ingress.manifest()]
    };
    let name = |size| format!("{size} Ingresses of another class");
    grow(options, report, 2000, name, objects, None).await;
}

/// At each size, the peak is the higher of two: seeing the objects come, and starting among them.
async fn grow(
    options: &Options,
    report: &mut Report,
    default_size: usize,
    name: impl Fn(usize) -> String,
    objects: impl Fn(&Rig<'_>, usize) -> Vec<Value>,
    most_mib: Option<f64>,
) {
    let rig = Rig::start(options).await;
    rig.deploy(&[rig.app("web", "web")]).await;
    let [small, large] = options.sizes(default_size);
    for numbers @ Range { end: size, .. } in [0..small, small..large] {
        rig.apply_all(numbers.flat_map(|n| objects(&rig, n))).await;
        rig.rest().await;
        let watching = rig.process().peak_mib();

        rig.controller.restart();
        rig.deploy(&[rig.app("web", &format!("web-{size}"))]).await;
        rig.rest().await;
        let (name, process) = (name(size), rig.process());
        let peak = watching.max(process.peak_mib());
        report.size(&format!("{name}: peak memory"), peak, most_mib);
        let cpu = format!("{} ms of CPU", process.cpu().as_millis());
        report.figure(&format!("{name}: start and one edit"), cpu);
    }
}
