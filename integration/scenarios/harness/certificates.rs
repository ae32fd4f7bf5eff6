//! Certificates from a private authority.

use base64::prelude::*;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

/// A root and an intermediate: a client that trusts the root needs the full chain.
pub struct Authority {
    root: CertifiedIssuer<'static, KeyPair>,
    intermediate: CertifiedIssuer<'static, KeyPair>,
}

#[derive(Clone, Debug)]
pub struct Certificate {
    /// The leaf, then the intermediate.
    pub chain_pem: String,
    /// The key, as PKCS#8.
    pub key_pem: String,
    /// The leaf, as [`super::Answer::certificate`] has it.
    pub der: Vec<u8>,
}

impl Authority {
    pub fn generate() -> Self {
        let params = |role: &str| {
            let mut params = CertificateParams::default();
            let name = format!("{role} {:08x}", fastrand::u32(..));
            params.distinguished_name.push(DnType::CommonName, name);
            params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            params
        };
        let key = || KeyPair::generate().unwrap();
        let root = CertifiedIssuer::self_signed(params("root"), key()).unwrap();
        let intermediate = CertifiedIssuer::signed_by(params("issuer"), key(), &root).unwrap();
        Self { root, intermediate }
    }

    pub fn root_pem(&self) -> String {
        self.root.pem()
    }

    /// An ECDSA certificate for these names or addresses.
    pub fn issue(&self, hosts: &[&str]) -> Certificate {
        self.issue_with(hosts, &KeyPair::generate().unwrap(), |_| ())
    }

    /// A certificate that parses and that HAProxy rejects, as its signature algorithm is unknown.
    pub fn issue_unloadable(&self, hosts: &[&str]) -> Certificate {
        /// The OID of ECDSA with SHA-2, less the last number, which names the digest.
        const ECDSA: [u8; 7] = [0x2a, 0x86, 0x48, 0xce, 0x3d, 4, 3];
        let Certificate {
            mut der, key_pem, ..
        } = self.issue(hosts);
        for at in 0..der.len() {
            if der[..at].ends_with(&ECDSA) {
                der[at] = 99;
            }
        }
        let lines: Vec<_> = der
            .chunks(48)
            .map(|it| BASE64_STANDARD.encode(it))
            .collect();
        let (body, issuer) = (lines.join("\n"), self.intermediate.pem());
        Certificate {
            chain_pem: format!(
                "-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n{issuer}"
            ),
            key_pem,
            der,
        }
    }

    /// Issues a certificate for a given key. The caller may adjust fields such as `not_after`.
    pub fn issue_with(
        &self,
        hosts: &[&str],
        key: &KeyPair,
        adjust: impl FnOnce(&mut CertificateParams),
    ) -> Certificate {
        let names: Vec<String> = hosts.iter().map(ToString::to_string).collect();
        let mut params = CertificateParams::new(names).unwrap();
        params.distinguished_name.push(DnType::CommonName, hosts[0]);
        adjust(&mut params);
        let leaf = params.signed_by(key, &self.intermediate).unwrap();
        Certificate {
            chain_pem: leaf.pem() + &self.intermediate.pem(),
            key_pem: key.serialize_pem(),
            der: leaf.der().to_vec(),
        }
    }
}
