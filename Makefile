PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test faults lint install

demo: install
	$(BIN)/graphtide demo

test: install
	$(BIN)/pytest

faults: install
	$(BIN)/python -m tests.faults.run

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
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("graphtide needs Python 3.11 or later. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
