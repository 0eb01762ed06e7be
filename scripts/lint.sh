#!/usr/bin/env bash
# lint.sh PYTHON JOBS: runs every linter, and fails if any does. clang-tidy reads build-sanitize's compile commands.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
jobs=$2

mapfile -t cxx < <(find src tests bench -name '*.cpp' -o -name '*.h' | sort)

# The C++ files that differ from the upstream main. All of them if there is none, if the checks have changed, or if
# this is main itself, where nothing tells which code is new.
changed_files() {
  local base
  if base=$(git merge-base HEAD origin/main 2>/dev/null) && ! git diff --quiet "$base" &&
    git diff --quiet "$base" -- .clang-tidy; then
    git diff --name-only --diff-filter=d "$base" -- '*.cpp' '*.h'
    git ls-files --others --exclude-standard -- '*.cpp' '*.h'
  else
    printf '%s\n' "${cxx[@]}"
  fi
}

# The sources that this build compiles, among the changed ones and those that include a changed header.
sources_to_tidy() {
  local file
  changed_files | while read -r file; do
    if [[ $file == *.h ]]; then
      file=${file#src/}
      grep -lF "#include \"${file#tests/unit/}\"" "${cxx[@]}" || true
    else
      echo "$file"
    fi
  done | sort -u | while read -r file; do
    if grep -qF "/$file\"" build-sanitize/compile_commands.json; then echo "$file"; fi
  done
}

status=0
check() {
  echo "== $1"
  "${@:2}" || status=1
}

check clang-format clang-format-19 --dry-run --Werror "${cxx[@]}"
check shellcheck shellcheck scripts/*.sh .ci/run
check "ruff format" "$python" -m ruff format --check --quiet
check "ruff check" "$python" -m ruff check --quiet
check mypy "$python" -m mypy
mapfile -t sources < <(sources_to_tidy)
# The flags are g++'s, and its warnings are the build's to judge.
check "clang-tidy, ${#sources[@]} files" xargs -r -n 1 -P "$jobs" \
  clang-tidy-19 -p build-sanitize --quiet --extra-arg=-w --extra-arg=-Wno-unknown-warning-option --extra-arg=-fno-caret-diagnostics <<<"${sources[*]}"
exit "$status"
