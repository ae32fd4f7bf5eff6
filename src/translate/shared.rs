//! The settings of the whole load balancer, which its Ingresses have to share.

use std::collections::BTreeSet;

use super::Input;
use super::applicant::{Applicant, Wish};
use super::live::Live;
use super::problem::{Problems, Reason, require};
use super::values::{self, Parser};
use crate::balancer::{Address, Feature, ListenerSettings, Origin, Owner, Tuning};
use crate::model::PREFIX;
use crate::model::annotations::Key;

/// Settles each setting, and tells those who asked for another value.
pub struct Shared<'a> {
    applicants: &'a [Applicant<'a>],
    pub decider: &'a Applicant<'a>,
    /// The class's annotations are binding, and not only defaults.
    pub class_first: bool,
}

impl<'a> Shared<'a> {
    /// The longest-standing member decides, unless it is only passing through or is `unfit`. So
    /// nobody who joins, or was left out, changes anything for the others.
    pub fn new(
        owner: &Owner,
        applicants: &'a [Applicant<'a>],
        unfit: impl Fn(&Applicant) -> bool,
    ) -> Option<Self> {
        // A tenant could backdate its joining, so across namespaces the Ingress's age counts.
        let since = |a: &Applicant| a.joined.filter(|_| owner.namespace().is_some());
        let decider = applicants.iter().min_by_key(|a| {
            (
                a.solver,
                a.leaving,
                a.canary,
                unfit(a),
                a.joined.is_none(),
                since(a),
            )
        })?;
        Some(Self {
            applicants,
            decider,
            class_first: decider.solver || !matches!(owner, Owner::Ingress { .. }),
        })
    }

    pub fn wish<T>(&self, key: Key, parse: Parser<T>, problems: &mut Problems) -> Wish<T> {
        if self.class_first {
            (self.decider.class_wish(key, parse, problems))
                .or_else(|| self.decider.own_wish(key, parse, problems))
        } else {
            self.decider.wish(key, parse, problems)
        }
    }

    /// Who has the say over `key`, for a message.
    pub fn winner(&self, key: Key) -> String {
        match self.decider.class_setting(key) {
            Some(class) if self.class_first => format!("IngressClass {class}"),
            _ => format!("Ingress {}", self.decider.name),
        }
    }

    pub fn overrule(&self, loser: &Applicant, key: Key, problems: &mut Problems) {
        if let Some(entry) = loser.entry(key).filter(|_| !loser.solver && !loser.leaving) {
            let message = format!(
                "The annotation {} has no effect: {} decides this for the whole load balancer",
                entry.name,
                self.winner(key)
            );
            problems.add(loser.name, Reason::Conflict, message);
        }
    }

    /// The address, and whether to keep it.
    pub fn address(&self, problems: &mut Problems) -> (Address, bool) {
        let internal = self.wish(Key::Internal, values::boolean, problems);
        let named = self.settle(Key::FloatingIp, values::address, problems);
        if let (Wish::Unset, Wish::Set(_)) = (&internal, &named) {
            let message = format!(
                "The annotation {PREFIX}floatingip has no effect without {PREFIX}internal: \"false\""
            );
            problems.add(self.decider.name, Reason::IgnoredAnnotation, message);
        }
        // What is attached may be the address that was meant, so it is kept.
        let meant = named.is_invalid() && internal == Wish::Set(true);
        let address = match (internal, named) {
            (Wish::Set(true), Wish::Invalid) => Address::Internal,
            (Wish::Invalid, _) | (_, Wish::Invalid) => Address::Unchanged,
            (Wish::Set(false), Wish::Set(address)) => Address::Named(address),
            (Wish::Set(false), Wish::Unset) => Address::Allocated,
            (_, Wish::Set(address)) => Address::InternalBeside(address),
            (_, Wish::Unset) => Address::Internal,
        };
        let keep = self.settle(Key::KeepFloatingIp, values::boolean, problems);
        (
            address,
            meant || matches!(keep, Wish::Set(true) | Wish::Invalid),
        )
    }

    pub fn replace_on_error(&self, problems: &mut Problems) -> bool {
        self.settle(Key::ReplaceOnError, values::boolean, problems) == Wish::Set(true)
    }

    pub fn flavor_id(&self, input: &Input, problems: &mut Problems) -> Option<String> {
        let key = Key::FlavorId;
        let asked = self.settle_feature(input, Feature::Flavors, key, values::flavor_id, problems);
        let asked = asked.value();
        if let (Some(_), Some(built)) = (&asked, &input.observed.load_balancer)
            && built.head.flavor_id != asked
        {
            let message = format!(
                "The annotation {PREFIX}flavor-id has no effect: \
                 a load balancer keeps the flavor that it was created with"
            );
            problems.add(self.decider.name, Reason::IgnoredAnnotation, message);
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
        let created = live.origin == Origin::Created;
        let before = live.tuning();
        let mut number = |feature, key, parse, before| {
            let wish = self.settle_feature(input, feature, key, parse, problems);
            value_or_kept(wish, before)
        };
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
            tls_versions: value_or_kept(
                self.settle_feature(
                    input,
                    Feature::TlsVersions,
                    Key::TlsVersions,
                    values::tls_versions,
                    problems,
                ),
                before.tls_versions,
            ),
            alpn_protocols: (created && input.capabilities.has(Feature::Http2))
                .then(|| ["h2", "http/1.1", "http/1.0"].map(String::from).into()),
        };

        let mut forwarded_headers = BTreeSet::new();
        let forward = self.settle(Key::ForwardedHeaders, values::boolean, problems);
        if forward.value().unwrap_or(created) {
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

    fn settle<T: PartialEq>(&self, key: Key, parse: Parser<T>, problems: &mut Problems) -> Wish<T> {
        let settled = self.wish(key, parse, problems);
        for applicant in self.applicants {
            let wish = applicant.own_wish(key, parse, problems);
            if matches!(wish, Wish::Set(_)) && wish != settled {
                self.overrule(applicant, key, problems);
            }
        }
        settled
    }

    fn settle_feature<T: PartialEq>(
        &self,
        input: &Input,
        feature: Feature,
        key: Key,
        parse: Parser<T>,
        problems: &mut Problems,
    ) -> Wish<T> {
        let wish = self.settle(key, parse, problems);
        let Some(entry) = self.decider.entry(key) else {
            return wish;
        };
        match require(input.capabilities, feature, entry.name) {
            Ok(()) => wish,
            Err(lack) => {
                let message = format!("The annotation {lack}; it has no effect");
                problems.add(self.decider.name, Reason::Unsupported, message);
                Wish::Unset
            }
        }
    }
}

/// The settings of port 443, less those that Octavia takes only with TLS.
pub fn without_tls(mut settings: ListenerSettings) -> ListenerSettings {
    settings.tuning.hsts_max_age = None;
    settings.tuning.tls_versions = None;
    settings.tuning.alpn_protocols = None;
    settings
}

fn value_or_kept<T>(wish: Wish<T>, before: Option<T>) -> Option<T> {
    match wish {
        Wish::Invalid => before,
        wish => wish.value(),
    }
}
