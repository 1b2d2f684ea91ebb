#!/usr/bin/env bash
# Usage: bench/checkpoint.sh [MEGABYTES]
# A checkpoint from two ranks, on the disk of the build folder, against a plain write.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/checkpoint

echo "a checkpoint of ${1:-512} MiB from 2 ranks"
TSR_GPU=off tools/tsr-launch -n 2 bench/checkpoint --megabytes "${1:-512}"
