//! The kinds of failed call, by what the caller should do next.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// The load balancer is not `ACTIVE`. Read its status, and wait only if it is pending.
    Locked,
    /// A pool or policy in `ERROR` refuses writes to its children until it is repaired.
    ChildInError,
    /// The object exists already or is in use. Read again.
    Conflict,
    Quota,
    Forbidden,
    NotFound,
    TooLarge,
    /// The service is throttled or overloaded, and did nothing. See [`Error::retry_after`].
    Busy,
    /// The provider lacks the feature.
    Unsupported,
    /// Pike has no batch member update.
    BatchMembersRefused,
    /// Octavia could not fetch a certificate from Barbican. This may be transient.
    CertificateUnreadable,
    /// The object has changed since the revision that was named.
    Precondition,
    Invalid,
    /// The service is not in the catalog, or not at its URL.
    NoEndpoint,
    /// Resolving, connecting or logging in failed, so the call surely had no effect.
    NotSent,
    /// A read got no usable answer.
    Unavailable,
    /// A write got no usable answer. It may have taken effect, or may yet.
    OutcomeUnknown,
}
