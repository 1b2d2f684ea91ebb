#!/usr/bin/env bash
# Usage: bench/multigrid.sh [SIZE CYCLES]
# examples/multigrid on two ranks of one core each, against the same by hand in Open MPI. Each side
# first finds the size up to which its levels are best left whole.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need examples/multigrid bench/multigrid_mpi
need_mpi

compare() {
    local ours="env TSR_GPU=off TSR_WORKERS=1 tools/tsr-launch -n 2 examples/multigrid --size $1"
    local theirs="mpi 2 bench/multigrid_mpi --size $1"
    echo "multigrid on 2 ranks, $1^3 cells, $2 cycles"
    ours+=" $(fastest "$ours --cycles $2 @" "--blocks="{2,8}" --whole="{4,8,16})"
    theirs+=" $(fastest "$theirs --cycles $2 @" --whole={4,8,16})"
    # Later cycles would leave only rounding errors to compare.
    same_result "$ours --cycles 5" "$theirs --cycles 5"
    race Tessera "$ours --cycles $2" "Open MPI" "$theirs --cycles $2"
}

if (($#)); then
    compare "$1" "${2:-100}"
else
    compare 32 2000 # the coarse levels' fixed costs show
    compare 128 40
fi
