PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# Some tests compare two runs bit for bit. On a GPU that takes these flags, which slow training many times over.
REPEATABLE := --xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0

.PHONY: demo test gpu

demo: .venv/installed
	$(BIN)/msfd train --config demo

test: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest -q -n 2

# Run it in an environment that has the cuda, dev and peers extras.
gpu:
	python3 -c "import jax; jax.devices('gpu')"
	XLA_PYTHON_CLIENT_PREALLOCATE=false XLA_FLAGS="$(REPEATABLE)" python3 -m pytest -q -n 4 \
		tests/test_losses.py tests/models/test_networks.py tests/training/test_methods.py \
		tests/training/test_recipe.py tests/inference/test_predict.py
	python3 benchmarks/train.py

.venv/installed: pyproject.toml .python-version
	$(PYTHON) -m venv --clear .venv
	$(BIN)/python -m pip install --quiet --editable ".[dev]"
	touch $@
