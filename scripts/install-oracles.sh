#!/usr/bin/env bash
# install-oracles.sh FOLDER: brings the virtual environment in FOLDER up to tests/requirements.txt.
set -euo pipefail
venv=$1
requirements=$(dirname "$0")/../tests/requirements.txt

[[ -x $venv/bin/python ]] && cmp -s "$requirements" "$venv/requirements.txt" && exit 0
echo "Installing the tests' Python packages into $venv" >&2
"$venv/bin/python" -m pip --version &>/dev/null || python3 -m venv "$venv"
"$venv/bin/python" -m pip install --quiet --disable-pip-version-check --no-compile --requirement "$requirements"
cp "$requirements" "$venv/requirements.txt"
