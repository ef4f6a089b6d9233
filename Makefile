# Every target sets up what it needs in .venv, and again after pyproject.toml changes.

PYTHON ?= python3
VENV ?= .venv
# A pytest marker expression over headline, catalogue, sweep and interface.
ROWS ?= headline
# More arguments for pytest.
ARGS ?=

# The interpreters of test-versions: the newest that is supported, and the oldest.
NEWEST ?= python3.13
OLDEST ?= python3.11

BIN := $(VENV)/bin
UV ?= $(BIN)/uv

# Tests that need no broker or server, and that touch every library of the core.
CORE := tests/test_reference.py \
	tests/tflo/adapters tests/tflo/fingerprint tests/tflo/test_command_help.py tests/tflo/test_imports.py \
	$(patsubst %,tests/tflo/%.py,compiler/test_cache engine/test_keys execution/test_threads \
		serialization/test_codec snapshots/test_snapshots streams/test_async_streams) \
	tests/tflo/files/test_types.py tests/tflo/viz/test_plots.py \
	$(patsubst %,tests/tflo/reactor/%.py,runtime/test_firing dag/test_graphs persistence/test_values) \
	$(patsubst %,tests/tflo_cep/test_%.py,frames matched_rows) \
	$(patsubst %,tests/tflo_ops/test_%.py,numerics policies)

.PHONY: demo test test-versions test-newest test-oldest bench lint format

demo: $(VENV)/.installed-demo
	$(BIN)/python examples/flights.py

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest -n auto $(ARGS)

test-versions: test-newest test-oldest

test-newest: INTERPRETER = $(NEWEST)
test-newest: RESOLUTION = highest
test-oldest: INTERPRETER = $(OLDEST)
test-oldest: RESOLUTION = lowest-direct
test-newest test-oldest: $(UV)
	$(UV) venv --quiet --clear --no-python-downloads --python $(INTERPRETER) $(VENV)/$@
	$(UV) pip install --quiet --python $(VENV)/$@ --resolution $(RESOLUTION) --editable ".[test]"
	$(VENV)/$@/bin/python -m pytest $(CORE) $(ARGS)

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

$(BIN)/uv: | $(BIN)/pip
	$(BIN)/python -m pip install --quiet uv

# One stamp for each extra, so that the demo does not wait for the benchmarks' peers.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	@touch $@
