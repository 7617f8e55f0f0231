# Each target sets up what it needs: a virtual environment, pinned by constraints.txt.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready

.PHONY: demo test lint bench soak constraints

demo: $(READY)
	$(BIN)/nlitune demo

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# Options go in ARGS, as in: make bench ARGS="--models concat"
bench: $(READY)
	$(BIN)/python -m tests.benchmarks.engine $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.benchmarks.soak $(ARGS)

# Pin whatever is installed in the environment now.
constraints:
	$(BIN)/pip freeze --exclude-editable | sed 's/+.*//' > constraints.txt

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "nlitune needs Python 3.11 or later: make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,postgres]"
	touch $@
