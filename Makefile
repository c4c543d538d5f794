PYTHON ?= python3
BIN := .venv/bin

.PHONY: train test compat lint bench gpu
.PRECIOUS: .venv/with-%

train: .venv/with-table
	$(BIN)/python train.py $(or $(ARGS),sampler=priority)

test: .venv/with-test
	$(BIN)/pytest -q -n 2 --dist loadgroup $(ARGS)

compat: .venv/with-test .venv/oldest .venv/libraries
	PYTHONPATH=.venv/libraries $(BIN)/pytest -q tests/labels/test_libraries.py
	.ci/compat $(or $(ARGS),$(foreach name,resume interruptions distributed,tests/integrations/lightning/test_$(name).py))

lint: .venv/with-test
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: .venv/with-bench
	$(BIN)/python -m benchmarks.speed $(ARGS)

gpu: .venv/with-test
	$(BIN)/python -m benchmarks.gpu $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

# Apart from the environment: with torchvision in it, Lightning would be slower to import.
.venv/oldest: PACKAGES := lightning==2.5.0.post0 pytorch-lightning==2.5.0.post0
.venv/libraries: PACKAGES := monai==1.6.2 timm==1.1.0 torch-geometric==2.8.1 torchvision==0.29.2
.venv/oldest .venv/libraries: Makefile | $(BIN)/python
	rm -rf $@
	$(BIN)/pip install --quiet --no-deps --target $@ $(PACKAGES)

.venv/with-%: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[$*]'
	touch $@
