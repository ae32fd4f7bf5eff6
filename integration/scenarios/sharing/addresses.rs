//! An address has one owner, and is lost only on purpose.

use super::*;
use crate::addresses::{allocate, delete, public, public_at};

/// Applies `web.test/` on a floating IP, and waits until it serves there.
async fn serve_publicly(s: &Scenario) -> (Ingress, Address) {
    s.services(&["web"]).await;
    let ingress = public(&unmonitored(s, "web")).route("web.test", "/", "web");
    s.apply(&ingress).await;
    let address = s.address(&ingress).await;
    address.http("web.test", "/").reaches("web").await;
    (ingress, address)
}

#[tokio::test]
async fn a_classs_floating_ip_goes_to_its_group_and_a_lone_ingress_keeps_its_address() {
    let s = Scenario::start().await;
    let config = class_group(&s, &[("internal", "false")]).await;
    s.services(&["web"]).await;
    let lone = unmonitored(&s, "a-lone")
        .annotate("group", "")
        .route("lone.test", "/", "web");
    let grouped = unmonitored(&s, "b-grouped").route("grouped.test", "/", "web");
    apply_all(&s, &[&lone, &grouped]).await;
    let _controller = config.start();
    let own = s.address(&lone).await;
    s.address(&grouped).await;
    own.http("lone.test", "/").reaches("web").await;
    let traffic = own.http("lone.test", "/").steadily().await;

    let named = allocate(&s, "", &Value::Null).await;
    let addition = s.own_class(&s.name, &[("floatingip", &named.to_string())]);
    s.patch(&addition, addition.clone()).await;
    s.event(&lone, &["AddressRefused"]).await;
    eventually_eq("the group's address", Some(named), async || {
        s.published(&grouped).await
    })
    .await;
    named.http("grouped.test", "/").reaches("web").await;
    assert_eq!(s.published(&lone).await, Some(own));
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn of_two_ingresses_that_name_one_floating_ip_at_once_the_loser_keeps_its_address() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let rivals = ["east", "west"]
        .map(|name| public(&unmonitored(&s, name)).route(&format!("{name}.test"), "/", "web"));
    apply_all(&s, &rivals.each_ref()).await;
    let controller = s.config().start();
    let own = [s.address(&rivals[0]).await, s.address(&rivals[1]).await];

    controller.kill();
    let named = allocate(&s, "", &Value::Null).await;
    for rival in &rivals {
        s.apply(&public_at(rival, named)).await;
    }
    controller.restart();
    let winner = eventually("one of them to show the floating IP", async || {
        let shown = [s.published(&rivals[0]).await, s.published(&rivals[1]).await];
        shown.iter().position(|it| *it == Some(named))
    })
    .await;
    let (loser, hosts) = (1 - winner, ["east.test", "west.test"]);
    s.event(&rivals[loser], &["AddressRefused"]).await;
    named.http(hosts[winner], "/").reaches("web").await;
    own[loser].http(hosts[loser], "/").reaches("web").await;
    assert_eq!(s.published(&rivals[loser]).await, Some(own[loser]));
}

#[tokio::test]
async fn a_typo_in_the_class_freezes_the_load_balancer_until_it_is_fixed() {
    let s = Scenario::start().await;
    let _controller = start_resyncing(s.config());
    let (ingress, address) = serve_publicly(&s).await;
    let traffic = address.http("web.test", "/").steadily().await;

    let ingress = ingress.route("new.test", "/", "web");
    s.apply(&ingress.clone().class_name("typo-in-field")).await;
    s.event(&ingress, &["Frozen", "typo-in-field"]).await;
    s.apply(&ingress.clone().class("typo-in-annotation")).await;
    s.event(&ingress, &["Frozen", "typo-in-annotation"]).await;
    s.at_rest().await;
    assert_eq!(address.http("new.test", "/").outcome().await, 503);
    assert_eq!(s.published(&ingress).await, Some(address));

    s.apply(&ingress).await;
    address.http("new.test", "/").reaches("web").await;
    traffic.stop().await.assert_only(&["web"]);
}

#[tokio::test]
async fn a_rebuilt_cluster_keeps_a_load_balancer_with_empty_pools_until_its_ingress_is_restored() {
    let s = Scenario::start().await;
    let controller = start_resyncing(s.config().set("cluster-id", "of-the-old-cluster"));
    let (ingress, address) = serve_publicly(&s).await;
    let (request, id) = (
        address.http("web.test", "/"),
        s.only("/loadbalancers").await,
    );

    controller.kill();
    s.patch(&ingress, json!({"metadata": {"finalizers": null}}))
        .await;
    s.delete(&ingress).await;
    controller.restart();
    request.answers(503).await;
    controller.logged(&["is kept until"]).await;
    s.at_rest().await;

    s.apply(&ingress).await;
    assert_eq!(s.address(&ingress).await, address);
    request.reaches("web").await;
    assert_eq!(s.only("/loadbalancers").await, id);

    delete(&s, &ingress).await;
    s.holds(Inventory::EMPTY).await;
}

#[tokio::test]
async fn a_config_with_the_wrong_project_builds_and_publishes_nothing() {
    let s = Scenario::start().await;
    let controller = s.config().start();
    let (ingress, address) = serve_publicly(&s).await;
    drop(controller);

    let (project, user) = s.project("wrong").await;
    let proxies = crate::faults::Proxies::start().await;
    let config = proxies.config(&s).user(&user);
    let _controller = start_resyncing(config.set("openstack.project-id", project));
    assert!(s.event(&ingress, &["WrongProject"]).await.warning);
    let resyncs = proxies
        .neutron
        .inject(Rule::on("GET", "floatingips"), Fault::Pass);
    resyncs.hit(3).await;
    assert_eq!(proxies.writes(), [""; 0]);
    assert_eq!(s.published(&ingress).await, Some(address));
    assert_eq!(address.http("web.test", "/").outcome().await, "web");
}

#[tokio::test]
async fn two_installations_with_one_cluster_name_leave_each_others_ingresses_alone() {
    let s = Scenario::start().await;
    let install = async |side: &str| {
        let name = format!("{}-{side}", s.name);
        let controller_name = format!("lab.test/{name}");
        s.apply(&s.class_of(&controller_name, &name, &[])).await;
        s.services(&[side]).await;
        let ingress = unmonitored(&s, side)
            .class_name(&name)
            .route("web.test", "/", side);
        s.apply(&ingress).await;
        // `ingress.class` differs from the IngressClass's name, so that only the controller name
        // selects the Ingress.
        let config = s.config().set("ingress.class", format!("{name}-default"));
        (
            config.set("ingress.controller-name", controller_name),
            ingress,
        )
    };
    let ((east_config, east), (west_config, west)) = (install("east").await, install("west").await);

    let _east = start_resyncing(east_config);
    let traffic = s
        .address(&east)
        .await
        .http("web.test", "/")
        .steadily()
        .await;
    let untouched = s.get(&west).await.unwrap();
    assert_eq!(untouched["metadata"]["finalizers"], Value::Null);

    let octavia = s.calls(Server::Octavia);
    let _west = start_resyncing(west_config);
    let request = s.address(&west).await.http("web.test", "/");
    s.at_rest().await;
    assert_eq!(octavia.writes(), ["POST loadbalancers"]);
    assert_eq!(request.outcome().await, "west");
    traffic.stop().await.assert_only(&["east"]);
}
