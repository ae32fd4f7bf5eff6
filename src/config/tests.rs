use std::io;
use std::path::Path;
use std::time::Duration;

use super::*;

const BASE: &str = "\
cluster-name: prod
octavia:
  subnet-id: s1
openstack:
  auth-url: http://iaas-ctrl:5000/v3
";
const LOGIN: &str = "  user-id: u1\n  password: hunter2\n";

fn load_files(files: &[(&str, &[u8])], variables: &[(&str, &str)]) -> Result<Loaded, Error> {
    let environment = variables.iter().map(|&(k, v)| (k.into(), v.into()));
    let read = |path: &Path| {
        let file = files.iter().find(|(name, _)| Path::new(name) == path);
        file.map(|(_, bytes)| bytes.to_vec())
            .ok_or(io::ErrorKind::NotFound.into())
    };
    Config::load_from(Path::new("config.yaml"), &environment.collect(), &read)
}

fn load(more: &str) -> Result<Loaded, Error> {
    load_files(&[("config.yaml", format!("{BASE}{more}").as_bytes())], &[])
}

fn config(more: &str) -> Config {
    load(more).unwrap().config
}

fn refusal(more: &str) -> String {
    load(more).unwrap_err().to_string()
}

#[test]
fn values_that_look_like_other_types_stay_text() {
    for password in ["007", "1.10", "true", "no", "0x1F", "1e3", "2001-01-01"] {
        let config = config(&format!("  user-id: 1\n  password: {password}\n"));
        assert_eq!(config.openstack.credentials.secret().expose(), password);
    }
}

#[test]
fn empty_values_and_sections_take_their_defaults() {
    let empty = "  region:\n  ca-file: \"\"\n  tls-insecure:\ningress:\nresolver:\n  hosts:\n";
    assert_eq!(config(&format!("{LOGIN}{empty}")), config(LOGIN));
}

#[test]
fn magnum_logs_in_with_a_trust() {
    let expected = Credentials::Password {
        user: Named::Id("u1".into()),
        password: "hunter2".into(),
        scope: Scope::Trust("t1".into()),
    };
    let trust = format!("{LOGIN}  trust-id: t1\n");
    assert_eq!(config(&trust).openstack.credentials, expected);
    let trustee = "  trust-id: t1\n  trustee-id: u1\n  trustee-password: hunter2\n";
    assert_eq!(config(trustee).openstack.credentials, expected);
}

#[test]
fn tenant_means_project_and_keys_match_in_any_case() {
    let tenant = format!("{LOGIN}  Tenant-Name: p\n  tenant-domain-name: d\n");
    let project = format!("{LOGIN}  project-name: p\n  domain-name: d\n");
    assert_eq!(config(&tenant), config(&project));
}

#[test]
fn lists_durations_and_services_are_parsed() {
    let config = config(&format!(
        "{LOGIN}resolver:
  hosts: {{IaaS-ctrl: 192.0.2.1, a.example.: [192.0.2.2, '2001:db8::1']}}
  nameservers: [192.0.2.3, '192.0.2.4:5353']
  search: []
ingress:
  default-backend-service: kube-system/fallback:http
  retire-after: 1h30m
"
    ));
    assert_eq!(
        format!("{:?}", config.resolver),
        r#"Resolver { hosts: {"a.example": [192.0.2.2, 2001:db8::1], "iaas-ctrl": [192.0.2.1]}, nameservers: [192.0.2.3:53, 192.0.2.4:5353], search: Some([]) }"#
    );
    assert_eq!(config.ingress.retire_after, Duration::from_secs(5400));
    assert_eq!(config.ingress.default_backend_service.unwrap().port, "http");
}

#[test]
fn a_controller_name_is_one_that_an_ingress_class_can_have() {
    assert_eq!(config(LOGIN).ingress.controller_name, CONTROLLER);
    let with = |name: &str| format!("{LOGIN}ingress:\n  controller-name: {name}\n");
    let longest = format!("a/{}", "b".repeat(248));
    for name in ["example.com/octavia", "a-1/B/c_d:~%2F", &longest] {
        assert_eq!(config(&with(name)).ingress.controller_name, name);
    }
    let too_long = format!("{longest}b");
    for name in [
        "octavia", "a/", "/b", "A/b", "a..b/c", "a-.b/c", "a_b/c", "a/b c", "a/b?", &too_long,
    ] {
        let error = refusal(&with(name));
        assert!(error.contains("ingress.controller-name"), "{name}");
    }
}

#[test]
fn each_layer_outranks_the_next() {
    let main = format!("{BASE}  credentials-file: login\n  password: no\n  project-name: file\n");
    let clouds = "clouds:
  other: {region_name: other}
  mine:
    auth: {username: clouds, project_name: no, user_domain_name: no}
    region_name: clouds
    verify: false
";
    let secure = b"clouds: {mine: {auth: {user_domain_name: secure}}}";
    let files: [(&str, &[u8]); 4] = [
        ("config.yaml", main.as_bytes()),
        ("login", b"password: credentials"),
        ("/etc/openstack/secure.yaml", secure),
        ("/etc/openstack/clouds.yaml", clouds.as_bytes()),
    ];
    let variables = [
        ("OS_CLOUD", "mine"),
        ("OS_REGION_NAME", "no"),
        ("OS_PROJECT_ID", "no"),
        ("OS_APPLICATION_CREDENTIAL_SECRET", "no"),
        ("OS_INTERFACE", "internalURL"),
    ];
    let config = load_files(&files, &variables).unwrap().config;
    let named = |name: &str| Named::Name {
        name: name.into(),
        domain: Reference::Name("secure".into()),
    };
    let expected = Credentials::Password {
        user: named("clouds"),
        password: "credentials".into(),
        scope: Scope::Project(named("file")),
    };
    assert_eq!(config.openstack.credentials, expected);
    assert_eq!(config.openstack.region.as_deref(), Some("clouds"));
    assert_eq!(config.openstack.interface, Interface::Internal);
    assert!(config.openstack.tls.insecure);
}

#[test]
fn a_changed_certificate_is_a_changed_config() {
    let main = format!("{BASE}{LOGIN}  ca-file: ca.pem\n");
    let with = |ca: &[u8]| {
        let loaded = load_files(&[("config.yaml", main.as_bytes()), ("ca.pem", ca)], &[]);
        loaded.unwrap().config
    };
    assert_eq!(with(b"one"), with(b"one"));
    assert_ne!(with(b"one"), with(b"two"));
}

#[test]
fn a_file_from_windows_reads_the_same() {
    let text = format!("\u{feff}{BASE}{LOGIN}").replace('\n', "\r\n");
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), &utf16] {
        let loaded = load_files(&[("config.yaml", bytes)], &[]).unwrap();
        assert_eq!(loaded.config, config(LOGIN));
    }
}

#[test]
fn an_unknown_key_gets_the_nearest_known_one() {
    let loaded = load(&format!("{LOGIN}  project_id: p\n  flavor-id: f\n")).unwrap();
    let warnings: Vec<_> = loaded.warnings.iter().map(Warning::to_string).collect();
    assert_eq!(
        warnings,
        [
            "config.yaml, line 8: unknown key openstack.project_id is ignored; did you mean openstack.project-id?",
            "config.yaml, line 9: unknown key openstack.flavor-id is ignored; did you mean octavia.flavor-id?",
        ]
    );
}

#[test]
fn a_bad_file_gets_one_message_with_the_key_and_line() {
    let cases = [
        "  user-id: u\n  pasword: hunter2\n".to_owned(),
        "  password: hunter2\n".to_owned(),
        "  password: @hunter2\n".to_owned(),
        "  password: *hunter2\n".to_owned(),
        "  password: [hunter2]\n".to_owned(),
        "  password: 'hunter2\n".to_owned(),
        "  password:hunter2\n  user-id: u\n".to_owned(),
        format!("{LOGIN}  password: hunter2\n"),
        format!("{LOGIN}\tregion: r\n"),
        format!("{LOGIN}  tls-insecure: hunter2\n"),
        format!("{LOGIN}  ca-file: absent.pem\n"),
        format!("{LOGIN}  cloud: mine\n"),
        format!("{LOGIN}  endpoint-overrides: {{network: 'http://u:hunter2@n'}}\n"),
        format!("{LOGIN}ingress: hunter2\n"),
        format!("{LOGIN}ingress:\n  resync-interval: 60\n"),
        format!("{LOGIN}resolver:\n  hosts:\n    ctrl: 192.0.2\n"),
    ];
    let messages = cases.map(|case| refusal(&case)).join("\n");
    assert!(!messages.contains("hunter2"), "{messages}");
    insta::assert_snapshot!(messages);
}

#[test]
fn every_key_is_in_the_manual() {
    let manual = include_str!("../../docs/configuration.md");
    let names = keys::VALUES.iter().chain(keys::LISTS).map(|key| {
        let section_and_name = key.split_once('.');
        section_and_name.map_or(*key, |(_, name)| name)
    });
    for name in names.chain(keys::VARIABLES.iter().map(|(name, _)| *name)) {
        assert!(manual.contains(&format!("`{name}`")), "{name} is missing");
    }
}

#[test]
fn no_damage_to_a_file_causes_a_panic_or_shows_the_password() {
    const DEBRIS: &[u8] = b":-[]{},&*!|>'\"%@`#?\n\t \\0\xff\xfe\x00";
    let whole = format!(
        "{BASE}{LOGIN}resolver:\n  hosts: {{a: [192.0.2.1]}}\ningress:\n  retire-after: 99h\n"
    );
    let mut random = fastrand::Rng::with_seed(1);
    let mut accepted = 0;
    for _ in 0..3000 {
        let mut bytes = whole.clone().into_bytes();
        for _ in 0..random.usize(1..4) {
            let at = random.usize(..bytes.len());
            let debris = DEBRIS[random.usize(..DEBRIS.len())];
            match random.u8(..3) {
                0 => bytes.insert(at, debris),
                1 => bytes[at] = debris,
                _ => drop(bytes.remove(at)),
            }
        }
        let said = match load_files(&[("config.yaml", &bytes)], &[]) {
            Ok(loaded) => {
                accepted += 1;
                format!("{:?}", loaded.warnings)
            }
            Err(error) => error.to_string(),
        };
        assert!(!said.contains("hunter2"), "{said}");
    }
    assert!((100..2900).contains(&accepted), "{accepted} were accepted");
}
