#!/usr/bin/env bash
# collect-vcpkg-licences.sh BUILD FOLDER: copies the notice of each library that vcpkg has linked into BUILD's programs.
set -euo pipefail
mkdir -p "$2"
for notice in "$1"/vcpkg_installed/*/share/*/copyright; do
  cp "$notice" "$2/$(basename "$(dirname "$notice")").txt"
done
cat >"$2/README.txt" <<'END'
These libraries are linked in, in the versions that vcpkg.json in hexcast's source pins. To replace one, such as those
under the LGPL, build hexcast as its docs/building.md says.
END
