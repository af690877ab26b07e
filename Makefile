PYTHON ?= python3
BIN := $(CURDIR)/.venv/bin
READY := .venv/.installed
export PATH := $(BIN):$(PATH)

# Checks start from an empty feature cache, so that they test today's code and not its old results.
FRESH_CACHE = export CLAP_NB_CACHE="$$(mktemp -d)" && trap 'rm -rf "$$CLAP_NB_CACHE"' EXIT

.PHONY: demo test lint export results rehearsal docs

demo: $(READY)
	"$(BIN)/clap-nb" demo

test: $(READY)
	$(FRESH_CACHE) && nbdev_test --n-workers 0 --timing && pytest -q

lint: $(READY)
	ruff check . && ruff format --check . && mypy

export: $(READY)
	python scripts/set_up_cells.py && nbdev-export && nbdev-clean

# Runs every cell, the slow ones too, and stores the outputs. Needs CLAP_NB_DATA.
results: $(READY)
	test -d "$$CLAP_NB_DATA" || { echo "Set CLAP_NB_DATA to the folder of data sets" >&2; exit 2; }
	export CLAP_NB_DATA="$$(cd "$$CLAP_NB_DATA" && pwd)" CLAP_NB_SIZE=stored && \
	nbdev_test --n-workers 0 --flags slow --save --cell-timeout 0 && nbdev-clean

# Runs the experiments' full protocol on miniature data sets.
rehearsal: $(READY)
	$(FRESH_CACHE) && CLAP_NB_SIZE=rehearsal nbdev_test nbs/experiments --n-workers 0 --timing

# Without this check, nbdev would try to install Quarto with sudo.
docs: $(READY)
	command -v quarto || { echo "Install Quarto first: https://quarto.org" >&2; exit 2; }
	nbdev-docs --n-workers 1 && nbdev-readme && test -s _docs/index.html

$(READY): settings.ini setup.py pyproject.toml
	$(PYTHON) -m venv .venv
	"$(BIN)/python" -m pip install -e ".[dev,heic]"
	touch $@
