PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
OUT ?= runs/gpu-check
# Without cached bytecode, each of the tests' many workers would compile the package again.
PYTEST := PYTHONDONTWRITEBYTECODE= GOMP_SPINCOUNT=2000 $(BIN)/pytest --numprocesses 2

.PHONY: setup demo test test-quick test-slow lint manual gpu-check

setup: .venv/installed
	$(BIN)/python -m cxr_ray.study.weights

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/cxr-ray demo --out runs/demo

test: setup
	$(PYTEST) --dist loadfile

test-quick: setup
	$(PYTEST) -m 'not ray and not slow'

test-slow: setup
	$(PYTEST) --dist loadfile -m slow

# It installs nothing, so that it also runs on a server that has no network and no .venv.
gpu-check:
	$(or $(wildcard $(BIN)/python),python3) -m benchmarks.gpu "$(NIH)" --out "$(OUT)" --checks $(CHECKS)

manual: .venv/installed
	$(BIN)/mkdocs build

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
