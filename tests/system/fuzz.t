#!/bin/bash
# Runs each fuzzer briefly.
set -uo pipefail
here=$(dirname "$(realpath "$0")")
build=${CORDON_BUILD:-$here/../../build}
number=0

for source in "$here"/../fuzz/*.c; do
    name=$(basename "$source" .c)
    status=ok
    make -s -C "$build" -j"$(nproc)" fuzz FUZZERS="$name" FUZZ_SECONDS="${FUZZ_SECONDS:-10}" 2>&1 | sed 's/^/# /' ||
        status="not ok"
    echo "$status $((number += 1)) - $name"
done
echo "1..$number"
