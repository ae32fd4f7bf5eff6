//! What this cloud's Octavia can do.

use std::fmt;

/// The minor number of Octavia's API: `Version(12)` is 2.12.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u16);

impl Version {
    pub fn has(self, feature: Feature) -> bool {
        self >= feature.since().0
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "2.{}", self.0)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feature {
    /// PKCS#12 secrets. Queens reads them too, but reports the same version as Pike, which breaks.
    Certificates,
    /// List calls that filter, at a cost in line with their size. Pike's load every relation.
    CheapLists,
    Timeouts,
    ForwardedProto,
    Flavors,
    BackendTls,
    Redirects,
    AllowList,
    AvailabilityZones,
    /// Batch updates without members, which earlier releases answer with a 500.
    EmptyBatches,
    TlsVersions,
    Http2,
    Hsts,
    /// A populated create that keeps all its listeners. Up to 2023.1 it could lose some.
    FaithfulCreate,
    CertificatesWithoutCommonName,
    /// An allow-list in a populated create. Dalmatian has it, but reports Caracal's version.
    AllowListInCreate,
}

impl Feature {
    /// The first version that is certain to have the feature, and its OpenStack release.
    pub fn since(self) -> (Version, &'static str) {
        let (minor, release) = match self {
            Self::Certificates | Self::CheapLists | Self::Timeouts | Self::ForwardedProto => {
                (1, "Rocky")
            }
            Self::Flavors => (6, "Stein"),
            Self::BackendTls => (8, "Stein"),
            Self::Redirects => (9, "Stein"),
            Self::AllowList => (12, "Train"),
            Self::AvailabilityZones | Self::EmptyBatches => (14, "Ussuri"),
            Self::TlsVersions => (17, "Victoria"),
            Self::Http2 => (20, "Victoria"),
            Self::Hsts | Self::FaithfulCreate => (27, "2023.2"),
            Self::CertificatesWithoutCommonName => (28, "2024.1"),
            Self::AllowListInCreate => (29, "2025.1"),
        };
        (Version(minor), release)
    }
}

/// The features in use: those of the API version, less any that are turned off or were refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    pub version: Version,
    pub populated_create: bool,
    pub batch_members: bool,
    /// The largest request body, in bytes.
    pub body_limit: usize,
}

impl Capabilities {
    /// Every feature that `version` may offer.
    pub fn of(version: Version) -> Self {
        Self {
            version,
            populated_create: true,
            batch_members: true,
            body_limit: 114_688,
        }
    }

    pub fn has(&self, feature: Feature) -> bool {
        self.version.has(feature)
    }
}
