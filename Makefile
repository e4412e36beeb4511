PYTHON ?= python3
GPU_PYTHON ?= $(PYTHON)
# Without these, the same versions of PyTorch are tested on PYTHON.
NEWEST_PYTHON ?= $(or $(shell command -v python3.15),$(PYTHON))
OLDEST_PYTHON ?= $(or $(shell command -v python3.10),$(PYTHON))
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt

.PHONY: demo test bench check-gpu check-install lint setup petastorm-env

demo: .venv/.core
	$(BIN)/feedrate demo

# Many tests time real jobs, which more files than cores would starve. Slow files start early.
test: setup petastorm-env .venv-newest/.all .venv-oldest/.all
	$(BIN)/pytest -n 2 --dist loadfile --no-loadscope-reorder
	.venv-oldest/bin/pytest -n 2 --dist loadfile @tests/torch.txt
	.venv-newest/bin/pytest -n 2 --dist loadfile tests/trainers/torchvision @tests/torch.txt

# Their sources sleep, so several measurements fit side by side.
ARGUMENTS_accuracy := --jobs 6
BENCHMARKS ?= $(patsubst benchmarks/%/run.py,%,$(sort $(wildcard benchmarks/*/run.py)))

# One at a time, since each needs the machine to itself. A miss does not stop the rest.
bench: setup petastorm-env .venv-newest/.all
	@missed=; \
	$(foreach name,$(BENCHMARKS),echo "== $(name)"; \
	  $(BIN)/python benchmarks/$(name)/run.py $(ARGUMENTS_$(name)) || missed="$$missed $(name)";) \
	if [ -n "$$missed" ]; then echo "Missed a target or failed:$$missed"; exit 1; fi

# GPU_PYTHON runs the jobs, and needs only a CUDA build of PyTorch, which the pinned one is not.
check-gpu: .venv/.core
	$(BIN)/python tests/gpu/check_gpu.py --python '$(GPU_PYTHON)' $(ARGUMENTS)

# It downloads several environments, so neither `make test` nor CI runs it.
check-install: setup
	$(BIN)/pytest -v -o faulthandler_timeout=0 tests/install/check_install.py -k '$(ONLY)'

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

setup: .venv/.all

petastorm-env: .venv-petastorm/.all

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.core: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable .
	touch $@

.venv/.all: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[tensorflow,torch,jax,grain,ray,s3,dev]'
	touch $@ .venv/.core

# Petastorm needs older libraries than everything else, so it has an environment of its own.
.venv-petastorm/.all: pyproject.toml requirements-petastorm.txt
	$(PYTHON) -m venv .venv-petastorm
	.venv-petastorm/bin/pip install --quiet --requirement requirements-petastorm.txt --editable .
	touch $@

# These hold CUDA builds of PyTorch, of several gigabytes each, which uv keeps in its cache.
PYTHON_newest = $(NEWEST_PYTHON)
PYTHON_oldest = $(OLDEST_PYTHON)
.venv-newest/.all .venv-oldest/.all: .venv-%/.all: pyproject.toml requirements-%.txt | setup
	$(BIN)/uv venv --quiet --clear --no-project --python '$(PYTHON_$*)' .venv-$*
	$(BIN)/uv pip install --quiet --compile-bytecode --python .venv-$*/bin/python \
	  --requirement requirements-$*.txt --editable . hypothesis pytest pytest-timeout pytest-xdist
	touch $@
