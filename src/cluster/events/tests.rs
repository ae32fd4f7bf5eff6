use std::io;

use jiff::SignedDuration;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::prelude::*;

use super::layer::MAX_MESSAGE_BYTES;
use super::repeats::REMEMBERED;
use super::*;
use crate::model::Name;

/// What is queued by `log`, with the log itself switched off.
fn queued(log: impl FnOnce()) -> Vec<Record> {
    let (events, mut queue) = channel();
    let silent = tracing_subscriber::fmt::layer().with_writer(io::sink);
    let subscriber = tracing_subscriber::registry()
        .with(silent.with_filter(LevelFilter::OFF))
        .with(events);
    tracing::subscriber::with_default(subscriber, log);
    std::iter::from_fn(|| queue.records.try_recv().ok()).collect()
}

fn record(message: &str, second: usize) -> Record {
    Record {
        ingress: Name::new("shop", "web"),
        message: message.to_owned(),
        at: Timestamp::UNIX_EPOCH + SignedDuration::from_secs(second.try_into().unwrap()),
        ..Record::default()
    }
}

#[test]
fn records_about_an_ingress_become_events_whatever_the_log_filter() {
    let ingress = Name::new("shop", "web");
    let records = queued(|| {
        tracing::info!(%ingress, uid = "1", reason = "Created", "Serving on {}", 80);
        tracing::warn!(%ingress, "No reason, no Event");
        tracing::warn!(%ingress, uid = "1", reason = "Failed", error = %"a \"b\"", "Cannot");
    });
    let seen: Vec<_> = (records.iter())
        .map(|it| (it.warning, it.reason.as_str(), it.message.as_str()))
        .collect();
    let expected = [
        (false, "Created", "Serving on 80"),
        (true, "Failed", "Cannot error=a \"b\""),
    ];
    assert_eq!(seen, expected);
    assert!((records.iter()).all(|it| it.ingress == ingress && it.uid == "1"));
}

#[test]
fn a_flood_fills_the_queue_and_no_more() {
    let records = queued(|| {
        for _ in 0..2 * QUEUE_LENGTH {
            tracing::info!(ingress = "a/b", uid = "1", reason = "Waiting", "Still");
        }
    });
    assert_eq!(records.len(), QUEUE_LENGTH);
}

#[test]
fn a_long_message_keeps_both_its_ends() {
    let body = "€".repeat(MAX_MESSAGE_BYTES);
    let text = format!("POST {body} fix");
    let records = queued(|| tracing::warn!(ingress = "a/b", uid = "1", reason = "F", "{text}"));
    let message = &records[0].message;
    assert!((MAX_MESSAGE_BYTES - 8..=MAX_MESSAGE_BYTES).contains(&message.len()));
    assert!(message.starts_with("POST €") && message.ends_with("€ fix"));
}

#[test]
fn a_repeat_is_counted_even_under_a_new_request_id() {
    let failure = |status, n: u8| format!("{status} (req-0000000{n}-aaaa-bbbb-cccc-123456789012)");
    let mut repeats = Repeats::default();
    let name = repeats.count(&record(&failure(503, 1), 1)).name.clone();
    let other = repeats.count(&record(&failure(500, 2), 1));
    assert!(other.count == 1 && other.name != name);
    let again = repeats.count(&record(&failure(503, 3), 9));
    assert_eq!((&again.name, again.count), (&name, 2));
    assert_eq!(again.first.as_second(), 1);
}

#[test]
fn the_event_not_seen_for_longest_is_forgotten_first() {
    let mut repeats = Repeats::default();
    for n in 0..REMEMBERED {
        repeats.count(&record(&n.to_string(), n));
    }
    let mut count = |message| repeats.count(&record(message, REMEMBERED)).count;
    assert_eq!(["0", "new", "0", "1"].map(&mut count), [2, 1, 3, 1]);
}

#[test]
fn the_longest_ingress_name_still_gives_a_valid_event_name() {
    let mut record = record("", 1_800_000_000);
    record.ingress.name = "a-".repeat(126) + "a";
    let name = Repeats::default().count(&record).name.clone();
    assert!(name.len() <= 253 && !name.contains("-."), "{name}");
}
