PYTHON ?= python3
VENV ?= .venv
PYTEST = $(VENV)/bin/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal

.PHONY: demo test test-all lint

# Why it is slow, the repair, and what that repair measured on a GPU.
demo: export PATH := $(abspath $(VENV))/bin:$(PATH)
demo: $(VENV)/.installed-onnx
	kernelscope compare sample_traces/repair/fp16 sample_traces/repair/original
	@echo
	python sample_traces/make_model.py demo
	kernelscope lint demo/resnet.onnx --tensorrt 8.6 || test $$? = 1
	@echo
	kernelscope fix demo/resnet.onnx -o demo/fixed.onnx --calib demo/inputs.npy --no-measure
	@echo
	kernelscope compare sample_traces/repair/original sample_traces/repair/fixed

test: $(VENV)/.installed-test
	$(PYTEST) $(if $(KERNELSCOPE_ALL_TESTS),,-m "not slow")

test-all: $(VENV)/.installed-test
	$(PYTEST)

lint: $(VENV)/.installed-test $(VENV)/.installed-lint
	$(VENV)/bin/ruff check .
	$(VENV)/bin/ruff format --check .
	$(VENV)/bin/mypy
	$(VENV)/bin/lint-imports

$(VENV)/bin/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-%: pyproject.toml | $(VENV)/bin/python
	$(VENV)/bin/python -m pip install --quiet --editable ".[$*]"
	@touch $@
