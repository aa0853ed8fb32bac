PYTHON ?= python3
VENV ?= .venv
EXTRAS ?= test,lint
BIN = $(VENV)/bin
# DGL has no wheel for Python 3.13 or later, but that for 3.12 works there.
DGL = "dgl>=2.1,<2.3" --no-deps --only-binary=:all: --python-version 3.12 \
	--target "$$($(BIN)/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')"

# EXCLUDE is an optional marker expression, whose tests are deselected.
PYTEST = OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal

.PHONY: demo test test-slow lint docs gpu

demo: $(VENV)/.installed
	$(BIN)/signn eval signn.pubmed

test: $(VENV)/.installed
	$(PYTEST) -m "not slow$(if $(EXCLUDE), and not ($(EXCLUDE)))"

test-slow: $(VENV)/.installed
	$(PYTEST) -m "slow$(if $(EXCLUDE), and not ($(EXCLUDE)))"

lint: $(VENV)/.installed
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/lint-imports --no-cache --no-logo
	$(BIN)/mypy

docs: $(VENV)/.installed
	$(BIN)/python -m tools.docs

# Runs in the active environment, which needs a CUDA build of torch and CuPy.
gpu:
	PYTHONPATH="$(CURDIR)$${PYTHONPATH:+:$$PYTHONPATH}" \
		$(PYTHON) -m tools.benchmarks.gpu_report $(if $(PEER),--peer "$(PEER)")

$(VENV)/.installed: setup.cfg setup.py constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(PIP_OPTIONS) -c constraints.txt -e ".[$(EXTRAS)]"
	$(BIN)/pip show --quiet dgl 2>/dev/null || $(BIN)/pip install --quiet $(PIP_OPTIONS) $(DGL)
	touch $@
