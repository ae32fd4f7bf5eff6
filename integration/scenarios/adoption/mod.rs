//! Taking over from the Go controller in place, under traffic.

mod leftovers;

use std::collections::BTreeSet;

use self::leftovers::{Built, Leftovers, Release};
use crate::addresses::floating_ip;
use crate::harness::*;
use crate::security_groups::{groups_on, managed_groups, opens_only};
use crate::tls::{presents, stored_secrets};

fn config(s: &Scenario) -> Config {
    s.config().own_nodes().resync_often()
}

/// Applies an Ingress with the status that the Go controller gave it.
async fn apply_published(s: &Scenario, ingress: &Ingress, address: Address) {
    s.apply(ingress).await;
    let status = json!({"loadBalancer": {"ingress": [{"ip": address.0}]}});
    s.patch_status(ingress, status).await;
}

async fn adopted(s: &Scenario, ingress: &Ingress, built: &Built) {
    s.event(ingress, &["Adopted", &built.id]).await;
}

/// Checks that a load balancer has no pool or policy beyond those that its routes need.
async fn assert_no_spare_objects(s: &Scenario, built: &Built, pools: usize, policies: usize) {
    let get = async |kind: &str, id: &str| {
        s.cloud.octavia.get(&format!("/{kind}s/{id}")).await[kind].take()
    };
    let balancer = get("loadbalancer", &built.id).await;
    let mut found = 0;
    for listener in balancer["listeners"].as_array().unwrap() {
        let listener = get("listener", &text(&listener["id"])).await;
        found += listener["l7policies"].as_array().unwrap().len();
    }
    let counts = (balancer["pools"].as_array().unwrap().len(), found);
    assert_eq!(
        counts,
        (pools, policies),
        "pools and policies of {balancer}"
    );
}

#[tokio::test]
async fn a_public_https_load_balancer_is_adopted_and_its_secret_and_group_are_replaced() {
    let s = Scenario::start().await;
    s.services(&["web", "api"]).await;
    let node = s.node("a").create().await;
    let unready = s.node("b").unready().create().await;
    let ca = Authority::generate();
    let (outdated, current) = (ca.issue(&["web.test"]), ca.issue(&["web.test"]));
    s.apply(&s.secret("tls", &current)).await;

    let mut go = Leftovers::new(&s, Release::Latest, "web", &node);
    go.https(&[&go.secret("tls", &outdated).await]);
    go.policy("web.test", "/api", "api").await;
    go.policy("web.test", "/", "web").await;
    go.security_group("web", &[]).await;
    go.security_group("web", &[&node, &unready]).await;
    let built = go.create().await;
    let address = go.floating_ip(&built).await;
    let neighbour = Leftovers::new(&s, Release::Latest, "web-2", &node);
    neighbour.secret("tls", &outdated).await;
    let ingress = (s.ingress("web").annotate("internal", "false"))
        .route("web.test", "/api", "api")
        .route("web.test", "/", "web")
        .tls(&["web.test"], "tls");
    apply_published(&s, &ingress, address).await;

    let https = |path| address.https("web.test", path).trusting(&ca);
    https("/apiary").reaches("api").await;
    let (web, api) = (https("/").steadily().await, https("/api").steadily().await);
    let apiary = https("/apiary").steadily().await;

    s.phase("adopt under traffic");
    let _controller = config(&s)
        .set("octavia.manage-security-groups", true)
        .start();
    adopted(&s, &ingress, &built).await;
    presents(address, "web.test", &ca, &current).await;
    let group = opens_only(&s, &["web", "api"]).await;
    s.at_rest().await;

    web.stop().await.assert_only(&["web"]);
    api.stop().await.assert_only(&["api"]);
    assert_eq!(apiary.stop().await.phases(), ["api", "web"]);
    assert_eq!(s.cloud.load_balancer().await["id"], built.id);
    assert_eq!(s.published(&ingress).await, Some(address));
    assert_no_spare_objects(&s, &built, 2, 2).await;
    assert!(groups_on(&s, &node.port_ids[0]).await.contains(&group));
    let of_neighbour = [format!("kube_ingress_{0}_{0}_web-2_tls", s.name)];
    let mut secrets = stored_secrets(&s).await;
    secrets.retain(|name| name.starts_with("kube_ingress_"));
    assert_eq!(secrets, of_neighbour);
    assert!(
        !https("/")
            .echo()
            .await
            .headers
            .contains_key("x-forwarded-for")
    );

    s.phase("port 80 stays closed until ssl-redirect is set");
    let http = address.http("web.test", "/");
    assert_eq!(http.outcome().await, Outcome::Unreachable);

    s.apply(&ingress.clone().annotate("ssl-redirect", "true"))
        .await;
    http.answers(308).await;

    s.phase("delete");
    s.delete(&ingress).await;
    s.gone(&ingress).await;
    assert_eq!(s.cloud.load_balancers().await.len(), 0);
    assert_eq!(floating_ip(&s, address).await, None);
    assert_eq!(managed_groups(&s).await.len(), 0);
    assert_eq!(stored_secrets(&s).await, of_neighbour);
}

#[tokio::test]
async fn what_v1_15_built_is_adopted_and_the_users_address_survives_it_in_every_lab() {
    let s = Scenario::start().await;
    s.services(&["web", "api", "rest"]).await;
    let node = s.node("a").create().await;
    let mut go = Leftovers::new(&s, Release::V1_15, "web", &node);
    go.default_backend("rest").await;
    go.policy("web.test", "", "web").await;
    go.policy("web.test", "/api", "api").await;
    let built = go.create().await;
    let address = go.floating_ip(&built).await;
    let description = floating_ip(&s, address).await.unwrap()["description"].take();
    let ingress = (s.ingress("web").default_backend("rest"))
        .annotate("internal", "false")
        .annotate("floatingip", &address.to_string())
        .path("web.test", PathType::ImplementationSpecific, "", "web")
        .path("web.test", PathType::ImplementationSpecific, "/api", "api");
    apply_published(&s, &ingress, address).await;

    let preview = config(&s).run(&["plan"]).await;
    assert_eq!(preview.code, Some(1), "{preview:?}");
    assert!(
        preview.stdout.contains("adopt load balancer"),
        "{preview:?}"
    );

    address.http("web.test", "/apiary").reaches("web").await;
    let web = address.http("web.test", "/").steadily().await;
    let shadowed = address.http("web.test", "/apiary").steadily().await;
    let rest = address.http("other.test", "/").steadily().await;
    let _controller = config(&s).start();
    adopted(&s, &ingress, &built).await;
    s.at_rest().await;

    web.stop().await.assert_only(&["web"]);
    rest.stop().await.assert_only(&["rest"]);
    assert_eq!(shadowed.stop().await.phases(), ["web", "api"]);
    assert_eq!(address.http("web.test:8080", "/").outcome().await, "web");
    assert_eq!(s.published(&ingress).await, Some(address));
    assert_no_spare_objects(&s, &built, 3, 2).await;

    s.delete(&ingress).await;
    s.gone(&ingress).await;
    assert_eq!(s.cloud.load_balancers().await.len(), 0);
    let kept = floating_ip(&s, address).await.expect("the user's address");
    assert_eq!(kept["description"], description);
}

#[tokio::test]
async fn half_finished_load_balancers_are_completed() {
    let s = Scenario::start().await;
    s.services(&["web", "api"]).await;
    let node = s.node("a").create().await;
    let go = |name| Leftovers::new(&s, Release::Latest, name, &node);
    let ingress = |name| s.ingress(name).route("web.test", "/web", "web");

    let mut bare = go("bare");
    bare.unfinished();
    bare.without_listener();
    let bare = bare.create().await;
    s.apply(&ingress("bare")).await;

    let mut broken = go("broken");
    broken.unfinished();
    broken.policy("web.test", "/web", "web").await;
    broken.policy("web.test", "/web", "web").await;
    broken.policy("web.test", "", "web").await; // its path was refused
    broken.policy("", "", "web").await; // its wildcard was refused
    broken.empty_pool("api");
    broken.empty_pool("forgotten");
    let broken = broken.create().await;
    s.apply(&ingress("broken").route("*.wild.test", "/", "api"))
        .await;

    // The Go controller gives up on two of one name, so one of them is in use and one is bare.
    let mut doubled = go("doubled");
    let double = doubled.create().await;
    doubled.policy("web.test", "/web", "web").await;
    let doubled = doubled.create().await;
    apply_published(&s, &ingress("doubled"), doubled.vip).await;

    let of_broken = broken.vip.http("web.test", "/web").steadily().await;
    let of_doubled = doubled.vip.http("web.test", "/web").steadily().await;
    let _controller = config(&s).start();
    for (name, built) in [("bare", &bare), ("broken", &broken), ("doubled", &doubled)] {
        adopted(&s, &ingress(name), built).await;
        assert_eq!(s.address(&ingress(name)).await, built.vip);
        let request = built.vip.http("web.test", "/web");
        assert_eq!(request.outcome().await, "web");
    }
    s.at_rest().await;

    of_broken.stop().await.assert_only(&["web"]);
    of_doubled.stop().await.assert_only(&["web"]);
    assert_eq!(broken.vip.http("a.wild.test", "/").outcome().await, "api");
    assert_eq!(broken.vip.http("web.test", "/").outcome().await, 503);
    assert_no_spare_objects(&s, &broken, 2, 2).await;
    let all = s.cloud.load_balancers().await;
    let ids: BTreeSet<_> = all.iter().map(|each| text(&each["id"])).collect();
    assert_eq!(ids, [bare.id, broken.id, doubled.id, double.id].into());
}

#[tokio::test]
async fn edits_that_the_go_controller_ignored_take_effect_behind_the_same_allow_list() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let node = s.node("a").create().await;
    let ca = Authority::generate();
    let certificate = ca.issue(&["web.test"]);
    s.apply(&s.secret("tls", &certificate)).await;

    // It was public and plain, and has since been made internal and given TLS.
    let mut go = Leftovers::new(&s, Release::Latest, "web", &node);
    go.policy("web.test", "/", "web").await;
    go.set_on_listener("allowed_cidrs", json!(["10.99.0.0/25"]));
    go.secret("tls", &certificate).await;
    let built = go.create().await;
    let public = go.floating_ip(&built).await;
    let ingress = s.ingress("web").route("web.test", "/", "web");
    let ingress = ingress.annotate("whitelist-source-range", "10.99.0.0/25");
    let ingress = ingress.tls(&["web.test"], "tls");
    apply_published(&s, &ingress, built.vip).await;
    public.http("web.test", "/").reaches("web").await;

    let http = built.vip.http("web.test", "/");
    let https = built.vip.https("web.test", "/").trusting(&ca);
    let plain = http.steadily().await;
    let stranger = async |request: &Request| request.clone().from("10.99.0.200").steadily().await;
    let strangers = [stranger(&http).await, stranger(&https).await];
    let _controller = config(&s).start();
    adopted(&s, &ingress, &built).await;
    https.reaches("web").await;
    s.at_rest().await;

    plain.stop().await.assert_only(&["web"]);
    for stranger in strangers {
        assert_eq!(stranger.stop().await.phases(), [Outcome::Unreachable]);
    }
    assert_eq!(floating_ip(&s, public).await, None);
    assert_eq!(stored_secrets(&s).await.len(), 1);
}

#[tokio::test]
async fn a_listener_whose_secret_is_gone_is_repaired_before_any_other_write() {
    let s = Scenario::start().await;
    s.services(&["web"]).await;
    let node = s.node("a").create().await;
    let ca = Authority::generate();
    let certificate = ca.issue(&["web.test"]);
    let mut go = Leftovers::new(&s, Release::Latest, "web", &node);
    let reference = go.secret("tls", &certificate).await;
    go.https(&[&reference]);
    go.policy("web.test", "/", "web").await;
    let built = go.create().await;
    let path = &reference[reference.find("/secrets").unwrap()..];
    s.cloud.barbican.delete(path).await;
    let ingress = s.ingress("web").route("web.test", "/", "web");
    let ingress = ingress.tls(&["web.test"], "tls");
    apply_published(&s, &ingress, built.vip).await;

    let request = built.vip.https("web.test", "/").trusting(&ca);
    let traffic = request.steadily().await;
    let octavia = s.calls(Server::Octavia);
    let _controller = config(&s).start();
    s.event(&ingress, &["secret that no longer exists"]).await;
    assert_eq!(octavia.writes(), [""; 0]);

    s.apply(&s.secret("tls", &certificate)).await;
    adopted(&s, &ingress, &built).await;
    s.at_rest().await;
    assert_eq!(octavia.writes()[0], "PUT listeners");
    traffic.stop().await.assert_only(&["web"]);
}
