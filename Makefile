PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
KEPT := CI,DEBIAN_MIRROR,GATORD,LIVE_S
SUDO := $(if $(filter 0,$(shell id -u)),,sudo --preserve-env=$(KEPT))
SOURCES := wire linux terminal link apc collectors agent tools
PACKAGES := g++ git iproute2 libatomic1 libdw1 mount python3-venv sudo util-linux
COMPILERS := clang g++-aarch64-linux-gnu gcc-arm-linux-gnueabihf libc6-dev-arm64-cross libc6-dev-armhf-cross
TEST_PACKAGES := $(COMPILERS) avahi-daemon avahi-utils chromium dbus debuginfod dwz fonts-dejavu-core golang-go \
	libc6-dbg linux-perf llvm xz-utils
DEB_PACKAGES := build-essential git $(shell sed -n '/^Build-Depends:/,/[^,]$$/p' debian/control | \
	sed 's/Build-Depends://; s/,//; s/-compat.*//; s/dh-sequence-python3/dh-python/')
ROOT_PACKAGES := debian-archive-keyring gpg mmdebstrap
BOARD_PACKAGES := $(COMPILERS) cpio e2fsprogs openssh-client qemu-system-arm
PROMETHEUS := prometheus prometheus-node-exporter
PYTEST = $(SUDO) $(BIN)/python -B -m pytest -p no:cacheprovider

apt_install = missing=$$(for package in $(1); do \
	dpkg-query -W -f '$${Status}' $$package 2>/dev/null | grep -q 'ok installed' || echo $$package; done); \
	[ -z "$$missing" ] || { $(SUDO) apt-get update -q && \
	$(SUDO) env DEBIAN_FRONTEND=noninteractive apt-get install -qy --no-install-recommends $$missing; }

.PHONY: demo test test-programs test-deb test-board lint bench bench-board fuzz deb bundle install clean
.PHONY: armnn debian-packages prometheus

# ONNX Runtime where it can be installed, and otherwise a Python program that needs nothing.
demo: install
	mkdir -p build
	if $(PYTHON) -m venv build/demo && build/demo/bin/pip install -q --only-binary :all: onnx onnxruntime; \
	then program="build/demo/bin/python examples/predict.py"; \
	else program="$(BIN)/python examples/regions.py"; fi; \
	$(SUDO) $(BIN)/pyagent -o build/demo.apc --models --app $$program
	$(BIN)/pyagent report build/demo.apc

# perf and network namespaces need root.
test: install
	@$(call apt_install,$(TEST_PACKAGES))
	-@$(MAKE) -s armnn
	-@$(MAKE) -s test-programs
	-@$(MAKE) -s prometheus
	$(PYTEST) $(TESTS)

# All that the checks install, for running them side by side: two runs of apt would collide.
debian-packages: install prometheus
	@$(call apt_install,$(TEST_PACKAGES) $(DEB_PACKAGES) $(ROOT_PACKAGES) $(BOARD_PACKAGES) lintian python3.11)
	-@$(MAKE) -s armnn

test-programs: install
	tests/programs/install build/programs

test-deb: install deb
	@$(call apt_install,$(ROOT_PACKAGES) lintian)
	$(PYTEST) tests/packages/check_deb.py $(TESTS)

# check_board.py comes last, since it ends by removing the package.
test-board: bundle test-programs
	@$(call apt_install,$(BOARD_PACKAGES))
	$(PYTEST) $(wildcard tests/packages/board_*.py) tests/packages/check_board.py $(TESTS)

# The checkers need the sources in a folder that has the package's name.
lint: install node_modules
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf $(VENV)/layers && mkdir -p $(VENV)/layers/pyagent && touch $(VENV)/layers/pyagent/__init__.py
	ln -s $(addprefix $(CURDIR)/,$(SOURCES)) $(VENV)/layers/pyagent
	MYPYPATH=$(VENV)/layers $(BIN)/mypy -p pyagent
	MYPYPATH=$(VENV)/layers $(BIN)/mypy packaging/*.py
	PYTHONPATH=$(VENV)/layers $(BIN)/lint-imports --no-cache --no-logo
	npm run -s lint

node_modules: package.json package-lock.json
	@command -v npm >/dev/null || { $(call apt_install,npm); }
	npm ci --no-audit --no-fund --loglevel=error
	touch $@

bench: install armnn prometheus
	@$(call apt_install,$(TEST_PACKAGES))
	$(SUDO) env PYTHONPATH=tests/helpers $(BIN)/python benchmarks/run.py $(BENCHMARKS)

bench-board: bundle
	@$(call apt_install,$(BOARD_PACKAGES))
	$(SUDO) env PYTHONPATH=packaging $(BIN)/python -B benchmarks/instructions.py

fuzz: install
	$(BIN)/pip install -q atheris
	$(BIN)/python tests/fuzz/run.py $(FUZZ)

# From a copy, since the build litters its folder and the one above.
deb:
	@$(call apt_install,$(DEB_PACKAGES))
	rm -rf build/deb dist/pyagent_*.deb
	mkdir -p build/deb/pyagent dist
	git ls-files -z --cached --others --exclude-standard | tar -c --null -T - | tar -x -C build/deb/pyagent
	cd build/deb/pyagent && PATH=/usr/sbin:/usr/bin:/sbin:/bin dpkg-buildpackage -b --no-sign >../log 2>&1 || \
		{ cat ../log; exit 1; }
	cp build/deb/pyagent_*.deb dist/

bundle: install deb
	@$(call apt_install,$(ROOT_PACKAGES) python3.11)
	$(SUDO) $(BIN)/python -B packaging/bundle.py

install: $(VENV)/installed
	@$(BIN)/python -m compileall -q $(SOURCES)

# PINNED versions go in afterwards, since nidaqmx declares a newer NumPy than the oldest that pyagent supports.
$(VENV)/installed: pyproject.toml Makefile $(PINNED)
	@$(call apt_install,$(PACKAGES))
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q -e '.[dev]'
	$(if $(PINNED),$(BIN)/pip install -q --no-warn-conflicts -r $(PINNED))
	touch $@

# The backends' packages carry the library's version in their names.
armnn:
	@$(call apt_install,libarmnn-dev)
	@$(call apt_install,$$(apt-cache pkgnames libarmnn-cpu | grep -E 'cpu(ref|acc)-backend'))

# Unpacked and not installed, since installing these packages starts servers on every interface.
prometheus: build/prometheus/unpacked

build/prometheus/unpacked:
	mkdir -p $(@D)
	cd $(@D) && { apt-get download -q $(PROMETHEUS) || { $(SUDO) apt-get update -q && apt-get download -q $(PROMETHEUS); }; }
	cd $(@D) && for package in *.deb; do dpkg-deb -x $$package . && rm $$package || exit; done
	touch $@

clean:
	[ ! -d build/roots ] || $(SUDO) rm -rf build/roots
	rm -rf build dist .venv* *.egg-info node_modules
