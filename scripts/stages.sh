# shellcheck shell=bash
# For other scripts to source: `stage NAME COMMAND...` runs and times a command, and all times are listed on exit.
stage_times=$(mktemp)

minutes() { printf '%3d:%02d' $(($1 / 60)) $(($1 % 60)); }

stage() {
  local start=$SECONDS status=0 verdict=
  echo "== $1"
  "${@:2}" || { status=$?; verdict=" FAILED"; }
  echo "$(minutes $((SECONDS - start)))  $1$verdict" | tee -a "$stage_times"
  return "$status"
}

list_stages() {
  echo "== Minutes and seconds"
  cat "$stage_times"
  echo "$(minutes "$SECONDS")  in all"
  rm "$stage_times"
}
trap list_stages EXIT
