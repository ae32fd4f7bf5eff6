name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  lab:
    name: ${{ matrix.script }}
    strategy:
      fail-fast: false
      matrix:
        script: [.ci/run, .ci/dist-check, make test-upgrade]
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: rust:1.95-bookworm
      # The lab makes its own network, mount and PID namespaces.
      options: --privileged --init
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade test builds an earlier commit.
          fetch-depth: 0
          persist-credentials: false
      - run: git config --global --add safe.directory '*'
      - run: rustup component add clippy rustfmt
      - run: ${{ matrix.script }}

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: docker build --build-arg OCTAVIA_INGRESS_COMMIT="$GITHUB_SHA" --tag controller .
      - run: docker run --rm --read-only controller --version | grep -F "${GITHUB_SHA:0:12}"

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories
