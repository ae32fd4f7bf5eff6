//! Looks up keys in a stack of layers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::error::{Error, Origin, Warning};
use super::keys;
use super::values::Parser;

/// The keys of one file, or of the environment.
#[derive(Default)]
pub struct Layer {
    pub entries: BTreeMap<String, Entry>,
    pub warnings: Vec<Warning>,
}

pub struct Entry {
    pub values: Vec<String>,
    pub origin: Origin,
}

impl Layer {
    /// Stores `value`, unless it is empty or the key has one already.
    pub fn set(&mut self, key: String, value: String, origin: Origin) {
        if !value.trim().is_empty() {
            let values = vec![value];
            self.entries.entry(key).or_insert(Entry { values, origin });
        }
    }
}

pub struct Settings {
    pub config_file: PathBuf,
    /// The layers, in order of precedence.
    pub layers: Vec<Layer>,
}

impl Settings {
    pub fn entry(&self, key: &str) -> Option<&Entry> {
        self.layers.iter().find_map(|layer| layer.entries.get(key))
    }

    /// Picks one of several alternative keys: the first that is set in the highest layer with any.
    /// This keeps a stray `OS_PROJECT_ID` from overruling the file's `project-name`.
    pub fn choose<'k>(&self, keys: &[&'k str]) -> Option<&'k str> {
        self.layers.iter().find_map(|layer| {
            let mut keys = keys.iter().copied();
            keys.find(|key| layer.entries.contains_key(*key))
        })
    }

    /// Lists each key inside `section`, both in full and without the section.
    pub fn keys_under(&self, section: &str) -> impl Iterator<Item = (&str, &str)> {
        let all = self.layers.iter().flat_map(|layer| layer.entries.keys());
        all.filter_map(move |key| Some((key.as_str(), keys::within(section, key)?)))
    }

    pub fn list<T>(&self, key: &str, parse: Parser<T>) -> Result<Option<Vec<T>>, Error> {
        let Some(entry) = self.entry(key) else {
            return Ok(None);
        };
        let values = entry.values.iter().map(|value| parse(value));
        let values = values.collect::<Result<_, _>>();
        values.map(Some).map_err(|expected| Error::Interpret {
            origin: entry.origin.clone(),
            key: key.to_owned(),
            expected,
        })
    }

    pub fn get<T>(&self, key: &str, parse: Parser<T>) -> Result<Option<T>, Error> {
        Ok(self.list(key, parse)?.and_then(|mut values| values.pop()))
    }

    pub fn get_or<T>(&self, key: &str, parse: Parser<T>, default: T) -> Result<T, Error> {
        Ok(self.get(key, parse)?.unwrap_or(default))
    }

    pub fn require<T>(&self, key: &str, parse: Parser<T>) -> Result<T, Error> {
        self.get(key, parse)?.ok_or_else(|| self.missing(&[key]))
    }

    /// The error for a config that has none of `keys`.
    pub fn missing(&self, keys: &[&str]) -> Error {
        let mut warnings = self.layers.iter().flat_map(|layer| &layer.warnings);
        let misspelt = warnings.find(|warning| {
            let meant = |nearest| keys.iter().any(|key| key.starts_with(nearest));
            warning.nearest.is_some_and(meant)
        });
        Error::Require {
            path: self.config_file.clone(),
            what: keys.join(" or "),
            misspelt: misspelt.cloned().map(Box::new),
        }
    }

    pub fn into_warnings(self) -> Vec<Warning> {
        let layers = self.layers.into_iter();
        layers.flat_map(|layer| layer.warnings).collect()
    }
}
