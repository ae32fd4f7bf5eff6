//! The command line: arguments, subcommands and wiring.

pub mod args;
mod controller;
mod logging;

use std::io;
use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{cluster, config, openstack, server};
use args::{Args, Command};

/// Why a command could not do its job.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Config(#[from] config::Error),
    #[error(transparent)]
    Tls(#[from] openstack::SetupError),
    #[error(transparent)]
    Cluster(#[from] cluster::Error),
    #[error(transparent)]
    Serve(#[from] server::Error),
    #[error("cannot listen for signals: {0}")]
    Signals(io::Error),
}

pub async fn main(args: Args) -> ExitCode {
    let events = logging::init(&args);
    let outcome = async {
        match &args.command {
            None => controller::run(&args.config_path(), events, &shutdown()?).await?,
            Some(Command::DefaultBackend { listen }) => {
                server::serve_default_backend(*listen, shutdown()?).await?
            }
            Some(_) => return Ok(ExitCode::from(2)),
        }
        Ok::<_, Error>(ExitCode::SUCCESS)
    };
    outcome.await.unwrap_or_else(|error| {
        tracing::error!("{error}");
        ExitCode::from(2)
    })
}

/// Cancelled on SIGTERM or SIGINT.
fn shutdown() -> Result<CancellationToken, Error> {
    let token = CancellationToken::new();
    for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
        let (mut signals, token) = (signal(kind).map_err(Error::Signals)?, token.clone());
        tokio::spawn(async move {
            signals.recv().await;
            token.cancel();
        });
    }
    Ok(token)
}
