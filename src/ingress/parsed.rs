//! An Ingress with its class, parsed once for all that follows.

use std::net::IpAddr;
use std::sync::Arc;

use itertools::Itertools;

use super::annotations::Key;
use super::options::{Annotation, Field, Options, Setting};
use crate::balancer::{FloatingIp, Observed, Owner};
use crate::compile::{parse_host, parse_path};
use crate::model::{Ingress, IngressClass, Name, Path, Target};
use crate::spec::{BackendRef, Host, PathMatch, TargetType, TlsSpec, is_pattern};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsedClass {
    pub name: String,
    pub options: Options,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParsedIngress {
    pub ingress: Arc<Ingress>,
    pub options: Arc<Options>,
    pub class: Option<Arc<ParsedClass>>,
    /// True if it is a cert-manager solver that answers an ACME challenge and nothing else.
    pub is_solver: bool,
    /// True if it is frozen, or stays on this load balancer only until DNS follows its move.
    pub is_leaving: bool,
}

impl ParsedClass {
    pub fn new(
        IngressClass {
            name, annotations, ..
        }: &IngressClass,
    ) -> Self {
        let (name, options) = (name.clone(), Options::parse(annotations, Some(name)));
        Self { name, options }
    }

    /// The group that the class sets, with the floating IP that it names for that group.
    pub fn address(&self) -> Option<(Owner, IpAddr)> {
        let name = self
            .options
            .group
            .setting
            .value()
            .filter(|it| !it.is_empty())?
            .clone();
        Some((
            Owner::ClassGroup { name },
            *self.options.floating_ip.setting.value()?,
        ))
    }
}

impl ParsedIngress {
    pub fn new(ingress: Arc<Ingress>, class: Option<Arc<ParsedClass>>) -> Self {
        // Anyone can set the solver's label, so the label alone is not enough.
        let is_challenge =
            |it: &Path| parse_path(&it.path, it.kind).is_ok_and(PathMatch::is_challenge);
        Self {
            options: Options::parse(&ingress.annotations, None).into(),
            is_solver: ingress.acme_solver
                && ingress.default_backend.is_none()
                && ingress.tls.is_empty()
                && ingress.paths().all(is_challenge),
            is_leaving: false,
            ingress,
            class,
        }
    }

    /// Replaces a class that is gone by one that asks for the exposure that the load balancer has.
    /// Only the Ingress's own annotations can then take any away.
    pub fn assume_class(&mut self, observed: &Observed) {
        let allowed = observed
            .listeners()
            .iter()
            .flat_map(|it| &it.config.settings.allowed);
        let is_kept = observed.floating_ips.iter().any(FloatingIp::is_kept);
        let own = &self.options;
        let values = [
            (
                Key::Internal,
                &own.internal.name,
                observed.attached().is_none().to_string(),
            ),
            (
                Key::KeepFloatingIp,
                &own.keep_floating_ip.name,
                is_kept.to_string(),
            ),
            (
                Key::AllowList,
                &own.allow_list.name,
                allowed.unique().join(","),
            ),
        ];
        let set = values
            .into_iter()
            .filter(|(_, own, value)| own.is_empty() && !value.is_empty());
        let annotations = set
            .map(|(key, _, value)| (key.full_name(), value))
            .collect();
        let (name, options) = (String::new(), Options::parse(&annotations, None));
        self.class = Some(ParsedClass { name, options }.into());
    }

    pub fn name(&self) -> &Name {
        &self.ingress.name
    }

    /// The Ingress's own annotation, or else that of its class.
    pub fn annotation<T>(&self, field: Field<T>) -> &Annotation<T> {
        let own = field(&self.options);
        self.class_annotation(field)
            .filter(|_| own.setting.is_unset())
            .unwrap_or(own)
    }

    pub fn setting<T>(&self, field: Field<T>) -> &Setting<T> {
        &self.annotation(field).setting
    }

    /// The annotation of the Ingress's class, if the class sets it.
    pub fn class_annotation<T>(&self, field: Field<T>) -> Option<&Annotation<T>> {
        Some(field(&self.class.as_ref()?.options)).filter(|it| !it.setting.is_unset())
    }

    /// The owner of the load balancer that the Ingress asks for. `None` if its group is invalid.
    pub fn owner(&self) -> Option<Owner> {
        let group = self.setting(|it| &it.group);
        let is_of_class = self
            .class_annotation(|it| &it.group)
            .is_some_and(|it| it.setting == *group);
        match group.clone() {
            Setting::Invalid => None,
            Setting::Set(name) if name.is_empty() => Some(Owner::alone(self.name())),
            Setting::Unset => Some(Owner::alone(self.name())),
            Setting::Set(name) if is_of_class => Some(Owner::ClassGroup { name }),
            Setting::Set(name) => {
                let namespace = self.name().namespace.clone();
                Some(Owner::Group { namespace, name })
            }
        }
    }

    /// Whether the Ingress or its class names this floating IP.
    pub fn names(&self, address: IpAddr) -> bool {
        let of_class = self.class.iter().map(|it| &it.options);
        (of_class.chain([&*self.options])).any(|it| it.floating_ip.setting == Setting::Set(address))
    }

    /// The annotation that makes this path a pattern. No rule can match a pattern exactly.
    pub fn pattern_annotation(&self, path: &Path) -> Option<&str> {
        let of_class = self
            .class
            .as_ref()
            .and_then(|it| it.options.patterns.as_ref());
        let annotation = self
            .options
            .patterns
            .as_ref()
            .or(of_class)
            .or(self.options.guard.as_ref());
        annotation
            .filter(|_| is_pattern(&path.path))
            .map(String::as_str)
    }

    /// The backend for one of the Ingress's targets, unless that is no Service.
    pub fn backend<'a>(&'a self, target: &'a Target) -> Option<BackendRef<'a>> {
        let Target::Service { name, port } = target else {
            return None;
        };
        Some(BackendRef {
            source: self.name(),
            service: Name::new(&self.name().namespace, name),
            port,
            target_type: match self.setting(|it| &it.target_type) {
                Setting::Unset => Some(TargetType::NodePort),
                setting => setting.value().copied(),
            },
            weight: 1,
        })
    }

    pub fn backends(&self) -> impl Iterator<Item = BackendRef<'_>> {
        self.ingress.targets().filter_map(|it| self.backend(it))
    }

    /// The hosts of the Ingress's rules, without those that no rule can match.
    pub fn hosts(&self) -> impl Iterator<Item = Host<'_>> {
        (self.ingress.rules.iter()).filter_map(|rule| parse_host(rule.host.as_deref()).ok())
    }

    pub fn tls(&self) -> impl Iterator<Item = TlsSpec<'_>> {
        self.ingress.tls.iter().map(|tls| TlsSpec {
            source: self.name(),
            secret: tls
                .secret
                .as_ref()
                .map(|it| Name::new(&self.name().namespace, it)),
            hosts: &tls.hosts,
            is_leaving: self.is_leaving,
        })
    }
}
