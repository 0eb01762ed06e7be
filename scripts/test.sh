#!/usr/bin/env bash
# test.sh MAKE: the stages of `make test`, up to the first that fails.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/stages.sh
make=("$1" --no-print-directory)

build() {
  stage "release build" "${make[@]}" sweep-program && stage "sanitizer build" "${make[@]}" unit-tests
}

stage "compilers and libraries" "${make[@]}" packages jdk unit-packages
# Downloads leave the cores idle. The pipe carries nothing: it runs both sides, waits for both, and passes Ctrl-C on.
stage "other tools, beside the builds" "${make[@]}" test-tools >&2 | build
stage "unit tests" "${make[@]}" test-unit
stage "aarch64 under qemu" "${make[@]}" test-aarch64
stage "clang and libc++" "${make[@]}" test-libcxx
stage "Windows under Wine" "${make[@]}" test-windows
stage "wheel" "${make[@]}" dist
stage "end-to-end tests" "${make[@]}" test-e2e
