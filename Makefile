# make         installs what is missing and builds build/hexcast
# make demo    compiles a real model for the Snapdragon 8 Gen 3, and runs it
# make test    the unit tests under the sanitizers, then the end-to-end tests
# make lint    clang-format, clang-tidy, ruff and mypy
# make bench   measures the figures in docs/performance.md again; PARTS="cycles cpu" picks some
# make fuzz    runs each fuzzer for FUZZ_SECONDS (60); FUZZERS="jinja gguf" picks some
# make clean   removes the build folders; downloads stay in the cache

JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 60
FUZZERS ?= $(basename $(notdir $(wildcard tests/fuzz/*.cpp)))
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hexcast
ORACLES := $(CACHE)/oracles
PYTHON := $(ORACLES)/bin/python
CONFIGURE := cmake --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER=$(shell command -v ccache) --preset

.PHONY: all demo test lint bench fuzz clean packages oracles sanitize-folder
# Each step uses every core by itself, and two runs of apt would collide.
.NOTPARALLEL:

all: packages
	@scripts/fetch-qnn.sh "$(CACHE)" build/qnn
	@$(CONFIGURE) release >/dev/null
	cmake --build --preset release -j $(JOBS)

demo: all
	@scripts/demo.sh

test: all sanitize-folder oracles
	@scripts/fetch-qnn.sh "$(CACHE)" build-sanitize/qnn
	cmake --build --preset sanitize -j $(JOBS)
	ctest --preset sanitize -j $(JOBS)
	"$(PYTHON)" -m pytest tests/e2e

lint: sanitize-folder oracles
	@scripts/install-packages.sh lint
	@scripts/lint.sh "$(PYTHON)" $(JOBS)

bench: all oracles
	PYTHONPATH=tests/e2e "$(PYTHON)" bench/figures.py $(PARTS)

fuzz: all oracles
	@scripts/install-packages.sh fuzz
	@$(CONFIGURE) fuzz >/dev/null
	cmake --build build-fuzz -j $(JOBS) --target $(addprefix fuzz_,$(FUZZERS))
	"$(PYTHON)" tests/fuzz/seeds.py build/hexcast build-fuzz/corpus
	@scripts/fuzz.sh $(FUZZ_SECONDS) $(FUZZERS)

clean:
	rm -rf build build-sanitize build-fuzz

packages:
	@scripts/install-packages.sh build

oracles:
	@scripts/install-packages.sh oracles
	@scripts/install-oracles.sh "$(ORACLES)"

sanitize-folder: packages
	@scripts/install-packages.sh test
	@$(CONFIGURE) sanitize >/dev/null
