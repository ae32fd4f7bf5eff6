//! An earlier release sets up the load balancers, and this one takes them over under traffic.

use std::collections::BTreeMap;

use futures::future::join_all;
use itertools::Itertools;

use crate::addresses::{allocate, floating_ip};
use crate::harness::*;

const INSIDE: &str = "10.99.0.0/28";
const WIDER: &str = "10.99.0.0/25";
/// A client address in `WIDER`, and not in `INSIDE`.
const OUTSIDER: &str = "10.99.0.100";

/// What the old release serves.
#[derive(Default)]
struct Served {
    ingresses: Vec<Ingress>,
    /// Each request, with where it ends.
    requests: Vec<(Request, Outcome)>,
}

impl Served {
    /// Applies an Ingress, and waits for its address.
    async fn add(&mut self, s: &Scenario, ingress: &Ingress) -> Address {
        s.apply(ingress).await;
        self.ingresses.push(ingress.clone());
        s.address(ingress).await
    }

    async fn expect(&mut self, request: Request, outcome: Outcome) {
        let what = request.to_string();
        eventually_eq(&what, outcome.clone(), async || request.outcome().await).await;
        self.requests.push((request, outcome));
    }

    async fn serves(&mut self, request: Request, service: &str) {
        self.expect(request, Outcome::Service(service.into())).await;
    }

    async fn addresses(&self, s: &Scenario) -> Vec<Option<Address>> {
        join_all(self.ingresses.iter().map(|ingress| s.published(ingress))).await
    }
}

/// An Ingress that sends `NAME.test` to the Service `web`.
fn web(s: &Scenario, name: &str) -> Ingress {
    s.ingress(name).route(&format!("{name}.test"), "/", "web")
}

/// Adds five Ingresses: internal, public, with a named floating IP, with TLS and with a managed
/// node port.
async fn add_lone_ingresses(s: &Scenario, served: &mut Served, named: Address) {
    let address = served.add(s, &web(s, "lone")).await;
    served.serves(address.http("lone.test", "/"), "web").await;

    let public = |name| web(s, name).annotate("internal", "false");
    let address = served.add(s, &public("public")).await;
    assert!(floating_ip(s, address).await.is_some());
    served.serves(address.http("public.test", "/"), "web").await;

    let ingress = public("named").annotate("floatingip", &named.to_string());
    assert_eq!(served.add(s, &ingress).await, named);
    served.serves(named.http("named.test", "/"), "web").await;

    let authority = Authority::generate();
    s.apply(&s.secret("tls", &authority.issue(&["secure.test"])))
        .await;
    let address = served
        .add(s, &web(s, "secure").tls(&["secure.test"], "tls"))
        .await;
    served
        .serves(
            address.https("secure.test", "/").trusting(&authority),
            "web",
        )
        .await;
    served
        .expect(address.http("secure.test", "/"), Outcome::Status(308))
        .await;

    let stock = s.service("stock").spec("type", "ClusterIP");
    s.apply(&stock.spec("selector", json!({"app": "stock"})))
        .await;
    let managed = s
        .ingress("managed")
        .annotate("target-type", "managed-node-port");
    let address = served
        .add(s, &managed.route("managed.test", "/", "stock"))
        .await;
    let request = address.http("managed.test", "/");
    let echo = eventually("an answer from the managed Service", async || {
        request.send().await.ok()?.echo
    })
    .await;
    served.serves(request, &echo.service).await;
}

/// A group whose settings are those of its founder, though another Ingress is older.
async fn add_namespace_group(s: &Scenario, served: &mut Served) {
    // Ages have a grain of one second, and names break ties: here both give the same order.
    let elder = web(s, "a-elder");
    s.apply(&elder).await;
    s.address(&elder).await;

    let in_group = |name, list| {
        web(s, name)
            .annotate("group", "team")
            .annotate("whitelist-source-range", list)
    };
    let founder = in_group("b-founder", INSIDE).annotate("timeout-client-data", "61000");
    let address = served.add(s, &founder).await;

    let overruled = in_group("c-overruled", WIDER).annotate("internal", "false");
    assert_eq!(served.add(s, &overruled).await, address);
    s.event(&overruled, &["Conflict", "whitelist-source-range"])
        .await;

    let left_out = in_group("d-left-out", "10.99.0.1");
    s.apply(&left_out).await;
    s.event(&left_out, &["LeftOut"]).await;
    served.ingresses.push(left_out);

    let elder = elder
        .annotate("group", "team")
        .annotate("internal", "false");
    served.add(s, &elder).await;
    eventually_eq("the elder's address", Some(address), async || {
        s.published(&elder).await
    })
    .await;

    for host in ["a-elder.test", "b-founder.test", "c-overruled.test"] {
        served.serves(address.http(host, "/"), "web").await;
    }
    served
        .expect(address.http("d-left-out.test", "/"), Outcome::Status(503))
        .await;
    let from_outside = address.http("a-elder.test", "/").from(OUTSIDER);
    served.expect(from_outside, Outcome::Unreachable).await;
}

/// A public group of two namespaces, each with its own certificate.
async fn add_class_group(s: &Scenario, served: &mut Served) {
    let class = format!("{}-shared", s.name);
    let settings = [
        ("group", "everyone"),
        ("internal", "false"),
        ("whitelist-source-range", WIDER),
    ];
    s.apply(&s.ingress_class(&class, &settings)).await;
    let authority = Authority::generate();
    let mut addresses = Vec::new();
    for tenant in ["bank", "shop"] {
        let (namespace, host) = (s.namespace(tenant).await, format!("{tenant}.test"));
        let mut secret = s.secret("tls", &authority.issue(&[&host]));
        secret["metadata"]["namespace"] = json!(namespace);
        s.apply(&secret).await;
        s.apply(&Service::new(&namespace, tenant)).await;
        let ingress = Ingress::new(&namespace, tenant)
            .class_name(&class)
            .route(&host, "/", tenant)
            .tls(&[&host], "tls");
        let address = served.add(s, &ingress).await;
        served
            .serves(address.https(&host, "/").trusting(&authority), tenant)
            .await;
        addresses.push(address);
    }
    assert!(addresses.iter().all_equal(), "{addresses:?}");
}

/// The fields that decide addresses, exposure and routing, by `collection/id`.
async fn cloud_objects(s: &Scenario) -> BTreeMap<String, Value> {
    let (octavia, neutron) = (&s.cloud.octavia, &s.cloud.neutron);
    let listener = "allowed_cidrs timeout_client_data default_tls_container_ref sni_container_refs";
    let mut objects = BTreeMap::new();
    for (api, collection, fields) in [
        (octavia, "/loadbalancers", "vip_address vip_port_id"),
        (octavia, "/listeners", listener),
        (octavia, "/pools", "members healthmonitor_id"),
        (octavia, "/l7policies", "action redirect_pool_id rules"),
        (neutron, "/floatingips", "floating_ip_address port_id"),
    ] {
        for mut object in api.list(collection).await {
            // Octavia leaves this field out for a pool without a monitor.
            object["healthmonitor_id"] = object["healthmonitor_id"].clone();
            let field = |name| (name, object.get(name).expect(name).clone());
            let key = format!("{collection}/{}", text(&object["id"]));
            objects.insert(key, fields.split(' ').map(field).collect());
        }
    }
    objects
}

/// Asserts that all of `before` is as it was. The left-out Ingress may have gained a policy that
/// answers 503, and a pool without members for it.
async fn assert_unchanged(s: &Scenario, before: &BTreeMap<String, Value>) {
    let mut after = cloud_objects(s).await;
    for (key, fields) in before {
        assert_eq!(after.remove(key).as_ref(), Some(fields), "{key}");
    }
    let (policies, pools): (Vec<_>, Vec<_>) = after
        .iter()
        .partition(|(key, _)| key.starts_with("/l7policies/"));
    for (key, _) in &policies {
        let rules = json!(s.cloud.octavia.list(&format!("{key}/rules")).await).to_string();
        assert!(rules.contains("d-left-out"), "{key} is new: {rules}");
    }
    assert!(pools.len() <= policies.len(), "{after:#?}");
    for (key, fields) in pools {
        assert_eq!(fields["members"], json!([]), "{key} is new");
    }
}

#[tokio::test]
#[ignore = "needs the old binary, which `make test-upgrade` builds"]
async fn what_the_old_release_built_is_taken_over_without_a_failed_request() {
    let old_program = std::env::var_os("OLD_CONTROLLER").expect("OLD_CONTROLLER");
    let s = Scenario::exclusive().await;
    let config = s.config().resync_often().set("ingress.retire-after", "0");
    let old = config.clone().program(old_program).start();
    s.services(&["web"]).await;
    let named = allocate(&s, "the shop's", &Value::Null).await;
    let mut served = Served::default();
    add_lone_ingresses(&s, &mut served, named).await;
    add_namespace_group(&s, &mut served).await;
    add_class_group(&s, &mut served).await;
    eventually_eq("the load balancers", 7, async || {
        s.cloud.load_balancers().await.len()
    })
    .await;
    s.at_rest().await;

    let (objects, addresses) = (cloud_objects(&s).await, served.addresses(&s).await);
    let traffic = join_all(
        served
            .requests
            .iter()
            .map(|(request, _)| request.steadily()),
    )
    .await;
    let [octavia, neutron, barbican] =
        [Server::Octavia, Server::Neutron, Server::Barbican].map(|server| s.calls(server));
    assert!(old.terminate().await.success());
    let new = config.start();
    new.ready().await;
    s.at_rest().await;

    assert_unchanged(&s, &objects).await;
    assert_eq!(served.addresses(&s).await, addresses);
    assert_eq!(neutron.writes(), [""; 0]);
    assert_eq!(barbican.writes(), [""; 0]);
    for call in octavia.all().iter().filter(|call| call.is_write()) {
        let is_for_a_policy = ["pools", "l7policies", "rules"].contains(&call.collection());
        let is_on_old_object = objects.keys().any(|key| call.path.contains(key));
        assert!(
            is_for_a_policy && !is_on_old_object && call.method != "DELETE",
            "{call:?}"
        );
    }

    // Each Ingress is edited. The left-out Ingress has no address to try.
    for ingress in &served.ingresses {
        let manifest = ingress.manifest();
        let (namespace, name) = (
            text(&manifest["metadata"]["namespace"]),
            text(&manifest["metadata"]["name"]),
        );
        let host = format!("edited.{name}.test");
        s.apply(&Service::new(&namespace, "new")).await;
        s.apply(&ingress.clone().route(&host, "/", "new")).await;
        if let Some(address) = s.published(ingress).await {
            address.http(&host, "/").reaches("new").await;
        }
    }
    s.at_rest().await;
    assert_eq!(served.addresses(&s).await, addresses);
    let seen = join_all(traffic.into_iter().map(Traffic::stop)).await;
    for (seen, (request, expected)) in seen.iter().zip(&served.requests) {
        assert_eq!(seen.phases(), std::slice::from_ref(expected), "{request}");
    }

    join_all(served.ingresses.iter().map(|ingress| s.delete(ingress))).await;
    join_all(served.ingresses.iter().map(|ingress| s.gone(ingress))).await;
    // The named floating IP is the user's, and so stays.
    s.holds(Inventory {
        floating_ips: 1,
        ..Inventory::EMPTY
    })
    .await;
    assert_eq!(
        floating_ip(&s, named).await.unwrap()["port_id"],
        Value::Null
    );
    let ports = format!("/ports?project_id={}", s.project_id);
    assert_eq!(json!(s.cloud.neutron.list(&ports).await), json!([]));
    let services = format!("/api/v1/namespaces/{}/services", s.name);
    eventually_eq("the Services", ["new", "stock", "web"], async || {
        let all = s.list(&services).await;
        all.iter()
            .map(|it| text(&it["metadata"]["name"]))
            .collect_vec()
    })
    .await;
}
