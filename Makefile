# Every target sets up what it needs in .venv, and again after pyproject.toml changes.

PYTHON ?= python3
VENV ?= .venv
# A pytest marker expression over headline, catalogue, sweep and interface.
ROWS ?= headline
# More arguments for pytest.
ARGS ?=

# The interpreters of test-versions: the newest that numba supports, and the oldest that tflo does.
NEWEST ?= python3.15
OLDEST ?= python3.11

# Each worker takes neighbouring tests, so that two seldom compile the same graph at once.
PARALLEL := -n auto --dist worksteal
BIN := $(VENV)/bin
UV ?= $(BIN)/uv

# Tests that need no extra but the frame libraries, since others lag behind a new Python.
CORE := $(addprefix tests/tflo/,adapters compiler engine execution fingerprint native \
		serialization snapshots streams) \
	$(patsubst %,tests/tflo_cep/test_%.py,closures frames matched_rows) \
	$(patsubst %,tests/tflo_ops/test_%.py,functions numerics)
# With those, these touch every library that needs no broker or server.
EXTRAS := tests/test_reference.py tests/tflo/test_command_help.py tests/tflo/test_imports.py \
	tests/tflo/files/test_types.py tests/tflo/viz/test_plots.py tests/tflo_ops/test_policies.py \
	$(patsubst %,tests/tflo/reactor/%.py,dag/test_graphs persistence/test_values runtime/test_firing)

JS := tflo/export/js
BIOME := npx --yes @biomejs/biome@2.6 check --indent-style=space --line-width=100 \
	--skip=suspicious/noExplicitAny $(JS) examples/browser/page.* benchmarks/*.mjs tests/tflo/export

.PHONY: demo test test-core test-versions test-newest test-oldest bench lint lint-js format

demo: $(VENV)/.installed-demo
	$(BIN)/python examples/flights.py

test: $(VENV)/.installed-test
	$(BIN)/python -m pytest $(PARALLEL) $(ARGS)

test-core: $(VENV)/.installed-test-core
	$(BIN)/python -m pytest $(PARALLEL) $(CORE) $(ARGS)

test-versions: test-newest test-oldest

test-newest:
	$(MAKE) test-core PYTHON=$(NEWEST) VENV=$(VENV)/newest

test-oldest: $(UV)
	$(UV) venv --quiet --clear --no-python-downloads --python $(OLDEST) $(VENV)/oldest
	$(UV) pip install --quiet --python $(VENV)/oldest --resolution lowest-direct --editable ".[test]"
	$(VENV)/oldest/bin/python -m pytest $(PARALLEL) $(CORE) $(EXTRAS) $(ARGS)

bench: $(VENV)/.installed-bench
	$(BIN)/python -m pytest benchmarks --benchmark-quiet --timeout 0 -o faulthandler_timeout=0 \
		-m "$(ROWS)" $(ARGS)

lint: $(VENV)/.installed-lint lint-js
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

lint-js:
	$(BIOME) --error-on-warnings
	npx --yes --package typescript@7 tsc --noEmit --allowJs --checkJs --strict false \
		--target es2023 --module nodenext $(JS)/*.mjs

format: $(VENV)/.installed-dev
	$(BIN)/python -m tests.reference
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIOME) --write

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
