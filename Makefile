PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint docs gpu install

demo: install
	$(BIN)/python examples/quick_start.py

test: install
	$(BIN)/python -m pytest -n 2

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: install
	$(BIN)/sphinx-build -q -W --keep-going docs docs/_build

# In the active environment, which should have a CUDA build of torch and the test extra.
gpu:
	$(PYTHON) -c "import torch; print(torch.cuda.get_device_name(), torch.__version__)"
	$(PYTHON) -m pytest tests/test_gpu.py
	$(PYTHON) -m benchmarks.speed --device cuda

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install -q -c constraints.txt -e ".[dev]"
	touch $@
