PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
OLD_SPARK ?= .venv-spark-3.5
# These need Java or a browser.
SLOW := tests/spark tests/report/test_browser.py

.PHONY: demo kafka-demo test test-all test-spark-3.5 test-devices lint wheel-check docs bench

demo: $(VENV)/.installed
	$(BIN)/eigenspace fit examples/wine.csv --scale -k 3 --report report.html

kafka-demo: $(VENV)/.group-kafka $(VENV)/.extra-spark
	$(BIN)/python examples/kafka_alarms.py

test: $(VENV)/.group-test $(VENV)/.extra-spark
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 $(addprefix --ignore=,$(SLOW))

test-all: test $(VENV)/.group-test-spark
	$(BIN)/pytest $(SLOW)

test-spark-3.5:
	$(MAKE) VENV=$(OLD_SPARK) $(OLD_SPARK)/.group-test-spark-3-5 $(OLD_SPARK)/.extra-spark
	$(OLD_SPARK)/bin/pytest tests/spark

test-devices: $(VENV)/.group-test $(VENV)/.group-devices
	CUDA_VISIBLE_DEVICES= $(BIN)/pytest tests/devices -m "not cuda"
	$(BIN)/pytest tests/devices -m cuda

lint: $(VENV)/.group-lint $(VENV)/.group-test $(VENV)/.extra-spark
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

wheel-check: $(VENV)/.group-lint
	bash .ci/wheel-check $(abspath $(BIN))/python

docs: $(VENV)/.group-docs $(VENV)/.extra-spark
	$(BIN)/sphinx-build --quiet --fail-on-warning docs build/site

bench: $(VENV)/.group-bench $(VENV)/.extra-spark
	$(BIN)/python -m benchmarks.batch
	$(BIN)/python -m benchmarks.transform
	$(BIN)/python -m benchmarks.files
	$(BIN)/python -m benchmarks.fields
	$(BIN)/python -m benchmarks.lazy
	$(BIN)/python -m benchmarks.stream
	$(BIN)/python -m benchmarks.groups
	$(BIN)/python -m benchmarks.kernel
	$(BIN)/python -m benchmarks.variants
	$(BIN)/python -m benchmarks.report
	$(BIN)/python -m benchmarks.monitoring
	$(BIN)/python -m benchmarks.spark
	$(BIN)/python -m benchmarks.sweep
	$(BIN)/python -m benchmarks.stress

$(VENV)/.installed: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/python -m pip install --quiet "pip>=25.1"
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/.group-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --group $*
	touch $@

$(VENV)/.extra-%: $(VENV)/.installed
	$(BIN)/python -m pip install --quiet --editable ".[$*]"
	touch $@
