//! What `check` found, and how it is printed.

use std::fmt::{self, Display};

use crate::cli::output::{BAD, DOUBTFUL, GOOD, count};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Good,
    /// Not tried, for a reason that has its own finding or is in the config.
    Skipped,
    /// Some Ingresses would not work, or it cannot be told.
    Warning,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub verdict: Verdict,
    subject: String,
    detail: String,
    fix: Option<String>,
}

/// What is checked. Nothing can fail or warn without a fix.
#[derive(Clone, Copy)]
pub struct Subject<'a>(pub &'a str);

impl Subject<'_> {
    pub fn good(self, detail: impl Display) -> Finding {
        self.found(Verdict::Good, detail, None)
    }

    pub fn skipped(self, why: impl Display) -> Finding {
        self.found(Verdict::Skipped, why, None)
    }

    pub fn warning(self, detail: impl Display, fix: impl Display) -> Finding {
        self.found(Verdict::Warning, detail, Some(fix.to_string()))
    }

    pub fn failure(self, detail: impl Display, fix: impl Display) -> Finding {
        self.found(Verdict::Failure, detail, Some(fix.to_string()))
    }

    fn found(self, verdict: Verdict, detail: impl Display, fix: Option<String>) -> Finding {
        Finding {
            verdict,
            subject: self.0.to_owned(),
            detail: detail.to_string(),
            fix,
        }
    }
}

impl Finding {
    pub fn has_failed(&self) -> bool {
        self.verdict == Verdict::Failure
    }

    /// For something that only some Ingresses need.
    pub fn at_most_a_warning(mut self) -> Self {
        if self.has_failed() {
            self.verdict = Verdict::Warning;
        }
        self
    }
}

impl Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (style, word) = match self.verdict {
            Verdict::Good => (GOOD, "ok"),
            Verdict::Skipped => (anstyle::Style::new(), "skip"),
            Verdict::Warning => (DOUBTFUL, "warn"),
            Verdict::Failure => (BAD, "FAIL"),
        };
        let (subject, detail) = (&self.subject, &self.detail);
        write!(f, "{style}{word:<4}{style:#}  {subject:<19}  {detail}")?;
        match &self.fix {
            Some(fix) => write!(f, "\n{:27}{style}fix:{style:#} {fix}", ""),
            None => Ok(()),
        }
    }
}

pub fn summary(findings: &[Finding]) -> String {
    let with = |verdict| findings.iter().filter(|it| it.verdict == verdict).count();
    let failures = count(with(Verdict::Failure), "failure");
    format!("{failures}, {}.", count(with(Verdict::Warning), "warning"))
}

#[cfg(test)]
pub fn shown(findings: impl IntoIterator<Item = Finding>) -> String {
    use itertools::Itertools;
    crate::cli::output::plain(findings.into_iter().join("\n"))
}
