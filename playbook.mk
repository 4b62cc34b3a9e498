# What every playbook's Makefile includes: the environment, and a target for each stage.
REPOSITORY := $(dir $(lastword $(MAKEFILE_LIST)))
PYTHON ?= $(if $(filter Windows_NT,$(OS)),python,python3)
VENV ?= $(REPOSITORY).venv
BIN := $(VENV)/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
CONSTRAINTS ?= $(REPOSITORY)constraints.txt
INSTALLER ?= $(BIN)/python -m pip install
INSTALL := $(INSTALLER) --quiet --constraint $(CONSTRAINTS)
FOLDWISE = $(BIN)/foldwise $(if $(DATA),--data "$(DATA)")
STAGES := features model blend tune auto board status report

.DEFAULT_GOAL := blend
.NOTPARALLEL:
.PHONY: $(STAGES) data

$(STAGES): $(VENV)/installed data
	@$(FOLDWISE) $@ $(NAME) $(ARGS)

$(VENV)/installed: $(REPOSITORY)pyproject.toml $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable $(REPOSITORY).
	$(BIN)/python -m compileall -q $(REPOSITORY)src
	@touch $@
