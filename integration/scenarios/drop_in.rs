//! The Go controller's flags and keys, and the other places that credentials come from.

use crate::harness::*;

/// Waits for a new Ingress to be served from the scenario's project.
async fn assert_serves(s: &Scenario) -> Address {
    let address = s.address(&s.apply_web().await).await;
    assert_eq!(address.http("web.test", "/").outcome().await, "web");
    let vip = s.cloud.load_balancer().await["vip_address"].take();
    assert_eq!(vip, address.to_string());
    address
}

/// Waits for the controller's next call as this user.
async fn calls_as(s: &Scenario, user: &User) {
    let octavia = s.calls(Server::Octavia);
    until(&format!("a call by {}", user.name), async || {
        let mut calls = octavia.all().into_iter();
        calls.any(|call| call.user_id.as_ref() == Some(&user.id))
    })
    .await;
}

#[tokio::test]
async fn the_go_controllers_arguments_and_config_work_unchanged_in_every_lab() {
    let s = Scenario::start().await;
    let (lab, name, user) = (lab(), &s.name, &s.cloud.user);
    let config = format!(
        "cluster-name: {name}
kubernetes:
  api-host:
  kubeconfig: {kubeconfig}
openstack:
  auth-url: {keystone}/v3
  domain-name: Default
  username: {name}
  user-id:
  password: {password}
  tenant-id: {project}
  region: {region}
  os-endpoint-type: public
  tls-insecure: false
  use-clouds: false
  trust-id: \"\"
octavia:
  subnet-id: {subnet}
  floating-network-id: {external}
  manage-security-groups: false
  provider: octavia
  flavor-id:
  provider-requires-serial-api-calls: false
# What the lab needs besides.
ingress: {{class: {name}, node-selector: '!lab.test/scenario'}}
resolver: {{hosts: {hosts}}}
",
        kubeconfig = lab.kubeconfig.display(),
        keystone = lab.direct_urls[&Server::Keystone],
        password = user.password,
        project = s.project_id,
        region = lab.region,
        subnet = lab.subnet_id,
        external = lab.external_network_id,
        hosts = json!(lab.hosts),
    );
    let arguments = [
        "/bin/octavia-ingress-controller",
        "--debug=false",
        "-v=2",
        "--vmodule=controller=4",
        "--log-flush-frequency=5s",
        "--logtostderr",
    ];
    let config = s.config().text(&config);
    let controller = arguments.into_iter().fold(config, Config::arg).start();
    assert_serves(&s).await;
    assert!(!controller.log().contains("unknown"));
}

#[tokio::test]
async fn each_source_of_credentials_beats_the_next() {
    let s = Scenario::start().await;
    let mut users = Vec::new();
    for source in ["environment", "clouds", "config", "secret"] {
        users.push(s.user(source, &["member"]).await);
    }
    let login = |user: &User| json!({"username": user.name, "password": user.password});
    let environment = (s.config().unset("openstack"))
        .env("OS_AUTH_URL", &lab().auth_url)
        .env("OS_PROJECT_NAME", &s.name)
        .env("OS_USER_DOMAIN_NAME", "Default")
        .env("OS_USERNAME", &users[0].name)
        .env("OS_PASSWORD", &users[0].password);
    let clouds = json!({"clouds": {"lab": {"auth": login(&users[1])}, "other": {}}});
    let clouds = (environment.clone().env("OS_CLOUD", "lab"))
        .set("openstack.use-clouds", true)
        .set(
            "openstack.clouds-file",
            s.file("clouds.yaml", clouds.to_string()),
        );
    let config = clouds.clone().user(&users[2]);
    let file = s.file("credentials.yaml", login(&users[3]).to_string());
    let secret = config.clone().set("openstack.credentials-file", file);

    let first = environment.start();
    assert_serves(&s).await;
    drop(first);
    for (config, user) in [environment, clouds, config, secret].iter().zip(&users) {
        let _controller = config.clone().resync_often().start();
        calls_as(&s, user).await;
    }
}

#[tokio::test]
async fn a_changed_credentials_file_is_used_without_a_restart() {
    let s = Scenario::start().await;
    let write = |user: &User, password: &str| {
        let content = format!("username: {}\npassword: {password}\n", user.name);
        s.file("credentials.yaml", content)
    };
    let (first, second) = (&s.cloud.user, &s.user("second", &["member"]).await);
    let config = s.config().unset("openstack.username");
    let controller = (config.unset("openstack.password"))
        .set("openstack.credentials-file", write(first, "outdated"))
        .resync_often()
        .start();
    let ingress = s.apply_web().await;
    s.event(&ingress, &["401"]).await;

    write(first, &first.password);
    let traffic = assert_serves(&s).await.http("web.test", "/");
    let traffic = traffic.steadily().await;
    write(second, "[unclosed");
    controller.logged(&["keeping the old config"]).await;
    calls_as(&s, first).await;
    write(second, &second.password);
    calls_as(&s, second).await;
    assert!(controller.is_running());
    traffic.stop().await.assert_only(&["web"]);
}
