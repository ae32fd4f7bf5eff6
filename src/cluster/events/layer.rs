//! Picks out the log records that are about an Ingress.

use std::fmt::{self, Write};

use jiff::Timestamp;
use tokio::sync::mpsc::Sender;
use tracing::field::{Field, Visit};
use tracing::{Event, Level, Metadata, Subscriber};
use tracing_subscriber::filter::{FilterFn, Filtered};
use tracing_subscriber::layer::Context;
use tracing_subscriber::registry::LookupSpan;
use tracing_subscriber::{Layer, Registry};

use super::Notice;
use crate::model::Name;

/// Room for a refused request's body.
pub(super) const MAX_MESSAGE_BYTES: usize = 8 * 1024;
/// How much of a longer message's end is kept, as the fix stands there.
const TAIL_BYTES: usize = 1024;
const CUT: &str = " [...] ";

/// Queues each record that has the fields `ingress` (`namespace/name`), `uid` and `reason`. Its
/// other fields follow the message. It leaves all other records to the other layers' filters.
pub type EventLayer<S = Registry> = Filtered<Collector, FilterFn, S>;

pub struct Collector(Sender<Notice>);

pub(super) fn new<S>(queue: Sender<Notice>) -> EventLayer<S>
where
    S: Subscriber + for<'a> LookupSpan<'a>,
{
    let is_notice: fn(&Metadata<'_>) -> bool = |metadata| {
        let has = |name| metadata.fields().field(name).is_some();
        metadata.is_event() && has("ingress") && has("uid") && has("reason")
    };
    Collector(queue).with_filter(FilterFn::new(is_notice))
}

impl<S: Subscriber> Layer<S> for Collector {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let Ok(place) = self.0.try_reserve() else {
            return;
        };
        let mut fields = Fields::default();
        event.record(&mut fields);
        if let Some((namespace, name)) = fields.ingress.split_once('/') {
            place.send(Notice {
                ingress: Name::new(namespace, name),
                uid: fields.uid,
                warning: *event.metadata().level() <= Level::WARN,
                reason: fields.reason,
                message: shorten(fields.message + &fields.others),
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
        // A String takes any write.
        let _ = match field.name() {
            "ingress" => write!(self.ingress, "{value:?}"),
            "uid" => write!(self.uid, "{value:?}"),
            "reason" => write!(self.reason, "{value:?}"),
            "message" => write!(self.message, "{value:?}"),
            other => write!(self.others, " {other}={value:?}"),
        };
    }
}

fn shorten(message: String) -> String {
    if message.len() <= MAX_MESSAGE_BYTES {
        return message;
    }
    let head = message.floor_char_boundary(MAX_MESSAGE_BYTES - TAIL_BYTES - CUT.len());
    let tail = message.ceil_char_boundary(message.len() - TAIL_BYTES);
    let parts = [message.get(..head), Some(CUT), message.get(tail..)];
    parts.into_iter().flatten().collect()
}
