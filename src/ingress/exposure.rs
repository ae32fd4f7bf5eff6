//! Decides who can reach the load balancer, and which Ingresses accept that.
//!
//! An annotation that is invalid or cannot be enforced never exposes more than was exposed.

use std::collections::BTreeSet;

use ipnet::IpNet;
use itertools::Itertools;

use super::ParsedIngress;
use super::admission::Admissions;
use super::options::Setting;
use super::settings::{ALLOW_LIST, INTERNAL, SharedSettings};
use crate::balancer::{Address, Feature, is_within};
use crate::compile::Current;
use crate::model::PREFIX;
use crate::spec::{Problems, Reason, require};

const INVALID: &str = "its allow-list cannot be read";

/// An allow-list. An empty one admits everyone.
type Networks = BTreeSet<IpNet>;

pub struct Exposure<'a, 's> {
    current: &'s Current<'s>,
    shared: &'s SharedSettings<'a, 's>,
    is_public: bool,
    /// The Ingress that decides whether the load balancer is internal.
    internal_by: &'a ParsedIngress,
    pub allowed: Networks,
    /// The class or the Ingress that the allow-list comes from, for a message.
    allowed_by: String,
}

impl<'a, 's> Exposure<'a, 's> {
    pub fn new(
        current: &'s Current<'s>,
        shared: &'s SharedSettings<'a, 's>,
        address: Address,
    ) -> Self {
        let mut exposure = Self {
            current,
            shared,
            is_public: match address {
                Address::Unchanged => current.is_public(),
                address => address.is_public(),
            },
            internal_by: shared.decider_of_internal(),
            allowed: current.allow_list().cloned().unwrap_or_default(),
            allowed_by: "the allow-list in force".into(),
        };
        if let Some((by, allowed)) = exposure.choose_allow_list() {
            (exposure.allowed, exposure.allowed_by) = (allowed, shared.winner(by, ALLOW_LIST));
        }
        exposure
    }

    /// The allow-list and the Ingress that asks for it, or `None` if the one in force stays.
    ///
    /// This is the rule of [`SharedSettings`], except that the oldest Ingress cannot choose a list
    /// that would leave out another which is served.
    fn choose_allow_list(&self) -> Option<(&'a ParsedIngress, Networks)> {
        let (shared, in_force) = (self.shared, &self.allowed);
        let list_of = |by| {
            Some((
                by,
                self.enforceable(by, shared.asked_by(by, ALLOW_LIST)).ok()?,
            ))
        };
        let asked: Vec<_> = shared.keepers(ALLOW_LIST).filter_map(list_of).collect();
        if let Some(keeper) = asked.iter().find(|(_, list)| list == in_force) {
            return Some(keeper.clone());
        }
        let staying = asked.iter().filter(|(by, _)| !by.is_leaving);
        let distinct: Vec<_> = staying.unique_by(|(_, list)| list).collect();
        if distinct.is_empty() {
            let oldest = shared.oldest;
            let widens = oldest.is_solver && oldest.class_annotation(ALLOW_LIST).is_none();
            return list_of(oldest).filter(|_| !widens);
        }
        let left_out_by = |list| {
            distinct
                .iter()
                .filter(move |(_, other)| !is_within(list, other))
        };
        let is_safe = |list| left_out_by(list).all(|(_, other)| !is_within(in_force, other));
        let safe = distinct.iter().copied().filter(|(_, list)| is_safe(list));
        safe.min_by_key(|(_, list)| left_out_by(list).count())
            .cloned()
    }

    /// Leaves out or closes an Ingress that asks for less exposure than the load balancer has.
    pub fn admit(
        &self,
        ingress: &'a ParsedIngress,
        admissions: &mut Admissions<'a>,
        problems: &mut Problems,
    ) {
        if ingress.is_solver {
            return;
        }
        let internal = *ingress.setting(INTERNAL);
        let may_be_public = match internal {
            Setting::Set(internal) => !internal,
            Setting::Unset => false,
            Setting::Invalid => self.current.is_public() && self.current.serves(ingress.name()),
        };
        let by = self.internal_by;
        let is_granted = internal == *self.shared.asked_by(by, INTERNAL);
        // An invalid value leaves the address as it is, and the Ingress that decides stays served.
        let decides = is_granted && ingress.name() == by.name();
        let winner = || self.shared.winner(by, INTERNAL);
        if self.is_public && !may_be_public && !decides {
            let why = format!(
                "it is internal and {} makes the load balancer public; \
                 set {PREFIX}group: \"\" for a load balancer of its own, or {PREFIX}internal: \"false\" if it may be public",
                winner()
            );
            return admissions.leave_out(ingress, &why, problems);
        }
        if internal == Setting::Set(false) && !is_granted {
            self.shared.overrule(ingress, INTERNAL, &winner(), problems);
        }
        match self.compare_allow_list(ingress, problems) {
            Ok(true) => {}
            Ok(false) => {
                let why = format!(
                    "the load balancer admits clients that this Ingress's allow-list does not, as {} decides; \
                     set {PREFIX}group: \"\" for a load balancer of its own",
                    self.allowed_by
                );
                admissions.leave_out(ingress, &why, problems);
            }
            Err(why) => admissions.close(ingress, &why, problems),
        }
    }

    /// Returns whether the Ingress's allow-list admits all that the load balancer's does, or why
    /// it cannot be enforced. Reports a difference that only narrows who can reach the Ingress.
    fn compare_allow_list(
        &self,
        ingress: &ParsedIngress,
        problems: &mut Problems,
    ) -> Result<bool, String> {
        self.enforceable(ingress, self.shared.asked_by(ingress, ALLOW_LIST))?;
        let setting = ingress.setting(ALLOW_LIST);
        let asked = self.enforceable(ingress, setting)?;
        if !is_within(&self.allowed, &asked) {
            return if setting.is_invalid() {
                Err(INVALID.into())
            } else {
                Ok(false)
            };
        }
        if asked != self.allowed {
            (self.shared).overrule(ingress, ALLOW_LIST, &self.allowed_by, problems);
            if setting.is_unset() && !ingress.is_leaving {
                let message = format!(
                    "It has no allow-list, but only some clients can reach it: {} sets one for the whole load balancer",
                    self.allowed_by
                );
                problems.add(ingress.name(), Reason::Conflict, message);
            }
        }
        Ok(true)
    }

    /// The allow-list that honours `setting`, or why there is none.
    fn enforceable(
        &self,
        ingress: &ParsedIngress,
        setting: &Setting<Networks>,
    ) -> Result<Networks, String> {
        let context = &self.current.context;
        let mut networks = match setting {
            Setting::Unset => return Ok(Networks::new()),
            Setting::Set(networks) => networks.clone(),
            Setting::Invalid => {
                let in_force = self.current.allow_list();
                let in_force = in_force.filter(|_| self.current.serves(ingress.name()));
                return in_force.cloned().ok_or_else(|| INVALID.into());
            }
        };
        // Octavia refuses networks of the other family, and no client of that family can connect.
        let ipv4 = context.vip_subnet.addr().is_ipv4();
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
        require(context.capabilities, Feature::AllowList, "an allow-list").map(|()| networks)
    }
}
