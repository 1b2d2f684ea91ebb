#!/usr/bin/env bash
# Usage: bench/startup.sh [RANKS]
# The start and end of an empty job, against Open MPI's.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/empty_job bench/empty_job_mpi
need_mpi
: "${REPEATS:=3}"
ranks=${1:-72}

timed() {
    local TIMEFORMAT='ended in %R seconds, of which %U in user mode and %S in the kernel'
    time "$@"
}

# Open MPI starts sooner if it loads only the components that it needs.
lean="--mca osc sm --mca coll basic,libnbc,self --mca io ompio -x HWLOC_PLUGINS_PATH=/dev/null"

open_log startup "$ranks ranks"
race Tessera "timed isolated env TSR_GPU=off tools/tsr-launch -n $ranks bench/empty_job" \
    "Open MPI" "timed mpi $ranks $lean bench/empty_job_mpi"
