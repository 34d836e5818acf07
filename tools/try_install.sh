#!/usr/bin/env bash
# Usage: tools/try_install.sh PYTHON WHEEL_OR_URL
# Installs fastprob into a new environment, and runs the demo there, away from the checkout.
set -euo pipefail

place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
"$1" -m venv "$place/venv"
"$place/venv/bin/pip" install --quiet "$2"
cp "$(dirname "$0")/../examples/demo.py" "$place"
cd "$place"
venv/bin/python -I -W error demo.py
