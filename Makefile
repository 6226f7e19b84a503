PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt

.PHONY: app test

app: .venv/.app
	$(BIN)/python app.py $(ARGS)

# Idle OpenMP threads spin by default, which slows the other pytest worker.
test: .venv/.test
	@$(BIN)/python -m tests.helpers.browser
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy
	OMP_WAIT_POLICY=passive $(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.app: pyproject.toml requirements.txt constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[slides]"
	@touch $@

# The tests run ZeroGPU's `spaces`. It declares Python <3.15 but works, so it cannot be in the dev extra.
.venv/.test: pyproject.toml requirements.txt constraints.txt | $(BIN)/python
	$(INSTALL) --editable ".[dev]"
	$(INSTALL) --ignore-requires-python spaces
	@touch $@ .venv/.app
