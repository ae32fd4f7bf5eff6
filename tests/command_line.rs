//! The binary, as far as it can be run without a cloud or a cluster.

use std::io;
use std::process::Command;

fn command(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_octavia-ingress-controller"));
    command.args(args).env_clear();
    command
}

#[test]
fn a_closed_pipe_is_no_error() {
    let (reader, writer) = io::pipe().unwrap();
    drop(reader);
    let mut completions = command(&["completions", "bash"]);
    let ended = completions.stdout(writer).output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
}

#[test]
fn a_missing_config_is_a_failure_to_check_and_an_error_to_the_rest() {
    for name in ["check", "plan", "status", "cleanup", "release"] {
        let ended = command(&[name, "--config=/absent.yaml"]).output().unwrap();
        let (code, text) = match name {
            "check" => (1, ended.stdout),
            _ => (2, ended.stderr),
        };
        let text = String::from_utf8(text).unwrap();
        assert_eq!(ended.status.code(), Some(code), "{name}");
        assert!(text.contains("cannot read /absent.yaml"), "{text}");
        assert!(!text.contains('\x1b'), "a pipe got colours");
    }
}
