# Each target makes .venv first if it is missing. ARGS goes to the program that the target runs.
PYTHON ?= python3
# TextAttack's dependencies have no builds for Python 3.15.
TEXTATTACK_PYTHON ?= python3.11
# Options for pip's installation of torch, such as the --index-url of its CPU build.
TORCH_OPTIONS ?=
BIN := .venv/bin

.PHONY: run resume test lint bench

run: .venv/installed
	$(BIN)/snakemake --resources gpu=1 --cores 8 $(ARGS)

resume: .venv/installed
	$(BIN)/robustpool resume --resources gpu=1 --cores 8 $(ARGS)

test: .venv/installed-dev
	$(BIN)/pytest --numprocesses 2 --dist worksteal $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/snakefmt --check Snakefile workflow/rules
	$(BIN)/snakemake --lint

bench: .venv/installed-dev .venv/textattack/installed
	$(BIN)/python -m benchmarks.speed --textattack .venv/textattack/bin/python $(ARGS)

.venv/installed: envs/requirements.txt pyproject.toml
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("robustpool needs Python 3.15 or newer: make PYTHON=python3.15")'
	$(BIN)/python -c 'import sys; sys.exit(sys.version_info < (3, 15))' 2>/dev/null || $(PYTHON) -m venv --clear .venv
	$(if $(TORCH_OPTIONS),$(BIN)/pip install $(TORCH_OPTIONS) $$(grep '^torch==' envs/requirements.txt))
	$(BIN)/pip install --requirement envs/requirements.txt --editable .
	touch $@

.venv/installed-dev: envs/requirements-dev.txt .venv/installed
	$(BIN)/pip install --requirement envs/requirements-dev.txt
	touch $@

.venv/textattack/installed: envs/requirements-textattack.txt | .venv/installed
	$(TEXTATTACK_PYTHON) -m venv .venv/textattack
	.venv/textattack/bin/pip install --requirement $<
	touch $@
