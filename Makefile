PYTHON ?= $(or $(shell command -v python$$(cat .python-version)),python3)
VENV ?= .venv
BIN := $(VENV)/bin
CAPTION ?= this small bird has a red head, black wings and a white belly
KERNEL_SOURCES := $(wildcard csrc/*/*)
TORCH := "torch>=2.11,<2.17"
# Python compiles the few modules that are imported, and pip would compile them all.
PIP_INSTALL := $(BIN)/pip install --quiet --no-compile
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile \
	--no-loadscope-reorder
GPUS = $(shell nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2> /dev/null \
	| grep -E '^[0-9]+\.[0-9]$$' | sort -un)

.PHONY: demo test test-slow pytest lint bench install gpu-check kernels torch-libraries

demo: export PYTHONDONTWRITEBYTECODE :=
demo: $(VENV)/.demo
	$(BIN)/attngan generate "$$CAPTION" -n 4 --out images
export CAPTION

test: install
	$(MAKE) --no-print-directory --jobs 2 lint pytest

pytest: install
	$(PYTEST) -m "not slow"

test-slow: install
	$(PYTEST) -m slow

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

# The kernels need only torch's own wheel, so they compile while its CUDA libraries arrive.
SIDE_BY_SIDE := --no-print-directory --jobs 2 kernels torch-libraries

# The package is built without isolation, so that torch is downloaded once rather than twice.
$(VENV)/.packages: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(PIP_INSTALL) --no-deps "setuptools>=84" ninja $(TORCH)
	touch $@

kernels:
	$(BIN)/python setup.py --quiet build_ext --inplace > /dev/null

torch-libraries:
	$(PIP_INSTALL) $(TORCH)

# No test tools, and CUDA kernels only for this machine's GPUs.
$(VENV)/.demo: export TORCH_CUDA_ARCH_LIST ?= $(or $(GPUS),none)
$(VENV)/.demo: $(VENV)/.packages setup.py $(KERNEL_SOURCES)
	rm -f $(VENV)/.kernels
	$(MAKE) $(SIDE_BY_SIDE)
	$(PIP_INSTALL) --no-build-isolation --editable .
	touch $@

$(VENV)/.kernels: $(VENV)/.packages setup.py $(KERNEL_SOURCES)
	$(MAKE) $(SIDE_BY_SIDE)
	$(PIP_INSTALL) --no-build-isolation --editable ".[dev]"
ifdef PYTHONDONTWRITEBYTECODE  # then no import would keep its bytecode
	$(BIN)/python -m compileall -qq -j 0 $(VENV)/lib || true
endif
	touch $@ $(VENV)/.demo
