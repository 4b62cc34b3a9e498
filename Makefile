# The click-prediction playbook. `make features model blend DATA=directory` runs it on Avazu's own files.
include playbook.mk

ROWS ?= 400000
TESTS ?= -m "not slow"
WORKERS ?= auto

.PHONY: test test-slow test-lowest lint bench reference

ifndef DATA
data: competition/simulated/train.csv
	@echo "This click log is simulated. For Avazu's own files, add DATA=directory." >&2
endif

competition/simulated/train.csv: | $(VENV)/installed
	@$(BIN)/foldwise simulate competition/simulated --rows $(ROWS) >&2

test: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses $(WORKERS) --dist worksteal $(TESTS)

test-slow: $(VENV)/installed-dev
	$(BIN)/pytest --numprocesses $(WORKERS) -m slow

# Every dependency is at its lower bound. Its numba has its own cache, or the two versions would overwrite each other's.
test-lowest:
	NUMBA_CACHE_DIR="$(CURDIR)/.venv-lowest/kernels" $(MAKE) test VENV=.venv-lowest CONSTRAINTS=constraints-lowest.txt

lint: $(VENV)/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/installed-dev
	$(BIN)/python -m benchmarks $(NAME)

reference: $(VENV)/installed
	$(BIN)/python tools/reference.py > docs/reference.md

$(VENV)/installed-dev: $(VENV)/installed
	$(INSTALL) --editable ".[cluster,dev,kaggle,serve,xgboost-cpu]"
	@touch $@
