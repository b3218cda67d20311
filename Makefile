PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KEPT := CI,GATORD,PYTHON_WITH_FRAME_POINTERS
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=$(KEPT))
SOURCES := wire collectors agent tools
PACKAGES := g++ git iproute2 libatomic1 mount python3-venv sudo util-linux

apt_install = missing=$$(for package in $(1); do \
	dpkg-query -W -f '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || echo $$package; done); \
	[ -z "$$missing" ] || { $(SUDO) apt-get update -q && \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy $$missing; }

.PHONY: demo test lint bench install armnn clean

# Arm NN where it can be installed, and otherwise a Python program that needs nothing.
demo: install
	mkdir -p build
	if $(MAKE) -s armnn && $(MAKE) -C examples/mnist; then program="examples/mnist/mnist 1 80"; \
	else program="$(BIN)/python examples/regions.py"; fi; \
	$(SUDO) $(BIN)/pyagent -o build/demo.apc --app $$program
	$(BIN)/pyagent report build/demo.apc

# perf and network namespaces need root.
test: install
	-@$(MAKE) -s armnn
	$(SUDO) $(BIN)/python -B -m pytest -p no:cacheprovider $(TESTS)

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	ln -sfn $(CURDIR) $(VENV)/pyagent
	MYPYPATH=$(VENV) $(BIN)/mypy $(addprefix -p pyagent.,$(SOURCES))

bench: install armnn
	$(SUDO) $(BIN)/python benchmarks/run.py $(BENCHMARKS)

install: $(VENV)/installed
	@$(BIN)/python -m compileall -q $(SOURCES)

$(VENV)/installed: pyproject.toml Makefile
	@$(call apt_install,$(PACKAGES))
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

# The backends' packages carry the library's version in their names.
armnn:
	@$(call apt_install,libarmnn-dev)
	@$(call apt_install,$$(apt-cache pkgnames libarmnn-cpu | grep -E 'cpu(ref|acc)-backend'))

clean:
	rm -rf build dist .venv* *.egg-info
