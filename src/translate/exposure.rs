//! Who can reach the load balancer, and which Ingresses can live with that.
//!
//! An annotation that cannot be read or enforced never exposes more than was exposed.

use std::collections::BTreeSet;

use ipnet::IpNet;
use itertools::Itertools;

use super::Input;
use super::applicant::{Applicant, Standing, Wish};
use super::live::Live;
use super::problem::{Problems, Reason, require};
use super::shared::{Settled, Shared};
use super::values;
use crate::balancer::{Address, Feature, is_within};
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
    internal: Settled<'a, bool>,
    pub allowed: Networks,
    /// The class or the Ingress that the allow-list comes from, for a message.
    allowed_by: String,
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
                let message = format!(
                    "It is left out of the load balancer and its routes answer 503, because {why}"
                );
                problems.add(applicant.name, Reason::LeftOut, message);
            }
        }
    }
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
            internal: shared.internal(problems),
            allowed: live.allow_list().cloned().unwrap_or_default(),
            allowed_by: "the allow-list in force".into(),
        };
        if let Some((by, allowed)) = exposure.choose_allow_list(problems) {
            (exposure.allowed, exposure.allowed_by) = (allowed, shared.winner(by, Key::AllowList));
        }
        exposure
    }

    /// The allow-list and the Ingress that asks for it, or `None` if the one in force stays.
    ///
    /// This is the rule of [`Shared`], except that the oldest Ingress cannot choose a list that
    /// would leave out another which is served.
    fn choose_allow_list(&self, problems: &mut Problems) -> Option<(&'a Applicant<'a>, Networks)> {
        let (shared, in_force) = (self.shared, &self.allowed);
        let mut list_of = |by: &'a Applicant<'a>| {
            let wish = shared.wish_of(by, Key::AllowList, values::networks, problems);
            Some((by, self.enforceable(by, wish).ok()?))
        };
        let asked: Vec<_> = shared
            .keepers(Key::AllowList)
            .filter_map(&mut list_of)
            .collect();
        if let Some(keeper) = asked.iter().find(|(_, list)| list == in_force) {
            return Some(keeper.clone());
        }
        let staying = asked.iter().filter(|(by, _)| !by.leaving);
        if staying.clone().next().is_none() {
            let oldest = shared.oldest;
            let widens = oldest.solver && oldest.class_setting(Key::AllowList).is_none();
            return list_of(oldest).filter(|_| !widens);
        }
        let distinct: Vec<_> = staying.clone().unique_by(|(_, list)| list).collect();
        let leaves_out_nobody_served = |list: &Networks| {
            (distinct.iter())
                .all(|(_, other)| is_within(list, other) || !is_within(in_force, other))
        };
        let left_out = |list| {
            distinct
                .iter()
                .filter(|(_, other)| !is_within(list, other))
                .count()
        };
        let candidates = distinct
            .iter()
            .filter(|(_, list)| leaves_out_nobody_served(list));
        candidates
            .min_by_key(|(_, list)| left_out(list))
            .map(|&chosen| chosen.clone())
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
        let Settled { wish: settled, by } = &self.internal;
        let decides = applicant.name == by.name && internal == *settled;
        let winner = || self.shared.winner(by, Key::Internal);
        if self.public && !may_be_public && !decides {
            return Verdict::LeaveOut(format!(
                "it is internal and {} makes the load balancer public; \
                 set {PREFIX}internal: \"false\" to join, or {PREFIX}group: \"\" for a load balancer of its own",
                winner()
            ));
        }
        if internal == Wish::Set(false) && internal != *settled {
            self.shared
                .overrule(applicant, Key::Internal, &winner(), problems);
        }
        self.judge_allow_list(applicant, problems)
            .unwrap_or_else(Verdict::Close)
    }

    fn judge_allow_list(
        &self,
        applicant: &Applicant,
        problems: &mut Problems,
    ) -> Result<Verdict, String> {
        if self.shared.is_bound_by_class(applicant) {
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
            self.shared
                .overrule(applicant, Key::AllowList, &self.allowed_by, problems);
            if applicant.entry(Key::AllowList).is_none() && !applicant.leaving {
                let message = format!(
                    "It has no allow-list, but only some clients can reach it: {} sets one for the whole load balancer",
                    self.allowed_by
                );
                problems.add(applicant.name, Reason::Conflict, message);
            }
            return Ok(Verdict::Admit);
        }
        if unreadable {
            return Err(UNREADABLE.into());
        }
        Ok(Verdict::LeaveOut(format!(
            "{} lets in addresses that its own allow-list does not; \
             give every Ingress of the group that list, or set {PREFIX}group: \"\" for a load balancer of its own",
            self.allowed_by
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
