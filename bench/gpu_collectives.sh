#!/usr/bin/env bash
# Usage: bench/gpu_collectives.sh
# The host time that the runtime adds to NCCL's collectives, on two ranks, which may share a GPU.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/gpu_collectives
TSR_NCCL=shared tools/tsr-launch -n 2 bench/gpu_collectives
