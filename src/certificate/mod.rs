//! Converts a PEM certificate chain and its private key to the PKCS#12 bundle that Octavia reads.

mod strength;

use std::collections::BTreeSet;
use std::fmt;

use itertools::Itertools;
use jiff::Timestamp;
use p12_keystore::{
    EncryptionAlgorithm, KeyStore, KeyStoreEntry, MacAlgorithm, Pkcs12Archive, PrivateKeyChain,
};
use pkcs8::der::asn1::{AnyRef, BitStringRef, OctetStringRef};
use pkcs8::der::{Decode, Encode, Tagged};
use pkcs8::{ObjectIdentifier, PrivateKeyInfoRef, SubjectPublicKeyInfoRef};
use rustls::sign::CertifiedKey;
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use sha2::{Digest, Sha256};
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::GeneralName;

pub use strength::Weakness;

const RSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.113549.1.1.1");
const ECDSA: ObjectIdentifier = ObjectIdentifier::new_unwrap("1.2.840.10045.2.1");
/// The largest bundle, in bytes. Barbican's default limit is 20,000 bytes of base64.
const MAX_BUNDLE: usize = 15_000;
/// The largest PEM input. It is far more than any text whose content fits a bundle.
const MAX_PEM: usize = 256 * 1024;
/// The rounds of key derivation. The bundle has no password, so more would only cost time.
const ITERATIONS: u32 = 1;

/// Why a certificate cannot be used. No message quotes the input, which may hold a misplaced key.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("tls.crt holds no PEM certificate")]
    FindCertificate,
    #[error("tls.crt holds a damaged certificate")]
    ReadCertificate,
    #[error("tls.key holds no PEM private key")]
    FindKey,
    #[error("tls.key holds a damaged private key")]
    ReadKey,
    #[error("the key in tls.key is encrypted; remove its passphrase with `openssl pkey`")]
    DecryptKey,
    #[error("the key in tls.key is neither RSA nor ECDSA, the only kinds that Octavia takes")]
    CheckAlgorithm,
    #[error("the key in tls.key does not match any certificate in tls.crt")]
    MatchKey,
    #[error("the certificate in tls.crt {0}")]
    CheckLeaf(Weakness),
    /// `position` counts from 1, without repeats.
    #[error("certificate {position} in tls.crt, a CA's, {weakness}, or leave it out of tls.crt")]
    CheckIssuer { position: usize, weakness: Weakness },
    #[error(
        "key and chain take more than the {MAX_BUNDLE} bytes that Barbican stores; \
         leave out root and unrelated certificates"
    )]
    CheckSize,
    #[error("key and chain cannot be written as PKCS#12")]
    WriteBundle,
    #[error("the bundle is not PKCS#12 with a key and its chain, and without a password")]
    ReadBundle,
}

/// A checked chain with its key. Two certificates are equal if their chains are.
#[derive(Clone)]
pub struct Certificate {
    /// 32 hex digits of a digest over the whole chain.
    pub fingerprint: String,
    pub not_after: Timestamp,
    /// The hosts that HAProxy serves it for: its DNS names and common names, in lower case.
    pub names: BTreeSet<String>,
    pub has_common_name: bool,
    /// True if the private key itself was checked, and not only the public half that it carries.
    /// That is possible for RSA of 2048 to 4096 bits, P-256 and P-384.
    pub key_proven: bool,
    pkcs12: Vec<u8>,
}

impl Certificate {
    /// Reads `tls.crt` and `tls.key`. The leaf is the certificate that matches the key, wherever
    /// it stands, and text around the PEM blocks is skipped.
    pub fn from_pem(chain: &[u8], key: &[u8]) -> Result<Self, Error> {
        let ders = read_chain(&text(chain)?)?;
        let key = read_key(&text(key)?)?;
        let key = Key::parse(&key)?;
        let mut rest = parse_chain(ders.iter().map(AsRef::as_ref))?;
        let leaf = rest.iter().position(|candidate| key.matches(candidate));
        let leaf = leaf.ok_or(Error::MatchKey)?;
        for (position, certificate) in (1..).zip(&rest) {
            let is_leaf = position == leaf + 1;
            match strength::weakness(certificate, is_leaf) {
                Some(weakness) if is_leaf => return Err(Error::CheckLeaf(weakness)),
                Some(weakness) => return Err(Error::CheckIssuer { position, weakness }),
                None => {}
            }
        }
        let leaf = rest.remove(leaf);
        let pkcs8 = key.to_pkcs8(&leaf).ok_or(Error::ReadKey)?;
        let chain = in_signing_order(leaf, rest);

        let pkcs12 = bundle(&pkcs8, &chain).map_err(|_| Error::WriteBundle)?;
        if pkcs12.len() > MAX_BUNDLE {
            return Err(Error::CheckSize);
        }
        Self::new(&pkcs8, &chain, pkcs12)
    }

    /// Reads a bundle that this release or an earlier one wrote. Its strength is not checked, as a
    /// listener may be serving it.
    pub fn from_pkcs12(pkcs12: &[u8]) -> Result<Self, Error> {
        if pkcs12.len() > MAX_BUNDLE {
            return Err(Error::CheckSize);
        }
        // A `KeyStore` would drop the certificates that issued none, and so change the fingerprint.
        let archive = Pkcs12Archive::from_pkcs12(pkcs12, "").map_err(|_| Error::ReadBundle)?;
        let key = archive.keys.first().ok_or(Error::ReadBundle)?;
        let chain = parse_chain(archive.certs.iter().map(|bag| bag.cert.as_der()))?;
        Self::new(key.key.as_der(), &chain, pkcs12.to_vec())
    }

    /// `chain` starts with the leaf.
    fn new(pkcs8: &[u8], chain: &[X509Certificate], pkcs12: Vec<u8>) -> Result<Self, Error> {
        let leaf = chain.first().ok_or(Error::ReadBundle)?;
        Ok(Self {
            fingerprint: fingerprint(chain),
            // "Never" is written as the last second of 9999, which is just out of range.
            not_after: Timestamp::from_second(leaf.validity().not_after.timestamp())
                .unwrap_or(Timestamp::MAX),
            names: names(leaf)?,
            has_common_name: leaf.subject().iter_common_name().next().is_some(),
            key_proven: key_signs_for(pkcs8, leaf.as_raw()),
            pkcs12,
        })
    }

    /// Key and chain as Octavia reads them.
    pub fn pkcs12(&self) -> &[u8] {
        &self.pkcs12
    }
}

impl PartialEq for Certificate {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Eq for Certificate {}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Certificate({})", self.fingerprint)
    }
}

/// Decodes UTF-8, or UTF-16 after a byte order mark. It also drops the marks that joining files
/// leaves in the middle.
fn text(bytes: &[u8]) -> Result<String, Error> {
    if bytes.len() > MAX_PEM {
        return Err(Error::CheckSize);
    }
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    Ok(text.replace('\u{feff}', ""))
}

fn read_chain(pem: &str) -> Result<Vec<CertificateDer<'static>>, Error> {
    let chain: Vec<_> = CertificateDer::pem_slice_iter(pem.as_bytes())
        .try_collect()
        .map_err(|_| Error::ReadCertificate)?;
    let chain: Vec<_> = chain.into_iter().unique().collect();
    match chain.iter().map(|der| der.len()).sum() {
        0 => Err(Error::FindCertificate),
        1..=MAX_BUNDLE => Ok(chain),
        _ => Err(Error::CheckSize),
    }
}

fn parse_chain<'a>(
    ders: impl Iterator<Item = &'a [u8]>,
) -> Result<Vec<X509Certificate<'a>>, Error> {
    ders.map(|der| x509_parser::parse_x509_certificate(der).map(|(_, parsed)| parsed))
        .try_collect()
        .map_err(|_| Error::ReadCertificate)
}

fn fingerprint(chain: &[X509Certificate]) -> String {
    let ders = chain.iter().map(X509Certificate::as_raw).collect_vec();
    let mut fingerprint = hex::encode(Sha256::digest(ders.concat()));
    fingerprint.truncate(32);
    fingerprint
}

fn read_key(pem: &str) -> Result<PrivateKeyDer<'static>, Error> {
    if pem.contains("BEGIN ENCRYPTED PRIVATE KEY") || pem.contains("4,ENCRYPTED") {
        return Err(Error::DecryptKey);
    }
    PrivateKeyDer::from_pem_slice(pem.as_bytes()).map_err(|error| match error {
        rustls_pki_types::pem::Error::NoItemsFound => Error::FindKey,
        _ => Error::ReadKey,
    })
}

/// A private key without its PKCS#8 wrapping.
struct Key<'a> {
    algorithm: ObjectIdentifier,
    der: &'a [u8],
    fields: Vec<AnyRef<'a>>,
}

impl<'a> Key<'a> {
    fn parse(key: &'a PrivateKeyDer<'a>) -> Result<Self, Error> {
        let (algorithm, der) = match key {
            PrivateKeyDer::Pkcs1(key) => (RSA, key.secret_pkcs1_der()),
            PrivateKeyDer::Sec1(key) => (ECDSA, key.secret_sec1_der()),
            _ => PrivateKeyInfoRef::from_der(key.secret_der())
                .map(|info| (info.algorithm.oid, info.private_key.as_bytes()))
                .map_err(|_| Error::ReadKey)?,
        };
        if ![RSA, ECDSA].contains(&algorithm) {
            return Err(Error::CheckAlgorithm);
        }
        Ok(Self {
            algorithm,
            der,
            fields: Vec::from_der(der).map_err(|_| Error::ReadKey)?,
        })
    }

    /// Compares the public half that the key carries, which works for every size and curve.
    fn matches(&self, certificate: &X509Certificate) -> bool {
        let Ok(public) = SubjectPublicKeyInfoRef::from_der(certificate.public_key().raw) else {
            return false;
        };
        let theirs = public.subject_public_key.raw_bytes();
        if public.algorithm.oid != self.algorithm {
            return false;
        }
        if self.algorithm == RSA {
            // Modulus and exponent follow the version.
            return Vec::<AnyRef>::from_der(theirs)
                .is_ok_and(|theirs| self.fields.get(1..3) == Some(&theirs));
        }
        let is_point = |field: &&AnyRef| {
            field.tag().is_context_specific() && field.tag().number().value() == 1
        };
        match self.fields.iter().find(is_point) {
            Some(point) => {
                BitStringRef::from_der(point.value()).is_ok_and(|ours| ours.raw_bytes() == theirs)
            }
            // Java leaves the public point out. A mismatch is then left for Octavia to find.
            None => true,
        }
    }

    /// Wraps the key as PKCS#8. The algorithm comes from the certificate, as a SEC1 key may lack
    /// it.
    fn to_pkcs8(&self, leaf: &X509Certificate) -> Option<Vec<u8>> {
        let public = SubjectPublicKeyInfoRef::from_der(leaf.public_key().raw).ok()?;
        let key = OctetStringRef::new(self.der).ok()?;
        PrivateKeyInfoRef::new(public.algorithm, key).to_der().ok()
    }
}

fn key_signs_for(pkcs8: &[u8], leaf: &[u8]) -> bool {
    let key = PrivateKeyDer::Pkcs8(pkcs8.into());
    rustls::crypto::ring::sign::any_supported_type(&key).is_ok_and(|key| {
        let chain = vec![leaf.to_vec().into()];
        CertifiedKey::new(chain, key).keys_match().is_ok()
    })
}

/// Orders the chain so that each certificate is followed by its issuer. Unrelated ones come last.
fn in_signing_order<'a>(
    leaf: X509Certificate<'a>,
    mut rest: Vec<X509Certificate<'a>>,
) -> Vec<X509Certificate<'a>> {
    let mut chain = vec![leaf];
    while let Some(next) = rest
        .iter()
        .position(|other| Some(other.subject()) == chain.last().map(|last| last.issuer()))
    {
        chain.push(rest.remove(next));
    }
    chain.append(&mut rest);
    chain
}

/// Lists the leaf's names. An unreadable name is an error, as it could be any tenant's host.
fn names(leaf: &X509Certificate) -> Result<BTreeSet<String>, Error> {
    let mut names = BTreeSet::new();
    for name in leaf.subject().iter_common_name() {
        let text = name.attr_value();
        let text = text.clone().bmpstring().map_or_else(
            |_| String::from_utf8_lossy(text.data).into_owned(),
            |wide| wide.string(),
        );
        names.insert(text.to_ascii_lowercase());
    }
    let alternatives = leaf
        .subject_alternative_name()
        .map_err(|_| Error::ReadCertificate)?;
    for name in alternatives.iter().flat_map(|a| &a.value.general_names) {
        match name {
            GeneralName::DNSName(name) => names.extend([name.to_ascii_lowercase()]),
            GeneralName::Invalid(..) => return Err(Error::ReadCertificate),
            _ => {}
        }
    }
    Ok(names)
}

/// Writes the bundle. 3DES and SHA-1 protect nothing here, but every OpenSSL under Octavia reads
/// them.
fn bundle(pkcs8: &[u8], chain: &[X509Certificate]) -> p12_keystore::Result<Vec<u8>> {
    let id = &fingerprint(chain);
    let key = p12_keystore::PrivateKey::from_der(pkcs8)?;
    let chain: Vec<_> = chain
        .iter()
        .map(|certificate| p12_keystore::Certificate::from_der(certificate.as_raw()))
        .try_collect()?;
    let entry = PrivateKeyChain::new(id.as_bytes().to_vec(), key, chain);
    let mut store = KeyStore::new();
    store.add_entry(id, KeyStoreEntry::PrivateKeyChain(entry));
    store
        .writer("")
        .encryption_algorithm(EncryptionAlgorithm::PbeWithShaAnd3KeyTripleDesCbc)
        .encryption_iterations(ITERATIONS)
        .mac_algorithm(MacAlgorithm::HmacSha1)
        .mac_iterations(ITERATIONS)
        .write()
}
