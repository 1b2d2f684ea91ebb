#!/usr/bin/env bash
# Usage: bench/steps.sh
# Four independent sums in a step, on two ranks of one core each, against four calls of Open MPI's
# MPI_Allreduce; and the cost of calling a recorded step on new regions.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/sums bench/sums_mpi bench/step_call
need_mpi

for how in together apart recorded; do
    echo "four sums, launched $how"
    race Tessera "env TSR_GPU=off TSR_WORKERS=1 tools/tsr-launch -n 2 bench/sums $how" \
        "Open MPI" "mpi 2 bench/sums_mpi"
done
for launches in 1 10 100; do
    TSR_GPU=off bench/step_call "$launches"
done
