PYTHON ?= python3
BIN = .venv/bin

.PHONY: demo test lint versions tutorials bench accuracy studies calibration

demo: .venv/.installed
	$(BIN)/gpsysid demo

# One thread each, or the two test processes' thread pools fight over the cores.
test: .venv/.installed
	OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 $(BIN)/pytest -q -n 2

lint: .venv/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy gpsysid

# The oldest and the newest libraries that setup.cfg allows. ENDS=oldest checks one end.
versions:
	.ci/versions $(ENDS)

tutorials: .venv/.installed
	for script in tutorials/*.py; do echo "$$script"; MPLBACKEND=Agg $(BIN)/python "$$script" > /dev/null || exit 1; done

bench: .venv/.bench .venv-peers/.installed
	$(BIN)/python -m benchmarks $(PARTS)

accuracy: .venv/.installed
	$(BIN)/python -m benchmarks.accuracy $(PARTS)
	$(if $(PARTS),,$(BIN)/python -m benchmarks.sampling_accuracy)

studies: .venv/.installed
	$(BIN)/python -m benchmarks.studies $(PARTS) $(if $(RUNS),--runs $(RUNS))

calibration: .venv/.installed
	$(BIN)/python -m benchmarks.calibration --workers -1

.venv/.installed: setup.cfg constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet -c constraints.txt -e ".[dev]"
	touch $@

.venv/.bench: .venv/.installed
	$(BIN)/pip install --quiet -c constraints.txt -e ".[bench]"
	touch $@

# impulseest fails on NumPy 2.4, so the peers get an environment of their own.
.venv-peers/.installed:
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet "numpy<2" scipy impulseest==1.0 sippy-unipi==1.0.1
	touch $@
