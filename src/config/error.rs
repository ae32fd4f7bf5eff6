//! The errors and warnings of a config. No message quotes a value, as any might be a password.

use std::fmt;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Why a config cannot be used. The message is complete: there is no source to print.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{origin}: {key}: cannot read {}: {cause}", path.display())]
    ReadNamed {
        origin: Origin,
        key: String,
        path: PathBuf,
        cause: io::Error,
    },
    #[error("{origin}: {problem}")]
    Parse { origin: Origin, problem: String },
    #[error("{origin}: {key}: expected {expected}")]
    Interpret {
        origin: Origin,
        key: String,
        expected: &'static str,
    },
    #[error("{}: {what} is required{}", path.display(), misspelt.as_ref().map(|w| format!(" ({w})")).unwrap_or_default())]
    Require {
        path: PathBuf,
        what: String,
        /// An unknown key that may be the missing one.
        misspelt: Option<Box<Warning>>,
    },
    #[error("found no clouds.yaml in {searched}: set openstack.clouds-file")]
    FindClouds { searched: String },
    #[error("{}: set openstack.cloud to one of the clouds in this file: [{known}]", path.display())]
    ChooseCloud { path: PathBuf, known: String },
}

/// Where a setting was written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Origin {
    File { path: Arc<Path>, line: u64 },
    Variable(&'static str),
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::File { path, line } => write!(f, "{}, line {line}", path.display()),
            Self::Variable(name) => write!(f, "variable {name}"),
        }
    }
}

/// An unknown key, which is ignored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Warning {
    pub origin: Origin,
    pub key: String,
    pub nearest: Option<&'static str>,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: unknown key {} is ignored", self.origin, self.key)?;
        match self.nearest {
            Some(nearest) => write!(f, "; did you mean {nearest}?"),
            None => Ok(()),
        }
    }
}
