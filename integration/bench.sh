#!/usr/bin/env bash
# Runs the benchmark; `bench.sh --help` lists its arguments. See docs/performance.md.
#   BENCH_LAB    a lab that is up, in place of a fresh one
#   LAB_OPTIONS  for the fresh lab's `lab up`
#   CONTROLLER   a binary, in place of a release build
set -euo pipefail
cd "$(dirname "$0")/.."
lab=integration/lab/lab
work=$(mktemp -d)
fresh=
trap '[ -z "$fresh" ] || $lab down --name "$fresh"; rm -rf "$work"' EXIT

executables() {
    cargo "$@" --locked --message-format json-render-diagnostics |
        sed -n 's/.*"executable":"\([^"]*\)".*/\1/p'
}

# Built apart, so that the controller gets none of the features that only tests need.
[ -n "${CONTROLLER:-}" ] || CONTROLLER=$(executables build --release)
cp "$(executables test --profile dev --test bench --no-run | grep '/bench-[^/]*$')" "$work/bench"

if [ -z "${BENCH_LAB:-}" ]; then
    fresh=${LAB_PREFIX:-test}-bench
    $lab down --name "$fresh"
    # shellcheck disable=SC2086
    $lab up --name "$fresh" ${LAB_OPTIONS:-}
fi
# The Go controller needs /etc/hosts to find the cloud, and minutes for what it builds.
$lab exec --name "${BENCH_LAB:-$fresh}" --resolve -- \
    env "CONTROLLER=$CONTROLLER" SCENARIO_TIMEOUT=1200 "$work/bench" "$@"
