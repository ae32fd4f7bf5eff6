//! Decides the settings of the whole load balancer, which its Ingresses have to share.
//!
//! What the class sets holds. Otherwise the load balancer keeps the value that it has, for as long
//! as an Ingress on it asks for that value. When none does, the oldest Ingress on it decides.

use std::collections::BTreeSet;
use std::net::IpAddr;

use ipnet::IpNet;
use itertools::Itertools;

use super::ParsedIngress;
use super::options::{Field, Setting};
use crate::balancer::{Address, Feature, ListenerSettings, Origin, Owner, Port, Tuning, is_within};
use crate::compile::{Context, Current};
use crate::model::PREFIX;
use crate::spec::{Problems, Reason, require};

pub const INTERNAL: Field<bool> = |it| &it.internal;
pub const ALLOW_LIST: Field<BTreeSet<IpNet>> = |it| &it.allow_list;
const FLOATING_IP: Field<IpAddr> = |it| &it.floating_ip;

pub struct SharedSettings<'a, 's> {
    owner: &'s Owner,
    ingresses: &'s [&'a ParsedIngress],
    /// The Ingresses that are on the load balancer, or could join it as it is. Solvers and canaries
    /// do not decide, and Ingresses that are moving away come last.
    present: Vec<&'a ParsedIngress>,
    /// The Ingress that decides when none asks for the value in force.
    pub oldest: &'a ParsedIngress,
    /// `None` while the load balancer has no values to keep.
    current: Option<&'s Current<'s>>,
}

impl<'a, 's> SharedSettings<'a, 's> {
    /// `ingresses` are sorted from the oldest on. Without any, there is nothing to decide.
    pub fn new(
        owner: &'s Owner,
        ingresses: &'s [&'a ParsedIngress],
        current: Option<&'s Current<'s>>,
    ) -> Option<Self> {
        let current = current.filter(|it| it.observed.is_answering() && owner.ingress().is_none());
        // A load balancer gets its floating IP last. Until then it only seems to be internal, except
        // to an Ingress whose status has its VIP.
        let awaits_address = current.is_some_and(|current| {
            !current.is_public()
                && (ingresses.iter()).any(|it| current.has(it.name()) && asks_to_be_public(it))
        });
        let is_present = |parsed: &ParsedIngress| {
            let fits = |current: &Current| {
                let vip = current.observed.summary().and_then(|it| it.vip);
                accepts_exposure(parsed, current)
                    && (!awaits_address || vip.is_some_and(|it| parsed.ingress.shows(it)))
            };
            !is_left_out_by_class(parsed)
                && (current.is_some_and(|it| it.has(parsed.name()))
                    || (!has_invalid_exposure(parsed) && current.is_none_or(fits)))
        };
        let all = ingresses.iter().copied();
        let oldest = all.clone().min_by_key(|it| {
            // Without a load balancer, only an address shows that an Ingress was ever served.
            let is_new = current.is_none() && it.ingress.addresses.is_empty();
            let is_absent = !is_present(it);
            let role = (it.is_solver, it.is_leaving, it.options.is_canary);
            (
                role,
                is_absent,
                is_new,
                is_absent && has_invalid_exposure(it),
            )
        })?;
        let present = all.filter(|it| !it.is_solver && !it.options.is_canary && is_present(it));
        Some(Self {
            owner,
            ingresses,
            present: present.sorted_by_key(|it| it.is_leaving).collect(),
            oldest,
            current,
        })
    }

    /// What the Ingress asks for. In a group, its class's annotations are binding, not defaults.
    pub fn asked_by<'i, T>(&self, ingress: &'i ParsedIngress, field: Field<T>) -> &'i Setting<T> {
        match ingress.class_annotation(field) {
            Some(of_class) if self.is_bound_by_class(ingress) => &of_class.setting,
            _ => ingress.setting(field),
        }
    }

    fn is_bound_by_class(&self, ingress: &ParsedIngress) -> bool {
        ingress.is_solver || self.owner.ingress().is_none()
    }

    /// The Ingresses that can keep the value in force. One that is moving away may have another
    /// class now, so it cannot keep a value against the group's class.
    pub fn keepers<T>(&self, field: Field<T>) -> impl Iterator<Item = &'a ParsedIngress> {
        let class_decides =
            !self.oldest.is_leaving && self.oldest.class_annotation(field).is_some();
        let present = self.present.iter().copied();
        present.filter(move |it| self.current.is_some() && !(it.is_leaving && class_decides))
    }

    /// The Ingress whose value holds. `is_in_force` tells whether the load balancer has a value
    /// now, or has the default for `None`. An invalid value keeps the one in force.
    fn decider<T>(
        &self,
        field: Field<T>,
        is_in_force: impl Fn(Option<&T>) -> bool,
    ) -> &'a ParsedIngress {
        let rank = |by: &ParsedIngress| match self.asked_by(by, field) {
            Setting::Set(value) => is_in_force(Some(value)).then_some(0),
            Setting::Unset => is_in_force(None).then_some(1),
            Setting::Invalid => Some(2),
        };
        let keepers = self.keepers(field).filter_map(|by| Some((rank(by)?, by)));
        keepers
            .min_by_key(|(rank, _)| *rank)
            .map_or(self.oldest, |(_, by)| by)
    }

    /// Returns the Ingress whose value holds and that value, and reports a conflict on each
    /// Ingress that asked for another.
    fn decide<T: PartialEq>(
        &self,
        field: Field<T>,
        is_in_force: impl Fn(Option<&T>) -> bool,
        problems: &mut Problems,
    ) -> (&'a ParsedIngress, &'a Setting<T>) {
        let by = self.decider(field, is_in_force);
        let setting = self.asked_by(by, field);
        for ingress in self.ingresses {
            let own = &field(&ingress.options).setting;
            if own.value().is_some() && own != setting {
                self.overrule(ingress, field, &self.winner(by, field), problems);
            }
        }
        (by, setting)
    }

    /// The class or the Ingress that a value comes from, for a message.
    pub fn winner<T>(&self, by: &ParsedIngress, field: Field<T>) -> String {
        match by.class.as_ref().zip(by.class_annotation(field)) {
            Some((class, _)) if self.is_bound_by_class(by) => {
                format!("IngressClass {}", class.name)
            }
            _ => format!("Ingress {}", by.name()),
        }
    }

    /// Reports that an Ingress's annotation has no effect.
    pub fn overrule<T>(
        &self,
        loser: &ParsedIngress,
        field: Field<T>,
        winner: &str,
        problems: &mut Problems,
    ) {
        let name = &loser.annotation(field).name;
        if !name.is_empty() && !loser.is_solver && !loser.is_leaving {
            let message = format!(
                "The annotation {name} has no effect: {winner} decides this for the whole load balancer. \
                 Agree on one value, or set {PREFIX}group: \"\" for a load balancer of its own"
            );
            problems.add(loser.name(), Reason::Conflict, message);
        }
    }

    pub fn decider_of_internal(&self) -> &'a ParsedIngress {
        let is_public = self.current.is_some_and(Current::is_public);
        self.decider(INTERNAL, |internal| is_public == (internal == Some(&false)))
    }

    /// Decides the address, and whether to keep an allocated one after use.
    pub fn address(&self, problems: &mut Problems) -> (Address, bool) {
        let internal = *self.asked_by(self.decider_of_internal(), INTERNAL);
        // In a group, an Ingress that names no address asks for the one that the group has.
        let attached = self.current.and_then(|it| it.observed.attached());
        let is_in_force = |named: Option<&IpAddr>| {
            attached.is_some_and(|ip| named.is_none_or(|named| *named == ip.address))
        };
        let (mut by, named) = self.decide(FLOATING_IP, is_in_force, problems);
        // A typo keeps the floating IP that is there, but does not keep the group from getting one.
        if named.is_invalid() && attached.is_none() && internal == Setting::Set(false) {
            let is_valid = |it: &&ParsedIngress| {
                !it.is_leaving && !self.asked_by(it, FLOATING_IP).is_invalid()
            };
            by = self.present.iter().copied().find(is_valid).unwrap_or(by);
        }
        let named = *self.asked_by(by, FLOATING_IP);
        if internal.is_unset() && named.value().is_some() {
            let message = format!(
                "The annotation {PREFIX}floatingip has no effect without {PREFIX}internal: \"false\""
            );
            problems.add(by.name(), Reason::IgnoredAnnotation, message);
        }
        let inherited = attached
            .filter(|ip| !ip.is_marked_for(self.owner))
            .map(|ip| ip.address);
        let address = match (internal, named) {
            (Setting::Set(true), Setting::Invalid) => Address::Internal,
            (Setting::Invalid, _) | (_, Setting::Invalid) => Address::Unchanged,
            (Setting::Set(false), Setting::Set(address)) => Address::Named(address),
            (Setting::Set(false), Setting::Unset) => {
                inherited.map_or(Address::Allocated, Address::Named)
            }
            (_, Setting::Set(address)) => Address::InternalBeside(address),
            (_, Setting::Unset) => Address::Internal,
        };
        // Releasing an address cannot be undone. So it is kept if any Ingress asks for that or
        // names it, and if an invalid name may have meant it.
        let allocated = attached.filter(|_| inherited.is_none());
        let keeps = |it: &&ParsedIngress| {
            matches!(
                self.asked_by(it, |it| &it.keep_floating_ip),
                Setting::Set(true) | Setting::Invalid
            ) || allocated.is_some_and(|ip| it.setting(FLOATING_IP).value() == Some(&ip.address))
        };
        let may_be_meant = named.is_invalid() && internal == Setting::Set(true);
        (address, may_be_meant || self.ingresses.iter().any(keeps))
    }

    pub fn replace_on_error(&self, problems: &mut Problems) -> bool {
        let (_, setting) = self.decide(|it| &it.replace_on_error, |_| false, problems);
        *setting == Setting::Set(true)
    }

    /// The flavor that an annotation asks for.
    pub fn flavor_id(&self, context: &Context, problems: &mut Problems) -> Option<String> {
        let field: Field<String> = |it| &it.flavor_id;
        let (by, setting) = self.decide(field, |_| false, problems);
        check_support(by, field, Feature::Flavors, context, problems)?;
        let asked = setting.value()?;
        if (context.observed.summary()).is_some_and(|it| it.flavor_id.as_ref() != Some(asked)) {
            let message = format!(
                "The annotation {PREFIX}flavor-id has no effect: \
                 a load balancer keeps the flavor that it was created with"
            );
            problems.add(by.name(), Reason::IgnoredAnnotation, message);
        }
        Some(asked.clone())
    }

    /// The settings of both listeners, without the allow-list. Port 80 drops those for TLS later.
    /// `in_force` has the values to keep.
    pub fn listener(
        &self,
        context: &Context,
        in_force: &Current,
        problems: &mut Problems,
    ) -> ListenerSettings {
        let built = context.observed.load_balancer.as_ref();
        let is_created = built.is_none_or(|it| it.origin() == Origin::Created);
        let before = in_force.tuning();
        let mut timeout =
            |field, before| self.tuning(context, Some(Feature::Timeouts), field, before, problems);
        let tuning = Tuning {
            timeout_client_data: timeout(|it| &it.timeout_client_data, before.timeout_client_data),
            timeout_member_data: timeout(|it| &it.timeout_member_data, before.timeout_member_data),
            timeout_member_connect: timeout(
                |it| &it.timeout_member_connect,
                before.timeout_member_connect,
            ),
            timeout_tcp_inspect: timeout(|it| &it.timeout_tcp_inspect, before.timeout_tcp_inspect),
            hsts_max_age: self.tuning(
                context,
                Some(Feature::Hsts),
                |it| &it.hsts_max_age,
                before.hsts_max_age,
                problems,
            ),
            tls_versions: self.tuning(
                context,
                Some(Feature::TlsVersions),
                |it| &it.tls_versions,
                before.tls_versions,
                problems,
            ),
            alpn_protocols: (is_created && context.capabilities.has(Feature::Http2))
                .then(|| ["h2", "http/1.1", "http/1.0"].map(String::from).into()),
        };

        let forwards = |value: Option<&bool>| *value.unwrap_or(&is_created);
        let is_in_force = |value: Option<&bool>| forwards(value) == in_force.forwards_headers();
        let (_, setting) = self.decide(|it| &it.forwarded_headers, is_in_force, problems);
        let mut forwarded_headers = BTreeSet::new();
        if forwards(setting.value()) {
            forwarded_headers.extend(["X-Forwarded-For", "X-Forwarded-Port"].map(String::from));
            if context.capabilities.has(Feature::ForwardedProto) {
                forwarded_headers.insert("X-Forwarded-Proto".into());
            }
        }
        ListenerSettings {
            allowed: BTreeSet::new(),
            forwarded_headers,
            tuning,
        }
    }

    /// Decides one field of [`Tuning`], which has the value `before` now. An invalid value keeps
    /// that. `feature` is `None` for a field that every release has.
    fn tuning<T: Clone + PartialEq + 'a>(
        &self,
        context: &Context,
        feature: Option<Feature>,
        field: Field<T>,
        before: Option<T>,
        problems: &mut Problems,
    ) -> Option<T> {
        // Without port 443, a field for TLS has no value to keep.
        let is_for_tls = matches!(feature, Some(Feature::Hsts | Feature::TlsVersions));
        let has_field = !is_for_tls || context.observed.listener(Port::HTTPS).is_some();
        let (by, setting) = self.decide(field, |it| has_field && it == before.as_ref(), problems);
        feature.map_or(Some(()), |it| {
            check_support(by, field, it, context, problems)
        })?;
        setting
            .value()
            .cloned()
            .or(before.filter(|_| setting.is_invalid()))
    }
}

/// Returns `None`, and reports it, if the Ingress has an annotation that this cloud is too old for.
fn check_support<T>(
    by: &ParsedIngress,
    field: Field<T>,
    feature: Feature,
    context: &Context,
    problems: &mut Problems,
) -> Option<()> {
    let name = &by.annotation(field).name;
    let lack = require(context.capabilities, feature, name).err();
    let Some(lack) = lack.filter(|_| !name.is_empty()) else {
        return Some(());
    };
    let message = format!("The annotation {lack}; it has no effect");
    problems.add(by.name(), Reason::Unsupported, message);
    None
}

fn asks_to_be_public(ingress: &ParsedIngress) -> bool {
    *ingress.setting(INTERNAL) == Setting::Set(false)
}

/// Whether the load balancer, as it is, exposes the Ingress no more than it asks for.
fn accepts_exposure(ingress: &ParsedIngress, current: &Current) -> bool {
    let admits_all = |asked: &BTreeSet<IpNet>| {
        asked.iter().any(|it| it.prefix_len() == 0)
            || current.allow_list().is_some_and(|it| is_within(it, asked))
    };
    (!current.is_public() || asks_to_be_public(ingress))
        && ingress.setting(ALLOW_LIST).value().is_none_or(admits_all)
}

/// Whether the Ingress asks for less exposure than its class gives.
fn is_left_out_by_class(ingress: &ParsedIngress) -> bool {
    ingress.class.as_ref().is_some_and(|class| {
        let both = [&*ingress.options, &class.options];
        both.map(|it| it.internal.setting) == [Setting::Set(true), Setting::Set(false)]
            || matches!(both.map(|it| it.allow_list.setting.value()), [Some(own), Some(of_class)] if !is_within(of_class, own))
    })
}

fn has_invalid_exposure(ingress: &ParsedIngress) -> bool {
    ingress.setting(INTERNAL).is_invalid()
        || ingress.setting(FLOATING_IP).is_invalid()
        || ingress.setting(ALLOW_LIST).is_invalid()
}
