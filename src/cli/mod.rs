//! The command line: arguments, subcommands and wiring.

pub mod args;
mod check;
mod cleanup;
mod controller;
mod error;
mod logging;
mod output;
mod plan;
mod release;
mod setup;
mod status;

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::server;
use args::{Args, Command};
use error::Error;

/// Exits with 1 if `check` finds a failure or `plan` a step, and with 2 on any error.
pub async fn main(args: Args) -> ExitCode {
    match run(&args).await {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::from(1),
        Err(error) => {
            tracing::error!("{error}");
            ExitCode::from(2)
        }
    }
}

/// Runs the command. Returns false if `check` found a failure or `plan` a step.
async fn run(args: &Args) -> Result<bool, Error> {
    let events = logging::init(args);
    let config = &args.config_path();
    match &args.command {
        Some(Command::Check) => return check::run(config).await,
        Some(Command::Plan { files }) => return plan::run(config, files).await,
        Some(Command::Status { output }) => status::run(config, *output).await?,
        Some(Command::Cleanup { yes }) => cleanup::run(config, *yes).await?,
        Some(Command::Release { yes }) => release::run(config, *yes).await?,
        Some(Command::Completions { shell }) => {
            output::print(String::from_utf8_lossy(&args::completions(*shell)))?;
        }
        Some(Command::DefaultBackend { listen }) => {
            server::serve_default_backend(*listen, shutdown()?).await?;
        }
        None => controller::run(config, events, &shutdown()?).await?,
    }
    Ok(true)
}

/// Returns a token that is cancelled on SIGTERM or SIGINT.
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
