//! Whether each Ingress's routes are open on the load balancer.

use std::collections::HashMap;

use super::ParsedIngress;
use super::options::Setting;
use super::values::BackendProtocol;
use crate::balancer::{Capabilities, Feature};
use crate::model::Name;
use crate::spec::{Problems, Reason, require};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Admission {
    #[default]
    Open,
    /// The Ingress's routes keep their places and answer 503.
    Closed,
    /// The Ingress asks for less exposure than the load balancer has. Its routes are closed, and it
    /// gets no pools, no new certificate and no new address.
    LeftOut,
}

#[derive(Default)]
pub struct Admissions<'a>(HashMap<&'a Name, Admission>);

impl<'a> Admissions<'a> {
    pub fn of(&self, ingress: &ParsedIngress) -> Admission {
        self.0.get(ingress.name()).copied().unwrap_or_default()
    }

    pub fn close(&mut self, ingress: &'a ParsedIngress, why: &str, problems: &mut Problems) {
        self.0.entry(ingress.name()).or_insert(Admission::Closed);
        let message = format!("Its routes stay closed and answer 503, because {why}");
        problems.add(ingress.name(), Reason::RoutesClosed, message);
    }

    pub fn leave_out(&mut self, ingress: &'a ParsedIngress, why: &str, problems: &mut Problems) {
        self.0.insert(ingress.name(), Admission::LeftOut);
        let message =
            format!("It is left out of the load balancer and its routes answer 503, because {why}");
        problems.add(ingress.name(), Reason::LeftOut, message);
    }

    /// Reports what is wrong with the Ingress's annotations, and closes its routes where serving
    /// them without an annotation would be unsafe or wrong.
    pub fn check(
        &mut self,
        ingress: &'a ParsedIngress,
        capabilities: &Capabilities,
        problems: &mut Problems,
    ) {
        if let Some(why) = &ingress.ingress.unreadable {
            let message = format!("Its spec cannot be read, so it has no routes: {why}");
            problems.add(ingress.name(), Reason::UnreadableIngress, message);
        }
        let class = ingress.class.iter().filter(|_| !ingress.is_solver);
        for options in class.map(|it| &it.options).chain([&*ingress.options]) {
            for (reason, message) in &options.problems {
                problems.add(ingress.name(), *reason, message);
            }
            if !options.unenforced.is_empty() {
                let why = format!(
                    "Octavia cannot enforce {}. Set up that behaviour in the application or in a \
                     proxy before it, and only then remove the annotation",
                    options.unenforced.join(" or ")
                );
                self.close(ingress, &why, problems);
            }
        }
        let protocol = match ingress.setting(|it| &it.backend_protocol) {
            _ if ingress.is_solver => Ok(()),
            Setting::Invalid => Err("its backend-protocol is not one that Octavia speaks".into()),
            Setting::Set(BackendProtocol::Https) => {
                require(capabilities, Feature::BackendTls, "backend-protocol HTTPS")
            }
            _ => Ok(()),
        };
        if let Err(why) = protocol {
            self.close(ingress, &why, problems);
        }
    }
}
