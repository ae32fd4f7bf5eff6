use std::process::ExitCode;

use octavia_ingress_controller::cli::{self, args::Args};

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    cli::main(Args::from_command_line()).await
}
