#!/usr/bin/env bash
# Runs the scenarios.
#   scenarios.sh --fresh SUITE      in a fresh lab: current, pike, extensions or endurance
#   scenarios.sh LAB [ARGUMENT...]  in a lab that is up; the arguments are those of `cargo test`
set -euo pipefail
cd "$(dirname "$0")/.."
: "${1:?name a lab that is up, or give --fresh SUITE}"
lab=integration/lab/lab
work=$(mktemp -d)
running=
threads=6
trap '[ -z "$running" ] || $lab down --name "$running"; rm -rf "$work"' EXIT

# Built as the caller, since the lab runs as root, and copied so that a later build cannot swap them.
cargo test --locked --profile dev --test scenarios --no-run --message-format json-render-diagnostics |
    sed -n 's/.*"executable":"\([^"]*\)".*/\1/p' | xargs -d '\n' cp -t "$work"

run_in() {
    $lab exec --name "$1" -- env "CONTROLLER=${CONTROLLER:-$work/octavia-ingress-controller}" \
        "RUST_TEST_THREADS=${RUST_TEST_THREADS:-$threads}" "$work"/scenarios-* "${@:2}"
}

if [ "$1" != --fresh ]; then
    run_in "$@"
    exit
fi

export LAB_IS_DISPOSABLE=1
failed=0
start() { # the options of `lab up`
    running=${LAB_PREFIX:-test}-$suite
    $lab down --name "$running"
    $lab up --name "$running" "$@"
}
run() { run_in "$running" "$@" || failed=1; }

suite=${2:-}
case $suite in
current)
    start
    # An exclusive scenario goes first. Among the others, it would idle the lab until they end.
    run ::exclusive_
    run --skip ::exclusive_ --skip ::endurance_ --skip pike
    ;;
pike)
    threads=3 # `make test` runs this suite beside the current one
    start --kube 1.18 --octavia pike
    run lifecycle:: every_lab pike
    ;;
extensions)
    start --kube 1.18 --octavia pike --ingress-api extensions/v1beta1
    run lifecycle:: routing::hosts_match
    ;;
endurance)
    start
    run ::endurance_
    ;;
*)
    echo "The suite must be current, pike, extensions or endurance." >&2
    exit 2
    ;;
esac
exit $failed
