#!/usr/bin/env bash
# Usage: bench/cg.sh [SIDE]
# The loop of examples/cg on two ranks of one core each, against the same by hand in Open MPI.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need examples/cg bench/cg_mpi bench/seven_point
need_mpi

side=${1:-64}
REPEATS=${REPEATS:-21}
matrix=$(mktemp --suffix=.mtx)
trap 'rm -f "$matrix"' EXIT

# compare TITLE OPTION... Both sides run until they converge.
compare() {
    bench/seven_point --side "$side" "${@:2}" >"$matrix"
    echo "cg on 2 ranks, a 7-point matrix of $side^3 rows $1"
    race Tessera "env TSR_GPU=off TSR_WORKERS=1 tools/tsr-launch -n 2 examples/cg $matrix" \
        "Open MPI" "mpi 2 bench/cg_mpi $matrix"
}

compare "in natural order"
compare "permuted at random" --permute 1
