//! Delays the adoption of the Go controller's load balancer where following the Ingress would
//! surprise a user who only swapped the image.

use super::ParsedIngress;
use super::admission::{Admission, Admissions};
use crate::balancer::{Address, Port};
use crate::compile::Current;

/// Why the load balancer is not adopted yet, and what the user can do about it.
pub fn objection(
    current: &Current,
    ingresses: &[&ParsedIngress],
    admissions: &Admissions,
    address: Address,
) -> Option<&'static str> {
    let observed = current.observed;
    observed.summary().filter(|it| it.mark().is_none())?;
    let parsed = ingresses.iter().find(|it| !it.is_solver)?;
    let objections = [
        (
            admissions.of(parsed) == Admission::Closed,
            "its routes would answer 503. Correct the annotation that the RoutesClosed event names",
        ),
        (
            address == Address::Unchanged,
            "it is unclear which floating IP the Ingress asks for. Correct the annotation internal or floatingip",
        ),
        (
            current.allow_list().is_some() && parsed.setting(|it| &it.allow_list).is_unset(),
            "its listener has an allow-list and the Ingress has none. \
             Put the list into whitelist-source-range, or set that to 0.0.0.0/0",
        ),
        (
            observed.listener(Port::HTTPS).is_some()
                && parsed.ingress.tls.is_empty()
                && parsed.setting(|it| &it.ssl_redirect).is_unset(),
            "it serves HTTPS and the Ingress has no tls. \
             Add tls, or set ssl-redirect: \"false\" to move to plain HTTP",
        ),
    ];
    objections
        .into_iter()
        .find_map(|(applies, why)| applies.then_some(why))
}
