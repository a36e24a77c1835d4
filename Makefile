PYTHON ?= python3
BIN := .venv/bin

BOUNDED := tests/pipeline/state tests/pipeline/events tests/pipeline/test_engine.py tests/pipeline/test_summaries.py \
	tests/pipeline/beliefs/test_belief_labels.py tests/pipeline/beliefs/test_trees.py \
	tests/workers/test_ordering.py tests/workers/test_resends.py

.PHONY: demo quick bounds test test-pipeline test-workers faults upgrade lint install

demo: install
	$(BIN)/graphtide demo

# One half mostly computes and the other mostly waits for servers, so they run side by side.
test: install
	$(MAKE) --jobs 2 --keep-going test-pipeline test-workers

test-pipeline:
	$(BIN)/pytest --quiet --ignore tests/workers -o cache_dir=.pytest_cache/pipeline

test-workers:
	$(BIN)/pytest --quiet tests/workers -o cache_dir=.pytest_cache/workers

# What most changes to the state, the engine or the records can break. It needs no server.
QUICK := tests/schemas tests/formats tests/pipeline/state tests/pipeline/test_engine.py

quick: install
	$(BIN)/pytest $(QUICK)

# The kernels check no index. Here they do, in a cache of their own.
bounds: install
	NUMBA_BOUNDSCHECK=1 NUMBA_CACHE_DIR=.venv/bounds-cache $(BIN)/pytest $(BOUNDED)

faults: install
	$(BIN)/python -m tests.faults.run

upgrade: install
	$(BIN)/python -m tests.upgrade.run

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/.installed

.venv/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --editable ".[dev]"
	touch $@

$(BIN)/python:
	@$(PYTHON) -c 'import sys; (3, 11) <= sys.version_info < (3, 15) or sys.exit("graphtide needs Python 3.11 to 3.14. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
