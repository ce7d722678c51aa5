#!/usr/bin/env bash
# Rebuilds the cases that a list names, each stack in a fresh environment.
# Usage: [CASES=testdata/corpus.txt] testdata/rebuild.sh OUTPUT [STACK ...]
set -euo pipefail

output=$(realpath -m "${1:?usage: $0 OUTPUT [STACK ...]}")
shift
cases=$(realpath "${CASES:-$(dirname "$0")/selection.txt}")
cd "$(dirname "$0")/.."
environment=$(mktemp -d)
trap 'rm -rf "$environment"' EXIT

for stack in ${@:-$(cut -d/ -f1 "$cases" | uniq)}; do
    pins=testdata/stacks/$stack.txt
    "python$(sed -n '1s/# Python //p' "$pins")" -m venv --clear "$environment"
    "$environment/bin/pip" install --quiet --requirement "$pins"
    sed -n "s|^$stack/||p" "$cases" |
        xargs "$environment/bin/python" -m testdata.generator "$output"
done
