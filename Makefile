# Each target sets up .venv first. ARGS goes to the demo, pytest or the benchmarks: make test ARGS=tests/core

# The tests start many processes, which would each compile their imports.
unexport PYTHONDONTWRITEBYTECODE

PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed

PYTEST_FLAGS := --numprocesses=auto --maxprocesses=4 --dist=worksteal

.PHONY: demo test test-all test-pretrained conformance lint docs bench

demo: $(INSTALLED)
	$(BIN)/python examples/train_classifier.py $(ARGS)

# All but the slow tests. With COVERAGE=1 it fails if branch coverage is under pyproject.toml's floor.
test: $(INSTALLED)
	$(BIN)/python -m pytest $(PYTEST_FLAGS) -m "not slow" $(if $(COVERAGE),--cov) $(ARGS)

test-all: $(INSTALLED)
	$(BIN)/python -m pytest $(PYTEST_FLAGS) $(ARGS)

# The other tests download nothing. This compares a real published model with transformers.
test-pretrained: $(INSTALLED)
	$(BIN)/python -m pytest tests/published/real_model.py $(ARGS)

# `make test-all` runs a sample of the entries under the wrappers, and this runs them all.
conformance: $(INSTALLED)
	CONFORMANCE_ALL=1 $(BIN)/python -m pytest $(PYTEST_FLAGS) tests/conformance $(ARGS)

lint: $(INSTALLED)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(INSTALLED)
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build --strict

bench: $(INSTALLED)
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c requirements-dev.txt -r benchmarks/requirements.txt
	$(BIN)/python benchmarks/run.py $(ARGS)

$(INSTALLED): requirements-dev.txt tests/compat/requirements-legacy.txt pyproject.toml
	@echo "Installing TensorFlow and the development tools into .venv"
	.dev/make-venv $(PYTHON) .venv requirements-dev.txt
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --no-build-isolation --editable .
	@# Kept apart, since most tests are of Sestet without its `legacy` extra.
	$(BIN)/uv pip install --quiet --python $(BIN)/python --no-deps --target .venv/legacy -r tests/compat/requirements-legacy.txt
	@touch $@
