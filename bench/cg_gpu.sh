#!/usr/bin/env bash
# Usage: bench/cg_gpu.sh [SIDE...]
# The loop of examples/cg on one GPU, in four pieces against one.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need examples/cg bench/seven_point

matrix=$(mktemp --suffix=.mtx)
trap 'rm -f "$matrix"' EXIT

(($#)) || set -- 64 128
for side in "$@"; do
    bench/seven_point --side "$side" >"$matrix"
    echo "cg on one GPU, a 7-point matrix of $side^3 rows"
    race "four pieces" "env TSR_GPU=on examples/cg $matrix --pieces 4" \
        "one piece" "env TSR_GPU=on examples/cg $matrix --pieces 1"
done
