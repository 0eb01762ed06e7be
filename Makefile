# make         installs what is missing and builds build/hexcast
# make demo    compiles a real model for the Snapdragon 8 Gen 3, and runs it
# make test    the unit tests under the sanitizers, test-aarch64, test-libcxx, test-windows, then the end-to-end tests
# make test-unit and make test-e2e run the first and the last of those alone
# make dist    packs the program and the Python package as a wheel in dist, for glibc 2.35 and later
# make aar     packs the Android library as a Maven repository in build-android/maven; make dist-windows, a Windows wheel
# make aarch64 builds hexcast, hexcast-run and libhexcast in build-aarch64, for ARM Linux
# make android builds hexcast-run and libhexcast in build-android; it needs ANDROID_NDK_HOME and VCPKG_ROOT
# make test-aarch64 tests the kernels and the runtime under qemu; make test-windows, the platform code under Wine
# make test-libcxx builds the runtime with clang and libc++, as the NDK does, in build-libcxx
# make sweep   holds every ONNX lowering against the emulator, in each type and generation
# make lint    clang-format, clang-tidy, ruff and mypy
# make bench   measures the figures in docs/performance.md again; PARTS="cycles cpu" picks some
# make fuzz    runs each fuzzer for FUZZ_SECONDS (60); FUZZERS="jinja gguf" picks some
# make clean   removes the build folders and dist; downloads stay in the cache
# RECHECK=1 makes clang-tidy, qemu and Wine check what has not changed, too

JOBS ?= $(shell nproc)
FUZZ_SECONDS ?= 60
FUZZERS ?= $(basename $(notdir $(wildcard tests/fuzz/*.cpp)))
CACHE := $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/hexcast
ORACLES := $(CACHE)/oracles
PYTHON := $(ORACLES)/bin/python
WHEEL_TOOLS := $(CACHE)/wheel-tools
# The shell looks for ccache, since it may be installed only during this run.
CMAKE := cmake --log-level=WARNING -DCMAKE_CXX_COMPILER_LAUNCHER="$$(command -v ccache)"
CONFIGURE := $(CMAKE) --preset
IF_CHANGED := scripts/if_changed.py --records "$(CACHE)/passed" --jobs $(JOBS)
QEMU_TESTS := test_cpu test_runtime
# Objects then serve a copy of the source anywhere, such as the one that the test of pip builds.
export CCACHE_BASEDIR := $(CURDIR)

.PHONY: all demo test lint bench fuzz clean packages jdk oracles sanitize-folder aarch64 aarch64-folder test-aarch64
.PHONY: android test-windows dist sweep sweep-program test-unit test-e2e unit-tests unit-packages test-tools
.PHONY: wheel-tools run-in-qemu run-in-wine aar dist-windows test-libcxx
# Each step uses every core by itself, and two runs of apt would collide.
.NOTPARALLEL:

all: packages
	@scripts/fetch-qnn.sh "$(CACHE)" build/qnn
	@$(CONFIGURE) release >/dev/null
	cmake --build --preset release -j $(JOBS)

demo: all
	@scripts/demo.sh

dist: all wheel-tools
	@rm -rf dist
	@scripts/make-wheel.sh "$(WHEEL_TOOLS)" dist

test:
	@scripts/test.sh "$(MAKE)"

test-unit: unit-tests
	ctest --preset sanitize -j $(JOBS)

# Without bytecode on disk, every process that imports PyTorch and transformers would compile them again.
test-e2e: oracles
	@scripts/install-packages.sh e2e
	PYTHONDONTWRITEBYTECODE= "$(PYTHON)" -m pytest tests/e2e -n $(JOBS) --maxprocesses 4 --dist loadfile --no-loadscope-reorder

sweep: sweep-program
	@scripts/sweep.sh $(JOBS)

aarch64: aarch64-folder
	cmake --build build-aarch64 -j $(JOBS) --target products

android:
	@scripts/check-android-tools.sh
	@scripts/install-packages.sh android
	$(CONFIGURE) android
	cmake --build --preset android -j $(JOBS)

aar: android
	@scripts/install-packages.sh aar
	@scripts/make-aar.sh build-android build-android/maven

dist-windows: wheel-tools
	@scripts/install-packages.sh android
	$(CONFIGURE) windows-arm64
	cmake --build --preset windows-arm64 -j $(JOBS)
	@scripts/make-wheel.sh "$(WHEEL_TOOLS)" dist build-windows-arm64

# tests/e2e/product/test_requests.py runs it.
test-libcxx: packages
	@scripts/install-packages.sh libcxx
	@$(CONFIGURE) libcxx >/dev/null
	cmake --build build-libcxx -j $(JOBS) --target products

# tests/e2e/devices/test_aarch64.py runs hexcast-run, so that is built even if the unit tests need not be.
test-aarch64: aarch64-folder
	cmake --build build-aarch64 -j $(JOBS) --target hexcast-run
	@$(IF_CHANGED) --build build-aarch64 --targets $(QEMU_TESTS) \
	  --reads Makefile CMakeLists.txt src/backend/cpu/CMakeLists.txt scripts/fetch-qnn.sh "$$(command -v qemu-aarch64)" \
	  -- $(MAKE) --no-print-directory run-in-qemu

test-windows:
	@scripts/install-packages.sh windows
	@$(CMAKE) -S tests/windows -B build-wine -G Ninja >/dev/null
	@$(IF_CHANGED) --build build-wine --targets all \
	  --reads Makefile src/base/platform/windows scripts/run-in-wine.sh /usr/lib/wine \
	  -- $(MAKE) --no-print-directory run-in-wine

lint: sanitize-folder oracles
	@scripts/install-packages.sh lint
	@scripts/lint.sh "$(PYTHON)" $(IF_CHANGED)

bench: all oracles
	@"$(PYTHON)" -m pip install --quiet --disable-pip-version-check -r tests/requirements.txt -r bench/requirements.txt
	PYTHONPATH=tests/e2e "$(PYTHON)" bench/figures.py $(PARTS)

fuzz: all oracles
	@scripts/install-packages.sh fuzz
	@$(CONFIGURE) fuzz >/dev/null
	cmake --build build-fuzz -j $(JOBS) --target $(addprefix fuzz_,$(FUZZERS))
	"$(PYTHON)" tests/fuzz/seeds.py build/hexcast build-fuzz/corpus
	@scripts/fuzz.sh $(FUZZ_SECONDS) $(FUZZERS)

clean:
	rm -rf build build-sanitize build-fuzz build-aarch64 build-android build-libcxx build-wine build-windows-arm64 build-pip dist

packages:
	@scripts/install-packages.sh build

sweep-program: all
	cmake --build --preset release -j $(JOBS) --target sweep

# With one, the library gets its JNI entry points.
jdk:
	@scripts/install-packages.sh java

oracles:
	@scripts/install-packages.sh venv
	@scripts/install-venv.sh "$(ORACLES)" tests/requirements.txt

aarch64-folder:
	@scripts/install-packages.sh aarch64
	@scripts/fetch-sysroot.sh "$(CACHE)" build-aarch64/sysroot
	@scripts/fetch-qnn.sh "$(CACHE)" build-aarch64/qnn aarch64
	@$(CONFIGURE) aarch64 >/dev/null

run-in-qemu:
	cmake --build build-aarch64 -j $(JOBS) --target $(QEMU_TESTS)
	ctest --test-dir build-aarch64 -j $(JOBS) -L qemu --output-on-failure --no-tests=error

run-in-wine:
	cmake --build build-wine -j $(JOBS)
	@scripts/run-in-wine.sh "$(CACHE)" build-wine/test_base.exe --gtest_brief=1

wheel-tools:
	@scripts/install-packages.sh venv
	@scripts/install-venv.sh "$(WHEEL_TOOLS)" scripts/wheel-tools.txt

# What only the stages after the builds need.
test-tools: aarch64-folder wheel-tools oracles
	@scripts/install-packages.sh windows
	@scripts/install-packages.sh libcxx
	@scripts/install-packages.sh e2e

unit-packages:
	@scripts/install-packages.sh unit

unit-tests: sanitize-folder
	@scripts/fetch-qnn.sh "$(CACHE)" build-sanitize/qnn
	cmake --build --preset sanitize -j $(JOBS)

sanitize-folder: packages unit-packages
	@$(CONFIGURE) sanitize >/dev/null
