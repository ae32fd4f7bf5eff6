//! A finished plan: its steps, and why they may fall short of the desired state.

use std::net::IpAddr;

use super::{Planned, Readiness, Stage, Urgency};
use crate::balancer::Id;
use crate::model::Name;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plan {
    pub steps: Vec<Planned>,
    /// Why the steps stop short of the desired state.
    pub hold: Option<Hold>,
    /// Why the desired floating IP cannot be used.
    pub address_error: Option<AddressError>,
    /// The address to publish on each source, once [`Plan::is_programmed`] holds for it.
    pub address: Option<IpAddr>,
    /// The write that Octavia has accepted and not finished. The steps assume that it succeeds.
    pub in_flight: Option<Planned>,
}

impl Plan {
    /// Whether every route answers as it should, apart from those whose steps are blocked.
    pub fn is_serving(&self) -> bool {
        let is_left = |it: &Planned| it.stage != Stage::Tidy && it.readiness != Readiness::Blocked;
        self.lacks(is_left)
    }

    /// Whether the routes of this source are in place, whatever is left to do for others.
    pub fn is_programmed(&self, source: &Name) -> bool {
        self.lacks(|planned| match (planned.urgency, &planned.source) {
            (Urgency::Drop | Urgency::Refresh, _) | (Urgency::Remove, None) => false,
            // The route goes on answering until another source's route can take over.
            (Urgency::Remove, _) if planned.readiness == Readiness::Blocked => false,
            (_, own) => own.as_ref().is_none_or(|own| own == source),
        })
    }

    /// Whether nothing but tidying is left to do for this source.
    pub fn is_done_with(&self, source: &Name) -> bool {
        self.lacks(|planned| match &planned.source {
            Some(own) => own == source && planned.stage != Stage::Tidy,
            // An existing redirect does not record its source.
            None => planned.urgency == Urgency::Remove && planned.readiness != Readiness::Blocked,
        })
    }

    /// Whether the plan is complete, and has no such step.
    fn lacks(&self, is_such: impl Fn(&Planned) -> bool) -> bool {
        self.hold.is_none() && !self.steps.iter().chain(&self.in_flight).any(is_such)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Hold {
    #[error("load balancer {0} is busy")]
    Busy(Id),
    #[error(
        "load balancer {0} is in ERROR and takes no changes. It has served, so it is left in place: \
         have the cloud's operator fail it over, or set the annotation \
         octavia.ingress.kubernetes.io/replace-on-error: \"true\" to replace it, keeping its floating IP"
    )]
    Failed(Id),
    #[error(
        "load balancer {0} has the provider ovn, which has no HTTP listeners: \
         set octavia.provider to amphora"
    )]
    Provider(Id),
    #[error(
        "load balancer {0} uses a Barbican secret that no longer exists, so any change would end \
         HTTPS or leave it stuck. It is left as it is until every TLS Secret holds a usable certificate"
    )]
    LostCertificate(Id),
    #[error(
        "the Go controller's load balancer is left as it is, and follows no change, because {0}"
    )]
    Unadopted(&'static str),
    #[error("no load balancer is built or changed until the Ingress is within the limits")]
    Oversized,
}

impl Hold {
    /// Whether the hold ends by itself.
    pub fn is_temporary(&self) -> bool {
        matches!(self, Self::Busy(_))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AddressError {
    #[error(
        "the project holds no floating IP {0}: allocate it first, or remove the floatingip annotation"
    )]
    NotHeld(IpAddr),
    #[error("floating IP {0} is in use on port {1}: name another address")]
    InUse(IpAddr, Id),
    #[error(
        "floating IP {0} belongs to another Ingress, or is kept for another namespace or cluster: \
         name another address, or clear its description if it is no longer needed there"
    )]
    Reserved(IpAddr),
    #[error("floating IP {0} is named for another load balancer, which has it first: name another")]
    NamedElsewhere(IpAddr),
    #[error("a public address needs octavia.floating-network-id in the controller's config")]
    NoNetwork,
    #[error("floating IPs are IPv4 only, so the address is the load balancer's own IPv6 one")]
    Ipv6,
}
