PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
RUN := runs/demo-$(shell date +%Y-%m-%d_%H-%M-%S)

.PHONY: demo test lint

demo: $(READY)
	$(BIN)/python train.py hydra.run.dir=$(RUN)
	$(BIN)/python simulate.py checkpoint=$(RUN)/model.ckpt samples=100 output=$(RUN)/responses.csv \
		pretest=data/examples/pretest.csv questions=data/examples/questions.csv

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@
