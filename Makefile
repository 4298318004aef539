PYTHON ?= python3
BIN := .venv/bin
UV_VERSION := 0.13.15
AGENT_CLIS := tests/agent_clis
COMPOSE ?= docker compose
CONDA ?= micromamba
SUDO = $(if $(filter 0,$(shell id -u)),,sudo)
APT = $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get

# The tests start Relay hundreds of times, and each would compile it anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help install demo test test-full test-unit test-deploy compose-up lint format contracts compat bench chaos docs lock chromium

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## / {printf "  %-12s %s\n", $$1, $$2}' Makefile

install: .venv/installed ## Make .venv from the lock file, and install Postgres and nats-server
	@$(BIN)/relay setup --yes

demo: install ## Run a flow on this repository
	@$(BIN)/relay demo --yes

test: install ## Test every feature, on real servers
	$(BIN)/pytest -n 3 --dist loadgroup -m "not full"

test-full: test chromium $(AGENT_CLIS)/node_modules/installed ## Add the agent CLIs, the browser, and the slower faults
	$(BIN)/pytest -n 3 --dist loadgroup -m full

test-unit: .venv/installed ## Run the tests that need no server
	$(BIN)/pytest tests/unit -q -n 2 --dist worksteal

test-deploy: install .tools/machines/installed $(AGENT_CLIS)/node_modules/installed ## Check the image, Compose, the chart and other versions
	$(SUDO) tests/deploy/run

compose-up: .env ## Build the images, and start Relay with Docker Compose
	$(COMPOSE) up --build --detach --wait
	@echo "Relay is up. Its owner's token is RELAY_OWNER_TOKEN, in .env."

lint: .venv/installed ## Check style, types, the direction of imports, and the generated files
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python -m tools.contracts --check

contracts: .venv/installed ## Write the files in proto/, and the CLI and settings pages, again
	$(BIN)/python -m tools.contracts

docs: .venv-docs/installed ## Build the manual into site/, and fail on a broken link
	PATH="$(CURDIR)/.venv-docs/bin:$$PATH" mkdocs build

compat: install ## Record this version's surface and stored data again. PARTS=surface records one
	$(BIN)/python -m tests.compat $(PARTS)

format: .venv/installed ## Fix what ruff can
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

bench: install .venv-peers/installed ## Measure Relay beside its peers. PARTS=agents runs one part
	$(BIN)/python -m tests.bench $(PARTS)

chaos: install ## Put a busy stack through 500 faults. As root, disks fill too
	$(BIN)/python -m tests.chaos $(SEEDS)

lock: $(BIN)/uv ## Write the lock files again
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header \
		pyproject.toml --group dev -o requirements.lock
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header \
		tests/bench/peers.in -o tests/bench/peers.lock
	$(BIN)/uv pip compile -q --universal --python-version 3.11 --no-header \
		--group docs -o requirements-docs.lock

# Only Debian's will do: Ubuntu's package of that name is a snap.
chromium:
	@command -v chromium >/dev/null || command -v chromium-browser >/dev/null || { \
		grep -qsx ID=debian /etc/os-release || { \
			echo "The console's tests drive Chromium. Install it, and put it on PATH as chromium."; exit 1; }; \
		set -x; $(APT) update && $(APT) install -y --no-install-recommends chromium; }

.env:
	deploy/compose/write-env $@

.tools/installed: tests/deploy/debian-packages.txt tests/deploy/conda-packages.txt
	@command -v $(CONDA) >/dev/null || { \
		echo "The deployment tests take tools from conda-forge. Install micromamba, or name another: CONDA=conda"; exit 1; }
	$(APT) update -qq
	$(APT) install -qq -y --no-install-recommends $$(cat tests/deploy/debian-packages.txt) >/dev/null
	rm -rf .tools
	$(CONDA) create -q -y -p $(CURDIR)/.tools/cluster --override-channels -c conda-forge \
		--file tests/deploy/conda-packages.txt
	$(CONDA) create -q -y -p $(CURDIR)/.tools/node --override-channels -c conda-forge nodejs=22
	@touch $@

.tools/machines/installed: .tools/installed tests/deploy/machines/install requirements.lock
	CONDA=$(CONDA) tests/deploy/machines/install
	@touch $@

$(BIN)/uv:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and \
		"Relay needs Python 3.11 or later. Name one: make PYTHON=python3.12 $(MAKECMDGOALS)")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --disable-pip-version-check uv==$(UV_VERSION)

.venv/installed: $(BIN)/uv pyproject.toml requirements.lock
	$(BIN)/uv pip install -q --python $(BIN)/python --compile-bytecode -r requirements.lock -e .
	@touch $@

.venv-docs/installed: $(BIN)/uv requirements-docs.lock
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-docs
	$(BIN)/uv pip install -q --python .venv-docs/bin/python -r requirements-docs.lock
	@touch $@

.venv-peers/installed: $(BIN)/uv tests/bench/peers.lock
	$(BIN)/uv venv -q --clear --python $(BIN)/python .venv-peers
	$(BIN)/uv pip install -q --python .venv-peers/bin/python --compile-bytecode -r tests/bench/peers.lock
	@touch $@

$(AGENT_CLIS)/node_modules/installed: $(AGENT_CLIS)/package-lock.json
	@command -v npm >/dev/null || { echo "The tests install pinned agent CLIs with npm. Install Node.js 20 or later."; exit 1; }
	npm ci --prefix $(AGENT_CLIS) --ignore-scripts --no-audit --no-fund
	@touch $@
