# Each target does its own set-up. All that it needs is Python 3.11 to 3.14, and make.
# Only `lint` also needs Node.js and npm, for the JavaScript.
# PyTorch is its CPU build. For another: make clean run TORCH_INDEX=https://pypi.org/simple
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTEST := -m pytest -n auto --maxprocesses 4 --dist worksteal

.PHONY: run test lowest lint bench clean

run: $(VENV)/installed
	$(BIN)/dares simulate --live

test: $(VENV)/installed-dev
	$(BIN)/python $(PYTEST)

# The tests, with every library at its lower bound in pyproject.toml. It needs Python 3.11.
# Beside those, only an old schemathesis installs, which test_openapi.py cannot use.
lowest:
	@$(PYTHON) install.py .venv-lowest -e '.[dev]' \
		$$(grep -Eo '"[^"]+>=[0-9.]+' pyproject.toml | sed 's/"//; s/>=/==/')
	.venv-lowest/bin/python $(PYTEST) --ignore tests/server/api/test_openapi.py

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
	rm -rf $(VENV) .venv-peers .venv-lowest node_modules build dist src/*.egg-info

node_modules/.package-lock.json: package.json package-lock.json
	npm ci --ignore-scripts --no-audit --no-fund

$(VENV)/installed: pyproject.toml constraints.txt
	@$(PYTHON) install.py $(VENV) -c constraints.txt -e .
	@touch $@

$(VENV)/installed-dev: pyproject.toml constraints.txt
	@$(PYTHON) install.py $(VENV) -c constraints.txt -e '.[dev]'
	@touch $@ $(VENV)/installed
