//! One Ingress that asks for a place on the load balancer, with its annotations read.

use super::ParsedIngress;
use super::problem::{Problems, Reason, quote};
use super::rules::{self, PathMatch};
use super::values::{self, Parser};
use crate::balancer::Owner;
use crate::model::annotations::{Annotations, Entry, Key, Stray};
use crate::model::{Ingress, IngressClass, Name, PREFIX, Path};

/// What an annotation asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Wish<T> {
    Unset,
    Invalid,
    Set(T),
}

impl<T> Wish<T> {
    pub fn value(self) -> Option<T> {
        match self {
            Self::Set(value) => Some(value),
            Self::Unset | Self::Invalid => None,
        }
    }

    pub fn is_invalid(&self) -> bool {
        matches!(self, Self::Invalid)
    }

    pub fn or_else(self, other: impl FnOnce() -> Self) -> Self {
        match self {
            Self::Unset => other(),
            _ => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    Open,
    /// Its routes keep their places and answer 503.
    Closed,
    /// It asks for less exposure than the load balancer has. Its routes keep their places and answer
    /// 503, and it gets no pools, no new certificate and no new address.
    LeftOut,
}

pub struct Applicant<'a> {
    pub ingress: &'a Ingress,
    pub name: &'a Name,
    pub leaving: bool,
    /// See [`is_solver`].
    pub solver: bool,
    pub canary: bool,
    pub standing: Standing,
    pub own: Annotations<'a>,
    class: Option<(&'a str, Annotations<'a>)>,
}

impl<'a> Applicant<'a> {
    pub fn new(ingress: &'a Ingress, class: Option<&'a IngressClass>, leaving: bool) -> Self {
        let own = Annotations::read(&ingress.annotations);

        Self {
            ingress,
            name: &ingress.name,
            leaving,
            solver: is_solver(ingress),
            canary: own.is_canary(),
            standing: Standing::Open,
            own,
            class: class.map(|class| (class.name.as_str(), Annotations::read(&class.annotations))),
        }
    }

    /// In the order in which they win conflicts: the oldest first.
    pub fn ranked(participants: &'a [ParsedIngress]) -> Vec<Self> {
        let mut applicants: Vec<_> = participants
            .iter()
            .map(|p| Self::new(&p.ingress, p.class.as_deref(), p.leaving))
            .collect();
        applicants.sort_by_key(|a| (a.canary, a.ingress.created, a.name));
        applicants
    }

    /// What the Ingress asks for, else its class.
    pub fn wish<T>(&self, key: Key, parse: Parser<T>, problems: &mut Problems) -> Wish<T> {
        self.own_wish(key, parse, problems)
            .or_else(|| self.class_wish(key, parse, problems))
    }

    pub fn own_wish<T>(&self, key: Key, parse: Parser<T>, problems: &mut Problems) -> Wish<T> {
        self.parse(self.own.get(key), None, parse, problems)
    }

    pub fn class_wish<T>(&self, key: Key, parse: Parser<T>, problems: &mut Problems) -> Wish<T> {
        match &self.class {
            Some((class, annotations)) => {
                self.parse(annotations.get(key), Some(class), parse, problems)
            }
            None => Wish::Unset,
        }
    }

    /// The annotation behind [`Self::wish`].
    pub fn entry(&self, key: Key) -> Option<Entry<'a>> {
        self.own
            .get(key)
            .or_else(|| self.class.as_ref()?.1.get(key))
    }

    /// The name of its class, if that sets `key`.
    pub fn class_setting(&self, key: Key) -> Option<&'a str> {
        let (class, annotations) = self.class.as_ref()?;
        annotations.get(key).map(|_| *class)
    }

    pub fn owner(&self, problems: &mut Problems) -> Option<Owner> {
        let Name { namespace, name } = self.name.clone();
        let of_class = self.class_wish(Key::Group, values::group, problems);
        match self.wish(Key::Group, values::group, problems) {
            Wish::Invalid => None,
            Wish::Set(name) if !name.is_empty() => Some(match of_class {
                Wish::Set(shared) if shared == name => Owner::ClassGroup { name },
                _ => Owner::Group { namespace, name },
            }),
            _ => Some(Owner::Ingress { namespace, name }),
        }
    }

    /// The annotation that makes this path a pattern, which no rule may be made of.
    pub fn pattern_annotation(&self, path: &Path) -> Option<&'a str> {
        let of_class = self.class.as_ref().and_then(|(_, class)| class.patterns);
        let annotation = self.own.patterns.or(of_class).or(self.own.guard);
        annotation.filter(|_| rules::is_pattern(&path.path))
    }

    /// The object of this name in its namespace.
    pub fn neighbour(&self, name: &str) -> Name {
        Name::new(&self.name.namespace, name)
    }

    pub fn close(&mut self, why: &str, problems: &mut Problems) {
        self.standing = self.standing.max(Standing::Closed);
        let message = format!("Its routes stay closed and answer 503, because {why}");
        problems.add(self.name, Reason::RoutesClosed, message);
    }

    /// Reports what sets nothing here, and closes the routes if it was meant to protect them.
    pub fn vet(&mut self, problems: &mut Problems) {
        if let Some(why) = &self.ingress.unreadable {
            let message = format!("Its spec cannot be read, so it has no routes: {why}");
            problems.add(self.name, Reason::UnreadableIngress, message);
        }
        self.owner(problems);
        let own = self.own.strays.iter().map(|stray| (*stray, None));
        let of_class = (self.class.iter().filter(|_| !self.solver))
            .flat_map(|(class, read)| read.strays.iter().map(|stray| (*stray, Some(*class))));
        for (stray, class) in own.chain(of_class).collect::<Vec<_>>() {
            match stray {
                Stray::Unknown(name, nearest) => {
                    let hint = nearest.map(|known| format!("; did you mean {PREFIX}{known}?"));
                    let (name, hint) = (place(name, class), hint.unwrap_or_default());
                    let message = format!("The annotation {name} is unknown{hint}");
                    problems.add(self.name, Reason::UnknownAnnotation, message);
                }
                Stray::Ignored(name) => {
                    let message = format!("The annotation {} has no effect", place(name, class));
                    problems.add(self.name, Reason::IgnoredAnnotation, message);
                }
                Stray::Unenforced(name) => {
                    let name = place(name, class);
                    let why = format!("Octavia cannot enforce {name}; remove it to open them");
                    self.close(&why, problems);
                }
            }
        }
    }

    fn parse<T>(
        &self,
        entry: Option<Entry>,
        class: Option<&str>,
        parse: Parser<T>,
        problems: &mut Problems,
    ) -> Wish<T> {
        let Some(entry) = entry else {
            return Wish::Unset;
        };
        parse(entry).map(Wish::Set).unwrap_or_else(|fault| {
            let (value, name) = (quote(entry.value), place(entry.name, class));
            let message = format!("The value {value} of {name} {fault}");
            problems.add(self.name, Reason::InvalidAnnotation, message);
            Wish::Invalid
        })
    }
}

/// Whether it answers an ACME challenge and nothing else. Anyone can set the label, so that alone
/// earns no exemption.
pub fn is_solver(ingress: &Ingress) -> bool {
    let is_challenge =
        |path: &Path| PathMatch::parse(&path.path, path.kind).is_ok_and(PathMatch::is_challenge);
    ingress.acme_solver
        && ingress.default_backend.is_none()
        && ingress.tls.is_empty()
        && ingress.paths().all(is_challenge)
}

fn place(annotation: &str, class: Option<&str>) -> String {
    match class {
        Some(class) => format!("{annotation} on IngressClass {class}"),
        None => annotation.to_owned(),
    }
}
