# Every target does its own set-up, starting from a clone on a fresh Debian 12 machine.

BUILD_PACKAGES := g++ cmake ninja-build ccache python3-venv python3-dev \
	libasio-dev libcli11-dev nlohmann-json3-dev libfmt-dev libxxhash-dev libprotozero-dev \
	libssl-dev libyaml-cpp-dev
TEST_PACKAGES := git iproute2 libgtest-dev libgmock-dev librapidcheck-dev \
	fish zsh nftables openssl munge slurmctld slurmd slurm-client
BENCH_PACKAGES := openmpi-bin

BIN := $(CURDIR)/.venv/bin
CONDA := $(CURDIR)/build/conda
ISOLATED := scripts/loopback-only
CORES := $(shell nproc)
FUZZ_SECONDS ?= 60
SANITIZED_TESTS := $(patsubst %,tests/test_%.py,supervision failures ending checkpoints reserving submit hosts hosts_trust)
CXX_FILES = $(shell find $(wildcard include src python tests bench examples) -name '*.[ch]pp')
# Each target is compiled as one generated file that includes its sources.
UNITY_FILES = $(sort $(shell grep -o 'build/dev/[^" ]*/unity_0_cxx\.cxx' build/dev/compile_commands.json))
# These are built as a user would build them, against the public headers alone.
USER_PROGRAMS = $(filter-out src/% python/% tests/cpp/% tests/fuzz/% bench/simulation.cpp %.hpp,$(CXX_FILES))
# Clang finds deprecated calls inside GCC's own library.
TIDY := xargs -P 2 -I {} $(BIN)/clang-tidy --quiet --extra-arg=-Wno-deprecated-declarations

export PATH := $(BIN):$(PATH)
export CMAKE_CXX_COMPILER_LAUNCHER := ccache
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(CORES)
export PIP_DISABLE_PIP_VERSION_CHECK := 1

.PHONY: demo test fuzz test-cpp test-python test-slow test-installs lint format bench dist install configure
.NOTPARALLEL:

demo: install
	$(BIN)/oarlock run --nproc-per-node 2 --keep 2 examples/digits_recovery.py --kill-in-epoch 10

test: lint test-cpp test-python

test-cpp: configure
	cmake --build --preset dev
	$(ISOLATED) ctest --preset dev

test-python: .venv/dev.stamp install framework-data
	$(ISOLATED) $(BIN)/pytest --numprocesses 2 --dist worksteal

fuzz: .venv/dev.stamp
	scripts/install-debian-packages clang-16 libclang-rt-16-dev
	cmake --preset fuzz -DPython_EXECUTABLE=$(BIN)/python
	cmake --build build/fuzz --target fuzz_parsers
	mkdir -p build/fuzz/corpus
	cd build/fuzz && ./fuzz_parsers -seed=1 -max_total_time=$(FUZZ_SECONDS) -print_final_stats=1 -verbosity=0 corpus

test-slow: test-cpp install framework-data old-frameworks head-libraries deepspeed fuzz test-installs
	OARLOCK_TEST_BINARY=build/dev/oarlock $(ISOLATED) $(BIN)/pytest --numprocesses 2 $(SANITIZED_TESTS)
	cmake --preset thread -DPython_EXECUTABLE=$(BIN)/python
	cmake --build --preset thread
	$(ISOLATED) ctest --preset thread
	$(ISOLATED) $(BIN)/pytest -m 'slow and not installs'

# These need the package indexes, so each isolates only the jobs that it runs.
test-installs: .venv/dev.stamp install dist
	$(BIN)/pytest -m installs tests/test_install.py

lint: configure
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	@echo clang-format
	@$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	@echo clang-tidy
	@printf '%s\n' $(UNITY_FILES) | $(TIDY) -p build/dev {}
	@printf '%s\n' $(USER_PROGRAMS) | $(TIDY) {} -- -std=c++20 -Iinclude

format: .venv/dev.stamp
	$(BIN)/ruff check --select I --fix
	$(BIN)/ruff format
	@$(BIN)/clang-format -i $(CXX_FILES)

# `make bench BENCH=launch` runs one area.
bench: .venv/bench.stamp install framework-data head-libraries
	$(ISOLATED) $(BIN)/python bench $(BENCH)

# Python 3.12 builds the stable-ABI wheel, which serves every later Python.
dist: $(CONDA)/toolchain.stamp $(CONDA)/python3.11.stamp $(CONDA)/python3.12.stamp .venv/dist.stamp
	rm -rf dist
	$(BIN)/python -m build --quiet --sdist
	scripts/build-wheel dist/*.tar.gz $(CONDA)/toolchain $(CONDA)/python3.11/bin/python
	scripts/build-wheel dist/*.tar.gz $(CONDA)/toolchain $(CONDA)/python3.12/bin/python

# Without build isolation the build folder stays valid, so only what changed is compiled again.
install: .venv/demo.stamp
	$(BIN)/pip install --quiet --no-build-isolation --config-settings build-dir=build/wheel .

configure: .venv/dev.stamp
	cmake --preset dev -DPython_EXECUTABLE=$(BIN)/python

.venv/base.stamp: Makefile
	scripts/install-debian-packages $(BUILD_PACKAGES)
	test -x $(BIN)/pip || python3 -m venv .venv
	touch $@

.venv/demo.stamp .venv/dist.stamp: .venv/%.stamp: requirements-%.txt .venv/base.stamp
	$(BIN)/pip install --requirement $<
	touch $@

.venv/bench.stamp: requirements-bench.txt .venv/dev.stamp
	scripts/install-debian-packages $(BENCH_PACKAGES)
	$(BIN)/pip install --requirement $<
	touch $@

.venv/dev.stamp: requirements-dev.txt .venv/demo.stamp
	scripts/install-debian-packages $(TEST_PACKAGES)
	$(BIN)/pip install --requirement $<
	touch $@

# protozero is only headers, and comes from Debian.
$(CONDA)/toolchain.stamp: requirements-conda.txt
	scripts/create-conda-environment $(basename $@) --file $<
	ln -s /usr/include/protozero $(basename $@)/include/
	touch $@

$(CONDA)/python%.stamp:
	scripts/create-conda-environment $(basename $@) python=$* pip
	touch $@

include tests/frameworks.mk
