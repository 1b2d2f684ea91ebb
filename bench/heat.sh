#!/usr/bin/env bash
# Usage: bench/heat.sh [SIZE STEPS]
# examples/heat on two ranks of one core each, against the same by hand in Open MPI.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need examples/heat bench/heat_mpi
need_mpi

compare() {
    local options="--size $1 --steps $2"
    echo "heat on 2 ranks, $1 x $1 cells, $2 steps"
    race Tessera "env TSR_GPU=off TSR_WORKERS=1 tools/tsr-launch -n 2 examples/heat $options" \
        "Open MPI" "mpi 2 bench/heat_mpi $options"
}

if (($#)); then
    compare "$1" "${2:-100}"
else
    compare 4000 40
    compare 1000 1000 # fits in the cache, so that a step's fixed costs show
fi
