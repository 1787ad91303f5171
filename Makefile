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
test-all: test .cache/airflow-3.0
	$(PYTEST) -m slow

# The oldest Airflow that the DAGs support. It needs Python 3.11 or 3.12.
.cache/airflow-3.0: tests/dags/airflow-3.0.txt | install
	$(BIN)/uv venv --quiet --clear --no-python-downloads --python ">=3.11,<3.13" $@
	$(BIN)/uv --system-certs pip install --quiet --python $@ -r $< || { rm -r $@; exit 1; }

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p coclick
	$(BIN)/lint-imports --no-cache

# One or some: make bench ONLY="speed memory"
bench: install
	$(PIP) install --quiet -c constraints.txt -e ".[bench]"
	$(BIN)/python -m benchmarks $(ONLY)
