//! Defines the command line's flags and subcommands.

use std::path::{Path, PathBuf};
use std::{env, ffi::OsString, net::SocketAddr};

use clap::builder::BoolishValueParser;
use clap::{Arg, ArgAction, CommandFactory, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;

const NAME: &str = env!("CARGO_PKG_NAME");

/// The version and the commit, as `--version` prints them.
pub const VERSION: &str = concat!(env!("CARGO_PKG_VERSION"), " (", env!("BUILD_ORIGIN"), ")");

/// Turns Kubernetes Ingresses into OpenStack Octavia load balancers.
///
/// Without a command, it runs the controller.
#[derive(Clone, Debug, PartialEq, Eq, Parser)]
#[command(name = NAME, version = VERSION, args = klog_flags(), args_override_self = true)]
pub struct Args {
    #[command(subcommand)]
    pub command: Option<Command>,

    /// The configuration file [default: ~/.ingress_openstack.yaml]
    #[arg(long, global = true, value_name = "FILE")]
    #[arg(env = "OCTAVIA_INGRESS_CONFIG")]
    config: Option<PathBuf>,

    /// Log each OpenStack request and answer, without credentials or keys
    #[arg(long, global = true, action = ArgAction::Set, value_parser = BoolishValueParser::new())]
    #[arg(num_args = 0..=1, require_equals = true, value_name = "true|false")]
    #[arg(default_value = "false", default_missing_value = "true")]
    #[arg(hide_default_value = true, hide_possible_values = true)]
    pub debug: bool,

    /// How to write the log
    #[arg(long, global = true, default_value = "text", value_name = "FORMAT")]
    pub log_format: Format,
}

/// What to do instead of running the controller.
#[derive(Clone, Debug, PartialEq, Eq, Subcommand)]
pub enum Command {
    /// Try everything that the controller needs, and say how to fix what fails
    ///
    /// Writes nothing to the cloud. Exits with 1 if anything fails.
    Check,
    /// Print the steps that the controller would take now
    ///
    /// Writes nothing. Exits with 0 if there are no steps, 1 if there are some, and 2 on an error.
    Plan {
        /// Plan as if these manifests were applied; may be repeated, and - is standard input
        #[arg(short = 'f', long = "filename", value_name = "FILE")]
        files: Vec<PathBuf>,
    },
    /// Show each Ingress's load balancer, address, member health and certificate expiry
    Status {
        /// How to print it
        #[arg(short, long, default_value = "text", value_name = "FORMAT")]
        output: Format,
    },
    /// List this cluster's cloud objects, and with --yes delete them
    ///
    /// Needs no cluster if the configuration sets cluster-id.
    Cleanup {
        /// Delete them
        #[arg(long)]
        yes: bool,
    },
    /// List the controller's finalizers, and with --yes remove them
    ///
    /// For uninstalling. The cloud objects stay, and go on serving.
    Release {
        /// Remove them
        #[arg(long)]
        yes: bool,
    },
    /// Answer 404 to everything but /healthz; needs no configuration
    DefaultBackend {
        /// The address and port to listen on
        #[arg(long, default_value = "0.0.0.0:8080", value_name = "ADDRESS")]
        listen: SocketAddr,
    },
    /// Print the completion script for a shell
    Completions { shell: Shell },
}

/// Output for people, or for programs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Text,
    Json,
}

impl Args {
    /// Reads the process's arguments. On a mistake, `--help` or `--version`, prints and exits.
    pub fn from_command_line() -> Self {
        Self::parse_from(without_repeated_program(env::args_os()))
    }

    /// The configuration file: the one given, else the one that the Go controller reads.
    pub fn config_path(&self) -> PathBuf {
        self.config.clone().unwrap_or_else(|| {
            let home = env::home_dir().unwrap_or_default();
            home.join(".ingress_openstack.yaml")
        })
    }
}

/// The completion script for `shell`.
pub fn completions(shell: Shell) -> Vec<u8> {
    // clap_complete offers hidden flags too, so it gets a command without them.
    let full = Args::command();
    let mut visible = clap::Command::new(NAME)
        .version(VERSION)
        .args(full.get_arguments().filter(|arg| !arg.is_hide_set()))
        .subcommands(full.get_subcommands());
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible, NAME, &mut script);
    script
}

/// Drops a first argument that is the binary's path. The Go controller's manifests start `args`
/// with it, and an image with an entrypoint passes it on.
fn without_repeated_program(
    args: impl IntoIterator<Item = OsString>,
) -> impl Iterator<Item = OsString> {
    let is_program = |arg: &OsString| {
        !arg.as_encoded_bytes().starts_with(b"-") && Path::new(arg).ends_with(NAME)
    };
    let mut args = args.into_iter().peekable();
    let program = args.next();
    args.next_if(is_program);
    program.into_iter().chain(args)
}

/// The logging flags that the Go controller takes from klog, spelled with `-` or `_`. All ignored.
fn klog_flags() -> impl Iterator<Item = Arg> {
    let flag = |name: &'static str| Arg::new(name).long(name).hide(true);
    let switches = [
        flag("add-dir-header").alias("add_dir_header"),
        flag("alsologtostderr"),
        flag("logtostderr"),
        flag("one-output").alias("one_output"),
        flag("skip-headers").alias("skip_headers"),
        flag("skip-log-headers").alias("skip_log_headers"),
    ];
    let valued = [
        flag("log-backtrace-at").alias("log_backtrace_at"),
        flag("log-dir").alias("log_dir"),
        flag("log-file").alias("log_file"),
        flag("log-file-max-size").alias("log_file_max_size"),
        flag("log-flush-frequency").alias("log_flush_frequency"),
        flag("stderrthreshold"),
        flag("v").short('v'),
        flag("vmodule"),
    ];
    switches
        .into_iter()
        .map(|switch| switch.num_args(0..=1).require_equals(true))
        .chain(valued)
}

#[cfg(test)]
mod tests {
    use clap::error::ErrorKind;

    use super::*;

    fn parse(line: &str) -> Result<Args, clap::Error> {
        let words = [NAME].into_iter().chain(line.split_whitespace());
        Args::try_parse_from(without_repeated_program(words.map(OsString::from)))
    }

    fn command(line: &str) -> Command {
        parse(line).unwrap().command.unwrap()
    }

    #[test]
    fn the_go_controllers_arguments_run_the_controller() {
        let plain = parse("--config /etc/config/ingress.yaml").unwrap();
        assert_eq!(plain.command, None);
        for extra in [
            "",
            "--debug=false",
            "-v=4 --vmodule=controller=5 --log-flush-frequency=5s --logtostderr",
            "--v=2 --v 3 -v 4 --logtostderr=false --alsologtostderr --stderrthreshold=INFO",
            "--log_dir /var/log --log-file=a.log --log_file_max_size=0 --log_backtrace_at=:0",
            "--add_dir_header --one-output=true --skip_headers --skip-log-headers",
        ] {
            let line = format!("/bin/{NAME} {extra} --config=/etc/config/ingress.yaml");
            assert_eq!(parse(&line).unwrap(), plain, "{line}");
        }
    }

    #[test]
    fn debug_takes_a_value_only_after_an_equals_sign() {
        let alone = ["--debug", "--debug=true", "--debug=1"];
        for line in alone.into_iter().chain(["--debug check", "check --debug"]) {
            assert!(parse(line).unwrap().debug, "{line}");
        }
        for line in ["", "--debug=false", "--debug=False", "--debug --debug=0"] {
            assert!(!parse(line).unwrap().debug, "{line}");
        }
    }

    #[test]
    fn a_misspelt_command_does_not_start_the_controller() {
        let error = parse("chekc").unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidSubcommand);
        assert!(error.to_string().contains("'check'"), "{error}");
    }

    #[test]
    fn every_command_takes_the_config_before_or_after_its_name() {
        for name in "check plan status cleanup release default-backend".split(' ') {
            let after = parse(&format!("{name} --config a.yaml")).unwrap();
            assert_eq!(after.config_path(), Path::new("a.yaml"));
            assert_eq!(parse(&format!("--config a.yaml {name}")).unwrap(), after);
        }
    }

    #[test]
    fn a_config_named_like_the_binary_is_not_dropped() {
        let args = parse(&format!("--config=/etc/{NAME}")).unwrap();
        assert_eq!(args.config_path(), Path::new("/etc").join(NAME));
    }

    #[test]
    fn plan_takes_several_files_and_standard_input() {
        let files = vec!["a.yaml".into(), "-".into()];
        assert_eq!(command("plan -f a.yaml -f -"), Command::Plan { files });
    }

    #[test]
    fn nothing_is_removed_without_yes() {
        assert_eq!(command("cleanup"), Command::Cleanup { yes: false });
        assert_eq!(command("release"), Command::Release { yes: false });
        assert_eq!(command("cleanup --yes"), Command::Cleanup { yes: true });
    }

    #[test]
    fn the_log_and_the_status_have_their_own_formats() {
        let args = parse("status -o json").unwrap();
        let output = Format::Json;
        assert_eq!(args.command, Some(Command::Status { output }));
        assert_eq!(args.log_format, Format::Text);
        assert_eq!(parse("--log-format json").unwrap().log_format, Format::Json);
    }

    #[test]
    fn completions_offer_our_flags_and_not_klogs() {
        for &shell in Shell::value_variants() {
            let script = String::from_utf8(completions(shell)).unwrap();
            assert!(script.contains("default-backend") && script.contains("log-format"));
            assert!(!script.contains("vmodule"), "{shell}");
        }
    }
}
