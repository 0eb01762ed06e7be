#!/usr/bin/env bash
# lint.sh PYTHON IF_CHANGED...: runs every linter, and fails if any does. IF_CHANGED is if_changed.py with its options.
set -euo pipefail
cd "$(dirname "$0")/.."
source scripts/stages.sh
python=$1
if_changed=("${@:2}")

mapfile -t cxx < <(find src tests bench examples -name '*.cpp' -o -name '*.c' -o -name '*.h' | sort)

status=0
check() { stage "$@" || status=1; }

# Debian 12 lacks actionlint, and conda-forge has it.
# shellcheck disable=SC2317 # `check` calls it
check_workflow() {
  local folder=${XDG_CACHE_HOME:-$HOME/.cache}/hexcast/actionlint
  local PATH=$PATH:$folder/bin
  if ! command -v actionlint >/dev/null && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder" --override-channels --channel conda-forge actionlint >/dev/null
  fi
  if command -v actionlint >/dev/null; then
    actionlint .github/workflows/release.yml
  else
    echo "The release workflow is not checked: install actionlint or micromamba." >&2
  fi
}

check clang-format clang-format-19 --dry-run --Werror "${cxx[@]}"
check shellcheck shellcheck scripts/*.sh .ci/run
check actionlint check_workflow
check "ruff format" "$python" -m ruff format --check --quiet
check "ruff check" "$python" -m ruff check --quiet
check mypy "$python" -m mypy
# The flags are g++'s, and its warnings are the build's to judge.
check clang-tidy "${if_changed[@]}" --build build-sanitize --each-unit clang++-19 --reads "$(command -v clang-tidy-19)" -- \
  clang-tidy-19 -p build-sanitize --quiet --extra-arg=-w --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics
exit "$status"
