PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
# Without cached bytecode, each process spends seconds compiling Dagster and dbt.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo up down test test-slow test-services lint docs bench chaos fuzz lock

demo: $(INSTALLED)
	$(BIN)/lakehouse demo

up: $(INSTALLED)
	$(BIN)/lakehouse demo --live

down: $(INSTALLED)
	$(BIN)/lakehouse down

test: $(INSTALLED)
	$(BIN)/pytest -m "not services and not slow"

test-slow: $(INSTALLED)
	$(BIN)/pytest -m "slow and not services" $(ARGS)

test-services: $(INSTALLED)
	$(BIN)/pytest -m services $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	$(BIN)/python docs/write_reference.py
	$(BIN)/mkdocs build --strict

bench: $(INSTALLED)
	$(BIN)/python -m benchmarks $(ARGS)

chaos: $(INSTALLED)
	$(BIN)/python -m chaos $(ARGS)

fuzz: $(INSTALLED)
	LAKEHOUSE_MUTATIONS=112000 $(BIN)/pytest tests/core -k damaged

lock: $(INSTALLED)
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --extra dev --no-header --no-annotate pyproject.toml -o requirements.lock

$(INSTALLED): pyproject.toml requirements.lock
	@$(PYTHON) -c 'import sys; sys.exit(None if sys.version_info >= (3, 11) else "Install Python 3.11 or newer, or name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check uv
	$(BIN)/uv pip install -q -p .venv -r requirements.lock -e .
	touch $@
