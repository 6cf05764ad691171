PYTHON ?= python3
BIN := .venv/bin

# The default torch for Linux brings gigabytes of CUDA libraries, so ask for the CPU build.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
OLDEST_TORCH ?= 2.11.0
# Compiling all of torch takes a minute. Python compiles what is imported, if it may keep the result.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := -m pip install -q --no-compile
GET_TORCH := $(INSTALL) --no-deps --retries 1 --extra-index-url $(TORCH_INDEX)

.PHONY: demo minimum test lint docs gpu install

demo: .venv/runtime
	$(BIN)/python examples/quick_start.py

minimum:
	$(PYTHON) -m venv .venv/minimum
	.venv/minimum/bin/python $(GET_TORCH) torch==$(OLDEST_TORCH)
	.venv/minimum/bin/python $(INSTALL) -c constraints-minimum.txt -e ".[test]"
	.venv/minimum/bin/python -m pytest -n 2 --dist worksteal $(TESTS)

# Two workers with one thread each, or their threads fight over the cores.
test: install
	OMP_NUM_THREADS=1 $(BIN)/python -m pytest -n 2 --dist worksteal

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/docs
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

# In the active environment, which should have a CUDA build of torch and the test extra.
gpu:
	$(PYTHON) -c "import torch; print(torch.cuda.get_device_name(), torch.__version__)"
	$(PYTHON) -m pytest tests/runtime/test_gpu.py
	$(PYTHON) -m benchmarks.speed --device cuda

install: .venv/installed

.venv/runtime: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python $(GET_TORCH) -c constraints.txt torch
	$(BIN)/python $(INSTALL) -c constraints.txt -e .
	touch $@

# While pip works, the other core compiles what each test worker would compile again.
.venv/installed: .venv/runtime
	$(BIN)/python -c "import pandas, skmeta, torch._dynamo" & \
	$(BIN)/python $(INSTALL) -c constraints.txt -e ".[dev]" && wait
	touch $@

.venv/docs: .venv/runtime
	$(BIN)/python $(INSTALL) -c constraints.txt -e ".[docs]"
	touch $@
