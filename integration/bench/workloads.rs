//! Everyday changes, with the delays of a real cloud.

use std::time::Duration;

use crate::Options;
use crate::harness::*;
use crate::report::{Report, Target};
use crate::rig::{App, Rig, names};

fn apps(rig: &Rig<'_>, count: usize) -> Vec<App> {
    names(count).iter().map(|it| rig.app(it, it)).collect()
}

/// An Ingress on which `app-<n>.test` leads to the nth Service.
pub fn hosts(rig: &Rig<'_>, services: &[String]) -> Ingress {
    let routes = names(services.len()).into_iter().zip(services);
    routes.fold(rig.ingress("apps"), |ingress, (name, service)| {
        ingress.route(&format!("{name}.test"), "/", service)
    })
}

/// Applies [`hosts`] with the Services from `first_new` on, and waits until those answer.
pub async fn serve_hosts(rig: &Rig<'_>, services: &[String], first_new: usize) {
    let ingress = hosts(rig, services);
    let new = services[first_new..].iter();
    let objects = new.map(|name| rig.service(name).manifest());
    rig.kubectl_apply(objects.chain([ingress.manifest()])).await;
    for (name, service) in names(services.len()).iter().zip(services).skip(first_new) {
        rig.answers(&ingress, &format!("{name}.test"), "/", service)
            .await;
    }
}

pub async fn one(options: &Options, report: &mut Report) {
    let rig = Rig::start(options).await;
    rig.set_real_delays();
    let timing = rig.time(1, rig.deploy(&apps(&rig, 1))).await;
    report.timing(
        "New Ingress, one host and path",
        &timing,
        Target::create(63, 1),
    );

    report.size("Binary", rig.process().binary_mib(), Some(15.0));
    report.size(
        "Peak memory, one Ingress",
        rig.process().peak_mib(),
        Some(16.0),
    );
}

pub async fn ten_hosts(options: &Options, report: &mut Report) {
    let rig = Rig::start(options).await;
    rig.set_real_delays();
    let mut services = names(10);
    let timing = rig.time(1, serve_hosts(&rig, &services, 0)).await;
    report.timing(
        "New Ingress, ten hosts and Services",
        &timing,
        Target::create(70, 1),
    );

    services.push("added".into());
    let timing = rig.time(4, serve_hosts(&rig, &services, 10)).await;
    report.timing(
        "Add a host with a new Service",
        &timing,
        Target::change(24, 4).and_tidying(),
    );

    services[10] = "swapped".into();
    let timing = rig.time(1, serve_hosts(&rig, &services, 10)).await;
    report.timing(
        "Swap one to a new Service",
        &timing,
        Target::change(9, 1).and_tidying(),
    );
}

pub async fn services_last(options: &Options, report: &mut Report) {
    let rig = Rig::start(options).await;
    rig.set_real_delays();
    let services = names(10);
    let work = async {
        rig.kubectl_apply([hosts(&rig, &services).manifest()]).await;
        serve_hosts(&rig, &services, 0).await;
    };
    let timing = rig.time(1, work).await;
    report.timing(
        "Ten hosts, applied before their Services",
        &timing,
        Target::create(70, 1),
    );
}

pub async fn ten_ingresses(options: &Options, report: &mut Report) {
    let rig = Rig::start(options).await;
    rig.set_real_delays();
    let timing = rig.time(1, rig.deploy(&apps(&rig, 10))).await;
    report.timing("Ten new Ingresses at once", &timing, Target::create(75, 10));
}

pub async fn group(options: &Options, report: &mut Report) {
    let rig = Rig::start(options).await;
    let in_group = |name| {
        let app = rig.app(name, name);
        let ingress = app.ingress.annotate("group", "shared");
        [App { ingress, ..app }]
    };
    rig.deploy(&in_group("first")).await;
    rig.slow_down().await;
    let timing = rig.time(4, rig.deploy(&in_group("second"))).await;
    report.timing(
        "One more application",
        &timing,
        Target::change(20, 4).and_tidying(),
    );
}

pub async fn node(options: &Options, report: &mut Report) {
    let rig = Rig::start(options).await;
    let apps = apps(&rig, 11);
    rig.deploy(&apps).await;
    let requests = rig.requests(&apps).await;
    rig.slow_down().await;
    let timing = rig.time(1, rig.join(0..1, &requests)).await;
    report.timing(
        "A new node, eleven load balancers",
        &timing,
        Target::change(11, 11),
    );
}

pub async fn certificate(options: &Options, report: &mut Report) {
    let rig = Rig::start(options).await;
    let App { ingress, host, .. } = rig.app("web", "web");
    let (ingress, authority) = (ingress.tls(&[&host], "web"), Authority::generate());
    let [old, new] = [(); 2].map(|()| authority.issue(&[&host]));
    let service = rig.service("web").manifest();
    rig.kubectl_apply([service, rig.secret("web", &old), ingress.manifest()])
        .await;
    let request = rig.address(&ingress).await.https(&host, "/");
    request.reaches("web").await;
    rig.slow_down().await;

    let renewal = async {
        rig.kubectl_apply([rig.secret("web", &new)]).await;
        let is_new = |answer: Answer| answer.certificate.as_ref() == Some(&new.der);
        rig.probe(async || request.send().await.is_ok_and(is_new))
            .await;
    };
    let timing = rig.time(1, renewal).await;
    report.timing("A renewed certificate", &timing, Target::change(6, 1));
}

pub async fn bursts(options: &Options, report: &mut Report) {
    let rig = Rig::start(options).await;
    let services = names(20);
    rig.apply_all(services.iter().map(|name| rig.service(name).manifest()))
        .await;
    rig.deploy(&[rig.app("web", "web")]).await;
    rig.slow_down().await;

    let App {
        ingress,
        host,
        service,
    } = rig.app("web", services.last().unwrap());
    let edits = async {
        let mut beat = tokio::time::interval(Duration::from_millis(100));
        for service in &services {
            beat.tick().await;
            rig.apply(&rig.app("web", service).ingress).await;
        }
        rig.answers(&ingress, &host, "/", &service).await;
    };
    // The first edit is written at once, as nothing says that more will follow.
    let timing = rig.time(2, edits).await;
    report.timing(
        "Twenty edits in two seconds",
        &timing,
        Target::change(11, 2).and_tidying(),
    );

    let request = rig.address(&ingress).await.http(&host, "/");
    let timing = rig.time(1, rig.join(0..10, &[request])).await;
    report.timing(
        "Ten nodes together, one pool",
        &timing,
        Target::change(6, 1),
    );
}
