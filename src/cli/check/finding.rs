//! What `check` found, and how it is printed.

use std::fmt::{self, Display};

use crate::cli::output::{BAD, GOOD, WARNING, count};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Severity {
    Good,
    /// The check was not run, because of the config or of another finding.
    Skipped,
    /// Some Ingresses would not work, or the result is uncertain.
    Warning,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    severity: Severity,
    check: String,
    detail: String,
    fix: Option<String>,
}

/// The name of one check. Its methods build findings, and require a fix for a failure or a warning.
#[derive(Clone, Copy)]
pub struct Check<'a>(pub &'a str);

impl Check<'_> {
    pub fn good(self, detail: impl Display) -> Finding {
        self.found(Severity::Good, detail, None)
    }

    pub fn skipped(self, why: impl Display) -> Finding {
        self.found(Severity::Skipped, why, None)
    }

    pub fn warning(self, detail: impl Display, fix: impl Display) -> Finding {
        self.found(Severity::Warning, detail, Some(fix.to_string()))
    }

    pub fn failure(self, detail: impl Display, fix: impl Display) -> Finding {
        self.found(Severity::Failure, detail, Some(fix.to_string()))
    }

    fn found(self, severity: Severity, detail: impl Display, fix: Option<String>) -> Finding {
        Finding {
            severity,
            check: self.0.to_owned(),
            detail: detail.to_string(),
            fix,
        }
    }
}

impl Finding {
    pub fn has_failed(&self) -> bool {
        self.severity == Severity::Failure
    }

    /// Turns a failure into a warning, for a feature that only some Ingresses need.
    pub fn at_most_a_warning(mut self) -> Self {
        if self.has_failed() {
            self.severity = Severity::Warning;
        }
        self
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (style, word) = match self.severity {
            Severity::Good => (GOOD, "ok"),
            Severity::Skipped => (anstyle::Style::new(), "skip"),
            Severity::Warning => (WARNING, "warn"),
            Severity::Failure => (BAD, "FAIL"),
        };
        let (check, detail) = (&self.check, &self.detail);
        write!(f, "{style}{word:<4}{style:#}  {check:<19}  {detail}")?;
        match &self.fix {
            Some(fix) => write!(f, "\n{:27}{style}fix:{style:#} {fix}", ""),
            None => Ok(()),
        }
    }
}

pub fn summary(findings: &[Finding]) -> String {
    let with = |severity| findings.iter().filter(|it| it.severity == severity).count();
    let failures = count(with(Severity::Failure), "failure");
    format!("{failures}, {}.", count(with(Severity::Warning), "warning"))
}

#[cfg(test)]
pub fn render(findings: impl IntoIterator<Item = Finding>) -> String {
    use itertools::Itertools;
    crate::cli::output::plain(findings.into_iter().join("\n"))
}
