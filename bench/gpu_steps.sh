#!/usr/bin/env bash
# Usage: bench/gpu_steps.sh
# The host time of a step of 50 kernels and 50 all-reduces, on two ranks, which may share a GPU.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/gpu_steps

for elements in 4096 73728; do
    for how in recorded loop; do
        TSR_NCCL=shared tools/tsr-launch -n 2 bench/gpu_steps "$how" "$elements"
    done
done
