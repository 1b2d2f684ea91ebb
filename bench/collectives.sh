#!/usr/bin/env bash
# Usage: bench/collectives.sh [BYTES...]
# Collectives of host data, on a rank for each core, against Open MPI with the faster of its two
# ways: one copy by the kernel, or two through shared memory. Each side also takes the faster of one
# array for all steps, and two that take turns.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/collectives bench/collectives_mpi
need_mpi
ranks=$(($(nproc) > 2 ? $(nproc) : 2))

(($#)) || set -- 8 1024 32768 1048576 8388608 67108864
for kind in all_reduce all_gather reduce_scatter; do
    for bytes in "$@"; do
        open_log "collectives_$( ((bytes < 1048576)) && echo small || echo large)" "$kind, $bytes B"
        ours="env TSR_GPU=off tools/tsr-launch -n $ranks bench/collectives $kind $bytes"
        peer="mpi $ranks --mca btl_vader_single_copy_mechanism @ bench/collectives_mpi $kind $bytes"
        peer=${peer//@/$(fastest "$peer 1" cma none)}
        race Tessera "$ours $(fastest "$ours @" 1 2)" "Open MPI" "$peer $(fastest "$peer @" 1 2)"
    done
done
