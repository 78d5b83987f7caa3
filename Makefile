PYTHON ?= python3
BIN := .venv/bin
# One test process per core does better than threads that compete for them.
TEST_ENV := OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 \
	JAX_COMPILATION_CACHE_DIR=$(CURDIR)/.venv/jax-cache JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS=0

.PHONY: demo test lint benchmark

demo: .venv/base
	$(BIN)/surefoot train CartPole-v1 --steps 10000 --episode-cap 10000

test: lint
	$(TEST_ENV) $(BIN)/pytest -q -n auto --maxprocesses 8 --dist loadfile

lint: .venv/test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/test
	$(BIN)/pip install --quiet -c constraints.txt -e '.[benchmark]'
	$(BIN)/python benchmarks/speed.py

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e .
	touch $@

.venv/test: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install --quiet -c constraints.txt -e '.[test]'
	touch $@
