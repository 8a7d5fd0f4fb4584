# Every target sets up what it needs, in .venv. ARGS goes to the demo or to pytest.
VENV ?= .venv
BIN := $(VENV)/bin
RECENT := import sys; sys.exit(sys.version_info < (3, 11))
PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11 python; do \
	$$p -c '$(RECENT)' 2>/dev/null && echo $$p && break; done)
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --no-compile -c constraints.txt

# Python compiles only the modules that are used, once, so it must be allowed to keep them.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: help demo quick test e2e e2e-images operators faults lint format docs site chart constraints clean

help:
	@echo "make demo         play a short story on a local control plane (ARGS=--keep stays up)"
	@echo "make quick        run the short tests that need no control plane (ARGS goes to pytest)"
	@echo "make test         run all the tests (ARGS goes to pytest)"
	@echo "make e2e          run the image and the chart on real kubelets, as root (ARGS goes to pytest)"
	@echo "make e2e-images   only download and build what make e2e needs"
	@echo "make faults       run the fault test for long (FAULTS=1000 for each of SEED='1 2')"
	@echo "make operators    run the job kinds' tests on their real operators (OPERATORS=folder)"
	@echo "make lint         check style, types and import layers"
	@echo "make format       fix what can be fixed of style"
	@echo "make docs         write docs/reference and the README's output again from the code"
	@echo "make site         build the manual in build/site, and check its links"
	@echo "make chart        write charts/closeknit again from the manifests"
	@echo "make constraints  pin the newest versions of all dependencies"
	@echo "make clean        remove $(VENV) and the tools' caches"

demo: $(VENV)/.has-demo
	@$(BIN)/closeknit demo $(ARGS)

quick: $(VENV)/.has-dev
	$(BIN)/python -m pytest -q -n auto --maxprocesses 4 -m "not slow" $(ARGS)

# Cluster tests often wait, so it takes three workers to fill two cores. Each has its own sandbox.
test: $(VENV)/.has-dev
	$(BIN)/python -m pytest -n 3 --dist loadfile --no-loadscope-reorder $(ARGS)

e2e: $(VENV)/.has-dev
	$(BIN)/python -m pytest --config-file=e2e/pytest.ini e2e $(ARGS)
	@$(MAKE) --no-print-directory operators ARGS=

e2e-images: $(VENV)/.has-dev
	PYTHONPATH=e2e $(BIN)/python -m harness.prepare

faults: $(VENV)/.has-dev
	CLOSEKNIT_FAULTS=$(or $(FAULTS),1000) CLOSEKNIT_SEED="$(or $(SEED),1)" \
		$(BIN)/python -m pytest -s tests/cluster/test_chaos.py

# Some operators listen on every address, so it all runs in a network namespace with only loopback.
operators: $(VENV)/.has-dev
ifdef OPERATORS
	$(BIN)/python -c 'from closeknit.sandbox import ensure_binaries; ensure_binaries()'
	CLOSEKNIT_OPERATORS="$(OPERATORS)" unshare --map-root-user --net \
		sh -c 'ip link set lo up && exec "$$@"' sh \
		$(BIN)/python -m pytest tests/kinds/test_kinds_on_a_cluster.py \
		tests/kinds/test_volcano_on_a_cluster.py $(ARGS)
else
	@echo "Skipped the real operators: name their folder with OPERATORS=, as docs/kinds.md describes."
endif

lint: $(VENV)/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

format: $(VENV)/.has-dev
	$(BIN)/ruff format .
	$(BIN)/ruff check --fix .

docs: $(VENV)/.has-dev
	$(BIN)/python -m manual

site: $(VENV)/.has-dev
	$(BIN)/python -m mkdocs build

chart: $(VENV)/.has-dev
	$(BIN)/python -m closeknit.install.chart charts/closeknit

# Run it with Python 3.11: what resolves there also installs on later versions.
constraints: | $(BIN)/pip
	$(BIN)/python -m venv --clear build/pins
	build/pins/bin/python -m pip install --quiet -e '.[sandbox,postgresql,dev]'
	build/pins/bin/python -m pip freeze --exclude-editable > constraints.txt

clean:
	rm -rf $(VENV) build dist .hypothesis .import_linter_cache .mypy_cache .pytest_cache .ruff_cache

# pip arrives last, so a half-made environment is made again.
$(BIN)/pip:
	@"$(PYTHON)" -c '$(RECENT)' 2>/dev/null || \
		{ echo "closeknit needs Python 3.11 or later: make PYTHON=/path/to/python" >&2; exit 1; }
	"$(PYTHON)" -m venv $(VENV)

$(VENV)/.has-demo: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[sandbox]'
	@touch $@

$(VENV)/.has-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) -e '.[sandbox,postgresql,dev]'
	@touch $@ $(VENV)/.has-demo
