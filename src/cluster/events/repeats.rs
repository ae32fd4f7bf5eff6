//! Remembers recent Events, so that a repeat raises a count instead of adding a line.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use jiff::Timestamp;

use super::Notice;

pub const REMEMBERED: usize = 1024;
/// Leaves room for the suffix within the 253 characters of a name.
const MAX_NAME_PREFIX: usize = 200;

#[derive(Default)]
pub struct Repeats(BTreeMap<u64, Series>);

/// One Event object.
pub struct Series {
    pub name: String,
    pub count: i32,
    pub first: Timestamp,
    last: Timestamp,
}

impl Repeats {
    pub fn count(&mut self, notice: &Notice) -> &Series {
        let key = key(notice);
        if self.0.len() >= REMEMBERED && !self.0.contains_key(&key) {
            let stalest = self.0.iter().min_by_key(|(_, series)| series.last);
            if let Some((&key, _)) = stalest {
                self.0.remove(&key);
            }
        }
        let series = self.0.entry(key).or_insert_with(|| Series {
            name: name(notice, key),
            count: 0,
            first: notice.at,
            last: notice.at,
        });
        series.count = series.count.saturating_add(1);
        series.last = notice.at;
        series
    }
}

/// The time comes first, as kubectl lists the Events of one second by name.
fn name(notice: &Notice, key: u64) -> String {
    let prefix: String = notice.ingress.name.chars().take(MAX_NAME_PREFIX).collect();
    let prefix = prefix.trim_end_matches(['-', '.']);
    format!("{prefix}.{:x}{:04x}", notice.at.as_nanosecond(), key >> 48)
}

/// Each try of a failing call has its own OpenStack request id, and is a repeat all the same.
fn key(notice: &Notice) -> u64 {
    let mut hasher = DefaultHasher::new();
    (&notice.uid, notice.warning, &notice.reason).hash(&mut hasher);
    let words = notice
        .message
        .split(|c: char| !c.is_alphanumeric() && c != '-');
    words
        .filter(|word| !is_request_id(word))
        .for_each(|word| word.hash(&mut hasher));
    hasher.finish()
}

fn is_request_id(word: &str) -> bool {
    let id = word.strip_prefix("req-").unwrap_or_default();
    id.len() == 36 && id.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}
