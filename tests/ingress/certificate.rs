//! PEM as the tools in use write it. Keys come from the `openssl` command.

use std::process::Command;

use base64::prelude::*;
use octavia_ingress_controller::certificate::{Certificate, Error, Weakness};
use tempfile::TempDir;

const RSA: &str = "rsa:2048";
const P256: &str = "ec -pkeyopt ec_paramgen_curve:P-256";

struct Workshop(TempDir);

impl Workshop {
    /// With `leaf.crt` and `leaf.key`, signed by `middle`, which `root` signed.
    fn new(algorithm: &str) -> Self {
        let workshop = Self(TempDir::new().unwrap());
        workshop.issue("root", P256, "");
        workshop.issue("middle", P256, "-CA root.crt -CAkey root.key");
        let names = "-addext subjectAltName=DNS:A.example.com,DNS:*.example.org";
        workshop.issue(
            "leaf",
            algorithm,
            &format!("-CA middle.crt -CAkey middle.key {names}"),
        );
        workshop
    }

    fn issue(&self, name: &str, algorithm: &str, more: &str) {
        let files = format!("-keyout {name}.key -out {name}.crt");
        self.openssl(&format!(
            "req -x509 -nodes -newkey {algorithm} -subj /CN={name} {files} {more}"
        ));
    }

    fn openssl(&self, arguments: &str) -> String {
        let mut command = Command::new("openssl");
        let output = command
            .args(arguments.split_whitespace())
            .current_dir(&self.0)
            .output()
            .unwrap();
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    fn read(&self, files: &str) -> String {
        let read = |file| std::fs::read_to_string(self.0.path().join(file)).unwrap();
        files.split(' ').map(read).collect()
    }

    /// Why `name.key` with these certificates is refused, if it is.
    fn refusal(&self, name: &str, chain: &str) -> Option<Error> {
        parse(&self.read(chain), &self.read(&format!("{name}.key"))).err()
    }

    /// A bundle as OpenSSL writes it.
    fn export(&self, name: &str, options: &str) -> Vec<u8> {
        let files = format!("-in {name}.crt -inkey {name}.key -out bundle");
        self.openssl(&format!("pkcs12 -export {files} {options}"));
        std::fs::read(self.0.path().join("bundle")).unwrap()
    }

    /// The bundle as OpenSSL reads it, with its bag attributes.
    fn unpack(&self, certificate: &Certificate) -> String {
        std::fs::write(self.0.path().join("bundle"), certificate.pkcs12()).unwrap();
        self.openssl("pkcs12 -in bundle -passin pass: -nodes -out unpacked");
        self.read("unpacked")
    }
}

fn parse(chain: &str, key: &str) -> Result<Certificate, Error> {
    Certificate::from_pem(chain.as_bytes(), key.as_bytes())
}

#[test]
fn every_form_of_a_key_comes_out_of_the_bundle_as_it_went_in() {
    let p521 = "ec -pkeyopt ec_paramgen_curve:P-521";
    for (algorithm, provable) in [(RSA, true), (P256, true), (p521, false)] {
        let workshop = Workshop::new(algorithm);
        let parameters = workshop.openssl("ecparam -name prime256v1");
        let traditional = workshop.openssl("pkey -in leaf.key -traditional");
        for key in [
            workshop.read("leaf.key"),
            parameters + &traditional,
            traditional.clone(),
        ] {
            let certificate = parse(&workshop.read("leaf.crt"), &key).unwrap();
            assert_eq!(certificate.key_proven, provable);
            workshop.unpack(&certificate);
            assert_eq!(
                workshop.openssl("pkey -in unpacked -traditional"),
                traditional
            );
        }
    }
}

#[test]
fn a_key_without_its_public_point_is_taken_unproven() {
    let workshop = Workshop::new(P256);
    let key = workshop.openssl("ec -in leaf.key -no_public");
    assert!(!parse(&workshop.read("leaf.crt"), &key).unwrap().key_proven);
}

#[test]
fn the_chain_is_put_in_order_and_counts_for_the_fingerprint() {
    let workshop = Workshop::new(P256);
    let with_chain = |files| parse(&workshop.read(files), &workshop.read("leaf.key")).unwrap();
    let certificate = with_chain("root.crt middle.crt leaf.crt middle.crt");
    assert_eq!(certificate, with_chain("leaf.crt middle.crt root.crt"));
    assert_ne!(certificate, with_chain("leaf.crt"));
    assert!(
        certificate
            .names
            .iter()
            .eq(["*.example.org", "a.example.com", "leaf"])
    );

    let unpacked = workshop.unpack(&certificate).replace(' ', "");
    let subjects = unpacked
        .lines()
        .filter_map(|line| line.strip_prefix("subject=CN="));
    assert!(subjects.eq(["leaf", "middle", "root"]));
}

#[test]
fn a_bundle_reads_back_as_the_certificate_that_it_was_made_from() {
    let env = |it: &Certificate| {
        let flags = (it.has_common_name, it.key_proven);
        (
            it.clone(),
            it.names.clone(),
            it.not_after,
            flags,
            it.pkcs12().to_vec(),
        )
    };
    for algorithm in [RSA, P256, "ec -pkeyopt ec_paramgen_curve:P-521"] {
        let workshop = Workshop::new(algorithm);
        workshop.issue("unrelated", P256, "");
        for files in ["leaf.crt", "unrelated.crt root.crt leaf.crt middle.crt"] {
            let made = parse(&workshop.read(files), &workshop.read("leaf.key")).unwrap();
            let read = Certificate::from_pkcs12(made.pkcs12()).unwrap();
            assert_eq!(env(&read), env(&made));
        }
    }
}

#[test]
fn a_damaged_or_locked_bundle_is_refused() {
    let workshop = Workshop::new(P256);
    let made = parse(&workshop.read("leaf.crt"), &workshop.read("leaf.key")).unwrap();
    for length in 0..made.pkcs12().len() {
        let read = Certificate::from_pkcs12(&made.pkcs12()[..length]);
        assert_eq!(read, Err(Error::ReadBundle));
    }
    for options in [
        "-passout pass:secret",
        "-passout pass: -nokeys",
        "-passout pass: -nocerts",
    ] {
        let read = Certificate::from_pkcs12(&workshop.export("leaf", options));
        assert_eq!(read, Err(Error::ReadBundle));
    }
}

#[test]
fn what_editors_and_exports_add_changes_nothing() {
    let workshop = Workshop::new(P256);
    let plain = parse(
        &workshop.read("leaf.crt middle.crt"),
        &workshop.read("leaf.key"),
    )
    .unwrap();
    let exported = workshop.unpack(&plain);
    assert!(exported.contains("Bag Attributes"));
    let windows = workshop
        .read("leaf.crt middle.crt leaf.key")
        .replace('\n', "\r\n");
    let windows = windows.replace("-----BEGIN", "\u{feff}-----BEGIN");
    let wide = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect();
    for file in [
        exported.into_bytes(),
        wide(u16::to_le_bytes),
        wide(u16::to_be_bytes),
        windows.clone().into_bytes(),
    ] {
        assert_eq!(Certificate::from_pem(&file, &file).as_ref(), Ok(&plain));
    }
}

#[test]
fn each_unusable_pair_names_its_fault() {
    let workshop = Workshop::new(RSA);
    workshop.issue("edwards", "ed25519", "");
    workshop.issue("other", RSA, "");
    let comment = format!("-addext nsComment={}", "x".repeat(14_000));
    workshop.issue("huge", RSA, &comment);
    let (chain, key) = (workshop.read("leaf.crt"), workshop.read("leaf.key"));
    let encrypt = |form| {
        workshop.openssl(&format!(
            "pkey -in leaf.key -aes128 -passout pass:secret {form}"
        ))
    };
    let pair = |chain, key| parse(&workshop.read(chain), &workshop.read(key));

    assert_eq!(parse(&key, &key), Err(Error::FindCertificate));
    assert_eq!(parse(&chain, &chain), Err(Error::FindKey));
    assert_eq!(parse(&chain[..200], &key), Err(Error::ReadCertificate));
    assert_eq!(parse(&chain, &key[..200]), Err(Error::ReadKey));
    assert_eq!(parse(&chain, &encrypt("")), Err(Error::DecryptKey));
    assert_eq!(
        parse(&chain, &encrypt("-traditional")),
        Err(Error::DecryptKey)
    );
    assert_eq!(pair("leaf.crt", "other.key"), Err(Error::MatchKey));
    assert_eq!(pair("leaf.crt", "root.key"), Err(Error::MatchKey));
    assert_eq!(pair("middle.crt", "root.key"), Err(Error::MatchKey));
    assert_eq!(
        pair("edwards.crt", "edwards.key"),
        Err(Error::CheckAlgorithm)
    );
    assert_eq!(pair("huge.crt", "huge.key"), Err(Error::CheckSize));
}

fn curve(name: &str) -> String {
    format!("ec -pkeyopt ec_paramgen_curve:{name}")
}

fn short(algorithm: &'static str, bits: usize, minimum: usize) -> Weakness {
    Weakness::Key {
        algorithm,
        bits,
        minimum,
    }
}

#[test]
fn a_leaf_needs_a_long_key_on_a_curve_that_clients_offer() {
    let workshop = Workshop::new(P256);
    for (algorithm, weakness) in [
        ("rsa:1024".into(), Some(short("RSA", 1024, 2048))),
        ("rsa:2047".into(), Some(short("RSA", 2047, 2048))),
        (curve("P-192"), Some(short("ECDSA", 192, 224))),
        (curve("P-224"), Some(Weakness::Curve)),
        (curve("secp256k1"), Some(Weakness::Curve)),
        (curve("brainpoolP256r1"), Some(Weakness::Curve)),
        (curve("P-384"), None),
        (curve("P-256 -pkeyopt ec_param_enc:explicit"), None),
    ] {
        workshop.issue("own", &algorithm, "");
        let refusal = workshop.refusal("own", "own.crt");
        assert_eq!(refusal, weakness.map(Error::CheckLeaf), "{algorithm}");
    }
}

#[test]
fn every_other_certificate_needs_a_long_key_of_any_kind() {
    let workshop = Workshop::new(P256);
    workshop.openssl("dsaparam -out dsa 1024");
    for (algorithm, weakness) in [
        ("rsa:1024".into(), Some(short("RSA", 1024, 2048))),
        ("rsa-pss:1024".into(), Some(short("RSA", 1024, 2048))),
        ("dsa:dsa".into(), Some(short("DSA", 1024, 2048))),
        (curve("P-192"), Some(short("ECDSA", 192, 224))),
        (curve("P-224"), None),
        (curve("brainpoolP256r1"), None),
        ("ed25519".into(), None),
    ] {
        workshop.issue("ca", &algorithm, "");
        workshop.issue("own", P256, "-CA ca.crt -CAkey ca.key");
        let at = |position| weakness.map(|weakness| Error::CheckIssuer { position, weakness });
        assert_eq!(
            workshop.refusal("own", "ca.crt own.crt"),
            at(1),
            "{algorithm}"
        );
        assert_eq!(
            workshop.refusal("leaf", "leaf.crt ca.crt"),
            at(2),
            "{algorithm}"
        );
        assert_eq!(workshop.refusal("own", "own.crt"), None, "{algorithm}");
    }
}

#[test]
fn a_weak_digest_passes_only_on_a_self_signed_certificate() {
    let workshop = Workshop::new(P256);
    workshop.issue("ca", RSA, "-sha1");
    for (signer, options, digest) in [
        ("ca", "-md5", Some("MD5")),
        ("ca", "-sha1", Some("SHA-1")),
        ("ca", "-ripemd160", Some("RIPEMD-160")),
        ("ca", "-sha1 -sigopt rsa_padding_mode:pss", Some("SHA-1")),
        ("ca", "-sha1 -subj /CN=ca", Some("SHA-1")),
        ("root", "-sha1", Some("SHA-1")),
        ("ca", "-sha224", None),
        ("ca", "-sha256 -sigopt rsa_padding_mode:pss", None),
    ] {
        let signing = format!("-CA {signer}.crt -CAkey {signer}.key {options}");
        workshop.issue("own", P256, &signing);
        let weakness = digest.map(Weakness::Digest);
        let as_leaf = workshop.refusal("own", "own.crt ca.crt");
        assert_eq!(as_leaf, weakness.map(Error::CheckLeaf), "{signing}");
        let as_issuer = weakness.map(|weakness| Error::CheckIssuer {
            position: 2,
            weakness,
        });
        assert_eq!(
            workshop.refusal("leaf", "leaf.crt own.crt"),
            as_issuer,
            "{signing}"
        );
    }
    assert_eq!(workshop.refusal("ca", "ca.crt"), None);
}

#[test]
fn a_refusal_for_weakness_names_the_cause_and_the_fix() {
    assert_eq!(
        Error::CheckLeaf(short("RSA", 1024, 2048)).to_string(),
        "the certificate in tls.crt has a 1024-bit RSA key, and HAProxy needs 2048 bits; \
         have it reissued with RSA-2048, P-256 or a stronger key"
    );
    let weakness = Weakness::Digest("SHA-1");
    assert_eq!(
        Error::CheckIssuer {
            position: 2,
            weakness
        }
        .to_string(),
        "certificate 2 in tls.crt, a CA's, is signed with SHA-1, which HAProxy rejects; \
         have it reissued with SHA-256, or leave it out of tls.crt"
    );
}

#[test]
fn an_unknown_signature_algorithm_is_left_to_haproxy() {
    let workshop = Workshop::new(P256);
    workshop.openssl("x509 -in leaf.crt -outform der -out der");
    let der = hex::encode(std::fs::read(workshop.0.path().join("der")).unwrap());
    let unknown = der.replace("2a8648ce3d040302", "2a8648ce3d04037f");
    assert_ne!(unknown, der);
    let text = BASE64_STANDARD.encode(hex::decode(unknown).unwrap());
    let pem = format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n");
    parse(&pem, &workshop.read("leaf.key")).unwrap();
}

#[test]
fn a_weak_certificate_is_read_back_from_a_bundle() {
    let workshop = Workshop::new("rsa:1024");
    let read = Certificate::from_pkcs12(&workshop.export("leaf", "-passout pass:"));
    assert!(read.unwrap().names.contains("a.example.com"));
}

#[test]
fn damaged_pem_causes_no_panic_and_shows_no_key() {
    const ALPHABET: &[u8] = b"ABCDMQgw019+/=-\n\xff";
    let workshop = Workshop::new(P256);
    let intact = workshop.read("leaf.crt middle.crt leaf.key").into_bytes();
    let mut refused = 0;
    for seed in 0..1_500 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut file = intact.clone();
        for _ in 0..rng.u8(1..4) {
            file[rng.usize(..intact.len())] = ALPHABET[rng.usize(..ALPHABET.len())];
        }
        match Certificate::from_pem(&file, &file) {
            Ok(taken) => assert_eq!(
                format!("{taken:?}"),
                format!("Certificate({})", taken.fingerprint)
            ),
            Err(_) => refused += 1,
        }
    }
    assert!(refused > 500);
}
