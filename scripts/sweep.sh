#!/usr/bin/env bash
# Runs the whole sweep, JOBS at a time, on a chip of each generation. Each run's findings go to build/sweep-SOC-BITS.txt.
set -euo pipefail
cd "$(dirname "$0")/../build"

sweep() {
  local status=0
  ./sweep "$1" "$2" >"sweep-$1-$2.txt" || status=1
  grep -i unforeseen "sweep-$1-$2.txt" | sed "s/^/$1 $2: /"
  return $status
}
export -f sweep

for soc in SA8295 SM8475 SM8550 SM8650 SM8750 SM8850; do
  printf '%s\n' "$soc 0" "$soc 16" "$soc 8"
done | xargs -L 1 -P "$1" bash -c 'sweep "$@"' sweep
