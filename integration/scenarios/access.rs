//! Who reaches a load balancer and how it reaches its members: allow-lists, timeouts and subnets.

use std::fs;

use crate::addresses::address_in;
use crate::harness::*;

pub const ALLOW: &str = "whitelist-source-range";
pub const FRIEND: &str = "10.99.0.7";
pub const STRANGER: &str = "10.99.0.200";

/// Starts a proxy that shows the real Octavia with a version document that ends at 2.`minor`.
async fn octavia_up_to(minor: u16) -> Proxy {
    let proxy = Proxy::start(Server::Octavia).await;
    let older = Fault::rewrite(move |answer| {
        answer["versions"].as_array_mut().unwrap().retain(|each| {
            let id = text(&each["id"]);
            id.strip_prefix("v2.").unwrap().parse::<u16>().unwrap() <= minor
        });
    });
    proxy.inject(Rule::when(|call| !call.path.contains("lbaas")), older);
    proxy
}

/// Creates an Ingress that allows only `FRIEND`. `STRANGER` sends requests as soon as there is a
/// VIP.
async fn create_guarded(s: &Scenario) -> (Ingress, Request, Traffic) {
    s.services(&["web"]).await;
    let ingress = s.ingress("web").route("web.test", "/", "web");
    let ingress = ingress.annotate(ALLOW, &format!(" {FRIEND} ,10.99.0.16/28, fd00:99::/64"));
    s.apply(&ingress).await;
    let created = eventually("a load balancer", async || {
        s.cloud.load_balancers().await.pop()
    })
    .await;
    let request = address_in(&created["vip_address"]).http("web.test", "/");
    let stranger = request.clone().from(STRANGER).steadily().await;
    s.address(&ingress).await;
    assert_eq!(request.clone().from(FRIEND).outcome().await, "web");
    (ingress, request, stranger)
}

#[tokio::test]
async fn an_allow_list_holds_from_the_create_on_and_through_a_typo() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    let (ingress, request, stranger) = create_guarded(&s).await;
    let from = |client| request.clone().from(client);
    let friend = from(FRIEND).steadily().await;
    assert_eq!(from("10.99.0.17").outcome().await, "web");

    s.phase("a typo keeps the list");
    let mistyped = ingress.clone().annotate(ALLOW, "10.99.0.0/244");
    s.apply(&mistyped.route("new.test", "/", "web")).await;
    s.event(&ingress, &["InvalidAnnotation", "10.99.0.0/244"])
        .await;
    let address = s.address(&ingress).await;
    let new_route = address.http("new.test", "/").from(FRIEND);
    new_route.reaches("web").await;

    s.phase("narrow the list");
    s.apply(&ingress.clone().annotate(ALLOW, FRIEND)).await;
    from("10.99.0.17").becomes_unreachable().await;
    assert_eq!(stranger.stop().await.phases(), [Outcome::Unreachable]);

    s.phase("remove the list");
    let open = ingress.without(ALLOW);
    s.apply(&open).await;
    from(STRANGER).reaches("web").await;
    friend.stop().await.assert_only(&["web"]);

    s.phase("with no list to keep, a typo closes the routes");
    s.apply(&open.clone().annotate(ALLOW, "10.99.0.7;")).await;
    s.event(&open, &["RoutesClosed", "allow-list"]).await;
    from(STRANGER).answers(503).await;
}

#[tokio::test]
async fn a_listener_stays_off_until_it_has_its_allow_list_where_a_create_cannot_carry_one() {
    let s = Scenario::start().await;
    let octavia = octavia_up_to(27).await;
    let _controller = s.config().through(&octavia).start();
    let (_, _, stranger) = create_guarded(&s).await;
    assert_eq!(stranger.stop().await.phases(), [Outcome::Unreachable]);

    let writes = octavia.calls().into_iter().filter(Call::is_write);
    let bodies: Vec<Value> = writes
        .map(|call| serde_json::from_str(&call.body).unwrap())
        .collect();
    let nested = &bodies[0]["loadbalancer"]["listeners"][0];
    assert_eq!(nested["admin_state_up"], false);
    assert_eq!(nested["allowed_cidrs"], Value::Null);
}

#[tokio::test]
async fn an_allow_list_closes_the_routes_before_api_2_12_in_every_lab() {
    let s = Scenario::start().await;
    let (config, _octavia) = if lab().is_pike() {
        (s.config(), None)
    } else {
        let octavia = octavia_up_to(11).await;
        (s.config().through(&octavia), Some(octavia))
    };
    let _controller = config.start();
    s.services(&["web"]).await;
    let ingress = s.ingress("web").route("web.test", "/", "web");
    s.apply(&ingress.clone().annotate(ALLOW, FRIEND)).await;

    let request = s.address(&ingress).await.http("web.test", "/");
    s.event(&ingress, &["RoutesClosed", "2.12"]).await;
    assert_eq!(request.clone().from(STRANGER).outcome().await, 503);
    s.apply(&ingress.annotate(ALLOW, "0.0.0.0/0")).await;
    request.reaches("web").await;
}

#[tokio::test]
async fn timeouts_are_set_changed_and_reset() {
    const TIMEOUTS: [(&str, &str); 4] = [
        ("timeout-client-data", "timeout client"),
        ("timeout-member-data", "timeout server"),
        ("timeout-member-connect", "timeout connect"),
        ("timeout-tcp-inspect", "tcp-request inspect-delay"),
    ];
    let s = Scenario::start().await;
    let _controller = s.config().start();
    s.services(&["web"]).await;
    let ingress = s.ingress("web").route("web.test", "/", "web");
    let with = |values: [u32; 4]| {
        let pairs = TIMEOUTS.iter().zip(values);
        pairs.fold(ingress.clone(), |ingress, ((key, _), value)| {
            ingress.annotate(key, &value.to_string())
        })
    };
    s.apply(&with([11_000, 12_000, 3000, 400])).await;
    s.address(&ingress).await;
    let id = text(&s.cloud.load_balancer().await["id"]);
    let file = lab().state.join(format!("amphorae/{id}/haproxy.cfg"));
    let in_haproxy = async || {
        let config = fs::read_to_string(&file).unwrap();
        TIMEOUTS.map(|(_, directive)| {
            let mut lines = config.lines().map(str::trim);
            let value = lines.rfind(|line| line.starts_with(directive));
            value.map_or(0, |line| line[directive.len()..].trim().parse().unwrap())
        })
    };
    assert_eq!(in_haproxy().await, [11_000, 12_000, 3000, 400]);

    let changed = [21_000, 22_000, 4000, 500];
    s.apply(&with(changed)).await;
    eventually_eq("the timeouts", changed, in_haproxy).await;

    let mistyped = with(changed).annotate("timeout-client-data", "soon");
    s.apply(&mistyped.without("timeout-member-data")).await;
    s.event(&ingress, &["InvalidAnnotation", "soon"]).await;
    eventually_eq("the timeouts", [21_000, 50_000, 4000, 500], in_haproxy).await;

    s.apply(&ingress).await;
    eventually_eq("the timeouts", [50_000, 50_000, 5000, 0], in_haproxy).await;
}

#[tokio::test]
async fn an_ipv6_subnet_gives_an_ipv6_address_members_and_allow_list() {
    let s = Scenario::start().await;
    let dual_stack = [Subnet::Private, Subnet::Ipv6];
    let node = s.node("a").subnets(&dual_stack).create().await;
    let config = s.config().own_nodes();
    let _controller = config
        .set("octavia.subnet-id", &lab().ipv6_subnet_id)
        .start();
    s.services(&["web"]).await;
    let ingress = (s.ingress("web").route("web.test", "/", "web"))
        .annotate("internal", "false")
        .annotate(ALLOW, "10.99.0.0/24,FD00:99:0::7");
    s.apply(&ingress).await;

    let address = s.address(&ingress).await;
    assert!(address.0.is_ipv6());
    let request = address.http("web.test", "/");
    let echo = request.clone().from("fd00:99::7").echo().await;
    assert_eq!(echo.address, node.addresses[1]);
    assert_eq!(request.outcome().await, Outcome::Unreachable);
    s.event(&ingress, &["AddressRefused", "IPv4 only"]).await;
}

#[tokio::test]
async fn the_member_subnet_picks_the_node_address_in_every_lab() {
    let s = Scenario::start().await;
    let both = [Subnet::Private, Subnet::Second];
    let node = s.node("a").subnets(&both).create().await;
    let config = s.config().own_nodes();
    let controller = config.start();
    let address = s.address(&s.apply_web().await).await;
    let request = address.http("web.test", "/");
    assert_eq!(request.echo().await.address, node.addresses[0]);

    drop(controller);
    let traffic = request.steadily().await;
    let subnet = &lab().second_subnet_id;
    let _controller = config.set("octavia.member-subnet-id", subnet).start();
    let pool = text(&s.cloud.load_balancer().await["pools"][0]["id"]);
    let expected = [(json!(node.addresses[1]), json!(subnet))];
    eventually_eq("the members", expected, async || {
        let members = s
            .cloud
            .octavia
            .list(&format!("/pools/{pool}/members"))
            .await;
        let place = |mut member: Value| (member["address"].take(), member["subnet_id"].take());
        members.into_iter().map(place).collect::<Vec<_>>()
    })
    .await;
    eventually_eq("the member", node.addresses[1], async || {
        request.echo().await.address
    })
    .await;
    traffic.stop().await.assert_only(&["web"]);
}
