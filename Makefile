PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
PIP ?= $(BIN)/pip
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --durations 15

.PHONY: install demo test test-all lint bench

install: .venv/installed

.venv/pyvenv.cfg: .python-version
	$(PYTHON) -m venv --clear .venv

.venv/installed: .venv/pyvenv.cfg pyproject.toml constraints.txt
	$(PIP) install --quiet -c constraints.txt -e ".[dev]"
	touch $@

demo: install
	$(BIN)/coclick demo

test: install
	$(PYTEST) -m "not slow"

# Adds Airflow, Spark, PostgreSQL, S3, packaging, the manual and the fault tests.
test-all: test
	$(PYTEST) -m slow

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p coclick
	$(BIN)/lint-imports --no-cache

# One or some: make bench ONLY="speed memory"
bench: install
	$(PIP) install --quiet -c constraints.txt -e ".[bench]"
	$(BIN)/python -m benchmarks $(ONLY)
