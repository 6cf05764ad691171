PYTHON ?= python3
BIN := .venv/bin

# The default torch for Linux brings gigabytes of CUDA libraries, so ask for the CPU build.
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
OLDEST_TORCH ?= 2.11.0
# Compiling all of torch takes a minute. Python compiles what is imported, if it may keep the result.
unexport PYTHONDONTWRITEBYTECODE
INSTALL := -m pip install -q --no-compile
GET_TORCH := $(INSTALL) --no-deps --retries 1 --extra-index-url $(TORCH_INDEX)

REPORT ?= build/gpu-report.md
WHEEL_FOLDER = $(or $(WHEELS),wheels)
GPU_PYTHON ?= 3.12
GPU_PLATFORMS ?= manylinux_2_28_x86_64 manylinux_2_27_x86_64 manylinux2014_x86_64
CARRIED := cloudpickle joblib narwhals scikit_learn skorch tabulate threadpoolctl tqdm

.PHONY: demo minimum test lint docs gpu wheels install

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

docs: install
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

# In the active environment, which needs a CUDA build of torch. See docs/how-to/devices.md.
gpu:
	$(PYTHON) -m benchmarks.gpu --report "$(REPORT)" $(if $(WHEELS),--wheels "$(WHEELS)") $(GPU_ARGS)

# What a GPU machine with no network may lack, or have too old. The large packages must be there:
# torch, numpy, scipy, pandas, and for the encoder transformers, sentence-transformers and pillow.
# Older wheels go first, as pip would refuse two versions of one package.
wheels:
	rm -f $(foreach name,$(CARRIED),"$(WHEEL_FOLDER)"/$(name)-*.whl)
	$(PYTHON) -m pip download -q --no-deps --only-binary=:all: --dest "$(WHEEL_FOLDER)" \
		--python-version $(GPU_PYTHON) $(addprefix --platform ,$(GPU_PLATFORMS)) $(CARRIED)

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
