//! HTTP-01 challenges, with the objects that cert-manager writes for them.

use crate::harness::*;

const EXAMPLE: &str = include_str!("../../examples/cert-manager.yaml");
const HOST: &str = "www.sample.com";
const OUTSIDER: &str = "10.99.0.200";

/// Applies enough of cert-manager's definition for the API server to store an Issuer.
async fn define_issuers(s: &Scenario) {
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let definition = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "issuers.cert-manager.io"},
        "spec": {
            "group": "cert-manager.io",
            "scope": "Namespaced",
            "names": {"kind": "Issuer", "plural": "issuers"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        },
    });
    let file = s.file("issuers.json", definition.to_string());
    s.kubectl(&["apply", "-f", &file]).await;
    until("Issuers to be served", async || {
        let groups = s.call("GET", "/apis", &Value::Null).await;
        groups.unwrap().to_string().contains("cert-manager.io/v1")
    })
    .await;
}

struct Challenge {
    /// The name of the solver's Service and Ingress.
    name: String,
    path: String,
    labels: Value,
}

impl Challenge {
    /// Starts the solver's Service.
    async fn start(s: &Scenario) -> Self {
        let token: String = (0..41).map(|_| fastrand::alphanumeric()).collect();
        let challenge = Self {
            name: format!("cm-acme-http-solver-{:05x}", fastrand::u32(..1 << 20)),
            path: format!("/.well-known/acme-challenge/-{token}_"),
            labels: json!({
                "acme.cert-manager.io/http01-solver": "true",
                "acme.cert-manager.io/http-domain": "698484089",
                "acme.cert-manager.io/http-token": fastrand::u32(..).to_string(),
            }),
        };
        let service = s
            .service(&challenge.name)
            .spec("selector", challenge.labels.clone())
            .spec(
                "ports",
                json!([{"name": "http", "port": 8089, "targetPort": 8089}]),
            );
        s.apply(&service).await;
        challenge
    }

    /// The path is Exact since cert-manager 1.18, and was ImplementationSpecific before.
    fn add_to(&self, ingress: Ingress, host: &str, kind: PathType) -> Ingress {
        ingress.path(host, kind, &self.path, &format!("{}:8089", self.name))
    }

    fn solver(&self, s: &Scenario, host: &str, kind: PathType) -> Value {
        let allow_list = "nginx.ingress.kubernetes.io/whitelist-source-range";
        let ingress = Ingress::new(&s.name, &self.name)
            .class_name(&s.name)
            .annotate(allow_list, "0.0.0.0/0,::/0");
        let mut solver = self.add_to(ingress, host, kind).manifest();
        solver["metadata"]["labels"] = self.labels.clone();
        solver
    }

    async fn finish(&self, s: &Scenario, solver: &Value) {
        let events = s.events(solver).await;
        assert!(events.iter().all(|event| !event.warning), "{events:#?}");
        s.delete(&s.service(&self.name)).await;
        s.delete(solver).await;
        s.gone(solver).await;
    }
}

#[tokio::test]
async fn a_solver_answers_on_its_hosts_address_for_the_first_certificate_and_for_a_renewal() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    define_issuers(&s).await;
    s.apply_example(EXAMPLE).await;

    // cert-manager starts at once, so the solver may well come before the load balancer.
    let first = Challenge::start(&s).await;
    let solver = first.solver(&s, HOST, PathType::Exact);
    s.apply(&solver).await;
    let site = s.ingress("site");
    let address = s.address(&site).await;
    assert_eq!(s.address(&solver).await, address);
    assert_eq!(
        address.http(HOST, &first.path).outcome().await,
        &*first.name
    );
    assert_eq!(address.http(HOST, "/").outcome().await, 503);
    s.cloud.load_balancer().await;

    s.phase("the certificate is issued");
    let authority = Authority::generate();
    s.apply(&s.secret("site-tls", &authority.issue(&[HOST])))
        .await;
    first.finish(&s, &solver).await;
    let secure = address.https(HOST, "/").trusting(&authority);
    secure.reaches("site").await;
    address.http(HOST, "/").answers(308).await;

    s.phase("a renewal behind an allow-list");
    let allow_list =
        json!({"octavia.ingress.kubernetes.io/whitelist-source-range": "10.99.0.0/28"});
    s.patch(&site, json!({"metadata": {"annotations": allow_list}}))
        .await;
    address
        .http(HOST, "/")
        .from(OUTSIDER)
        .becomes_unreachable()
        .await;
    let traffic = secure.steadily().await;

    let renewal = Challenge::start(&s).await;
    let solver = renewal.solver(&s, HOST, PathType::ImplementationSpecific);
    s.apply(&solver).await;
    assert_eq!(s.address(&solver).await, address);
    let challenge = address.http(HOST, &renewal.path);
    assert_eq!(challenge.outcome().await, &*renewal.name);
    assert_eq!(address.http(HOST, "/").outcome().await, 308);
    assert_eq!(
        challenge.clone().from(OUTSIDER).outcome().await,
        Outcome::Unreachable
    );

    renewal.finish(&s, &solver).await;
    assert_eq!(challenge.outcome().await, 503);
    traffic.stop().await.assert_only(&["site"]);
    s.cloud.load_balancer().await;
}

#[tokio::test]
async fn an_ingress_of_a_group_is_challenged_by_a_solver_or_in_place() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    s.services(&["site"]).await;
    s.apply(&s.secret("tls", &Authority::generate().issue(&[HOST])))
        .await;
    // None of these settings suits the solver's pod.
    let site = s
        .ingress("site")
        .annotate("group", "all")
        .annotate("backend-protocol", "HTTPS")
        .annotate("health-check-path", "/ready")
        .annotate("acme.cert-manager.io/http01-edit-in-place", "true")
        .route(HOST, "/", "site")
        .tls(&[HOST], "tls");
    s.apply(&site).await;
    let address = s.address(&site).await;
    let traffic = address.https(HOST, "/").steadily().await;

    let apart = Challenge::start(&s).await;
    let solver = apart.solver(&s, HOST, PathType::Exact);
    s.apply(&solver).await;
    assert_eq!(s.address(&solver).await, address);
    assert_eq!(
        address.http(HOST, &apart.path).outcome().await,
        &*apart.name
    );
    apart.finish(&s, &solver).await;

    let in_place = Challenge::start(&s).await;
    s.apply(&in_place.add_to(site.clone(), HOST, PathType::Exact))
        .await;
    let challenge = address.http(HOST, &in_place.path);
    challenge.reaches(&in_place.name).await;
    assert!(!challenge.echo().await.tls);
    assert_eq!(address.http(HOST, "/").outcome().await, 308);
    s.apply(&site).await;
    challenge.answers(503).await;

    traffic.stop().await.assert_only(&["site"]);
    s.cloud.load_balancer().await;
}
