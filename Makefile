PYTHON ?= python3
BIN := .venv/bin
INPUT ?= examples/room
MODEL ?= bundled

.PHONY: demo lint docs test gpu

demo: .venv/installed
	rm -rf out/demo
	$(BIN)/rgbdet detect "$(INPUT)" --model "$(MODEL)" --out out/demo

# Types are checked from Python 3.11: the stubs of NumPy's releases for 3.10 reject correct code.
lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info >= (3, 11))' || $(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/dev-installed
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build

test: lint docs
	$(BIN)/pytest --numprocesses 2 --dist loadfile

gpu: .venv/dev-installed
	$(BIN)/python benchmarks/gpu.py ../shared

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable .
	touch $@

.venv/dev-installed: .venv/installed
	$(BIN)/pip install --quiet --editable ".[dev]"
	touch $@
