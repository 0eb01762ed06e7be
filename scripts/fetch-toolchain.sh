#!/usr/bin/env bash
# fetch-toolchain.sh vcpkg|llvm-mingw FOLDER: fetches a tool of the release builds from its makers, unless FOLDER exists.
set -euo pipefail
folder=$2
[[ ! -e $folder ]] || exit 0
work=$folder.partial
rm -rf "$work"
case $1 in
  vcpkg) git clone --quiet https://github.com/microsoft/vcpkg "$work"
    "$work/bootstrap-vcpkg.sh" -disableMetrics ;;
  llvm-mingw) release=20241217 # LLVM 19
    mkdir -p "$work"
    curl --fail --silent --show-error --location \
      "https://github.com/mstorsjo/llvm-mingw/releases/download/$release/llvm-mingw-$release-ucrt-ubuntu-20.04-x86_64.tar.xz" |
      tar --extract --xz --strip-components 1 --directory "$work" ;;
  *) echo "usage: $0 vcpkg|llvm-mingw FOLDER" >&2; exit 2 ;;
esac
mv "$work" "$folder"
