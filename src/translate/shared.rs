//! The settings of the whole load balancer, which its Ingresses have to share.
//!
//! What the class sets holds. Otherwise the load balancer keeps the value that it has, for as long
//! as an Ingress on it asks for that value. When none does, the oldest Ingress on it decides.

use std::collections::BTreeSet;
use std::net::IpAddr;

use itertools::Itertools;

use super::Input;
use super::applicant::{Applicant, Wish};
use super::live::Live;
use super::problem::{Problems, Reason, require};
use super::values::{self, Parser};
use crate::balancer::{Address, Feature, ListenerSettings, Origin, Owner, Port, Tuning, is_within};
use crate::model::PREFIX;
use crate::model::annotations::Key;

/// Settles each setting, and tells those who asked for another value.
pub struct Shared<'a> {
    owner: &'a Owner,
    applicants: &'a [Applicant<'a>],
    /// The Ingresses that are on the load balancer, or could join it as it is. Solvers and canaries
    /// have no say, and those that are moving away come last.
    pub present: Vec<&'a Applicant<'a>>,
    /// The Ingress that decides when none asks for the value in force.
    pub oldest: &'a Applicant<'a>,
    /// `None` while the load balancer has no values to keep.
    pub live: Option<&'a Live<'a>>,
}

/// The value of one setting, and the Ingress that asks for it.
pub struct Settled<'a, T> {
    pub wish: Wish<T>,
    pub by: &'a Applicant<'a>,
}

impl<'a> Shared<'a> {
    pub fn new(
        owner: &'a Owner,
        applicants: &'a [Applicant<'a>],
        live: Option<&'a Live<'a>>,
    ) -> Option<Self> {
        let live = live.filter(|live| live.is_established() && owner.ingress().is_none());
        // A load balancer gets its floating IP last. Until then it only seems to be internal, except
        // to an Ingress that has been given its VIP.
        let awaits_address = live.is_some_and(|live| {
            !live.is_public()
                && applicants
                    .iter()
                    .any(|a| live.has(a.ingress) && asks_to_be_public(a))
        });
        let is_present = |a: &Applicant| {
            let fits = |live: &Live| {
                accepts_exposure(a, live) && (!awaits_address || live.has_published(a.ingress))
            };
            !is_left_out_by_class(a)
                && (live.is_some_and(|it| it.has(a.ingress))
                    || (!exposure_is_unreadable(a) && live.is_none_or(fits)))
        };
        // Without a load balancer, only an address shows that an Ingress was ever served.
        let is_new = |a: &Applicant| live.is_none() && a.ingress.addresses.is_empty();
        let rank = |a: &&Applicant| (a.solver, a.leaving, a.canary, !is_present(a), is_new(a));
        let present = applicants
            .iter()
            .filter(|a| !a.solver && !a.canary && is_present(a));
        Some(Self {
            owner,
            applicants,
            present: present.sorted_by_key(|a| a.leaving).collect(),
            oldest: applicants
                .iter()
                .min_by_key(|a| (rank(a), !is_present(a) && exposure_is_unreadable(a)))?,
            live,
        })
    }

    /// What the Ingress asks for. In a group, its class's annotations are binding, not defaults.
    pub fn wish_of<T>(
        &self,
        applicant: &Applicant,
        key: Key,
        parse: Parser<T>,
        problems: &mut Problems,
    ) -> Wish<T> {
        if self.is_bound_by_class(applicant) {
            (applicant.class_wish(key, parse, problems))
                .or_else(|| applicant.own_wish(key, parse, problems))
        } else {
            applicant.wish(key, parse, problems)
        }
    }

    pub fn is_bound_by_class(&self, applicant: &Applicant) -> bool {
        applicant.solver || self.owner.ingress().is_none()
    }

    /// The Ingresses that can keep the value in force. One that is moving away has another class
    /// perhaps, so it cannot keep a value against this one's.
    pub fn keepers(&self, key: Key) -> impl Iterator<Item = &'a Applicant<'a>> {
        let class_decides = !self.oldest.leaving && self.oldest.class_setting(key).is_some();
        let present = self.present.iter().copied();
        present.filter(move |a| self.live.is_some() && !(a.leaving && class_decides))
    }

    /// Applies the rule. `is_in_force` tells whether the load balancer has a value now, or has the
    /// default for `None`. An Ingress whose value cannot be read keeps the one in force.
    pub fn decide<T>(
        &self,
        key: Key,
        parse: Parser<T>,
        is_in_force: impl Fn(Option<&T>) -> bool,
        problems: &mut Problems,
    ) -> Settled<'a, T> {
        let keeper = |by| {
            let wish = self.wish_of(by, key, parse, &mut Problems::default());
            let rank = match &wish {
                Wish::Set(value) => is_in_force(Some(value)).then_some(0),
                Wish::Unset => is_in_force(None).then_some(1),
                Wish::Invalid => Some(2),
            };
            rank.map(|rank| (rank, by))
        };
        let keeper = self
            .keepers(key)
            .filter_map(keeper)
            .min_by_key(|(rank, _)| *rank);
        let by = keeper.map_or(self.oldest, |(_, by)| by);
        let wish = self.wish_of(by, key, parse, problems);
        Settled { wish, by }
    }

    /// The class or the Ingress that the value of `key` comes from, for a message.
    pub fn winner(&self, by: &Applicant, key: Key) -> String {
        match by.class_setting(key) {
            Some(class) if self.is_bound_by_class(by) => format!("IngressClass {class}"),
            _ => format!("Ingress {}", by.name),
        }
    }

    pub fn overrule(&self, loser: &Applicant, key: Key, winner: &str, problems: &mut Problems) {
        if let Some(entry) = loser.entry(key).filter(|_| !loser.solver && !loser.leaving) {
            let message = format!(
                "The annotation {} has no effect: {winner} decides this for the whole load balancer",
                entry.name,
            );
            problems.add(loser.name, Reason::Conflict, message);
        }
    }

    pub fn internal(&self, problems: &mut Problems) -> Settled<'a, bool> {
        let is_public = self.live.is_some_and(Live::is_public);
        let is_in_force = |internal: Option<&bool>| is_public == (internal == Some(&false));
        self.decide(Key::Internal, values::boolean, is_in_force, problems)
    }

    /// The address, and whether to keep it.
    pub fn address(&self, problems: &mut Problems) -> (Address, bool) {
        let internal = self.internal(problems).wish;
        // In a group, an Ingress that names no address asks for the one that it has.
        let attached = self.live.and_then(Live::attached);
        let is_in_force = |named: Option<&IpAddr>| {
            attached.is_some_and(|ip| named.is_none_or(|named| *named == ip.address))
        };
        let mut named = self.settle(Key::FloatingIp, values::address, is_in_force, problems);
        // A typo keeps the floating IP that is there, but does not keep the others from getting one.
        if named.wish.is_invalid() && attached.is_none() && internal == Wish::Set(false) {
            let mut others = self
                .present
                .iter()
                .filter(|it| !it.leaving)
                .map(|&by| Settled {
                    wish: self.wish_of(
                        by,
                        Key::FloatingIp,
                        values::address,
                        &mut Problems::default(),
                    ),
                    by,
                });
            named = others.find(|it| !it.wish.is_invalid()).unwrap_or(named);
        }
        let Settled { wish: named, by } = named;
        if let (Wish::Unset, Wish::Set(_)) = (&internal, &named) {
            let message = format!(
                "The annotation {PREFIX}floatingip has no effect without {PREFIX}internal: \"false\""
            );
            problems.add(by.name, Reason::IgnoredAnnotation, message);
        }
        let inherited = attached
            .filter(|ip| !ip.is_marked_for(self.owner))
            .map(|ip| ip.address);
        // What is attached may be the address that was meant, so it is kept.
        let meant = named.is_invalid() && internal == Wish::Set(true);
        let address = match (internal, named) {
            (Wish::Set(true), Wish::Invalid) => Address::Internal,
            (Wish::Invalid, _) | (_, Wish::Invalid) => Address::Unchanged,
            (Wish::Set(false), Wish::Set(address)) => Address::Named(address),
            (Wish::Set(false), Wish::Unset) => inherited.map_or(Address::Allocated, Address::Named),
            (_, Wish::Set(address)) => Address::InternalBeside(address),
            (_, Wish::Unset) => Address::Internal,
        };
        // Keeping an address harms nobody, and releasing it cannot be undone.
        let keeps = |a: &&Applicant| {
            let keep = self.wish_of(a, Key::KeepFloatingIp, values::boolean, problems);
            matches!(keep, Wish::Set(true) | Wish::Invalid)
        };
        let keeps = self.applicants.iter().filter(keeps).count() > 0;
        // Whoever names the allocated address counts on it, also while another Ingress decides.
        let is_named = |ip: IpAddr| {
            let unreported = &mut Problems::default();
            (self.applicants.iter())
                .any(|it| it.wish(Key::FloatingIp, values::address, unreported) == Wish::Set(ip))
        };
        let allocated = attached.filter(|_| inherited.is_none());
        (
            address,
            keeps || meant || allocated.is_some_and(|ip| is_named(ip.address)),
        )
    }

    pub fn replace_on_error(&self, problems: &mut Problems) -> bool {
        self.settle(Key::ReplaceOnError, values::boolean, |_| false, problems)
            .wish
            == Wish::Set(true)
    }

    pub fn flavor_id(&self, input: &Input, problems: &mut Problems) -> Option<String> {
        let settled = self.settle(Key::FlavorId, values::flavor_id, |_| false, problems);
        let by = settled.by;
        let asked = settled
            .if_supported(input, Feature::Flavors, Key::FlavorId, problems)
            .value();
        if let (Some(_), Some(built)) = (&asked, &input.observed.load_balancer)
            && built.summary.flavor_id != asked
        {
            let message = format!(
                "The annotation {PREFIX}flavor-id has no effect: \
                 a load balancer keeps the flavor that it was created with"
            );
            problems.add(by.name, Reason::IgnoredAnnotation, message);
        }
        let configured = input.settings.flavor_id.clone();
        asked.or(configured.filter(|_| input.capabilities.has(Feature::Flavors)))
    }

    /// The settings of port 443, without the allow-list. An unreadable value changes nothing.
    pub fn listener(
        &self,
        input: &Input,
        live: &Live,
        problems: &mut Problems,
    ) -> ListenerSettings {
        let built = input.observed.load_balancer.as_ref();
        let created = built.is_none_or(|it| it.origin() == Origin::Created);
        let before = live.tuning();
        let mut number =
            |feature, key, parse, before| self.tuning(input, feature, key, parse, before, problems);
        let hsts_max_age = number(
            Feature::Hsts,
            Key::HstsMaxAge,
            values::seconds as Parser<u32>,
            before.hsts_max_age,
        );
        let mut timeout = |key, before| number(Feature::Timeouts, key, values::timeout, before);
        let tuning = Tuning {
            timeout_client_data: timeout(Key::TimeoutClientData, before.timeout_client_data),
            timeout_member_data: timeout(Key::TimeoutMemberData, before.timeout_member_data),
            timeout_member_connect: timeout(
                Key::TimeoutMemberConnect,
                before.timeout_member_connect,
            ),
            timeout_tcp_inspect: timeout(Key::TimeoutTcpInspect, before.timeout_tcp_inspect),
            hsts_max_age,
            tls_versions: self.tuning(
                input,
                Feature::TlsVersions,
                Key::TlsVersions,
                values::tls_versions,
                before.tls_versions,
                problems,
            ),
            alpn_protocols: (created && input.capabilities.has(Feature::Http2))
                .then(|| ["h2", "http/1.1", "http/1.0"].map(String::from).into()),
        };

        let mut forwarded_headers = BTreeSet::new();
        let is_in_force =
            |forward: Option<&bool>| *forward.unwrap_or(&created) == live.forwards_headers();
        let forward = self.settle(
            Key::ForwardedHeaders,
            values::boolean,
            is_in_force,
            problems,
        );
        if forward.wish.value().unwrap_or(created) {
            forwarded_headers.extend(["X-Forwarded-For", "X-Forwarded-Port"].map(String::from));
            if input.capabilities.has(Feature::ForwardedProto) {
                forwarded_headers.insert("X-Forwarded-Proto".into());
            }
        }
        ListenerSettings {
            allowed: BTreeSet::new(),
            forwarded_headers,
            tuning,
        }
    }

    /// As [`Self::decide`], and tells the Ingresses that asked for another value.
    fn settle<T: PartialEq>(
        &self,
        key: Key,
        parse: Parser<T>,
        is_in_force: impl Fn(Option<&T>) -> bool,
        problems: &mut Problems,
    ) -> Settled<'a, T> {
        let settled = self.decide(key, parse, is_in_force, problems);
        for applicant in self.applicants {
            let wish = applicant.own_wish(key, parse, problems);
            if matches!(wish, Wish::Set(_)) && wish != settled.wish {
                self.overrule(applicant, key, &self.winner(settled.by, key), problems);
            }
        }
        settled
    }

    /// One field of [`Tuning`], which has the value `before` now.
    fn tuning<T: PartialEq>(
        &self,
        input: &Input,
        feature: Feature,
        key: Key,
        parse: Parser<T>,
        before: Option<T>,
        problems: &mut Problems,
    ) -> Option<T> {
        // Without port 443, the fields that only it has are not in force, not even as defaults.
        let has_field =
            feature == Feature::Timeouts || input.observed.listener(Port::HTTPS).is_some();
        let settled = self.settle(
            key,
            parse,
            |value| has_field && value == before.as_ref(),
            problems,
        );
        match settled.if_supported(input, feature, key, problems) {
            Wish::Invalid => before,
            wish => wish.value(),
        }
    }
}

impl<T> Settled<'_, T> {
    /// The value, unless the cloud is too old for it.
    fn if_supported(
        self,
        input: &Input,
        feature: Feature,
        key: Key,
        problems: &mut Problems,
    ) -> Wish<T> {
        let Some(entry) = self.by.entry(key) else {
            return self.wish;
        };
        match require(input.capabilities, feature, entry.name) {
            Ok(()) => self.wish,
            Err(lack) => {
                let message = format!("The annotation {lack}; it has no effect");
                problems.add(self.by.name, Reason::Unsupported, message);
                Wish::Unset
            }
        }
    }
}

fn asks_to_be_public(applicant: &Applicant) -> bool {
    applicant.wish(Key::Internal, values::boolean, &mut Problems::default()) == Wish::Set(false)
}

/// Whether the load balancer, as it is, exposes the Ingress no more than it asks for.
fn accepts_exposure(applicant: &Applicant, live: &Live) -> bool {
    let unreported = &mut Problems::default();
    let asked = applicant
        .wish(Key::AllowList, values::networks, unreported)
        .value()
        .unwrap_or_default();
    (!live.is_public() || asks_to_be_public(applicant))
        && (asked.iter().any(|it| it.prefix_len() == 0)
            || is_within(live.allow_list().unwrap_or(&BTreeSet::new()), &asked))
}

/// Whether the Ingress asks for less exposure than its class gives.
fn is_left_out_by_class(applicant: &Applicant) -> bool {
    let unreported = &mut Problems::default();
    let internal = [Applicant::own_wish, Applicant::class_wish]
        .map(|wish| wish(applicant, Key::Internal, values::boolean, unreported));
    let lists = [Applicant::own_wish, Applicant::class_wish]
        .map(|wish| wish(applicant, Key::AllowList, values::networks, unreported));
    internal == [Wish::Set(true), Wish::Set(false)]
        || matches!(lists, [Wish::Set(own), Wish::Set(of_class)] if !is_within(&of_class, &own))
}

fn exposure_is_unreadable(applicant: &Applicant) -> bool {
    let unreported = &mut Problems::default();
    (applicant.wish(Key::Internal, values::boolean, unreported)).is_invalid()
        || (applicant.wish(Key::FloatingIp, values::address, unreported)).is_invalid()
        || (applicant.wish(Key::AllowList, values::networks, unreported)).is_invalid()
}

/// The settings of port 443, less those that Octavia takes only with TLS.
pub fn without_tls(mut settings: ListenerSettings) -> ListenerSettings {
    settings.tuning.hsts_max_age = None;
    settings.tuning.tls_versions = None;
    settings.tuning.alpn_protocols = None;
    settings
}
