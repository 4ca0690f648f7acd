PYTHON ?= python3
BIN := .venv/bin
# A file's tests share their fleet, and the longest files go first.
BY_FILE := --dist=loadfile --no-loadscope-reorder
# The tests start Python hundreds of times, and each start would compile Muster anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: setup demo test test-all test-slow test-lag unit lint bench image charts docs bench-scale

setup: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

# The demo is for the local fleet, whatever cluster this shell points at.
demo: export KUBECONFIG =
demo: setup
	$(BIN)/muster up --detach
	$(BIN)/muster apply hello -f examples/hello.yaml
	$(BIN)/muster get clusters
	$(BIN)/muster get releases
	@echo
	@address=$$($(BIN)/muster dashboard --detach) && echo "The dashboard is at $$address"
	@echo
	@echo "Try next, after '. $(BIN)/activate':"
	@echo "  muster status hello                  how the release stands"
	@echo "  muster get works                     what each cluster holds"
	@echo "  muster describe cluster cluster1     one cluster in detail"
	@echo "  muster apply myapp -f FILE           deliver your own manifests"
	@echo "  muster delete hello                  take the example back"
	@echo "  muster down                          stop the fleet and its dashboard"

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

unit: setup
	$(BIN)/pytest -q -m 'not real and not slow' --numprocesses=2

test: lint unit
	$(BIN)/pytest -q -m 'core and not slow' --numprocesses=2 $(BY_FILE)

test-all: lint unit
	$(BIN)/pytest -q -m 'real and not slow' --numprocesses=3 $(BY_FILE) --durations=10

test-slow: setup
	$(BIN)/pytest -q -m slow --durations=10

# The folders that are left out run their controllers in other processes, which the plugin does not reach.
test-lag: setup
	$(BIN)/pytest -q -p tests.support.lag -m 'real and not slow' --numprocesses=4 $(BY_FILE) \
		--ignore tests/e2e --ignore tests/upgrade --ignore tests/faults

image: setup
	$(BIN)/python -m deploy.image $(if $(IMAGE),--name '$(IMAGE)')

charts: setup
	$(BIN)/python -m deploy.charts

docs: setup
	$(BIN)/python -m tools.docs

bench: setup
	$(BIN)/python -m benchmarks --chart bench.svg

bench-scale: setup
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.scale.release
	$(BIN)/python -m benchmarks.scale.charts
	$(BIN)/python -m benchmarks.scale.fairness
	$(BIN)/python -m benchmarks.scale.sources
	$(BIN)/python -m benchmarks.scale.gateway
	$(BIN)/python -m benchmarks.scale.storage
	$(BIN)/python -m benchmarks.scale.restart
