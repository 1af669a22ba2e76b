PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
EXTRAS = demo,dev,kafka
# Four workers, on two cores too: tests spend much of their time waiting for a server or a timeout.
PYTEST = $(BIN)/pytest -q -n 4 --dist loadfile

# Each test starts the commands afresh, which is slow if they must be compiled every time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all test-systemd bench soak fuzz lint

# Replicate between two throwaway MySQL 8.4 servers, and leave the log in demo/.
demo: $(VENV)/.demo
	@$(BIN)/replicator demo

# The tests that need only MySQL 8.4, which they fetch.
test: $(VENV)/.dev
	$(PYTEST) -m "not full" $(ARGS)

# Every test. Also needs MariaDB from the system; fetches the other MySQL versions.
test-all: $(VENV)/.dev
	$(PYTEST) $(ARGS)

# Follow docs/service.md under a real systemd, in a machine under QEMU. Needs root, debootstrap and qemu-system-x86.
test-systemd: $(VENV)/.dev
	$(BIN)/pytest -q -s tests/systemd $(ARGS)

bench: $(VENV)/.dev
	PATH="$(BIN):$$PATH" $(BIN)/python -m tests.benchmarks $(ARGS)

# Random mixes of features, then faults under load: make soak ARGS="--minutes 60". See docs/testing.md.
soak: $(VENV)/.dev
	$(BIN)/python -m tests.soak $(ARGS)

# Each parser under atheris: make fuzz ARGS="--seconds 600".
fuzz: $(VENV)/.dev
	$(BIN)/pip install --quiet atheris
	for parser in binlog analysis rows json sql ddl frames; do $(BIN)/python -m tests.fuzz $$parser $(ARGS) || exit; done

lint: $(VENV)/.dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.demo: pyproject.toml $(wildcard thl/mysql/*/*.c) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[demo]'
	@touch $@

$(VENV)/.dev: pyproject.toml $(wildcard thl/mysql/*/*.c) | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$(EXTRAS)]'
	@touch $@
