PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
CAPTION ?= this small bird has a red head, black wings and a white belly
KERNEL_SOURCES := $(wildcard csrc/*/*)

.PHONY: demo test lint bench install gpu-check

demo: $(VENV)/.kernels
	$(BIN)/attngan generate "$$CAPTION" -n 4 --out images
export CAPTION

test: lint
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: install
	$(BIN)/dgm bench
	$(BIN)/attngan bench

# It installs nothing: PYTHON must already have the package's dependencies, pytest and hypothesis.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(OPTIONS)

install: $(VENV)/.kernels

# Without build isolation, torch is downloaded once rather than twice.
$(VENV)/.packages: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet "setuptools>=77" ninja "torch>=2.11,<2.15"
	touch $@

$(VENV)/.kernels: $(VENV)/.packages setup.py $(KERNEL_SOURCES)
	$(BIN)/pip install --quiet --no-build-isolation --editable ".[dev]"
	touch $@
