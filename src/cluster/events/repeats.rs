//! Remembers recent Events, so that a repeat raises a count instead of adding a line.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;

use super::layer::Record;

pub const REMEMBERED: usize = 1024;
/// How much of the Ingress's name an Event's name takes. With the suffix, it fits 253 characters.
const MAX_NAME_PREFIX: usize = 200;

#[derive(Default)]
pub struct Repeats(BTreeMap<u64, Series>);

/// One Event object, and how often it has occurred.
pub struct Series {
    pub name: String,
    pub count: i32,
    pub first: Timestamp,
    last: Timestamp,
}

impl Repeats {
    pub fn count(&mut self, record: &Record) -> &Series {
        let key = key(record);
        if self.0.len() >= REMEMBERED && !self.0.contains_key(&key) {
            let stalest = self.0.iter().min_by_key(|(_, series)| series.last);
            if let Some((&key, _)) = stalest {
                self.0.remove(&key);
            }
        }
        let series = self.0.entry(key).or_insert_with(|| Series {
            name: name(record, key),
            count: 0,
            first: record.at,
            last: record.at,
        });
        series.count = series.count.saturating_add(1);
        series.last = record.at;
        series
    }
}

/// Names an Event. The suffix starts with the time, as kubectl sorts one second's Events by name.
fn name(record: &Record, key: u64) -> String {
    let prefix: String = record.ingress.name.chars().take(MAX_NAME_PREFIX).collect();
    let prefix = prefix.trim_end_matches(['-', '.']);
    format!("{prefix}.{:x}{:04x}", record.at.as_nanosecond(), key >> 48)
}

/// Hashes what makes two Events the same. OpenStack request ids are left out, as each retry of a
/// failing call has a new one.
fn key(record: &Record) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&record.uid, record.warning, &record.reason).hash(&mut hasher);
    let words = (record.message).split(|c: char| !c.is_alphanumeric() && c != '-');
    let words = words.filter(|word| !is_request_id(word));
    words.for_each(|word| word.hash(&mut hasher));
    hasher.finish()
}

fn is_request_id(word: &str) -> bool {
    let id = word.strip_prefix("req-").unwrap_or_default();
    id.len() == 36 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}
