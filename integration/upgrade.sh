#!/usr/bin/env bash
# Runs the upgrade scenario in a fresh lab: an earlier commit sets up, and this tree takes over.
set -euo pipefail
cd "$(dirname "$0")/.."
commit=9d3beedd4a22f6db74829dae4301312422fd6acc
package=octavia-ingress-controller
lab=integration/lab/lab
name=${LAB_PREFIX:-test}-upgrade
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
folder=$target/upgrade/$commit

build_old() {
    if ! git cat-file -e "$commit^{commit}"; then
        echo "The commit $commit, from which the test upgrades, is not in this clone." >&2
        echo "If the clone is shallow, run: git fetch --unshallow" >&2
        exit 1
    fi
    rm -rf "$folder"
    mkdir -p "$folder/source"
    git archive "$commit" | tar -x -C "$folder/source"
    # A test build in the same target folder shares the scenarios' compiled dependencies. Cargo would
    # take the two trees for one package, and so reuse either's code, unless their profiles differ.
    cargo test --locked --profile dev --no-run --test command_line \
        --manifest-path "$folder/source/Cargo.toml" --target-dir "$target" \
        --config "profile.dev.package.$package.codegen-units=255"
    # Moved, so that the old binary does not stay where this tree's is expected.
    mv "$target/debug/$package" "$folder/$package"
}

# This also installs the C compiler that the build needs.
$lab install
[ -x "$folder/$package" ] || build_old

$lab down --name "$name"
trap '$lab down --name "$name"' EXIT
$lab up --name "$name"
OLD_CONTROLLER=$folder/$package integration/scenarios.sh "$name" upgrade:: --ignored --nocapture
