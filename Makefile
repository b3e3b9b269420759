# Needs only Python 3.11+ and make. Each target builds the virtual environment that it needs.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt

.PHONY: demo test bench

# The ledger is a throwaway, so the demo never uses up a budget. Its results stay in reports/demo.
demo: $(VENV)/.installed
	@rm -rf reports/demo
	@home=$$(mktemp -d) && trap 'rm -rf "$$home"' EXIT && \
		PLB_HOME="$$home" $(BIN)/plb run data/health/job.yaml --out reports/demo

test: $(VENV)/.installed-dev
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest -n 2 -rs

# For example: make bench ARGS="--only peers"
bench: $(VENV)/.installed-dev
	$(BIN)/python bench/report.py $(ARGS)

$(VENV)/.installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11+ is needed. Try: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	$(BIN)/python -m compileall -q plb_engine sql cli
	@touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable '.[all,dev]'
	@touch $@
