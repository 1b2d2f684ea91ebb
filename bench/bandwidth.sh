#!/usr/bin/env bash
# Usage: bench/bandwidth.sh [MEBIBYTES...]
# Times a ping-pong of one piece between two ranks. Open MPI uses the faster of its two methods:
# one copy by the kernel, or two through shared memory.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/bandwidth bench/bandwidth_mpi
need_mpi
: "${REPEATS:=9}"

(($#)) || set -- 1 8 64
for size in "$@"; do
    open_log bandwidth "$size MiB"
    peer="mpi 2 --mca btl_vader_single_copy_mechanism @ bench/bandwidth_mpi --mebibytes $size"
    way=$(fastest "$peer" cma none)
    race Tessera "env TSR_GPU=off tools/tsr-launch -n 2 bench/bandwidth --mebibytes $size" \
        "Open MPI" "${peer//@/$way}"
done
