PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile
export ORT_DISABLE_TELEMETRY := 1
# The request's path from end to end, with no download and no other program.
QUICK_TESTS := tests/codecs tests/serving/batching tests/serving/registry/test_policy.py \
	tests/serving/registry/test_scans.py tests/api/native/test_payloads.py tests/api/v2/test_rest.py \
	tests/workers/test_task_pool.py tests/tasks/tables/test_table_reading.py tests/tasks/pictures/test_picture_tasks.py

.PHONY: serve check test test-export test-gpu test-oldest-paddle lint bench soak

serve: $(VENV)/.serve
	$(BIN)/oarlock serve models $(ARGS)

check: lint
	$(PYTEST) $(QUICK_TESTS)

test: $(VENV)/.dev
	$(PYTEST) $(ARGS)

test-export: $(VENV)/.dev
	$(BIN)/python -m pytest -m export tests/exporting $(ARGS)

test-gpu: $(VENV)/.dev
	OARLOCK_TEST_GPU=1 $(BIN)/python -m pytest -m gpu $(ARGS)

# The older release goes in front of the installed one, for this run only.
test-oldest-paddle: $(VENV)/.dev
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target $(VENV)/oldest paddlepaddle==3.2.2
	PYTHONPATH=$(abspath $(VENV))/oldest $(PYTEST) -m "paddle and not system" $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.dev
	$(BIN)/python -m benchmarks $(ARGS)

soak: $(VENV)/.dev
	$(BIN)/python -m benchmarks.soak $(ARGS)

$(VENV)/.serve: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.serve
	$(INSTALL) --editable ".[convert,openvino,otel,s3]" --group test --group lint --group bench
	touch $@
