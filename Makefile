PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
# Many tests wait for another process, so a third worker pays on two cores too.
PARALLEL := $(BIN)/python -m pytest -n 3 --dist worksteal

# A Python with PyTorch's CUDA build and vLLM. Name your own, and nothing is installed.
ENGINES_PYTHON ?= .venv-engines/bin/python
ENGINES := $(if $(filter .venv-engines/%,$(ENGINES_PYTHON)),.venv-engines/.installed)
WITH_ENGINES := OOMEDIC_TEST_CUDA_PYTHON=$(abspath $(ENGINES_PYTHON))

# The tests and the demo start hundreds of Pythons, each of which would compile everything again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo demo-vllm test test-fleet test-models test-engines lint soak

demo: .venv/.product
	$(BIN)/oomedic demo $(ARGS)

test: .venv/.tools
	$(PARALLEL) --ignore tests/faults -m "not fleet" $(ARGS)

test-fleet: .venv/.tools
	$(PARALLEL) --ignore tests/faults -m fleet $(ARGS)
	$(PARALLEL) tests/faults $(ARGS)

test-models: .venv-models/.installed .venv/.tools
	OOMEDIC_TEST_PYTHON=$(abspath .venv-models/bin/python) $(BIN)/python -m pytest $(or $(ARGS),tests/models)

demo-vllm: $(ENGINES) .venv/.product
	$(WITH_ENGINES) PYTHONPATH=tests $(BIN)/python tests/engines/demo.py $(ARGS)

test-engines: $(ENGINES) .venv/.tools
	$(WITH_ENGINES) $(BIN)/python -m pytest $(or $(ARGS),tests/gpu tests/engines)

lint: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

soak: .venv/.tools
	$(BIN)/python bench/soak.py $(ARGS)

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "oomedic needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e .
	@touch $@

.venv/.tools: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e '.[test,lint]'
	@touch $@ .venv/.product

.venv-models/.installed: tests/models/requirements.txt
	@echo "This installs PyTorch and transformers in .venv-models, which can take several GB."
	$(PYTHON) -m venv .venv-models
	.venv-models/bin/python -m pip install --quiet --disable-pip-version-check -r $<
	@touch $@

.venv-engines/.installed: tests/engines/requirements.txt
	@echo "This downloads about 3.5 GB (PyTorch for CUDA, and vLLM), which takes 7 GB in .venv-engines."
	@echo "It needs x86-64 Linux, a C compiler and Python's headers. Ctrl-C stops it."
	$(PYTHON) -m venv .venv-engines
	.venv-engines/bin/python -m pip install --quiet --disable-pip-version-check --no-cache-dir --no-deps -r $<
	@touch $@
