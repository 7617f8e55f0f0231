# Each target sets up what it needs: a virtual environment, pinned by constraints.txt.

# gensim on PyPI does not build for Python 3.14, so take the first Python here that it supports.
suits = $(1) -c 'import sys; sys.exit(not (3, 11) <= sys.version_info < (3, 14))' 2> /dev/null
CANDIDATES := python3 python3.13 python3.12 python3.11
PYTHON ?= $(firstword $(foreach p,$(CANDIDATES),$(shell $(call suits,$(p)) && echo $(p))) python3)
BIN := .venv/bin
READY := .venv/ready
LOWEST := .venv/lowest

.PHONY: demo test lint lowest bench check-gpu soak constraints

demo: $(READY)
	$(BIN)/nlitune demo

test: $(READY)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist worksteal

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The main path on the lowest versions that pyproject.toml allows, torch aside. They go in a folder
# that comes before the environment's packages.
on_lowest = PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 PYTHONPATH='$(CURDIR)/$(LOWEST)' $(BIN)

lowest: $(READY)
	rm -rf $(LOWEST)
	echo torch | $(BIN)/uv pip install --quiet --python $(BIN)/python --excludes - \
		--resolution lowest-direct --requirements pyproject.toml --extra postgres --target $(LOWEST)
	$(on_lowest)/nlitune demo --out $(LOWEST)/demo
	$(on_lowest)/nlitune analyze --from-csv studies/results --study '*.e50*' \
		--replay-seeds 1 --out $(LOWEST)/report
	$(on_lowest)/pytest --quiet tests/analysis/test_spread.py tests/storage/test_database.py \
		tests/cli/test_data.py tests/serving/test_transformer.py tests/data/test_encoders.py \
		tests/models/test_tuning_keys.py::test_a_protocol_sets_the_keys_and_the_export_is_a_plain_classifier

# Options go in ARGS, as in: make bench ARGS="--models concat"
bench: $(READY)
	$(BIN)/python -m tests.benchmarks.engine $(ARGS)

check-gpu: $(READY)
	$(BIN)/python -m tests.gpu_check $(ARGS)

soak: $(READY)
	$(BIN)/python -m tests.benchmarks.soak $(ARGS)

# Pin what pyproject.toml now asks for. Pins that still fit stay, unless ARGS=--upgrade.
constraints:
	$(BIN)/uv pip compile --quiet --no-header --no-annotate --all-extras pyproject.toml \
		--output-file constraints.txt $(ARGS)

$(READY): pyproject.toml constraints.txt
	@$(call suits,$(PYTHON)) || { echo "make needs Python 3.11, 3.12 or 3.13, and $(PYTHON) is none of them." \
		"Name one, as in make PYTHON=/path/to/python3.13, or see README.md for 3.14." >&2; exit 1; }
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,postgres]"
	touch $@
