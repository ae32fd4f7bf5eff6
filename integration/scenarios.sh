#!/usr/bin/env bash
# Runs the scenarios.
#   scenarios.sh                    all of them, each flavour in a fresh lab
#   scenarios.sh LAB [ARGUMENT...]  in a lab that is up; the arguments are those of `cargo test`
set -euo pipefail
cd "$(dirname "$0")/.."
lab=integration/lab/lab
work=$(mktemp -d)
running=
trap '[ -z "$running" ] || $lab down --name "$running"; rm -rf "$work"' EXIT

# Built as the caller, since the lab runs as root, and copied so that a later build cannot swap them.
cargo test --locked --profile dev --test scenarios --no-run --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | xargs -d '\n' cp -t "$work"

run_in() {
    $lab exec --name "$1" -- env "CONTROLLER=${CONTROLLER:-$work/octavia-ingress-controller}" \
        "RUST_TEST_THREADS=${RUST_TEST_THREADS:-6}" "$work"/scenarios-* "${@:2}"
}

failed=0
flavour() { # name, options of `lab up`, filters
    running=${LAB_PREFIX:-test}-$1
    $lab down --name "$running"
    # shellcheck disable=SC2086
    $lab up --name "$running" $2
    run_in "$running" "${@:3}" || failed=1
    $lab down --name "$running"
    running=
}

if [ $# -gt 0 ]; then
    run_in "$@"
    exit
fi
old="--kube 1.18 --octavia pike"
flavour current "" --skip pike
flavour pike "$old" story:: every_lab pike
flavour extensions "$old --ingress-api extensions/v1beta1" story:: routing::hosts_match
exit $failed
