#!/usr/bin/env bash
# Usage: bench/idle.sh
# The CPU use of a rank that is idle or waiting, alone and as the second of two.
# shellcheck source=bench/race.sh
source "$(dirname "$0")/race.sh"
need bench/idle

for ranks in 1 2; do
    open_log idle "$ranks-rank job"
    TSR_GPU=off tools/tsr-launch -n "$ranks" bench/idle | tee "$log" | sed 's/^/  /'
done
