# Every target sets up .venv first. To choose its interpreter: make test PYTHON=/path/to/python
# With pyenv, .python-version selects python3.14 inside this directory.
PYTHON ?= python3.14 python3 python
BIN := .venv/bin
STAMP := .venv/.installed
PYTEST := MPLBACKEND=Agg $(BIN)/python -m pytest -n 2 --doctest-modules psychobayes tests

.PHONY: demo test test-slow test-all lint notebooks docs

demo: $(STAMP)
	$(BIN)/python examples/demo.py

test: $(STAMP)
	$(PYTEST) -m "not slow"

test-slow: $(STAMP)
	$(PYTEST) -m slow

test-all: $(STAMP)
	$(PYTEST)

notebooks: $(STAMP)
	$(BIN)/python notebooks/run.py

docs: $(STAMP)
	$(BIN)/mkdocs build --strict

lint: $(STAMP)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

$(STAMP): pyproject.toml | $(BIN)/pip
	$(BIN)/python -m pip install -e ".[dev]"
	touch $@

$(BIN)/pip:
	@for python in $(PYTHON); do \
		if "$$python" -c 'import sys; sys.exit(sys.version_info < (3, 14))' 2>/dev/null; then \
			echo "$$python -m venv .venv"; \
			exec "$$python" -m venv .venv; \
		fi; \
	done; \
	echo "psychobayes needs Python 3.14 or later, and found none (tried: $(PYTHON))." >&2; \
	echo "Install one, or name it: make $(MAKECMDGOALS) PYTHON=/path/to/python" >&2; \
	exit 1
