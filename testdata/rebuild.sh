#!/usr/bin/env bash
# Rebuilds the cases of selection.txt, each stack in a fresh environment.
# Usage: testdata/rebuild.sh OUTPUT [STACK ...]
set -euo pipefail

output=$(realpath -m "${1:?usage: $0 OUTPUT [STACK ...]}")
shift
cd "$(dirname "$0")/.."
environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT

for stack in ${@:-$(cut -d/ -f1 testdata/selection.txt | uniq)}; do
    pins=testdata/stacks/$stack.txt
    "python$(sed -n '1s/# Python //p' "$pins")" -m venv --clear "$environment"
    "$environment/bin/pip" install --quiet --requirement "$pins"
    sed -n "s|^$stack/||p" testdata/selection.txt |
        xargs "$environment/bin/python" -m testdata.generator "$output"
done
