//! Where an Ingress and the Go controller's load balancer disagree, and following the Ingress
//! would surprise whoever only swapped the image.

use super::applicant::{Applicant, Standing};
use super::live::Live;
use crate::balancer::{Address, Observed, Port};
use crate::model::annotations::Key;

/// Why the load balancer is not adopted yet, and what would settle it.
pub fn objection(
    observed: &Observed,
    live: &Live,
    applicants: &[Applicant],
    address: Address,
) -> Option<&'static str> {
    observed
        .summary()
        .filter(|summary| summary.mark().is_none())?;
    let applicant = applicants.iter().find(|applicant| !applicant.solver)?;
    let lacks = |key| applicant.entry(key).is_none();
    let objections = [
        (
            applicant.standing == Standing::Closed,
            "its routes would answer 503. Mend the annotation that the RoutesClosed event names",
        ),
        (
            address == Address::Unchanged,
            "whose floating IP it has cannot be told. Mend the annotation internal or floatingip",
        ),
        (
            live.allow_list().is_some() && lacks(Key::AllowList),
            "its listener has an allow-list and the Ingress has none. \
             Put the list into whitelist-source-range, or set that to 0.0.0.0/0",
        ),
        (
            observed.listener(Port::HTTPS).is_some()
                && applicant.ingress.tls.is_empty()
                && lacks(Key::SslRedirect),
            "it serves HTTPS and the Ingress has no tls. \
             Add tls, or set ssl-redirect: \"false\" to move to plain HTTP",
        ),
    ];
    objections
        .into_iter()
        .find_map(|(applies, why)| applies.then_some(why))
}
