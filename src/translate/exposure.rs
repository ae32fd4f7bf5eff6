//! Who can reach the load balancer, and which Ingresses can live with that.
//!
//! An annotation that cannot be read or enforced never exposes more than was exposed.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::Input;
use super::applicant::{Applicant, Standing, Wish};
use super::live::Live;
use super::problem::{Problems, Reason, require};
use super::shared::Shared;
use super::values;
use crate::balancer::{Address, Feature};
use crate::model::PREFIX;
use crate::model::annotations::Key;

const UNREADABLE: &str = "its allow-list cannot be read";

/// Empty admits everyone.
type Networks = BTreeSet<IpNet>;

pub struct Exposure<'a> {
    input: &'a Input<'a>,
    live: &'a Live<'a>,
    shared: &'a Shared<'a>,
    public: bool,
    pub allowed: Networks,
}

pub enum Verdict {
    Admit,
    /// With the cause.
    Close(String),
    /// With the cause.
    LeaveOut(String),
}

impl Verdict {
    pub fn apply(self, applicant: &mut Applicant, problems: &mut Problems) {
        match self {
            Self::Admit => {}
            Self::Close(why) => applicant.close(&why, problems),
            Self::LeaveOut(why) => {
                applicant.standing = Standing::LeftOut;
                let message = format!("It is left out of the load balancer, because {why}");
                problems.add(applicant.name, Reason::LeftOut, message);
            }
        }
    }
}

/// Neither a newcomer whose exposure cannot be read, nor one that asks for less than its class
/// gives, may settle that of the others.
pub fn is_unfit_to_decide(applicant: &Applicant, live: &Live) -> bool {
    let unheard = &mut Problems::default();
    let unreadable = (applicant.wish(Key::Internal, values::boolean, unheard)).is_invalid()
        || (applicant.wish(Key::FloatingIp, values::address, unheard)).is_invalid()
        || (applicant.wish(Key::AllowList, values::networks, unheard)).is_invalid();
    let class_is_public =
        applicant.class_wish(Key::Internal, values::boolean, unheard) == Wish::Set(false);
    let is_internal =
        applicant.own_wish(Key::Internal, values::boolean, unheard) == Wish::Set(true);
    let given = applicant
        .class_wish(Key::AllowList, values::networks, unheard)
        .value();
    let asked = applicant
        .own_wish(Key::AllowList, values::networks, unheard)
        .value();
    (unreadable && applicant.joined.is_none() && !live.serves(applicant.name))
        || (class_is_public && is_internal)
        || given
            .zip(asked)
            .is_some_and(|(given, asked)| !is_within(&given, &asked))
}

impl<'a> Exposure<'a> {
    pub fn new(
        input: &'a Input<'a>,
        live: &'a Live<'a>,
        shared: &'a Shared<'a>,
        address: Address,
        problems: &mut Problems,
    ) -> Self {
        let public = match address {
            Address::Allocated | Address::Named(_) => true,
            Address::Internal | Address::InternalBeside(_) => false,
            Address::Unchanged => live.is_public(),
        };
        let mut exposure = Self {
            input,
            live,
            shared,
            public,
            allowed: live.allow_list().cloned().unwrap_or_default(),
        };
        let decider = shared.decider;
        let widens = decider.solver && decider.class_setting(Key::AllowList).is_none();
        let wish = shared.wish(Key::AllowList, values::networks, problems);
        if let (false, Ok(allowed)) = (widens, exposure.enforceable(decider, wish)) {
            exposure.allowed = allowed;
        }
        exposure
    }

    pub fn judge(&self, applicant: &Applicant, problems: &mut Problems) -> Verdict {
        if applicant.solver {
            return Verdict::Admit;
        }
        let internal = applicant.wish(Key::Internal, values::boolean, problems);
        let may_be_public = match internal {
            Wish::Set(internal) => !internal,
            Wish::Unset => false,
            Wish::Invalid => self.live.is_public() && self.live.serves(applicant.name),
        };
        // An unreadable address leaves the load balancer as it is, and its decider on it.
        let settled = self.shared.wish(Key::Internal, values::boolean, problems);
        let decides = applicant.name == self.shared.decider.name && internal == settled;
        if self.public && !may_be_public && !decides {
            return Verdict::LeaveOut(format!(
                "it is internal and {} makes the load balancer public; \
                 set {PREFIX}internal: \"false\" to join",
                self.shared.winner(Key::Internal)
            ));
        }
        if internal == Wish::Set(false) && internal != settled {
            self.shared.overrule(applicant, Key::Internal, problems);
        }
        self.judge_allow_list(applicant, problems)
            .unwrap_or_else(Verdict::Close)
    }

    fn judge_allow_list(
        &self,
        applicant: &Applicant,
        problems: &mut Problems,
    ) -> Result<Verdict, String> {
        if self.shared.class_first {
            let binding = applicant.class_wish(Key::AllowList, values::networks, problems);
            self.enforceable(applicant, binding)?;
        }
        let wish = applicant.wish(Key::AllowList, values::networks, problems);
        let unreadable = wish.is_invalid();
        let asked = self.enforceable(applicant, wish)?;
        if asked == self.allowed {
            return Ok(Verdict::Admit);
        }
        if is_within(&self.allowed, &asked) {
            self.shared.overrule(applicant, Key::AllowList, problems);
            return Ok(Verdict::Admit);
        }
        if unreadable {
            return Err(UNREADABLE.into());
        }
        Ok(Verdict::LeaveOut(format!(
            "{} lets in addresses that its own allow-list does not",
            self.shared.winner(Key::AllowList)
        )))
    }

    /// The list that honours `wish`, or why there is none.
    fn enforceable(&self, applicant: &Applicant, wish: Wish<Networks>) -> Result<Networks, String> {
        let mut networks = match wish {
            Wish::Unset => return Ok(Networks::new()),
            Wish::Set(networks) => networks,
            Wish::Invalid => {
                let in_force = self.live.allow_list();
                return (in_force
                    .filter(|_| self.live.serves(applicant.name))
                    .cloned())
                .ok_or_else(|| UNREADABLE.into());
            }
        };
        // Octavia refuses networks of the other family, and no client of it can connect.
        let ipv4 = self.input.vip_subnet.addr().is_ipv4();
        networks.retain(|network| network.addr().is_ipv4() == ipv4);
        if networks.is_empty() {
            let family = if ipv4 { "IPv4" } else { "IPv6" };
            return Err(format!(
                "the load balancer's address is {family}, and the allow-list has no such network"
            ));
        }
        if networks.iter().any(|network| network.prefix_len() == 0) {
            return Ok(Networks::new());
        }
        require(self.input.capabilities, Feature::AllowList, "an allow-list").map(|()| networks)
    }
}

/// Whether `outer` admits everyone whom `inner` admits.
fn is_within(inner: &Networks, outer: &Networks) -> bool {
    if outer.is_empty() || inner.is_empty() {
        return outer.is_empty();
    }
    let outer = IpNet::aggregate(&outer.iter().copied().collect());
    inner.iter().all(|network| {
        let around = outer.partition_point(|other| other.broadcast() < network.addr());
        outer
            .get(around)
            .is_some_and(|other| other.contains(network))
    })
}
