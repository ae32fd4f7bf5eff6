//! A certificate chain with its private key.

use std::fmt;

use jiff::Timestamp;

#[derive(Clone, PartialEq, Eq)]
pub struct Certificate {
    /// 32 hex digits of a digest over the whole chain.
    pub fingerprint: String,
    pub not_after: Timestamp,
    pkcs12: Vec<u8>,
}

impl Certificate {
    /// Key and chain as Octavia reads them.
    pub fn pkcs12(&self) -> &[u8] {
        &self.pkcs12
    }
}

impl fmt::Debug for Certificate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Certificate({})", self.fingerprint)
    }
}
