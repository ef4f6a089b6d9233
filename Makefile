# Every target sets up what it needs in .venv, and again after pyproject.toml changes.

PYTHON ?= python3
VENV ?= .venv
# A pytest marker expression over headline, catalogue, sweep and interface.
ROWS ?= headline
# More arguments for pytest.
ARGS ?=

BIN := $(VENV)/bin

.PHONY: demo test bench lint format

demo: $(VENV)/.installed-demo
	$(BIN)/python examples/flights.py

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n auto $(ARGS)

bench: $(VENV)/.installed-bench
	$(BIN)/python -m pytest benchmarks --benchmark-quiet -m "$(ROWS)" $(ARGS)

lint: $(VENV)/.installed-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.installed-dev
	$(BIN)/python -m tests.reference
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "tflo needs Python 3.11 or later: try make PYTHON=python3.12" >&2; exit 1; }
	$(PYTHON) -m venv $(VENV)

# One stamp for each extra, so that the demo does not wait for the benchmarks' peers.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
