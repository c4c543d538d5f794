PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test lint bench
.PRECIOUS: .venv/with-%

train: .venv/with-table
	$(BIN)/python train.py $(or $(ARGS),sampler=priority)

test: .venv/with-test
	$(BIN)/pytest -q -n 2 --dist loadgroup $(ARGS)

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/with-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
