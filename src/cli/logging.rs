//! Sets up the log, on standard error.

use std::io;

use anstream::{AutoStream, ColorChoice};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::args::{Args, Command, Format};
use crate::cluster::events::{self, EventQueue};

/// Starts the log, and returns the queue of the records that become Events.
pub fn init(args: &Args) -> EventQueue {
    let level = match args.command {
        _ if args.debug => Level::DEBUG,
        None | Some(Command::DefaultBackend { .. }) => Level::INFO,
        Some(_) => Level::WARN,
    };
    // Libraries stay silent at every level, as only our own records are redacted. kube, for one,
    // logs a body that it cannot decode.
    let ours = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let log = tracing_subscriber::fmt::layer()
        .with_writer(io::stderr)
        .with_target(false);
    let log = match args.log_format {
        Format::Text => log
            .with_ansi(AutoStream::choice(&io::stderr()) != ColorChoice::Never)
            .boxed(),
        Format::Json => log.json().flatten_event(true).with_span_list(false).boxed(),
    };
    let (events, queue) = events::channel();
    tracing_subscriber::registry()
        .with(log.with_filter(ours))
        .with(events)
        .init();
    queue
}
