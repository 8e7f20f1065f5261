PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready

.PHONY: setup demo test test-browser test-runtimes lint bench bench-faults fuzz fuzz-batches fuzz-files conformance

setup: $(READY)

$(READY): pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --editable '.[dev]'
	$(BIN)/python -m compileall -q graphopt cli
	touch $@

demo: $(READY)
	mkdir -p build
	$(BIN)/graphopt run-passes sample_models/transformer.onnx -o build/transformer.opt.onnx --verify

test: $(READY)
	$(BIN)/pytest -q -n auto

# Needs Chromium on the PATH, or named by $CHROMIUM.
test-browser: $(READY)
	$(BIN)/pip install --quiet --editable '.[dev,browser]'
	$(BIN)/pytest -q tests/browser

# In the releases that the target files were measured on.
test-runtimes: $(READY)
	$(BIN)/pip install --quiet --editable '.[dev,openvino,opencv4]' --constraint benchmarks/runtimes/releases.txt
	$(BIN)/pytest -q tests/runtimes/real

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

fuzz: $(READY)
	$(BIN)/python -m tests.fuzzing 20000

fuzz-batches: $(READY)
	$(BIN)/python -m tests.fuzzing.batches 10000

conformance: $(READY)
	$(BIN)/python -m tests.lowering.conformance 13 11 forbid
	$(BIN)/python -m tests.lowering.round_trips 2000
	$(BIN)/python docs/generate_operators.py --measure

fuzz-files: $(READY)
	$(BIN)/python -m tests.io.fuzzing 100000

# For example: make bench BENCH_ARGS='optimize --models minilm --runs 5'
BENCH_DIR ?= $(HOME)/.cache/graphopt-bench

$(BENCH_DIR)/%/.ready: benchmarks/requirements-%.txt
	test -d $(@D) || $(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet --requirement $<
	touch $@

# graphopt is installed as a user gets it, on the same onnx release as its peers.
# setuptools would reuse build/lib, with modules that have since been deleted.
bench: $(BENCH_DIR)/export/.ready $(BENCH_DIR)/peers/.ready
	$(BENCH_DIR)/export/bin/python -m benchmarks.export $(BENCH_DIR)/corpus
	test -d $(BENCH_DIR)/graphopt || $(PYTHON) -m venv $(BENCH_DIR)/graphopt
	rm -rf build/lib
	$(BENCH_DIR)/graphopt/bin/pip install --quiet --compile --constraint benchmarks/requirements-peers.txt .
	$(BENCH_DIR)/peers/bin/python -m benchmarks --dir $(BENCH_DIR) $(BENCH_ARGS)

# For example: make bench-faults FAULT_ARGS='--faults 50 --seed 1'
bench-faults: $(READY) $(BENCH_DIR)/export/.ready
	$(BENCH_DIR)/export/bin/python -m benchmarks.export $(BENCH_DIR)/corpus
	$(BIN)/python -m benchmarks.catching $(BENCH_DIR)/corpus $(FAULT_ARGS)
