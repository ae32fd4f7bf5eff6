//! The files in examples/ do what they say.

use crate::addresses::floating_ip;
use crate::harness::*;

/// Applies an example as it stands, but for its class, and returns its address.
async fn apply(s: &Scenario, name: &str, example: &str) -> Address {
    let class = format!("ingressClassName: {}", s.name);
    let file = s.file(name, example.replace("ingressClassName: openstack", &class));
    s.kubectl(&["apply", "-n", &s.name, "-f", &file]).await;
    s.address(&s.ingress(name)).await
}

#[tokio::test]
async fn the_tls_example_serves_https_and_redirects_to_it() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    let (ca, host) = (Authority::generate(), "shop.example.com");
    s.apply(&s.secret("shop-tls", &ca.issue(&[host]))).await;
    let address = apply(&s, "shop", include_str!("../../examples/tls.yaml")).await;

    let https = address.https(host, "/").trusting(&ca);
    assert_eq!(https.outcome().await, "shop");
    assert_eq!(address.http(host, "/").outcome().await, 308);
}

#[tokio::test]
async fn the_public_example_serves_on_a_floating_ip_that_outlives_it() {
    let s = Scenario::start().await;
    let _controller = s.config().start();
    let address = apply(&s, "site", include_str!("../../examples/public.yaml")).await;
    address.http("www.example.com", "/").reaches("site").await;

    s.delete(&s.ingress("site")).await;
    s.gone(&s.ingress("site")).await;
    assert!(floating_ip(&s, address).await.is_some());
}
