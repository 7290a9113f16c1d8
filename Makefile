# The interpreter for a new environment. By default, the first Python 3.14 or later that is found.
PYTHON ?=
VENV ?= .venv
BIN := $(VENV)/bin
# CI runs the slow tests too. SLOW=1 and SLOW=0 choose explicitly.
SLOW ?= $(if $(CI),1,0)
# Nothing is compiled. PySpark is pure Python, and is published only as source.
INSTALL := $(BIN)/python -m pip install --quiet --only-binary :all: --no-binary pyspark --constraint constraints.txt

.PHONY: demo test lint wheel-check benchmark check-environment

demo: $(VENV)/.installed
	$(BIN)/faircatch demo

test: lint
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(if $(filter 0,$(SLOW)),-m "not slow")

lint: $(VENV)/.development
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache

wheel-check: $(VENV)/.development
	bash .ci/wheel-check $(BIN)/python

benchmark: $(VENV)/.development
	$(BIN)/python benchmarks/run.py $(ARGS)

$(VENV)/pyvenv.cfg: check-environment
	@bash .ci/create-environment $(VENV) $(PYTHON)

$(VENV)/.installed: pyproject.toml constraints.txt $(VENV)/pyvenv.cfg
	$(INSTALL) --editable .
	touch $@

$(VENV)/.development: $(VENV)/.installed
	$(INSTALL) --editable ".[catboost,lightgbm,postgres,sklearn,spark]" --group dev
	touch $@
