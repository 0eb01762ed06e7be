#!/usr/bin/env bash
# make-wheel.sh TOOLS OUT [BUILD]: packs the program and the library of BUILD (by default build) as a wheel in OUT, with
# the Android runner if that is built. TOOLS is the virtual environment of wheel-tools.txt. For Linux, it fails if
# anything needs more of glibc or libstdc++ than Ubuntu 22.04 has.
set -euo pipefail
PATH=$(realpath "$1")/bin:$PATH
out=$(realpath -m "$2")
build=${3:-build}
cd "$(dirname "$0")/.."
work=build/wheel
runner=${ANDROID_BUILD:-build-android}/hexcast-run

pack() { HEXCAST_DIST=1 python -m pip wheel --quiet --disable-pip-version-check --no-deps --no-build-isolation -w "$work" .; }

rm -rf "$work"
mkdir -p "$work"/{bin,lib,ready} "$out"
if [[ -f $build/hexcast.exe ]]; then
  cp "$build/hexcast.exe" "$work/bin"
  cp "$build/libhexcast.dll" "$work/lib"
  scripts/collect-vcpkg-licences.sh "$build" "$work/licences"
  pack
  mv "$work"/*.whl "$work/ready"
  wheel tags --remove --platform-tag win_arm64 "$work"/ready/*.whl >/dev/null
else
  cp "$build/hexcast" "$work/bin"
  cp "$build/libhexcast.so.1" "$work/lib"
  scripts/collect-licences.sh "$build/hexcast" "$work/licences"
  pack
  if ! auditwheel repair --plat "manylinux_2_35_$(uname -m)" --only-plat -w "$work/ready" "$work"/*.whl 2>"$work/log"; then
    cat "$work/log" >&2
    echo "The wheel could not be made to fit glibc 2.35. Debian 12 is the system to build it on." >&2
    exit 1
  fi
fi

# auditwheel would take the runner for a program of this system, so it comes last.
if [[ -f $runner ]]; then
  wheel unpack --dest "$work/unpacked" "$work"/ready/*.whl >/dev/null
  tree=("$work"/unpacked/*)
  facts=("${tree[0]}"/*.dist-info)
  install -D "$runner" "${tree[0]}/hexcast/bin/build-android/hexcast-run"
  scripts/collect-vcpkg-licences.sh "$(dirname "$runner")" "${facts[0]}/licenses/android"
  rm "$work"/ready/*.whl
  wheel pack --dest-dir "$work/ready" "${tree[0]}" >/dev/null
fi
mv --verbose "$work"/ready/*.whl "$out"
