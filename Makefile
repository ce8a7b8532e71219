PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
NATIVE_SOURCES := $(shell find csrc cmake -type f 2>/dev/null) CMakeLists.txt setup.py
FORMATTED_SOURCES = $(shell find csrc tests -name '*.h' -o -name '*.cpp' -o -name '*.cu' -o -name '*.cuh')
# One process per core. Idle OpenMP threads would spin on the cores of the others.
PYTEST = OMP_WAIT_POLICY=passive $(BIN)/python -m pytest -p no:benchmark \
  --numprocesses logical --maxprocesses 8 --dist worksteal

.PHONY: setup emulator demo test test-all lint docs bench wheel gpu-check

setup: $(VENV)/.installed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml constraints.txt $(NATIVE_SOURCES) | $(BIN)/python
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/python examples/demo.py

# The CUDA sources, compiled for the host so that the tests can run them without a GPU.
emulator: setup
	$(BIN)/python -m tests.emulator.builder

# The workers fill the cores already, so only the tests about threads use more than one.
test: emulator
	OMP_NUM_THREADS=1 $(PYTEST) --quick

test-all: emulator
	$(PYTEST)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(FORMATTED_SOURCES)

docs: setup
	NO_MKDOCS_2_WARNING=1 $(BIN)/python -m mkdocs build --strict

bench: setup
	$(BIN)/python -m pytest benchmarks

wheel:
	PYTHON=$(PYTHON) scripts/build-wheel $(or $(OUT),dist)

# Uses the interpreter's own packages, so that it needs no network.
gpu-check:
	$(PYTHON) scripts/gpu_check.py $(if $(OUT),--out $(OUT)) $(if $(STAGE),--stage $(STAGE)) \
	  $(if $(CODE),--code $(CODE))
