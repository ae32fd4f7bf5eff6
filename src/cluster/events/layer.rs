//! Picks out the log records that are about an Ingress.

use std::fmt::{self, Write};

use jiff::Timestamp;
use tokio::sync::mpsc::Sender;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::{FilterFn, Filtered};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

use crate::model::Name;

/// The longest message of an Event. It has room for a refused request's body.
pub const MAX_MESSAGE_BYTES: usize = 8 * 1024;
/// How much of a longer message's end is kept, as the fix is at the end.
const TAIL_BYTES: usize = 1024;
const CUT: &str = " [...] ";

/// Queues each record that has the fields `ingress` (`namespace/name`), `uid` and `reason`. Its
/// other fields follow the message. It leaves all other records to the other layers' filters.
pub type EventLayer<S> = Filtered<Collector, FilterFn, S>;

/// A log record that waits to be posted as an Event.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Record {
    pub ingress: Name,
    pub uid: String,
    pub warning: bool,
    pub reason: String,
    pub message: String,
    pub at: Timestamp,
}

pub struct Collector(Sender<Record>);

pub fn new<S: Subscriber + for<'a> LookupSpan<'a>>(queue: Sender<Record>) -> EventLayer<S> {
    let is_event: fn(&Metadata<'_>) -> bool = |metadata| {
        let has = |name| metadata.fields().field(name).is_some();
        metadata.is_event() && has("ingress") && has("uid") && has("reason")
    };
    Collector(queue).with_filter(FilterFn::new(is_event))
}

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Ok(place) = self.0.try_reserve() else {
            return;
        };
        let mut fields = Fields::default();
        event.record(&mut fields);
        if let Some((namespace, name)) = fields.ingress.split_once('/') {
            place.send(Record {
                ingress: Name::new(namespace, name),
                uid: fields.uid,
                warning: *event.metadata().level() <= Level::WARN,
                reason: fields.reason,
                message: cut_middle(fields.message + &fields.others),
                at: Timestamp::now(),
            });
        }
    }
}

#[derive(Default)]
struct Fields {
    ingress: String,
    uid: String,
    reason: String,
    message: String,
    others: String,
}

impl Visit for Fields {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.record_debug(field, &format_args!("{value}"));
    }

    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        // Writing to a String cannot fail.
        let _ = match field.name() {
            "ingress" => write!(self.ingress, "{value:?}"),
            "uid" => write!(self.uid, "{value:?}"),
            "reason" => write!(self.reason, "{value:?}"),
            "message" => write!(self.message, "{value:?}"),
            other => write!(self.others, " {other}={value:?}"),
        };
    }
}

fn cut_middle(message: String) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message;
    }
    let head = message.floor_char_boundary(MAX_MESSAGE_BYTES - TAIL_BYTES - CUT.len());
    let tail = message.ceil_char_boundary(message.len() - TAIL_BYTES);
    let parts = [message.get(..head), Some(CUT), message.get(tail..)];
    parts.into_iter().flatten().collect()
}
