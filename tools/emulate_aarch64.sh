#!/usr/bin/env bash
# Usage: tools/emulate_aarch64.sh FOLDER [PYTEST ARGUMENTS]
# Runs pytest under qemu on the AArch64 build of fastprob in FOLDER. Debian's AArch64 Python and the test tools
# are unpacked under build/ the first time, and nothing is installed on the host.
set -euo pipefail

root=$PWD/build/aarch64-root
if [ ! -e "$root/ready" ]; then
    mkdir -p "$root"/apt/{lists,archives}/partial
    apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State::status=/dev/null
        -o Dir::State="$root/apt" -o Dir::Cache="$root/apt" -o Debug::NoLocking=1)
    "${apt[@]}" update
    "${apt[@]}" install --download-only --no-install-recommends python3 libstdc++6
    for package in "$root"/apt/archives/*.deb; do dpkg --extract "$package" "$root"; done
    version=$(qemu-aarch64 -L "$root" "$root/usr/bin/python3" -c "import platform; print(platform.python_version())")
    pip install --quiet --target "$root/site" --only-binary :all: --python-version "$version" \
        --platform manylinux2014_aarch64 --platform manylinux_2_28_aarch64 --group test-tools tqdm
    touch "$root/ready"
fi

PYTHONPATH="$PWD/$1:$root/site" qemu-aarch64 -cpu neoverse-n1 -L "$root" "$root/usr/bin/python3" -m pytest "${@:2}"
