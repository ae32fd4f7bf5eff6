//! Finds keys and signatures that HAProxy cannot serve. OpenSSL's security level 2, which
//! distributions set, refuses to load a weak one, and that puts every listener of the load balancer
//! in ERROR.
//!
//! An algorithm that is not named here passes, as the amphora's OpenSSL may know it.

use pkcs8::der::Decode;
use pkcs8::der::asn1::UintRef;
use x509_parser::asn1_rs::Tag;
use x509_parser::certificate::X509Certificate;
use x509_parser::extensions::ParsedExtension;
use x509_parser::public_key::ECPoint;
use x509_parser::signature_algorithm::RsaSsaPssParams;

const RSA_PSS: &str = "1.2.840.113549.1.1.10";
/// The smallest RSA or DSA key that OpenSSL loads.
const MIN_MODULUS_BITS: usize = 2048;
const MIN_CURVE_BITS: usize = 224;
/// P-256, P-384 and P-521. HAProxy loads other curves, but clients do not offer them.
const TLS_CURVES: [&str; 3] = ["1.2.840.10045.3.1.7", "1.3.132.0.34", "1.3.132.0.35"];

/// Why a certificate is too weak. Each message continues a sentence about the certificate, and ends
/// with the fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Weakness {
    #[error(
        "has a {bits}-bit {algorithm} key, and HAProxy needs {minimum} bits; \
         have it reissued with RSA-2048, P-256 or a stronger key"
    )]
    Key {
        algorithm: &'static str,
        bits: usize,
        minimum: usize,
    },
    #[error(
        "has a key on a curve that TLS clients do not offer; \
         have it reissued with a P-256, P-384 or P-521 key"
    )]
    Curve,
    #[error("is signed with {0}, which HAProxy rejects; have it reissued with SHA-256")]
    Digest(&'static str),
}

/// Checks one certificate. HAProxy checks all in the chain, even those that issued none of it.
pub fn weakness(certificate: &X509Certificate, is_leaf: bool) -> Option<Weakness> {
    let weakness = short_key(certificate).or_else(|| weak_digest(certificate));
    weakness.or_else(|| rare_curve(certificate).filter(|_| is_leaf))
}

fn short_key(certificate: &X509Certificate) -> Option<Weakness> {
    let public = certificate.public_key();
    let key = public.subject_public_key.data.as_ref();
    let (algorithm, bits, minimum) = match public.algorithm.algorithm.to_id_string().as_str() {
        "1.2.840.113549.1.1.1" | RSA_PSS => {
            let numbers = Vec::<UintRef>::from_der(key).ok()?;
            ("RSA", bit_length(*numbers.first()?)?, MIN_MODULUS_BITS)
        }
        "1.2.840.10040.4.1" => {
            let (prime, _) = UintRef::from_der_partial(public.algorithm.parameters()?.data).ok()?;
            ("DSA", bit_length(prime)?, MIN_MODULUS_BITS)
        }
        "1.2.840.10045.2.1" => ("ECDSA", ECPoint::from(key).key_size(), MIN_CURVE_BITS),
        _ => return None,
    };
    (bits < minimum).then_some(Weakness::Key {
        algorithm,
        bits,
        minimum,
    })
}

fn bit_length(number: UintRef) -> Option<usize> {
    let (first, rest) = number.as_bytes().split_first()?;
    Some(rest.len() * 8 + first.checked_ilog2()? as usize + 1)
}

/// Rejects a named curve that clients do not offer. An unnamed curve passes, as it may be a good
/// one.
fn rare_curve(leaf: &X509Certificate) -> Option<Weakness> {
    let parameters = leaf.public_key().algorithm.parameters();
    let named = parameters.filter(|it| it.tag() == Tag::Oid)?;
    let curve = named.as_oid().ok()?;
    (!TLS_CURVES.contains(&curve.to_id_string().as_str())).then_some(Weakness::Curve)
}

fn weak_digest(certificate: &X509Certificate) -> Option<Weakness> {
    let signature = &certificate.signature_algorithm;
    let mut oid = signature.algorithm.to_id_string();
    if oid == RSA_PSS {
        let parameters = RsaSsaPssParams::try_from(signature.parameters()?).ok()?;
        oid = parameters.hash_algorithm_oid().to_id_string();
    }
    let digest = match oid.as_str() {
        "1.2.840.113549.1.1.2" => "MD2",
        "1.2.840.113549.1.1.3" => "MD4",
        "1.2.840.113549.1.1.4" => "MD5",
        // With RSA in two spellings, with ECDSA, with DSA, and alone as a parameter of RSA-PSS.
        "1.2.840.113549.1.1.5"
        | "1.3.14.3.2.29"
        | "1.2.840.10045.4.1"
        | "1.2.840.10040.4.3"
        | "1.3.14.3.2.26" => "SHA-1",
        "1.3.36.3.3.1.2" => "RIPEMD-160",
        _ => return None,
    };
    (!is_self_signed(certificate)).then_some(Weakness::Digest(digest))
}

/// Compares names and key identifiers without verifying the signature, as OpenSSL does.
fn is_self_signed(certificate: &X509Certificate) -> bool {
    let (mut own, mut signer) = (None, None);
    for extension in certificate.extensions() {
        match extension.parsed_extension() {
            ParsedExtension::SubjectKeyIdentifier(id) => own = Some(id),
            ParsedExtension::AuthorityKeyIdentifier(id) => signer = id.key_identifier.as_ref(),
            _ => {}
        }
    }
    certificate.subject() == certificate.issuer()
        && own.zip(signer).is_none_or(|(own, signer)| own == signer)
}
