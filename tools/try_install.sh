#!/usr/bin/env bash
# Usage: tools/try_install.sh PYTHON WHEEL_OR_URL
# Installs fastprob into a new environment, and runs the examples there, away from the checkout.
set -euo pipefail

place=$(mktemp -d)
trap 'rm -rf "$place"' EXIT
"$1" -m venv "$place/venv"
"$place/venv/bin/pip" install --quiet "$2" matplotlib pandas
# PyTorch is a download of gigabytes, so the examples that need it are left out.
grep --files-without-match "^import torch" "$(dirname "$0")"/../examples/*.py | xargs cp -t "$place"
cd "$place"
for example in *.py; do
    echo "== $example"
    venv/bin/python -I -W error "$example"
done
