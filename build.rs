//! Finds the commit that `--version` prints.

use std::{env, fs, path::Path, process::Command};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Following the commit in development would recompile the crate after each one.
    let origin = if env::var("PROFILE").is_ok_and(|profile| profile == "release") {
        let commit = given().or_else(packaged).or_else(checked_out);
        format!("commit {:.12}", commit.as_deref().unwrap_or("unknown"))
    } else {
        "development build".to_owned()
    };
    println!("cargo::rustc-env=BUILD_ORIGIN={origin}");
}

/// For builds that get the source without its history, as the Dockerfile's does.
fn given() -> Option<String> {
    println!("cargo::rerun-if-env-changed=OCTAVIA_INGRESS_COMMIT");
    let commit = env::var("OCTAVIA_INGRESS_COMMIT").ok()?;
    (!commit.is_empty()).then_some(commit)
}

/// `cargo package` leaves `{"git": {"sha1": "..."}}` in the archive.
fn packaged() -> Option<String> {
    let info = fs::read_to_string(".cargo_vcs_info.json").ok()?;
    let mut from_key = info.split('"').skip_while(|part| *part != "sha1");
    from_key.nth(2).map(str::to_owned)
}

fn checked_out() -> Option<String> {
    // Without this, git would answer for whichever repository the source was unpacked in.
    if !Path::new(".git").exists() {
        return None;
    }
    // HEAD moves on a checkout, and its log on a commit.
    for name in ["HEAD", "logs/HEAD"] {
        let path = git(&["rev-parse", "--git-path", name])?;
        if Path::new(&path).exists() {
            println!("cargo::rerun-if-changed={path}");
        }
    }
    git(&["rev-parse", "HEAD"])
}

fn git(args: &[&str]) -> Option<String> {
    let output = Command::new("git").args(args).output().ok()?;
    let text = String::from_utf8(output.stdout).ok()?;
    output.status.success().then(|| text.trim().to_owned())
}
