#!/usr/bin/env bash
# fuzz.sh SECONDS NAMES...: runs each fuzzer in build-fuzz, and fails if any finds a fault. Corpora grow from run to run.
set -euo pipefail
cd "$(dirname "$0")/../build-fuzz"
seconds=$1
mkdir -p findings

status=0
for name in "${@:2}"; do
  mkdir -p "corpus/$name"
  # A template may use all of its steps, which takes long under the sanitizers.
  if "./fuzz_$name" "corpus/$name" -max_total_time="$seconds" -timeout=120 -artifact_prefix="findings/$name-" \
    &>"$name.log"; then
    echo "$name: $(tail -n 1 "$name.log")"
  else
    tail -n 40 "$name.log"
    echo "$name: FAILED; the input is in build-fuzz/findings, and the log is build-fuzz/$name.log"
    status=1
  fi
done
exit "$status"
