PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
SUDO := $(if $(filter 0,$(shell id -u)),,sudo)
SOURCES := wire collectors agent tools
PACKAGES := g++ git iproute2 libatomic1 mount python3-venv util-linux

.PHONY: demo test lint bench install clean

demo: install build/matrix
	$(SUDO) $(BIN)/pyagent -o build/demo.apc --app build/matrix
	$(BIN)/pyagent report build/demo.apc

# As a user other than root, the tests that need root are skipped.
test: install
	$(BIN)/pytest $(TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	ln -sfn $(CURDIR) $(VENV)/pyagent
	MYPYPATH=$(VENV) $(BIN)/mypy $(addprefix -p pyagent.,$(SOURCES))

bench: install
	$(SUDO) env GATORD="$(GATORD)" $(BIN)/python benchmarks/run.py $(BENCHMARKS)

install: $(VENV)/installed
	@$(BIN)/python -m compileall -q $(SOURCES)

$(VENV)/installed: pyproject.toml Makefile
	@missing=$$(for package in $(PACKAGES); do \
		dpkg-query -W -f '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || echo $$package; done); \
	if [ -n "$$missing" ]; then \
		$(SUDO) apt-get update -q && $(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy $$missing; fi
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

build/matrix: examples/matrix.c | install
	mkdir -p build
	$(CC) -O1 -fno-omit-frame-pointer $< -o $@

clean:
	rm -rf build dist .venv .venv-3.10 *.egg-info
