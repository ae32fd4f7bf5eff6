//! The command line: arguments, subcommands and wiring.

pub mod args;
