LAB ?= default
SEED ?= 1
KILLS ?= 200
FAULTS ?= 1000
TOOLS := target/python-tools

.PHONY: build demo demo-stop lab scenarios soak bench lint
.PHONY: test test-current test-pike test-extensions test-endurance test-packaging test-upgrade

build:
	cargo build --release --locked

demo:
	@integration/demo.sh

demo-stop:
	@integration/demo.sh stop

# The lab comes first because it also installs the C compiler that the build needs.
test: lab
	cargo test --locked
	$(MAKE) --jobs=2 --keep-going test-current test-pike test-packaging test-extensions

# Each lab waits much of the time, so `make test` runs two of these at once, the longest first.
test-current test-pike test-extensions test-endurance:
	integration/scenarios.sh --fresh $(@:test-%=%)

test-packaging:
	.ci/packaging

test-upgrade:
	integration/upgrade.sh

lab:
	integration/lab/lab install
	integration/lab/lab install --kube 1.18 --octavia pike

# In a lab that is up: make scenarios LAB=default FILTER=routing::
scenarios:
	integration/scenarios.sh $(LAB) $(FILTER)

soak:
	integration/lab/lab up --name soak
	trap 'integration/lab/lab down --name soak' EXIT; \
	SOAK_SEED=$(SEED) SOAK_KILLS=$(KILLS) SOAK_FAULTS=$(FAULTS) integration/scenarios.sh soak soak:: --nocapture

# make bench ARGS="--quick ten-hosts"
bench:
	integration/bench.sh $(ARGS)

lint: $(TOOLS)/bin/mypy
	cargo fmt --check
	cargo clippy --locked --all-targets --test scenarios --test bench -- -D warnings
	$(TOOLS)/bin/ruff format --check
	$(TOOLS)/bin/ruff check
	$(TOOLS)/bin/mypy
	python3 .ci/imports.py

$(TOOLS)/bin/mypy:
	python3 -m venv $(TOOLS)
	$(TOOLS)/bin/pip install --quiet ruff==0.17.8 mypy==2.5.0
