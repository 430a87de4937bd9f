# Each command does its own set-up: Python packages go to $(VENV), servers, models and agents to .cache.

PYTHON ?= python3
PORT ?= 4000
VENV ?= .venv
BIN := $(VENV)/bin
UV := $(BIN)/uv pip install --quiet --compile-bytecode
NEWEST := .venv-newest

.PHONY: run demo test test-setup test-agents test-engines test-monitoring test-newest lint bench bench-answers bench-calls bench-tasks bench-replay bench-session bench-patience bench-start constraints

run: $(VENV)/.installed
	@exec $(BIN)/python -m rig.run $(PORT)

demo: $(VENV)/.installed
	@$(BIN)/python -m rig.demo

test: $(VENV)/.installed
	$(BIN)/pytest -n 2 --dist loadfile $(addprefix --ignore=tests/,setup agents engines monitoring) $(ARGS)

test-setup: $(VENV)/.installed
	$(BIN)/pytest tests/setup $(ARGS)

test-agents: $(VENV)/.installed
	$(BIN)/pytest tests/agents $(ARGS)

test-engines: $(VENV)/.installed
	$(BIN)/pytest tests/engines $(ARGS)

test-monitoring: $(VENV)/.installed
	$(BIN)/pytest tests/monitoring $(ARGS)

# constraints.txt pins the oldest LiteLLM that we claim, and tests/newest.txt the newest. These slow files are left out,
# as their subject lies between the guard and the server.
BELOW_LITELLM := mends deadline_and_loops healthy_turns_near_a_limit other_ollama_releases model_families \
	guard_keeps_the_cache lm_studio llama_swap_and_other_servers recognising_servers reasoning_formats

test-newest: $(NEWEST)/.installed
	$(NEWEST)/bin/pytest tests/e2e tests/setup/test_readme.py $(BELOW_LITELLM:%=--ignore=tests/e2e/test_%.py) $(ARGS)

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.installed
	$(BIN)/python -m benchmarks $(ARGS)

bench-answers: $(VENV)/.installed
	$(if $(GSM8K),,$(error name a file of problems: make bench-answers GSM8K=FILE))
	$(BIN)/python -m benchmarks.answers "$(GSM8K)" $(ARGS)

bench-calls: $(VENV)/.installed
	$(if $(BFCL),,$(error name a file of problems: make bench-calls BFCL=FILE))
	$(BIN)/python -m benchmarks.calls "$(BFCL)" $(ARGS)

bench-tasks: $(VENV)/.installed
	$(BIN)/python -m benchmarks.tasks $(ARGS)

bench-replay: $(VENV)/.installed
	$(if $(RUNS),,$(error name a folder of recorded runs: make bench-replay RUNS=FOLDER))
	$(BIN)/python -m benchmarks.replay "$(RUNS)" $(ARGS)
	$(BIN)/python -m benchmarks.whole_runs "$(RUNS)"

bench-session: $(VENV)/.installed
	$(BIN)/python -m benchmarks.session $(ARGS)

bench-patience: $(VENV)/.installed
	$(BIN)/python -m benchmarks.patience $(ARGS)

bench-start: $(VENV)/.installed
	$(BIN)/python -m benchmarks.start $(ARGS)

constraints: $(BIN)/uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header --no-annotate \
		--group dev --output-file constraints.txt pyproject.toml

$(BIN)/uv:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt uv

$(VENV)/.installed: pyproject.toml constraints.txt | $(BIN)/uv
	$(UV) --python $(VENV) --constraints constraints.txt --editable . --group dev
	@touch $@

$(NEWEST)/.installed: pyproject.toml tests/newest.txt | $(BIN)/uv
	$(PYTHON) -m venv $(NEWEST)
	$(UV) --python $(NEWEST) --overrides tests/newest.txt --editable . --group dev
	@touch $@
