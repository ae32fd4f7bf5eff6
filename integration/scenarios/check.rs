//! `check`, with each thing that it tries broken in turn.

use crate::harness::*;

const RBAC: &str = include_str!("../../manifests/rbac.yaml");

/// What `check` printed.
struct Report(String);

impl Report {
    /// Runs `check`, and asserts its exit code, a fix for each failure, and plain text in a pipe.
    async fn of(config: &Config) -> Self {
        let Finished {
            code,
            stdout,
            stderr,
        } = config.run(&["check"]).await;
        println!("{stdout}{stderr}");
        let report = Self(stdout);
        let (failed, warned) = (report.subjects("FAIL"), report.subjects("warn"));
        assert_eq!(code, Some(i32::from(!failed.is_empty())));
        let fixes = report.0.matches("  fix: ").count();
        assert_eq!(fixes, failed.len() + warned.len());
        assert!(!report.0.contains('\x1b'));
        report
    }

    fn subjects(&self, verdict: &str) -> Vec<&str> {
        let lines = self.0.lines().filter_map(|it| it.strip_prefix(verdict));
        lines
            .map(|line| line.trim_start().split("  ").next().unwrap())
            .collect()
    }

    #[track_caller]
    fn fails_on(&self, subjects: &[&str]) -> &Self {
        assert_eq!(self.subjects("FAIL"), subjects);
        self
    }

    #[track_caller]
    fn has_line(&self, words: &[&str]) -> &Self {
        let mut lines = self.0.lines();
        let found = lines.any(|line| words.iter().all(|word| line.contains(word)));
        assert!(found, "no line has {words:?}");
        self
    }
}

/// A config for the user whose project owns the networks and the router.
fn as_demo(s: &Scenario) -> Config {
    s.config()
        .unset("openstack.project-id")
        .set("openstack.project-name", "demo")
        .set("openstack.username", "demo")
        .set("openstack.password", &lab().password)
}

#[tokio::test]
async fn a_sound_setup_passes_without_a_write_in_every_lab() {
    let s = Scenario::start().await;
    let never_used = format!("DELETE FROM quotas WHERE project_id = '{}'", s.project_id);
    lab().sql(&never_used).await;
    let logs = [Server::Octavia, Server::Neutron, Server::Barbican].map(|it| s.calls(it));
    let report = Report::of(&s.config()).await;
    report
        .fails_on(&[])
        .has_line(&["ok", "iaas-ctrl is 10.10.0.1, from resolver.hosts"])
        .has_line(&["ok", "login", &s.project_id, "load-balancer_member"])
        .has_line(&["ok", "Octavia endpoint", "http://iaas-ctrl:9876/"])
        .has_line(&["ok", "Octavia quotas"])
        .has_line(&["ok", "subnet", &lab().node_cidr])
        .has_line(&["warn", "router", "sees no router"])
        .has_line(&["ok", "Barbican access"])
        .has_line(&["ok", "Kubernetes", &lab().ingress_api])
        .has_line(&["ok", "nodes", "can be members"]);
    match lab().is_pike() {
        true => report.has_line(&["warn", "API 2.0, which rules out: TLS (Rocky)"]),
        false => report.has_line(&["ok", "rules nothing out"]),
    };
    for log in logs {
        assert!(!log.reads().is_empty() && log.writes().is_empty());
    }
    let owner = Report::of(&as_demo(&s)).await;
    owner.fails_on(&[]).has_line(&["ok", "router", "joins"]);
}

#[tokio::test]
async fn a_broken_way_to_the_cloud_is_named_and_the_cluster_is_still_checked() {
    let s = Scenario::start().await;
    let check = async |config: Config, subject: &str| {
        let report = Report::of(&config).await;
        report.fails_on(&[subject]).has_line(&["ok", "nodes"]);
        report
    };
    let incomplete = Report::of(&s.config().unset("octavia.subnet-id")).await;
    incomplete
        .fails_on(&["config"])
        .has_line(&["octavia.subnet-id is required"]);

    // The nameserver is a loopback port on which nothing listens.
    let nameless = s.config().unset("resolver.hosts");
    let nameless = nameless.set("resolver.nameservers", ["127.0.0.1:9"]);
    let report = check(nameless.set("ingress.clas", "x"), "Keystone host").await;
    report
        .has_line(&["fix:", "hosts: {iaas-ctrl: ADDRESS}"])
        .has_line(&["warn", "did you mean ingress.class"]);

    let wrong_password = s.config().set("openstack.password", "not-the-one");
    let report = check(wrong_password, "login").await;
    report
        .has_line(&["ok", "Keystone connection"])
        .has_line(&["401"]);
    assert!(!report.0.contains("not-the-one"));

    let authority = Authority::generate();
    let keystone = Proxy::start_tls(Server::Keystone, &authority, None).await;
    let private_ca = s.config().through(&keystone);
    let report = check(private_ca.clone(), "Keystone connection").await;
    report.has_line(&["FAIL", "openstack.ca-file"]);

    let octavia = Proxy::start(Server::Octavia).await;
    let _refusal = lab().refuse(octavia.address);
    let trusting = private_ca.set("openstack.ca-file", s.file("ca.pem", authority.root_pem()));
    let report = check(trusting.through(&octavia), "Octavia connection").await;
    report
        .has_line(&["ok", "Keystone connection", "TLS, verified by", "ca.pem"])
        .has_line(&["ok", "subnet"]);

    let elsewhere = Report::of(&s.config().set("openstack.region", "Atlantis")).await;
    elsewhere
        .fails_on(&["Octavia endpoint", "Neutron endpoint"])
        .has_line(&["FAIL", "Atlantis", &lab().region])
        .has_line(&["warn", "Barbican endpoint"]);
}

#[tokio::test]
async fn each_setting_role_and_quota_that_would_stop_an_ingress_is_reported() {
    let s = Scenario::start().await;
    let absent = "00000000-0000-4000-8000-000000000000";
    let (admin, quotas) = (Cloud::admin(), format!("/quotas/{}", s.project_id));
    let (octavia, neutron) = (json!({"pool": 0, "listener": 5}), json!({"floatingip": 0}));
    admin.octavia.put(&quotas, json!({"quota": octavia})).await;
    admin.neutron.put(&quotas, json!({"quota": neutron})).await;
    let config = (s.config().own_nodes())
        .user(&s.user("plain", &["member", "no-secrets"]).await)
        .set("octavia.provider", "ovn")
        .set("octavia.flavor-id", absent)
        .set("octavia.availability-zone", "nowhere")
        .set("octavia.subnet-id", absent)
        .set("octavia.member-subnet-id", absent)
        .set("octavia.floating-network-id", &lab().network_id)
        .set("ingress.default-backend-service", "kube-system/absent:80");
    let report = Report::of(&config).await;
    report
        .fails_on(&[
            "provider",
            "flavor-id",
            "availability-zone",
            "Octavia quotas",
            "subnet",
            "member subnet",
            "external network",
            "Neutron quotas",
            "nodes",
        ])
        .has_line(&["ovn has no HTTP listeners"])
        .has_line(&["no room for more: pool 0 of 0"])
        .has_line(&["no room for more: floatingip 0 of 0"])
        .has_line(&["private is not external"])
        .has_line(&["is left out by ingress.node-selector"])
        .has_line(&["warn", "Barbican access", "403"])
        .has_line(&["warn", "default backend", "kube-system/absent"]);

    let unrouted = as_demo(&s).set("octavia.subnet-id", &lab().second_subnet_id);
    let report = Report::of(&unrouted).await;
    report
        .fails_on(&["router"])
        .has_line(&["fix:", "router add subnet", &lab().second_subnet_id]);

    let stranger = s.user("stranger", &["no-secrets"]).await;
    let report = Report::of(&s.config().user(&stranger)).await;
    report
        .has_line(&["warn", "login"])
        .has_line(&["FAIL", "Octavia access", "403"]);
}

#[tokio::test]
async fn the_shipped_roles_pass_and_each_verb_taken_from_them_is_named() {
    let s = Scenario::start().await;
    let apply = async |rbac: &str| {
        let rbac = rbac
            .replace("controller-openstack", &format!("controller-{}", s.name))
            .replace(
                "name: octavia-ingress-controller",
                &format!("name: {}", s.name),
            )
            .replace(
                "namespace: \"kube-system\"",
                &format!("namespace: {}", s.name),
            )
            .replace("namespace: kube-system", &format!("namespace: {}", s.name));
        let file = s.file("rbac.yaml", rbac);
        s.kubectl(&["apply", "-f", &file]).await;
        file
    };
    let config = s.config().unset("leader-election");
    let config = config.in_cluster(&format!("{0}/{0}", s.name));
    // The API server's authoriser hears of a changed role a moment later.
    let report_with = async |verdict: &str, count: usize| {
        eventually("the roles to take effect", async || {
            let report = Report::of(&config).await;
            let about_rbac = report
                .subjects(verdict)
                .into_iter()
                .filter(|it| *it == "RBAC");
            (about_rbac.count() == count).then_some(report)
        })
        .await
    };

    apply(RBAC).await;
    let report = report_with("ok", 1).await;
    assert_eq!(report.fails_on(&[]).subjects("warn"), ["router"]);

    let narrowed = RBAC
        .replace("[create, patch, delete]", "[create]")
        .replace("[ingresses/status]", "[ingresses/other]")
        .replace("[get, update]", "[get]");
    let file = apply(&narrowed).await;
    let report = report_with("FAIL", 2).await;
    report
        .fails_on(&["RBAC", "RBAC"])
        .has_line(&["FAIL", "may not patch ingresses/status"])
        .has_line(&["FAIL", "may not update leases", &s.name])
        .has_line(&["warn", "may not patch, delete services"]);
    s.kubectl(&["delete", "-f", &file]).await;
}

#[tokio::test]
async fn no_command_hangs_on_a_silent_cloud_or_a_closed_cluster() {
    let s = Scenario::start().await;
    let octavia = Proxy::start(Server::Octavia).await;
    octavia.inject(Rule::all(), Fault::Hang);
    let silent = s.config().through(&octavia);
    let silent = silent.set("openstack.request-timeout", "1h");
    let closed = s.config().set("kubernetes.api-host", "127.0.0.1:9");

    let gives_up = async |config: &Config, command: &str, words: &str| {
        let ended = config.run(&[command]).await;
        assert_eq!(ended.code, Some(2), "{command}: {ended:?}");
        assert!(ended.stderr.contains(words), "{command}: {ended:?}");
    };
    let without_cloud =
        ["plan", "status", "cleanup"].map(|it| gives_up(&silent, it, "Octavia gave no answer"));
    let without_cluster = ["plan", "status", "cleanup", "release"]
        .map(|it| gives_up(&closed, it, "cannot reach the Kubernetes API server"));
    let (cloud, cluster, ..) = tokio::join!(
        Report::of(&silent),
        Report::of(&closed),
        futures::future::join_all(without_cloud),
        futures::future::join_all(without_cluster),
    );
    cloud.fails_on(&["Octavia connection"]);
    cluster.fails_on(&["Kubernetes"]).has_line(&["ok", "login"]);
}
