# Each target does its own set-up. All that it needs is Python 3.11 or later, and make.
# Only `lint` also needs Node.js and npm, for the JavaScript.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt

.PHONY: run test lint bench clean

run: $(VENV)/installed
	$(BIN)/dares simulate --live

test: $(VENV)/installed-dev
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist worksteal

lint: $(VENV)/installed-dev node_modules/.package-lock.json
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	npm run --silent lint

# make bench ONLY="client server" runs some of them.
bench: $(VENV)/installed-dev
	$(BIN)/python benchmarks/run.py $(ONLY)

clean:
	rm -rf $(VENV) .venv-peers node_modules build dist src/*.egg-info

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing dares into $(VENV); PyTorch makes this take a few minutes."
	$(INSTALL) torch==2.13.0 -e .
	@touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing dares and its test tools into $(VENV)."
	$(INSTALL) torch==2.13.0 -e '.[dev]'
	@touch $@ $(VENV)/installed
